"""Window functions and Fourier transforms. A complex number is a last axis of two."""

from __future__ import annotations

import math

import numpy as np

from netferry.ir import Value
from netferry.ops import Builder
from netferry.readers.onnx.importer import Call, imports
from netferry.readers.onnx.tensors import dtype_of


@imports("HannWindow", "HammingWindow", "BlackmanWindow")
def _window(b: Builder, n: Call, size: Value) -> Value:
    if n.op == "HammingWindow":
        alpha, beta = (0.54, 0.46) if n.version >= 29 else (25 / 46, 21 / 46)
        terms = [n.get("alpha", alpha), -n.get("beta", beta)]
    else:
        terms = [0.5, -0.5] if n.op == "HannWindow" else [0.42, -0.5, 0.08]
    (count,), dtype = n.sizes(size), dtype_of(n.get("output_datatype", 1))
    working = np.float64 if size.const is not None or dtype == np.float64 else np.float32
    angle = b.div(b.mul(b.iota(count, working), 2 * math.pi), count if n.get("periodic", 1) else count - 1)
    y = b.const(terms[0], working)
    for harmonic, factor in enumerate(terms[1:], 1):
        y = b.add(y, b.mul(b.cos(b.mul(angle, harmonic)), factor))
    return b.cast(y, dtype)
