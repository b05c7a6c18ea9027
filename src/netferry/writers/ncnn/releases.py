"""ncnn's releases, and the one from which each layer runs correctly."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from netferry.errors import InputError
from netferry.formats.ncnn_layers import INT8_BY_ROW, Binary, Param, Resize, Unary
from netferry.records import NamedTuple

# As they are tagged. The wheel of 20260113 is dated a day later.
RELEASES = (20240102, 20240410, 20240820, 20241226, 20250428, 20250503, 20250916, 20260113, 20260526, 20261020)
OLDEST, NEWEST = RELEASES[0], RELEASES[-1]
EXPRESSIONS = PLAIN_ARRAYS = 20250428
BATCH_AXIS = BLOCK_WEIGHTS = BF16_WEIGHTS = 20261020
INT8_MATRICES = 20241226
# On x86, these take LayerNorm's and RMSNorm's root to only 12 bits if the outermost axis is packed. That is finer than
# fp16, so it is avoided where one of them is chosen, but does not count against them.
ROUGH_NORMS = range(20241226, 20261020)

_LAST_CODES = {"UnaryOp": max(Unary), "BinaryOp": max(Binary)}
_ADDED = {"RMSNorm": 20240820, "Flip": 20250916, "SDPA": 20260113}
_ADDED |= {"Spectrogram": 20241226, "InverseSpectrogram": 20241226, "RotaryEmbed": 20260113}
# Before that, these load and then leave some or all of a 4-D blob as it was.
_FOUR_AXES = {
    "Softmax": 20250428,
    "Softplus": 20260113,
    **dict.fromkeys(("CumulativeSum", "Erf", "LayerNorm", "PReLU", "RMSNorm", "ShuffleChannel", "Threshold"), 20260526),
}


class Need(NamedTuple):
    """`what` names the layer, and the use of it that takes this release."""

    release: int
    what: str


def chosen(version: int | None) -> int:
    """The newest release that is not after this date."""
    if version is not None and version < OLDEST:
        raise InputError(f"ncnn {version} is too old: give --ncnn-version a date from {OLDEST} on, as YYYYMMDD.")
    return max(release for release in RELEASES if version is None or release <= version)


def need(type: str, params: Mapping[str, Param], ranks: Sequence[int]) -> Need:
    """The release from which every one runs this layer correctly. `ranks` are those of its inputs, without `n`."""
    return max(_needs(type, params, ranks[0] if ranks else 0), key=lambda found: found.release)


def summary(layers: Iterable[tuple[str, Mapping[str, Param], Sequence[int]]]) -> tuple[int, list[str]]:
    """The oldest release that runs all these layers, and the types of those that need it."""
    needs = {(need(*layer).release, layer[0]) for layer in layers}
    oldest = max((release for release, _ in needs), default=OLDEST)
    types = sorted(type for release, type in needs if release == oldest != OLDEST)
    return oldest, types


def steps_by_fraction(params: Mapping[str, Param], axis: str) -> bool:
    """Whether an Interp has no size for its "width" or "height", but a factor that is not whole."""
    factor, sized = params.get(f"{axis}_scale"), (f"output_{axis}", "size_expr", "dynamic_target_size")
    return isinstance(factor, float) and not factor.is_integer() and not any(map(params.get, sized))


def _needs_of_other_converters(type: str, params: Mapping[str, Param]) -> Iterable[Need]:
    """Uses that netferry does not write. Their parameters have no names here, and go by number."""
    last = _LAST_CODES.get(type)
    if last is not None and isinstance(code := params.get("op_type"), int) and code > last:
        yield Need(20260526, f"{type} {code}")
    if (type in ("RNN", "GRU", "LSTM") and params.get("8")) or (type == "MultiHeadAttention" and "6" in params):
        yield Need(20240820, type)
    if type == "MultiHeadAttention" and isinstance(term := params.get("18"), int) and term:
        yield Need(BLOCK_WEIGHTS if term >= 100 else INT8_MATRICES, f"quantised {type}")
    if params.get("kv_cache") or (type == "MultiHeadAttention" and params.get("7")):
        # The cache's layout is that of the newest release, and was not tried on others.
        yield Need(NEWEST, f"{type} with a cache")


def _needs(type: str, params: Mapping[str, Param], rank: int) -> Iterable[Need]:
    yield from _needs_of_other_converters(type, params)
    yield Need(_ADDED.get(type, OLDEST), type)
    if rank == 4 and type in _FOUR_AXES:
        yield Need(_FOUR_AXES[type], f"{type} on four axes")
    for text in (value for value in params.values() if isinstance(value, str)):
        yield Need(EXPRESSIONS, f"{type} with a computed size")
        # The parser reads a string up to its first comma, or 14 characters of it, and then the rest.
        start = len(text.partition(",")[0][:14])
        if start == len(text):
            yield Need(20260113, f"{type} with a short string")
        if len(text) - start > 241:
            yield Need(20261020, f"{type} with a long expression")
    if type == "Reshape" and params.keys() & {"input_batch_axis", "output_batch_axis"}:
        yield Need(BATCH_AXIS, "the batch axis")
    if type == "Gemm":
        # With ncnn's default options, 20240102's gives garbage on ARM.
        yield Need(20240410, type)
    if term := params.get("quantize_term"):
        yield Need(INT8_MATRICES, "int8 Gemm") if term == INT8_BY_ROW else Need(BLOCK_WEIGHTS, "Gemm with blocks")
    if type in ("Embed", "GRU", "LSTM", "RNN") and params.get("int8_scale_term"):
        yield Need(INT8_MATRICES, f"int8 {type}")
    if type == "BinaryOp" and params.get("op_type") in (Binary.FMOD, Binary.RFMOD):
        yield Need(20260526, "BinaryOp's fmod")
    if type == "Softmax" and rank > 1 and params.get("axis", 0) in (0, -rank):
        # 20240102 sums wrongly in fp16 on ARM. 20250428 to 20250916 skip what is left when threads share the work.
        yield Need(20260113, "Softmax along the outermost axis")
    if type == "Tile" and rank == 4 and isinstance(repeats := params.get("repeats"), Sequence):
        channels, depth = [1, 1, 1, 1, *repeats][-4:-2]
        if channels == 1 and depth != 1:
            # Older ones hand back their input.
            yield Need(20260113, "Tile along the depth")
    nearest = type == "Interp" and params.get("resize_type") == Resize.NEAREST
    if nearest and rank > 1 and params.get("dynamic_target_size"):
        # Older ones step through the input by 1, whatever the sizes.
        yield Need(EXPRESSIONS, "nearest Interp to another blob's size")
    if type == "Interp" and any(steps_by_fraction(params, axis) for axis in ("width", "height")):
        # Older ones mostly step by input size / output size.
        yield Need(20261020, "Interp by a fractional factor")
    if type == "SDPA" and params.get("attn_mask") and params.get("scale") != 1:
        # Older ones divide the mask by the scale, which overflows; a row that is all masked gives NaN.
        yield Need(20261020, "SDPA with a mask and a scale")
