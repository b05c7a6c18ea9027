"""Compositions of ops that several readers need, as plain functions of a builder."""
