"""Where a model's time goes in ncnn, by layer and by layer type, beside the totals of onnxruntime and other files.

Times are CPU time on one thread, the least of several runs in turns, so a busy machine disturbs them little.
Arguments that it does not know go to `netferry convert`.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tools.bench.drivers import NcnnFiles, driver
from tools.bench.process import scratch_folder
from tools.zoo.catalog import MODELS, Model
from tools.zoo.check import convert_command, netferry_command
from tools.zoo.environments import ToolError, run
from tools.zoo.examples import Arrays, load_arrays, relative_error


class LayerTime(NamedTuple):
    name: str
    kind: str
    shape: str
    ms: float


def cpu_ms(action: Callable[[], object]) -> float:
    start = time.thread_time()
    action()
    return 1000 * (time.thread_time() - start)


def least_in_turns(actions: Mapping[str, Callable[[], object]], runs: int) -> dict[str, float]:
    rounds = [{label: cpu_ms(action) for label, action in actions.items()} for _ in range(runs)]
    return {label: min(round_[label] for round_ in rounds) for label in actions}


def layer_times(model: NcnnFiles, runs: int) -> list[LayerTime]:
    """Asking for the blobs in order runs one layer each time. Asking again only copies, which is taken off."""
    steps = [step for step in model.steps if step.kind not in ("Input", "Split") and step.outputs]
    first, again, shapes = defaultdict(list), defaultdict(list), {}
    for _ in range(runs):
        with model.extractor() as extractor:
            for step in steps:
                extract = partial(extractor.extract, step.outputs[0], 1)
                first[step.name].append(cpu_ms(extract))
                again[step.name].append(cpu_ms(extract))
                if step.name not in shapes:
                    shapes[step.name] = _shape(extract()[1])
    return [LayerTime(x.name, x.kind, shapes[x.name], max(min(first[x.name]) - min(again[x.name]), 0)) for x in steps]


def _shape(mat: object) -> str:
    n, pack, dims = (getattr(mat, name) for name in ("n", "elempack", "dims"))
    first, *rest = [getattr(mat, axis) for axis in ("w", "w", "hw", "chw", "cdhw")[dims]]
    return f"n={n} " * (n > 1) + "x".join(map(str, [first * pack, *rest])) + f" pack {pack}"


def _print_layers(layers: list[LayerTime], top: int) -> None:
    total, kinds = sum(layer.ms for layer in layers), defaultdict(list)
    for layer in layers:
        kinds[layer.kind].append(layer.ms)
    print(f"\nBy type; the layers add up to {total:.2f} ms")
    for kind, times in sorted(kinds.items(), key=lambda item: -sum(item[1])):
        print(f"{sum(times):9.3f} ms {sum(times) / total:6.1%} {len(times):5} {kind}")
    print("\nBy layer, with the shape of its result")
    for name, kind, shape, ms in sorted(layers, key=lambda layer: -layer.ms)[:top]:
        print(f"{ms:9.3f} ms {ms / total:6.1%} {kind:<22} {shape:<26} {name}")


def _converted(options: argparse.Namespace, model: Model | None, flags: list[str], folder: Path) -> list[Path]:
    if model:
        command = convert_command(model, "paddle" if model.paddle_file else options.source, "ncnn,onnx", folder)
    else:
        command = netferry_command(Path(options.model).resolve(), "ncnn,onnx", folder)
    run([*command, "--no-verify", "--name", "model", *flags], Path.cwd())
    return [folder / "model.ncnn.param", folder / "model.onnx"]


def _profile(files: list[Path], inputs: Arrays, expected: Arrays, options: argparse.Namespace) -> None:
    drivers = {str(file): driver(file, inputs) for file in files}
    outputs = {label: [array.ravel() for array in model()] for label, model in drivers.items()}
    truth = [array.ravel() for array in expected] or outputs[str(files[-1])]
    totals = least_in_turns({label: model.infer for label, model in drivers.items()}, options.runs)
    for label, ms in totals.items():
        error = relative_error(outputs[label], truth)
        print(f"{ms:9.3f} ms  the first takes {totals[str(files[0])] / ms:.3f} of it  error {error:.1e}  {label}")
    if options.top and isinstance(first := drivers[str(files[0])], NcnnFiles):
        _print_layers(layer_times(first, options.runs), options.top)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.layers", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a zoo model's name, a file to convert, or an ncnn .param file")
    parser.add_argument("--source", choices=("pt", "pt2", "onnx"), default="pt2", help="of a zoo model; default: pt2")
    parser.add_argument("--arrays", nargs="+", type=Path, default=[], metavar="NPY", help="default: the zoo model's")
    parser.add_argument("--beside", nargs="+", type=Path, default=[], metavar="FILE", help="more .param or .onnx files")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to leave the converted files")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--top", type=int, default=20, help="how many layers to list; 0 for totals only")
    options, flags = parser.parse_known_args()
    model, path = MODELS.get(options.model), Path(options.model)
    if not (inputs := load_arrays(options.arrays or (model.arrays("in") if model else []))):
        parser.error("give the inputs with --arrays, or name a zoo model that is exported")
    expected = load_arrays(model.arrays("out")) if model and not options.arrays else []
    with scratch_folder() as scratch:
        try:
            files = [path] if path.suffix == ".param" else _converted(options, model, flags, options.keep or scratch)
        except ToolError as error:
            sys.exit(f"error: {error}")
        _profile(files + options.beside, inputs, expected, options)


if __name__ == "__main__":
    main()
