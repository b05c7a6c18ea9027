"""The table of importers, and the builder that they get.

An importer's positional parameters are PIR's operands in order; a file that gives one as an attribute of the same
name is read too. Its keyword parameters are the attributes that it honours.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

from numpy.typing import DTypeLike

from netferry.errors import Decline
from netferry.ir import Value
from netferry.ops import Builder
from netferry.ops.attributes import Invalid
from netferry.readers.common.operands import Setting, listed, only
from netferry.readers.common.table import Table
from netferry.readers.paddle.scope import Held

# The modules of importers/, the most needed first.
_FAMILIES = """layers activation arithmetic creation pooling shape matrices reduction resize indexing arrays
    detection fourier losses noise proposals quantization sequences twins"""
IMPORTERS = Table(f"{__package__}.importers", _FAMILIES.split())
imports, one_liners = IMPORTERS.imports, IMPORTERS.one_liners
# What PaddleSlim notes on ordinary ops, for other engines.
_CALIBRATION = re.compile(r"\w+\d_threshold|quantization_type|bit_length|activation_bits")


class Context(Builder):
    # 0 for the legacy format.
    pir_version = 0
    # False after an op for which Paddle stores another type than it computes.
    stored_types_hold = True
    # For each result of the current op, whether anything reads it.
    wanted: Sequence[bool] = ()

    def wants(self, index: int) -> bool:
        return index < len(self.wanted) and self.wanted[index]

    def scalar(self, setting: Setting, dtype: DTypeLike) -> Value:
        """A setting of one element as a tensor of rank 0."""
        item = only(listed(setting, 1), "scalar")
        return self.cast(self.reshape(item, ()), dtype) if isinstance(item, Value) else self.const(item, dtype)

    def aten(self, name: str, *args: object) -> Any:
        """What PyTorch's operator gives. For rare ops only, since its importers take time to load."""
        from netferry.readers import aten

        try:
            results = aten.call(self, f"aten::{name}", args, {})
        except Decline as reason:
            # ATen declines arguments that make no sense. Here they mean that the file is damaged.
            if isinstance(reason.__cause__, Invalid):
                raise Invalid(str(reason.__cause__)) from reason
            raise
        return tuple(results) if isinstance(results, list) else results

    def channels_first(self, x: Value, data_format: str) -> Value:
        return self.move(x, -1, 1) if is_channels_last(data_format) else x

    def in_format(self, y: Value, data_format: str) -> Value:
        return self.move(y, 1, -1) if is_channels_last(data_format) else y


def is_channels_last(data_format: str) -> bool:
    return data_format in ("NLC", "NHWC", "NDHWC")


def apply(b: Context, kind: str, operands: Sequence[Held], attrs: Mapping[str, object]) -> tuple[Held, ...]:
    """The op's results. From an importer, a list is one result and a tuple is several."""
    importer, arguments = IMPORTERS[kind], {}
    for name, value in attrs.items():
        if (parameter := "lambda_" if name == "lambda" else name) in importer.parameters:
            arguments[parameter] = value
        # The legacy format stores every option of every device, and those that are off change nothing.
        elif name not in importer.unused and (b.pir_version or value) and not _CALIBRATION.fullmatch(name):
            raise Decline(f"its attribute {name}={value!r} is not supported")
    if any(operand is not None for operand in operands[len(importer.positional) :]):
        raise Decline(f"it has {len(operands)} operands, and netferry knows {len(importer.positional)}")
    arguments.update({name: operand for name, operand in zip(importer.positional, operands) if operand is not None})
    results = importer(b, **arguments)
    return results if isinstance(results, tuple) else (cast(Held, results),)
