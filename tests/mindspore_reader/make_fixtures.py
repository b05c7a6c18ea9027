"""Export cases.txt with MindSpore 2.10 into fixtures.zip, with MindSpore's own outputs.

    python tests/mindspore_reader/make_fixtures.py [NAME...]

With names, only those cases and the missing ones are exported again.
"""

import ast
import contextlib
import importlib
import io
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore.train import serialization

HERE = Path(__file__).parent
SHAPES = {"x": (2, 4, 6, 7), "y": (2, 4, 6, 7), "w": (4, 4, 3, 2), "c": (2, 3, 4, 5, 6), "g": (2, 3, 5, 2)}
SHAPES |= {"s": (2, 5, 8), "t": (2, 5, 8), "v": (4,), "image": (1, 3, 10, 12)} | dict.fromkeys("mqpuik", (3, 4))
# Axes that the dynamic cases leave open, with the sizes of their second run.
OTHER_SIZES = {"x": {0: 3, 2: 9, 3: 12}, "s": {0: 3, 1: 7}, "t": {0: 3, 1: 7}}
# Here eager mode disagrees with the exported file, which is what counts. Running some other files crashes MindSpore.
RUN_FROM_FILE = {"arg_reductions", "in_place_alias", "reduction_methods", "reductions"}
MODULE = """
import mindspore as ms
from mindspore import Tensor, mint, nn, ops
from mindspore.mint.nn import functional as F
from networks import *

class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        {layers}

    def construct(self, {variables}):
        return {expression}
"""


def example(variable, sizes):
    random = np.random.default_rng(list(variable.encode()))
    x = random.standard_normal([sizes.get(axis, size) for axis, size in enumerate(SHAPES[variable])], np.float32)
    special = {"p": np.abs(x) + 0.5, "u": np.tanh(x), "i": random.integers(0, 3, x.shape, np.int32), "k": x > 0}
    return special.get(variable, x)


class LayerHoister(ast.NodeTransformer):
    """Moves the making of each cell or primitive to the constructor."""

    def __init__(self):
        self.lines = []

    def visit_Call(self, node):
        if not re.fullmatch(r"((mint\.)?nn\.|ops\.|(?!Tensor))[A-Z]\w+", ast.unparse(node.func)):
            return self.generic_visit(node)
        name = f"self.layer{len(self.lines)}"
        self.lines.append(f"{name} = {ast.unparse(node)}")
        return ast.parse(name, mode="eval").body


def network(name, expression, variables, folder):
    hoister = LayerHoister()
    body = ast.unparse(hoister.visit(ast.parse(expression, mode="eval")))
    source = MODULE.format(layers="; ".join(hoister.lines), variables=", ".join(variables), expression=body)
    (folder / f"case_{name}.py").write_text(source)
    importlib.invalidate_caches()
    net, random = importlib.import_module(f"case_{name}").Net().set_train(False), np.random.default_rng(0)
    # Without the running statistics, which instance norm holds but never reads, it gets the weights of group norm.
    for parameter in net.get_parameters():
        if name.startswith("instance_norm") and "moving" in parameter.name:
            continue
        values = random.standard_normal(parameter.shape) / 2
        parameter.set_data(ms.Tensor(np.abs(values) + 0.5 if "variance" in parameter.name else values, parameter.dtype))
    return net


def flat(result):
    return [x for part in result for x in flat(part)] if isinstance(result, (tuple, list)) else [result.asnumpy()]


def export(name, line, folder):
    expression, _, equivalent = line.partition(" ~ ")
    variables = [v for v in SHAPES if any(getattr(n, "id", "") == v for n in ast.walk(ast.parse(expression)))]
    net = network(name, expression, variables, folder)
    runs = [[example(v, {}) for v in variables]]
    declared = [ms.Tensor(x) for x in runs[0]]
    if name.startswith("dynamic_"):
        runs.append([example(v, OTHER_SIZES.get(v, {})) for v in variables])
        for index, (one, other) in enumerate(zip(*runs)):
            if one.shape != other.shape:
                shape = [n if n == m else None for n, m in zip(one.shape, other.shape)]
                declared[index] = ms.Tensor(shape=shape, dtype=declared[index].dtype)
    # MindSpore moves weights out of the model file above this many kilobytes.
    serialization.TOTAL_SAVE = 0 if name.startswith("external") else 1 << 20
    (folder / name).mkdir()
    ms.export(net, *declared, file_name=str(folder / name / "model"), file_format="MINDIR")

    def outputs(cell):
        return [flat(cell(*map(ms.Tensor, inputs))) for inputs in runs]

    try:
        if name in RUN_FROM_FILE:
            results = outputs(ms.nn.GraphCell(ms.load(str(folder / name / "model.mindir"))))
        else:
            results = outputs(network(f"{name}_eager", expression, variables, folder))
    except (RuntimeError, TypeError, ValueError):
        if not equivalent:
            raise
        print("  the expected values come from the equivalent")
        results = outputs(network(f"{name}_equivalent", equivalent, variables, folder))
    files = {}
    for path in (folder / name).rglob("*"):
        if path.is_file():
            # ops.Custom records where its function was defined.
            files[path.relative_to(folder).as_posix()] = path.read_bytes().replace(
                bytes(folder), b"_" * len(bytes(folder))
            )
    arrays = {}
    for run, pair in enumerate(zip(runs, results)):
        arrays |= {f"{run}_{side}{n}": x for side, part in zip(("in", "out"), pair) for n, x in enumerate(part)}
    np.savez(buffer := io.BytesIO(), **arrays)
    return files | {f"{name}/arrays.npz": buffer.getvalue()}


def store(target, files, mode):
    with zipfile.ZipFile(target, mode) as archive:
        for path in sorted(files):
            archive.writestr(zipfile.ZipInfo(path), files[path], zipfile.ZIP_DEFLATED, 9)


def main(names):
    lines = [line for line in (HERE / "cases.txt").read_text().splitlines() if line and line[0] != "#"]
    cases, kept, target = dict(line.split(": ", 1) for line in lines), {}, HERE / "fixtures.zip"
    if names and target.exists():
        with zipfile.ZipFile(target) as old:
            kept = {path: old.read(path) for path in old.namelist() if path.split("/")[0] in cases.keys() - names}
    store(target, kept, "w")
    # The first use of one kernel fails on NumPy 2 while MindSpore probes NumPy's C interface; later uses work.
    with contextlib.suppress(SystemError), contextlib.redirect_stderr(io.StringIO()):
        ms.nn.Conv1d(1, 1, 1)(ms.ops.ones((1, 1, 2)))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(HERE / "networks.py", folder)
        sys.path.insert(0, folder)
        for name, line in cases.items():
            if f"{name}/arrays.npz" not in kept:
                print(name, flush=True)
                store(target, export(name, line, Path(folder)), "a")


if __name__ == "__main__":
    main(sys.argv[1:])
