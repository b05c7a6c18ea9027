"""Running converted models in the real runtimes, and comparing their results."""
