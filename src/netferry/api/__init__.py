"""The whole way from a model to published files. Only this layer joins readers, writers and verification."""
