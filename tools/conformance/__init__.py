"""Runs PyTorch's own OpInfo and ModuleInfo samples through netferry and the real runtimes."""
