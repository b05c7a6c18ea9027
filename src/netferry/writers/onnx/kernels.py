"""The dtypes that each ONNX op takes, by opset: those that the standard allows and onnxruntime's CPU kernels have."""

from __future__ import annotations

import numpy as np

from netferry.records import NamedTuple

# f, d: float32, float64. b, h, i, q: int8 to int64. B, H, I, Q: uint8 to uint64. ?: bool.
# float16 goes with float32, since onnxruntime casts around the kernels that lack it.
LETTERS = {np.dtype(letter): letter for letter in "?bBhHiIqQfd"} | {np.dtype(np.float16): "f"}
_EXACT_CASTS = {"?": "Biqfd", "b": "iqfd", "B": "iqfd", "h": "iqfd", "H": "iqfd", "i": "qd", "I": "qd"}
_LOSSY_CASTS = {"q": "d", "Q": "d", "d": "f"}


class Kernel(NamedTuple):
    # First opset -> dtype letters, in rising order.
    dtypes: dict[int, str]
    # The inputs that have that dtype; None for all.
    typed: tuple[int, ...] | None = None

    def letters(self, opset: int) -> str:
        return next((letters for since, letters in reversed(self.dtypes.items()) if since <= opset), "")

    def carrier(self, dtype: np.dtype, opset: int, lossy: bool = False) -> np.dtype | None:
        """The dtype to compute in: this one, or one that holds all its values, or with `lossy` the next best."""
        letter, letters = LETTERS[dtype], self.letters(opset)
        if letter in letters:
            return dtype
        choices = (_LOSSY_CASTS if lossy else _EXACT_CASTS).get(letter, "")
        return next((np.dtype(choice) for choice in choices if choice in letters), None)


# The newest opset whose QuantizeLinear and DequantizeLinear onnxruntime has.
LAST_WITH_LEVELS = 27
_FIRST = (0,)
# Ops that are not listed take every dtype, in every opset.
KERNELS = {
    op_type: kernel
    for names, kernel in {
        "Add Sub Mul Div": Kernel({7: "fdiqIQ"}),
        "Abs": Kernel({7: "fdbhiqBHIQ"}),
        "Neg": Kernel({7: "fdbiq"}),
        "Sign": Kernel({9: "fdbhiqBHIQ"}),
        "Ceil Floor Reciprocal Sqrt Exp Log Sin Cos Tanh Sigmoid Softmax LogSoftmax": Kernel({7: "fd"}),
        "Gemm BatchNormalization": Kernel({7: "fd"}),
        "Tan Asin Acos Atan Softplus Elu Selu LeakyRelu PRelu HardSigmoid": Kernel({7: "f"}),
        "Conv ConvTranspose AveragePool GlobalAveragePool InstanceNormalization LRN": Kernel({7: "f"}),
        "LSTM GRU RNN": Kernel({7: "f"}, (0, 1, 2, 3, 5, 6)),
        "Sinh Cosh Asinh Acosh Atanh Erf": Kernel({9: "f"}),
        "Relu": Kernel({7: "fd", 14: "fdbi"}),
        "Round": Kernel({11: "fd"}),
        "Celu": Kernel({12: "f"}),
        "HardSwish": Kernel({14: "f"}),
        "Mish": Kernel({18: "f"}),
        "Gelu": Kernel({20: "f"}),
        "IsNaN": Kernel({9: "fd"}),
        "IsInf": Kernel({10: "fd"}),
        "Pow": Kernel({7: "fd", 12: "fdiq"}),
        "Mod": Kernel({10: "fdbhiqBHIQ"}),
        "Max Min": Kernel({7: "f", 8: "fd", 12: "fdiqIQ"}),
        "Clip": Kernel({7: "f", 12: "fd"}),
        "Equal": Kernel({7: "?iq", 11: "?fdiq", 13: "?fdiqQ"}),
        "Greater Less": Kernel({7: "fd", 9: "fdiq", 13: "fdiqQ"}),
        "GreaterOrEqual LessOrEqual": Kernel({12: "fdiq"}),
        "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot": Kernel({18: "bhiqBHIQ"}),
        "Where": Kernel({9: "fdiqB"}, (1, 2)),
        "MatMul": Kernel({7: "fd", 9: "fdiqIQ"}),
        "ReduceSum ReduceProd ReduceMax ReduceMin": Kernel({7: "fdiq"}, _FIRST),
        "ReduceMean": Kernel({7: "fd"}, _FIRST),
        "ArgMax ArgMin": Kernel({7: "fdiq"}),
        "CumSum": Kernel({11: "fdiq"}, _FIRST),
        "TopK": Kernel({7: "fd", 11: "fdiq"}, _FIRST),
        "Pad": Kernel({7: "fd", 11: "fdiqbBIQ"}, (0, 2)),
        "MaxPool": Kernel({7: "f", 8: "fd"}),
        "Upsample": Kernel({7: "fiB"}, _FIRST),
        "Resize": Kernel({10: "fiB"}, _FIRST),
        "DepthToSpace": Kernel({11: "fd"}),
        "Col2Im": Kernel({18: "f"}, _FIRST),
        "GridSample": Kernel({16: "f"}),
        "DeformConv": Kernel({22: "f"}),
        "RoiAlign": Kernel({10: "fd", 22: ""}, (0, 1)),
        "LayerNormalization": Kernel({17: "fd"}),
        "RMSNormalization": Kernel({23: "fd"}),
    }.items()
    for op_type in names.split()
}
