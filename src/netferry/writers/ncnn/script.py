"""The generated Python script that runs a converted model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from netferry.ir import Graph, Shape, Size, facts, sizes, wording
from netferry.ir.graph import substituted
from netferry.records import NamedTuple
from netferry.writers import Port
from netferry.writers.ncnn.late_sizes import Stage
from netferry.writers.ncnn.net import Blob

_TEMPLATE = '''"""Run this model with ncnn. `run(*inputs)` takes and gives arrays in the source's shapes and dtypes."""

{imports}from pathlib import Path

import ncnn
import numpy as np

PARAM = {param}
BIN = {bin}
# The oldest release of ncnn that runs these files correctly.
OLDEST_NCNN = {oldest}
# ncnn holds integers as float32, which is exact up to here.
EXACT = 2**24
_options = {{"threads": None, "fp16": False, "vulkan": False}}
_net = None


def load(threads=None, fp16=None, vulkan=None):
    """The network, loaded once. An option that is given holds for later calls, those of `run` too.

    `fp16=True` is what an app gets from ncnn by default: faster on ARM and on GPUs, and less exact.
    """
    global _net
    given = {{"threads": threads, "fp16": fp16, "vulkan": vulkan}}
    options = {{name: _options[name] if value is None else value for name, value in given.items()}}
    if _net is None or options != _options:
        _net = _loaded(PARAM, BIN, options)
        _options.update(options)
    return _net


{loading}


def _require(condition, message):
    if not condition:
        raise ValueError(message)


def _feed(extractor, name, array, shape, stored_shape, rows=None):
    _require(array.shape == shape, f"{{name}} has shape {{array.shape}}, but the model was converted for {{shape}}")
    if rows is not None:
        _require(array.min() >= 0 and array.max() < rows, f"{{name}} must hold indices from 0 to {{rows - 1}}")
    elif array.dtype.kind in "iu":
        _require(-EXACT <= int(array.min()) and int(array.max()) <= EXACT, f"{{name}} holds integers beyond {{EXACT}}")
    # ncnn.Mat misreads arrays that are not contiguous, and does not keep them alive.
    stored = np.array(array.reshape(stored_shape), np.float32 if rows is None else np.int32, order="C")
    extractor.input(name, ncnn.Mat(stored).clone())


def _fetch(extractor, name, shape, dtype):
    status, mat = extractor.extract(name)
    if status != 0:
        raise RuntimeError(f"ncnn failed to compute {{name}} (status {{status}})")
    array = np.array(mat.numpy()).reshape(shape)
    if np.dtype(dtype).kind in "iu" and not (np.abs(array) <= EXACT).all():
        raise OverflowError(f"{{name}} holds integers beyond {{EXACT}}, which ncnn cannot compute exactly")
    return array.astype(dtype, copy=False)


{helpers}def run(*inputs{keywords}):
{body}
'''
LOADING = """def _loaded(param, weights, options):
    _require(options["threads"] is None or options["threads"] >= 1, "threads must be 1 or more")
    release = getattr(ncnn, "__version__", "").rpartition(".")[2]
    if len(release) == 8 and release.isdigit() and int(release) < OLDEST_NCNN:
        raise RuntimeError(
            f"this model needs ncnn {OLDEST_NCNN} or later. Upgrade, or convert with --ncnn-version {release}."
        )
    if options["vulkan"] and not (hasattr(ncnn, "get_gpu_count") and ncnn.get_gpu_count()):
        raise RuntimeError("ncnn finds no Vulkan device. Install a Vulkan driver, or pass vulkan=False.")
    net = ncnn.Net()
    net.opt.num_threads = options["threads"] or net.opt.num_threads
    net.opt.use_vulkan_compute = bool(options["vulkan"])
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = bool(options["fp16"])
    net.opt.use_bf16_storage = False
    folder = Path(__file__).resolve().parent
    if net.load_param(str(folder / param)) != 0 or net.load_model(str(folder / weights)) != 0:
        raise RuntimeError(f"ncnn cannot load {param} and {weights} from {folder}")
    return net"""
_WATCH = """def _watch(extractor, name, layer):
    status, mat = extractor.extract(name)
    if status != 0:
        raise RuntimeError(f"ncnn failed to compute {name} (status {status})")
    magnitudes = np.abs(mat.numpy(batch_index=0) if getattr(mat, "n", 1) > 1 else mat.numpy())
    # The next integer is rounded down to the limit. Infinity has no integer in the source either.
    if ((magnitudes >= EXACT) & (magnitudes < np.inf)).any():
        raise OverflowError(f"{layer} gives integers at or beyond {EXACT}, which ncnn cannot compute exactly")


"""
_LATE = '''class EmptyTensor(ValueError):
    """A size that the model computed from the inputs' values is 0."""


def _read_size(extractor, name, maker):
    size = _fetch(extractor, name, (), "float32")
    if not abs(size) < EXACT:
        raise OverflowError(f"{maker} needs a size that is not a number below {EXACT}")
    return int(size)


def _not_empty(length, maker):
    if length < 1:
        found = f"{maker} leaves a tensor of size {length} on these inputs"
        raise EmptyTensor(f"{found}, and ncnn cannot hold an empty tensor")


def _feed_ones(extractor, name, shape):
    """No layer can make a shape of a value, so the net takes a size back as the length of an input."""
    _feed(extractor, name, np.ones(shape, np.float32), shape, shape)


'''
_COMPLEX = '''def _pairs(array):
    """The files hold a complex number as its real and its imaginary part, along a last axis."""
    return np.stack([array.real, array.imag], -1)


def _complex(pairs):
    whole = np.promote_types(pairs.dtype, np.complex64)
    return np.array(pairs, np.finfo(whole).dtype, order="C").view(whole)[..., 0]


'''
_NOISE = '''_sequence = {"seed": 0, "drawn": 0}
_drawing = threading.Lock()


def seed(number):
    """Start the model's noise anew. The same seed gives the same noise, in the C++ header too; the first is 0."""
    with _drawing:
        _sequence.update(seed=int(number) % 2**64, drawn=0)


def draw(distribution, shape):
    """The next "normal" or "uniform" numbers, by SplitMix64. `run(..., noise=f)` calls `f` in its place."""
    count = int(np.prod(shape))
    with _drawing:
        start, first = _sequence["seed"], _sequence["drawn"] + 1
        _sequence["drawn"] += count
    bits = np.arange(first, first + count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    high, low = np.divmod(bits, np.uint64(2**32))
    if distribution == "uniform":
        return (high // 256 / 2**24).astype(np.float32).reshape(shape)
    radius, angle = np.sqrt(-2 * np.log((high + 1) / 2**32)), 2 * np.pi * low / 2**32
    return (radius * np.cos(angle)).astype(np.float32).reshape(shape)


'''
_RESERVED = "inputs noise extractor np ncnn min max len load run PARAM BIN EXACT Path EmptyTensor"


class Calling(NamedTuple):
    """What the script and the C++ header are both written from. A step that one gains, the other needs too."""

    graph: Graph
    assumptions: Sequence[facts.Assumption]
    inputs: Sequence[Port]
    # The shapes of the input blobs.
    stored: Sequence[Shape]
    oldest: int
    # The blobs of inner integers that may grow too large, each with its layer.
    watched: Mapping[str, str]
    # The inputs that take random numbers, each with its distribution.
    draws: Mapping[Blob, str]
    # Those two in their order, among the sizes that are read and fed back.
    stages: Sequence[Stage]

    @property
    def late_sizes(self) -> dict[sizes.Symbol, str]:
        return {stage.size.symbol: stage.size.blob for stage in self.stages if stage.size}


def script(calling: Calling, stem: str) -> str:
    import keyword

    graph, assumptions, inputs, stored, oldest, watched, draws, stages = calling
    # Symbols are renamed where a model's own names would clash with the script's, or with each other.
    names: dict[sizes.Symbol, Size] = {}
    taken = set(_RESERVED.split())
    for symbol, name in ({symbol: symbol.name for symbol in graph.symbols()} | calling.late_sizes).items():
        while name in taken or keyword.iskeyword(name):
            name += "_"
        taken.add(name)
        names[symbol] = sizes.symbol(name, low=symbol.low)

    def text(shape: Sequence[Size]) -> str:
        return repr(tuple(sizes.substitute(size, names) for size in shape))

    count = len(graph.inputs)
    lines = [
        f'_require(len(inputs) == {count}, f"the model takes {count} input(s), not {{len(inputs)}}")',
        "inputs = [np.asarray(array) for array in inputs]",
    ]
    for index in sorted(graph.complex_inputs):
        whole = graph.inputs[index].shape[:-1]
        lines.append(
            f'_require(inputs[{index}].ndim == {len(whole)}, "in{index} must be complex, of shape {text(whole)}")'
        )
        lines.append(f"inputs[{index}] = _pairs(inputs[{index}])")
    unread = dict(names)
    for index, value in enumerate(graph.inputs):
        if not sizes.is_static(value.shape):
            lines.append(
                f'_require(inputs[{index}].ndim == {value.rank}, "in{index} must have shape {text(value.shape)}")'
            )
        for axis, size in enumerate(value.shape):
            if (own := sizes.as_symbol(size)) in unread:
                read = unread.pop(own)
                lines += [f"{read} = inputs[{index}].shape[{axis}]", f'_require({read} >= 1, "in{index} is empty")']
    for (left, relation, right), complaint in wording.complaints(assumptions).items():
        condition = f"{sizes.substitute(left, names)} {relation} {sizes.substitute(right, names)}"
        lines.append(f'_require({condition}, "{complaint}")')
    lines.append("with load().create_extractor() as extractor:")
    for index, (value, port) in enumerate(zip(graph.inputs, inputs)):
        rows = "" if port.rows is None else f", rows={port.rows}"
        lines.append(
            f'    _feed(extractor, "in{index}", inputs[{index}], {text(value.shape)}, {text(stored[index])}{rows})'
        )
    lines += ["    " + line for stage in stages for line in _stage(stage, names)]
    lines.append("    return [")
    for index, value in enumerate(graph.outputs):
        fetch = f'_fetch(extractor, "out{index}", {text(value.shape)}, "{value.dtype}")'
        lines.append(f"        _complex({fetch})," if index in graph.complex_outputs else f"        {fetch},")
    body = "\n".join("    " + line for line in [*lines, "    ]"])
    files = {"param": ascii(f"{stem}.ncnn.param"), "bin": ascii(f"{stem}.ncnn.bin")}
    noisy = {"imports": "import threading\n" * bool(draws), "keywords": ", noise=draw" * bool(draws)}
    helpers = (
        _WATCH * bool(watched) + _NOISE * bool(draws) + _COMPLEX * bool(graph.complex_inputs or graph.complex_outputs)
    )
    helpers += _LATE * bool(calling.late_sizes)
    return _TEMPLATE.format(**files, **noisy, oldest=oldest, loading=LOADING, helpers=helpers, body=body)


def _stage(stage: Stage, names: Mapping[sizes.Symbol, Size]) -> Iterator[str]:
    if size := stage.size:
        yield f'{names[size.symbol]} = _read_size(extractor, "{size.blob}", {size.maker!a})'
        yield from (f"_not_empty({sizes.substitute(length, names)}, {size.maker!a})" for length in stage.lengths)
        for left, relation, right in stage.conditions:
            condition = f"{sizes.substitute(left, names)} {relation} {sizes.substitute(right, names)}"
            yield f"_require({condition}, {size.complaint(condition)!a})"
    for entry in stage.ones:
        yield f'_feed_ones(extractor, "{entry.name}", {substituted(entry.shape, names)})'
    for entry, distribution in stage.draws.items():
        shape = substituted(entry.shape, names)
        yield f'_feed(extractor, "{entry.name}", noise("{distribution}", {shape}), {shape}, {shape})'
    yield from (f"_watch(extractor, {blob!a}, {layer!a})" for blob, layer in stage.watched.items())
