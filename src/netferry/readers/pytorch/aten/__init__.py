"""Importers for PyTorch's ATen operators, shared by TorchScript files, exported programs and live modules."""

from netferry.readers.pytorch.aten.operands import DTYPES, Complex
from netferry.readers.pytorch.aten.table import call, knows, names

__all__ = ["DTYPES", "Complex", "call", "knows", "names"]
