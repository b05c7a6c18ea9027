"""The C++ that gives a model's state its initial values."""

from __future__ import annotations

import math
import textwrap

import numpy as np

from netferry.writers.ncnn.header.spelling import element_type
from netferry.writers.state import elements


def initialiser(member: str, array: np.ndarray) -> str:
    kind = element_type(array.dtype)
    numbers = [_literal(number, kind) for number in elements(array).tolist()]
    lines = [f"this->{member}.shape = {{{', '.join(map(str, array.shape))}}};"]
    if numbers[1:]:
        lines += [f"this->{member}.data = {{", *(f"    {x}" for x in textwrap.wrap(", ".join(numbers), 100)), "};"]
    else:
        lines += [f"this->{member}.data.assign(size_t({array.size}), {number});" for number in numbers]
    return "\n".join(" " * 12 + line for line in lines)


def _literal(number: float, kind: str) -> str:
    if not isinstance(number, float):
        return f"{kind}({int(number)}LL)" if number > -(2**63) else f"(std::numeric_limits<{kind}>::min)()"
    if math.isfinite(number):
        return f"{np.float32(number)!s}f" if kind == "float" else repr(number)
    return f"{'-' * (number < 0)}std::numeric_limits<{kind}>::{'infinity' if math.isinf(number) else 'quiet_NaN'}()"
