"""Small cases of each family against eager PyTorch. Letters in shapes are dynamic sizes."""

import itertools
import math

import numpy as np
import pytest
import torch

from netferry.ir import sizes
from tests.support.aten import LETTERS, Call, Dim, Input, weight
from tests.support.runtime import assert_close, run_reference

IMAGE, TOKENS, ROWS = Input("N", 4, "H", "W"), Input("N", "L", 8), Input("L", 6)
SPECTRUM, SQUARE = Input("N", 5, "L", dtype="complex64"), Input("N", 4, 4)
POSITIVE = Input("L", 6, low=0.01, high=0.99)
HEADS = Input("N", 4, "L", 6)


def index(*shape, size, negative=True):
    return Input(*shape, dtype="int64", low=-size * negative, high=size)


def mask(*shape):
    return Input(*shape, dtype="bool")


def recurrent_weights(gates, layers=1, directions=1, projection=0):
    state = projection or 5
    return [
        weight(*shape, low=-0.5, high=0.5)
        for features in [8, state * directions][:layers]
        for _ in range(directions)
        for shape in [(gates * 5, features), (gates * 5, state), (gates * 5,), (gates * 5,), (state, 5)][
            : 4 + bool(projection)
        ]
    ]


ATTENTION_WEIGHTS = [weight(24, 8), weight(24), weight(8, 8), weight(8)]
BLOCK_WEIGHTS = [*[weight(8)] * 4, weight(12, 8), weight(12), weight(8, 12), weight(8)]

ELEMENTWISE = [
    Call("add", ROWS, Input(6), alpha=2),
    Call("rsub", ROWS, 3, 2),
    Call("mul", ROWS, Dim("L")),
    Call("div", index(7, size=9), 4, rounding_mode="floor"),
    Call("div", index(7, size=9), -4, rounding_mode="trunc"),
    Call("pow", 2, ROWS),
    Call("clamp", index(7, size=9), -1.5, 2.5),
    Call("clamp", ROWS, Input(6), None),
    Call("masked_fill", ROWS, mask(6), -math.inf),
    Call("round", ROWS, decimals=1),
    Call("to", ROWS, torch.bfloat16),
    Call("to", ROWS, index(3, size=2)),
    Call("elu", ROWS, 0.5, 2, 3),
    Call("softplus", ROWS, 2, 1),
    Call("prelu", IMAGE, weight(4)),
    Call("glu", ROWS),
    *[Call(name, Input(200, low=-6, high=6)) for name in ("erfc", "i0", "special_i1e", "lgamma", "digamma", "sinc")],
    *[Call(name, POSITIVE) for name in ("erfinv", "special_ndtri", "logit", "special_entr")],
    Call("polygamma", 2, Input(50, low=0.5, high=9)),
    Call("fake_quantize_per_tensor_affine", ROWS, 0.1, 3, -8, 15),
    Call("fake_quantize_per_channel_affine", ROWS, weight(6, low=0.05, high=0.2), weight(6, dtype="int32"), 1, -8, 7),
]
MOVEMENT = [
    Call("view", IMAGE, [Dim("N"), -1, Dim("W")]),
    Call("movedim", IMAGE, [0, -1], [2, 0]),
    Call("expand", Input("L", 1), [3, -1, Dim("L")]),
    Call("repeat", ROWS, [2, 2, 3]),
    Call("repeat_interleave", HEADS, 3, 1),
    Call("repeat_interleave", ROWS, index("L", size=3, negative=False), 0),
    Call("roll", IMAGE, [-3, 2], [2, 3]),
    Call("triu", Input("L", "H"), 1),
    Call("diagonal", Input("L", 3, "H"), -1, 2, 0),
    Call("diag_embed", ROWS, 1),
    Call("pad_sequence", [ROWS, Input(6, 6)], True, 3.0, "left"),
    Call("range", 1, 4, 0.75),
    Call("unfold", IMAGE, 2, 3, 2),
    Call("chunk", TOKENS, 3, -1),
    Call("chunk", IMAGE, 2, 2),
    Call("tensor_split", IMAGE, 2, 3),
    Call("meshgrid", [Input("L"), Input("H")], indexing="xy"),
    Call("pixel_shuffle", Input(8, "H", "W"), 2),
    Call("slice", IMAGE, 3, 1, -2, 3),
    *[Call("pad", IMAGE, [2, -1, 1, 3], mode) for mode in ("constant", "reflect", "replicate", "circular")],
]
INDEXING = [
    Call("index", IMAGE, [None, index(3, size=4), None, index(2, 1, size=9)]),
    Call("index", IMAGE, [None, None, index(3, size=9), index(3, size=9)]),
    Call("index", TOKENS, [mask("N", "L")]),
    Call("index_put", TOKENS, [mask("N", "L")], Input(8)),
    Call("index_put", TOKENS, [None, None, mask(8)], Input(), True),
    Call("index_put", IMAGE, [None, index(6, size=4), None, index(6, size=9)], Input(6, 1, "H"), True),
    Call("select_scatter", TOKENS, Input("N", 8), 1, -1),
    Call("slice_scatter", TOKENS, Input("N", "L", 3), 2, 1, None, 3),
    Call("diagonal_scatter", Input(4, 6), Input(3), 3),
    Call("gather", TOKENS, 1, index("N", 3, 8, size=5, negative=False)),
    Call("scatter_reduce", ROWS, 1, index("L", 4, size=6, negative=False), ROWS, "mean", include_self=False),
    Call("index_fill", ROWS, 1, index(2, size=6), 7.0),
    Call("masked_scatter", ROWS, mask("L", 6), Input(50)),
    Call("embedding", weight(9, 4), index("N", "L", size=9, negative=False)),
    Call("one_hot", index("L", size=4, negative=False), 5),
]
REDUCTIONS = [
    Call("sum", mask("L", 6), [0]),
    Call("max", TOKENS, 1, True),
    Call("var", TOKENS, [0, 1], False, True),
    Call("std_mean", TOKENS, [1], correction=2),
    Call("logsumexp", TOKENS, [1]),
    Call("linalg_vector_norm", TOKENS, 3, [1, 2]),
    Call("all", mask("L", 2), 1),
    Call("allclose", ROWS, ROWS, 0.0, 3.0),
    Call("equal", ROWS, ROWS),
    Call("cumprod", TOKENS, 1),
    Call("cummax", TOKENS, 1),
    Call("sort", TOKENS, 1, True),
    Call("median", TOKENS, 1),
    Call("quantile", TOKENS, 0.3, 1),
    Call("searchsorted", weight(1), ROWS),
    Call("_unique2", index("H", size=3), True, True, True),
    Call("cdist", TOKENS, Input(30, 8)),
    Call("cross_entropy_loss", ROWS, index("L", size=6, negative=False), weight(6, low=0.1), 1, 2, 0.1),
]
PRODUCTS = [
    Call("matmul", Input("L"), TOKENS),
    Call("addmm", weight(3), ROWS, weight(6, 3)),
    Call("einsum", "bhqd,bhkd->bhqk", [HEADS, Input("N", 1, "H", 6)]),
    Call("einsum", "...ii,j,...jk", [SQUARE, Input(3), Input(5, 1, 3, 2)]),
    Call("bilinear", ROWS, Input("L", 3), weight(2, 6, 3), weight(2)),
    Call("linalg_inv", SQUARE),
    Call("linalg_slogdet", SQUARE),
    Call("linalg_solve", SQUARE, Input(4, 3)),
]
LAYERS = [
    Call("conv2d", IMAGE, weight(6, 2, 2, 4), weight(6), [1], "same", [3, 1], 2),
    Call("conv_transpose1d", Input(4, "L"), weight(4, 3, 3), None, [2], [1], [1]),
    Call("col2im", Input(8, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1]),
    Call("max_pool2d_with_indices", IMAGE, [3, 2], [2, 2], [1, 0], [1, 2], True),
    Call("avg_pool2d", IMAGE, [3, 2], [2, 3], [1, 1], True, False, 5),
    Call("avg_pool2d", IMAGE, [Dim("H"), Dim("W")]),
    Call("adaptive_max_pool2d", IMAGE, [4, 3]),
    Call("batch_norm", IMAGE, weight(4), None, None, None, True, 0.1, 1e-3, False),
    Call("instance_norm", IMAGE, None, weight(4), None, None, True, 0.1, 1e-3, False),
    Call("rms_norm", TOKENS, [8], weight(8)),
    Call("_weight_norm", Input(4, 3, 5), Input(1, 1, 5), 2),
    Call("scaled_dot_product_attention", HEADS, *[Input("N", 2, "H", 6)] * 2, is_causal=True, enable_gqa=True),
    Call("scaled_dot_product_attention", HEADS, HEADS, HEADS, mask("L", 1), scale=0.7),
    Call(
        "_native_multi_head_attention",
        *[TOKENS] * 3,
        8,
        2,
        *ATTENTION_WEIGHTS,
        Input("N", "L", dtype="bool", high=0.6),
        True,
        True,
        1,
    ),
    *[
        Call("_transformer_encoder_layer_fwd", TOKENS, 8, 2, *ATTENTION_WEIGHTS, flag, flag, 1e-5, *BLOCK_WEIGHTS)
        for flag in (False, True)
    ],
    Call("gru", TOKENS, Input(4, "N", 5), recurrent_weights(3, 2, 2), True, 2, 0.0, False, True, True),
    Call(
        "lstm",
        TOKENS,
        [Input(2, "L", 3), Input(2, "L", 5)],
        recurrent_weights(4, 2, 1, 3),
        True,
        2,
        0.0,
        False,
        False,
        False,
    ),
    Call("lstm_cell", Input("N", 8), [Input("N", 5)] * 2, *recurrent_weights(4)),
    Call("affine_grid_generator", Input("N", 2, 3), [Dim("N"), 1, 5, 7], False),
    Call("affine_grid_generator", Input(2, 3, 4), [2, 1, 3, 1, 4], True),
]
RESIZING = [
    *[
        Call(name, IMAGE, size, scales)
        for name in ("upsample_nearest2d", "_upsample_nearest_exact2d")
        for size, scales in (([7, 20], None), (None, [1.5, 0.75]), (None, [1 / 3, 2.0]), (None, [1.04, 2.04]))
    ],
    *[
        Call(name, Input(2, 4, 9, 14) if align_corners and name.endswith("aa") else IMAGE, size, align_corners, scales)
        for name in ("upsample_bilinear2d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
        for size, scales in (([4, 20], None), (None, [1.5, 0.75]), (None, [1.04, 2.0]), (None, [1.04, 1.04]))
        for align_corners in (False, True)
    ],
    Call("upsample_nearest2d", Input(1, 2, 9, 140), None, [1.04, 2.0]),
    Call("upsample_linear1d", Input(2, 3, "H"), None, False, [1.04]),
    Call("upsample_nearest1d", Input(2, 3, "H"), None, [2.04]),
    Call("upsample_nearest3d", Input(1, 2, "L", "H", "W"), None, [1.04, 2.04, 0.75]),
    Call("upsample_trilinear3d", Input(1, 2, "L", "H", "W"), None, False, [1.04, 2.0, 0.75]),
]
FOURIER = [
    *[Call(f"fft_{kind}", TOKENS, None, 1, "ortho") for kind in ("fft", "ifft", "rfft", "ihfft")],
    *[Call(f"fft_{kind}2", TOKENS, [4, 11]) for kind in ("rfft", "ihfft")],
    *[Call(f"fft_{kind}n", SPECTRUM, None, [2, 1], "forward") for kind in ("fft", "ifft", "irfft", "hfft")],
    Call("stft", Input("N", "W"), 8, 2, 6, weight(6), True, None, True),
    Call("stft", Input("W", dtype="complex64"), 7, 3, None, weight(7), False, None, True),
    Call("istft", SPECTRUM, 8, 2, 6, weight(6, low=0.5), True, True),
    Call("istft", SPECTRUM, 5, 2, None, weight(5, low=0.5), False, False, False, 12, True),
    Call("mul", SPECTRUM, Input("L", dtype="complex64")),
    Call("div", Input("L"), SPECTRUM),
    Call("add", SPECTRUM, 2.0),
    Call("angle", SPECTRUM),
    *[Call("_fft_r2c", TOKENS, [1, 2], scaling, True) for scaling in range(3)],
    *[Call("_fft_c2r", SPECTRUM, [2, 1], scaling, 9) for scaling in range(3)],
    Call("_fft_c2c", SPECTRUM, [1], 2, False),
    Call("cat", [SPECTRUM, Input("N", 2, "L")], 1),
    Call("constant_pad_nd", SPECTRUM, [1, 2], 3),
    Call("view_as_real", SPECTRUM),
    *[
        Call(f"{name}_window", 9, periodic)
        for name in ("hann", "blackman", "bartlett", "kaiser")
        for periodic in (False, True)
    ],
]
CASES = ELEMENTWISE + MOVEMENT + INDEXING + REDUCTIONS + PRODUCTS + LAYERS + RESIZING + FOURIER


@pytest.mark.parametrize("case", CASES, ids=str)
def test_importer_matches_eager_pytorch(case):
    case.check(run_reference)


@pytest.mark.parametrize("name", ["add", "div", "gt"])
def test_dtypes_promote_as_in_pytorch(name):
    dtypes = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]
    tensors = [Input(*shape, dtype=dtype, low=1, high=5) for dtype in dtypes for shape in ((), (3,))]
    for first, second in itertools.product(tensors, [*tensors, True, 2, 2.5]):
        Call(name, first, second).check(run_reference, tolerance=2e-3)


@pytest.mark.parametrize("args", [(Dim("L"),), (1, Dim("L"), 2), (Dim("L"), -1, -1), (0.5, Dim("L"), 0.25)])
def test_arange_follows_a_dynamic_size(args):
    case = Call("arange", *args)
    graph = case.graph()
    (length,) = graph.outputs[0].shape
    graph.add_input("x", "float32", [sizes.from_terms({(symbol,): 1}) for symbol in sizes.symbols_in([length])])
    assert_close(run_reference(graph, [np.zeros(LETTERS["L"][1], "float32")]), case.eager(1))


def test_assignment_through_a_mask_keeps_shapes_static():
    graph = Call("index_put", Input(3, 5), [mask(3, 5)], Input()).graph()
    assert {node.op.name for node in graph} <= {"where", "reshape"}
