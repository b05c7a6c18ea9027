"""Cases for paddle.nn, its functional form, and paddle.vision's ops."""

import functools

from tests.paddle_reader.case import F, case, each, floats, given, ints, nn, ops, paddle, positive, raw, vision

N, H, W = (2, 1), (6, 9), (7, 8)
IMAGE, WIDE = floats(N, 4, H, W), floats(3, 4, 5, low=-8, high=8)


def layer(name, *arguments, **options):
    def build(*inputs):
        module = getattr(nn, name)(*arguments, **options)
        module.eval()
        return module(*inputs)

    return build


def several(*builds):
    return lambda *inputs: [build(*inputs) for build in builds]


_ACTIVATIONS = (
    "relu relu6 leaky_relu elu celu selu gelu silu swish hardswish hardsigmoid hardtanh hardshrink softshrink "
    "tanhshrink thresholded_relu softplus mish softsign log_sigmoid sigmoid softmax log_softmax glu"
)
case("activations", each(_ACTIVATIONS, F), floats(3, 4, 6, low=-8, high=8))
case(
    "activation_options",
    lambda x: [
        *(F.leaky_relu(x, 0.3), F.elu(x, 0.5), F.celu(x, 2.0), F.gelu(x, True), F.hardsigmoid(x, 0.1, 0.4)),
        *(F.softplus(x, 2, 1.5), F.softmax(x, 1), F.maxout(x.unsqueeze(-1), 2)),
    ],
    WIDE,
)
case("rrelu", layer("RReLU"), WIDE, only="pir")
case("batch_statistics", layer("BatchNorm2D", 4, use_global_stats=False), IMAGE, only="pir")
case("swiglu", lambda x: [ops.swiglu(x, None), ops.swiglu(x, x * x), ops.mish(x, 1.0)], floats(3, 8), only="pir")
case("prelu", several(layer("PReLU"), layer("PReLU", 4), layer("PReLU", 5, data_format="NHWC")), floats(2, 4, 3, 5))
case("dropout", several(layer("Dropout", 0.3), layer("Dropout", 0.3, mode="downscale_in_infer")), WIDE)

case(
    "conv2d",
    several(
        layer("Conv2D", 4, 3, (3, 2), (2, 1), 1),
        layer("Conv2D", 4, 6, 3, 1, [0, 1, 2, 1], 2, 2),
        layer("Conv2D", 4, 4, 3, 2, "SAME", groups=4),
        layer("Conv2D", 4, 2, 2, 1, "SAME", dilation=2),
        layer("Conv2D", 4, 2, 3, padding="VALID", bias_attr=False),
        layer("Conv2D", 4, 2, 3, padding=1, padding_mode="reflect"),
    ),
    IMAGE,
)
case("conv1d", several(layer("Conv1D", 4, 3, 3, 2, 1), layer("Conv1DTranspose", 4, 3, 3, 2, 1)), floats(N, 4, W))
case(
    "conv3d", several(layer("Conv3D", 2, 3, 2, 1, 1), layer("Conv3DTranspose", 2, 3, 2, 2, 1, 1)), floats(1, 2, 3, 4, 5)
)
case(
    "conv_transpose",
    several(
        layer("Conv2DTranspose", 4, 3, (3, 2), 2, 1, 1),
        layer("Conv2DTranspose", 4, 4, 3, 2, [0, 1, 2, 1], groups=4),
        layer("Conv2DTranspose", 4, 6, 3, 2, dilation=2, groups=2),
    ),
    IMAGE,
)
case(
    "conv_transpose_sized",
    several(lambda x: nn.Conv2DTranspose(2, 3, 3, 2)(x, [10, 11]), layer("Conv2DTranspose", 2, 3, 3, 2, "SAME")),
    floats(1, 2, 4, 5),
)
case(
    "channels_last",
    several(
        *(layer(name, 4, 2, 3, 2, 1, data_format="NHWC") for name in ("Conv2D", "Conv2DTranspose")),
        *(layer(name, 2, data_format="NHWC") for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")),
        layer("BatchNorm2D", 4, data_format="NHWC"),
        layer("GroupNorm", 2, 4, data_format="NHWC"),
    ),
    floats(2, 4, 6, 4),
)
case(
    "shuffles",
    several(*(layer(name, 2) for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle"))),
    floats(2, 8, 4, 6),
)
case("temporal_shift", lambda x: F.temporal_shift(x, 3, 0.2), floats(6, 7, 2, 3))
case("unfold", lambda x: F.unfold(x, [3, 2], 2, [1, 0, 2, 1]), IMAGE)
case("fold", lambda x: F.fold(x, [6, 7], [3, 2], 2, [1, 0]), floats(2, 12, 9))
case(
    "deform_conv",
    lambda x, offset, mask: [
        vision.DeformConv2D(4, 2, 2, padding=1, deformable_groups=2)(x, offset, m) for m in (mask, None)
    ],
    *(floats(1, 4, 3, 4), floats(1, 16, 4, 5), positive(1, 8, 4, 5)),
)
case(
    "normalisations",
    several(
        layer("BatchNorm2D", 4, epsilon=0.001),
        layer("GroupNorm", 2, 4),
        layer("InstanceNorm2D", 4),
        lambda x: F.normalize(x, 2, 1),
    ),
    IMAGE,
)
case(
    "layer_norm",
    several(
        layer("LayerNorm", 5), layer("LayerNorm", [4, 5], 0.001), layer("BatchNorm1D", 4), lambda x: F.layer_norm(x, 5)
    ),
    WIDE,
)
case("local_response_norm", layer("LocalResponseNorm", 3, 0.5), floats(2, 5, 3, 4))
case("affine_channel", lambda x, s: ops.affine_channel(x, s, s * s, "NCHW"), IMAGE, floats(4), only="pir")
case("spectral_norm", layer("SpectralNorm", [3, 4, 5], 1, 2), WIDE)
case("linear", several(layer("Linear", 5, 3), lambda x: nn.Bilinear(5, 5, 2)(x[0], x[1])), WIDE)
case("linear_fused", lambda x, w: ops.linear_v2(x, w, w[0], False), WIDE, floats(5, 3), only="pir")
case("embedding", several(layer("Embedding", 5, 3), layer("Embedding", 5, 3, 1)), ints(N, W, high=5))


def _resizes(mode, rank, x):
    options = [{}] if mode == "nearest" else [{}, {"align_corners": True}, {"align_mode": 1}]
    targets = [{"size": [4, 11, 3][:rank]}, {"scale_factor": 2}, {"scale_factor": [0.5, 1.75, 1.5][:rank]}]
    layout = ["NCW", "NCHW", "NCDHW"][rank - 1]
    return [
        F.interpolate(x, mode=mode, data_format=layout, **target, **option) for target in targets for option in options
    ]


for mode, rank in (("nearest", 2), ("nearest", 3), ("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)):
    case(f"resize_{mode}{rank}", functools.partial(_resizes, mode, rank), floats(1, 1, *[(5, 6), (4, 3), 3][:rank]))
for mode in ("nearest", "bilinear", "bicubic"):
    case(
        f"resize_{mode}_edges",
        lambda x, mode=mode: [
            F.interpolate(x, [1, 3], mode=mode),
            F.interpolate(x, scale_factor=1.05, mode=mode),
            F.interpolate(x, scale_factor=[1.05, 0.7], mode=mode),
            F.interpolate(x, [3, 4], mode=mode, data_format="NHWC"),
        ],
        floats(1, 2, 5, 10),
    )
case(
    "resize_odd_factor",
    lambda x: [F.interpolate(x, None, f, "bilinear") for f in (1.3, 0.7, 2**0.5)],
    floats(1, 1, H, (10, 90)),
)
case("resize_like", lambda x, y: F.interpolate(x, paddle.shape(y)[2:], mode="bilinear") + y, floats(1, 4, 3, 2), IMAGE)
case("resize_by_sizes", lambda x: F.interpolate(x, [paddle.shape(x)[2] * 2, 5]), IMAGE)
case("resize_area", lambda x: F.interpolate(x, [4, 3], mode="area"), IMAGE)
case(
    "grid_sample",
    lambda x, grid: [
        F.grid_sample(x, grid, mode, padding, aligned)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ],
    *(floats(1, 2, 4, 5), floats(1, 3, 4, 2)),
)
case(
    "grid_sample3d",
    lambda x, grid: F.grid_sample(x, grid),
    floats(1, 2, 3, 4, 5),
    floats(1, 2, 3, 4, 3, low=-1.2, high=1.2),
)
case("affine_grid", lambda t: [F.affine_grid(t, [2, 1, 3, 4], aligned) for aligned in (False, True)], floats(2, 2, 3))
case("affine_grid3d", lambda t: F.affine_grid(t, [2, 1, 2, 3, 4]), floats(2, 3, 4))

SEQUENCE = floats(N, (4, 6), 3)
for cell in ("LSTM", "GRU", "SimpleRNN"):
    case(cell, several(layer(cell, 3, 4), layer(cell, 3, 2, 2, "bidirect", time_major=True)), SEQUENCE)
    case(
        f"{cell}_lengths",
        lambda x, lengths, cell=cell: layer(cell, 3, 2, 2, "bidirect")(x, None, lengths),
        *(floats(3, 4, 3), given([4, 1, 3], [2, 4, 2], "int32")),
    )
case("relu_rnn_state", layer("SimpleRNN", 3, 4, activation="relu"), SEQUENCE, floats(1, N, 4))
case("cells", several(layer("LSTMCell", 3, 4), layer("GRUCell", 3, 4)), floats(N, 3))
case("encoder", layer("TransformerEncoderLayer", 8, 2, 6, activation="gelu"), floats(N, W, 8), floats(N, 1, W, W))
case("decoder", layer("TransformerDecoderLayer", 4, 2, 6), floats(N, W, 4), floats(N, H, 4))
case(
    "scaled_dot_product_attention",
    lambda q, k: [
        F.scaled_dot_product_attention(q, k, k * 2, is_causal=causal, training=False) for causal in (False, True)
    ],
    *(floats(2, 5, 2, 8), floats(2, 5, 2, 8)),
    only="pir",
)

case(
    "class_losses",
    lambda x, label, weight: [
        F.cross_entropy(x, label, ignore_index=1),
        F.cross_entropy(x, F.softmax(x * x), soft_label=True),
        *(F.nll_loss(x, label, weight, 2, how) for how in ("none", "mean", "sum")),
    ],
    *(floats(6, 4), ints(6, high=4), positive(4)),
)
case(
    "pair_losses",
    lambda x, y: [
        *(F.binary_cross_entropy(x, y), F.log_loss(x, y), F.smooth_l1_loss(x * 3, y, "none"), F.mse_loss(x, y)),
        *(F.binary_cross_entropy_with_logits(x, y), F.binary_cross_entropy_with_logits(x, y, pos_weight=y * 3)),
        *(F.kl_div(x, y, how) for how in ("none", "batchmean")),
    ],
    *(positive(6, 1), positive(6, 1)),
)

case(
    "yolo_box",
    lambda x, size: [
        vision.yolo_box(x[:, :14], size, [10, 13, 16, 30], 2, 0.4, 8),
        vision.yolo_box(x, size, [10, 13, 16, 30], 2, 0.4, 8, False, None, 1.2, True, 0.3),
    ],
    *(floats(2, 16, (2, 3), (3, 4)), given([[40, 60], [33, 21]], dtype="int32")),
)
case(
    "prior_box",
    lambda x, image: [
        vision.prior_box(x, image, [2.0, 4.0], [5.0, 7.0], [2.0], flip=True, clip=True),
        vision.prior_box(x, image, [2.0], [5.0], [3.0], steps=[3.0, 4.0], min_max_aspect_ratios_order=True),
    ],
    *(floats(1, 1, 2, 3), floats(1, 1, 9, 12)),
)


def corners(corner_and_size):
    low, size = corner_and_size.split(2, -1)
    return paddle.concat([low * 4, low * 4 + size * 6], -1)


def _coded(prior, spread, target, deltas):
    prior = corners(prior)
    return [
        vision.box_coder(prior, spread, corners(target)),
        vision.box_coder(prior, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False),
        vision.box_coder(prior, spread, deltas, "decode_center_size", axis=1),
    ]


case("box_coder", _coded, positive(3, 4), positive(3, 4), positive(2, 4), floats(3, 3, 4))
case(
    "roi_align",
    lambda x, boxes, counts: [
        vision.roi_align(x, corners(boxes), counts, (2, 3), 0.8, ratio, aligned)
        for ratio, aligned in ((-1, True), (2, False))
    ],
    *(floats(2, 2, H, W), positive(5, 4), given([2, 3], [4, 1], "int32")),
)
case("nms", lambda boxes: vision.nms(corners(boxes), 0.2), positive((12, 9), 4))


def multiclass_nms(boxes, scores, counts=None, **changes):
    attrs = {
        "score_threshold": 0.3,
        "nms_top_k": 6,
        "keep_top_k": 5,
        "nms_threshold": 0.3,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": 0,
    } | changes
    if paddle.__version__.startswith("2."):
        inputs = {"BBoxes": corners(boxes), "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
        return raw("multiclass_nms3", inputs, "Out Index:int32 NmsRoisNum:int32", **attrs)
    return ops.multiclass_nms3(corners(boxes), scores, counts, *attrs.values())


_OPTIONS = (
    {},
    {"normalized": False, "background_label": -1, "nms_top_k": -1, "keep_top_k": -1},
    {"score_threshold": 1.0},
)
for index, changes in enumerate(_OPTIONS):
    case(
        f"multiclass_nms{index}",
        functools.partial(multiclass_nms, **changes),
        positive(N, (12, 9), 4),
        positive(N, 3, (12, 9)),
    )
case("multiclass_nms_regions", multiclass_nms, positive(9, 3, 4), positive(9, 3), given([9], dtype="int32"))


def _recogniser(x):
    """Shaped like PP-OCR's: a line of text in, and for each strip of it the chances of five classes out."""
    return F.softmax(nn.Conv2D(3, 5, (48, 8), 8)(x).squeeze(2).transpose([0, 2, 1]) * 0.05)


case("recogniser", _recogniser, floats(1, 3, 48, (16, 24)), only="pir")
case(
    "matrix_nms",
    lambda boxes, scores: [
        vision.matrix_nms(corners(boxes), scores, 0.3, 0.25, 6, 7, return_index=True),
        vision.matrix_nms(corners(boxes), scores, 0.2, 0.1, -1, -1, True, 1.5, -1, False, return_index=True),
    ],
    *(positive(N, (12, 9), 4), positive(N, 3, (12, 9))),
)
case(
    "resize_antialiased",
    lambda x: [
        F.interpolate(x, mode=mode, antialias=True, **target)
        for mode in ("bilinear", "bicubic")
        for target in ({"size": [3, 12]}, {"scale_factor": 0.6})
    ],
    floats(1, 2, 8, 11),
    only="pir",
)
