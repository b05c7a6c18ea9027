"""Checks of the PNNX reader and writer that need more than the test environment has."""
