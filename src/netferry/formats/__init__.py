"""Containers and schemas that a reader and a writer share. Nothing here knows any op."""
