"""Save every case with Paddle's own outputs: `python -m tests.paddle_reader.export FILE.tar [PATTERN]`.

Paddle 3 writes PIR and Paddle 2 the legacy format. legacy.tar.xz, beside this file, is what Paddle 2.6.2 writes.
"""

import io
import re
import sys
import tarfile
import tempfile
import traceback
import warnings
import zlib
from pathlib import Path

import numpy as np
import paddle

from tests.paddle_reader.catalog import cases_for

FORMAT = "legacy" if paddle.__version__.startswith("2.") else "pir"


def _flat(results):
    return [x for item in results for x in _flat(item)] if isinstance(results, (list, tuple)) else [results]


def _declared(spec):
    return [None if isinstance(size, tuple) else size for size in spec.shape]


def _run_static(case, runs, prefix, rng):
    paddle.enable_static()
    main, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor()
    with paddle.static.scope_guard(paddle.static.Scope()), paddle.static.program_guard(main, startup):
        inputs = [paddle.static.data(f"x{i}", _declared(spec), spec.dtype) for i, spec in enumerate(case.inputs)]
        outputs = _flat(case.build(*inputs))
        executor.run(startup)
        for parameter in main.global_block().all_parameters():
            tensor = paddle.static.global_scope().find_var(parameter.name).get_tensor()
            shape = tensor.shape()
            weights = rng.uniform(0.2, 1.0, shape) if len(shape) == 1 else rng.normal(0, 0.4, shape)
            tensor.set(weights.astype(np.array(tensor).dtype), paddle.CPUPlace())
        paddle.static.save_inference_model(prefix, inputs, outputs, executor, program=main)
    # The truth is what Paddle computes from the files.
    with paddle.static.scope_guard(paddle.static.Scope()):
        program, names, fetched = paddle.static.load_inference_model(prefix, executor)
        feeds = [{name: run[int(name[1:])] for name in names} for run in runs]
        return [list(map(np.array, executor.run(program, feed, fetched, return_numpy=False))) for feed in feeds]


def _run_traced(case, runs, prefix, rng):
    paddle.disable_static()
    paddle.seed(0)
    model = case.build()
    specs = [paddle.static.InputSpec(_declared(spec), spec.dtype, f"x{i}") for i, spec in enumerate(case.inputs)]
    expected = [[y.numpy() for y in _flat(model(*map(paddle.to_tensor, run)))] for run in runs]
    paddle.jit.save(paddle.jit.to_static(model, specs, full_graph=True), prefix)
    return expected


def _without_call_stacks(data):
    """They hold paths of the machine that saved the model."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(data)
    for op in (op for block in program.blocks for op in block.ops):
        for attr in [attr for attr in op.attrs if attr.name == "op_callstack"]:
            op.attrs.remove(attr)
    return program.SerializeToString()


def _files(name, case):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    runs = [[spec.array(rng, run) for spec in case.inputs] for run in (0, 1)]
    with tempfile.TemporaryDirectory() as folder, paddle.utils.unique_name.guard():
        expected = (_run_traced if case.traced else _run_static)(case, runs, f"{folder}/model", rng)
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.suffix != ".info"}
    if FORMAT == "legacy":
        files["model.pdmodel"] = _without_call_stacks(files["model.pdmodel"])
    arrays = io.BytesIO()
    np.save(arrays, len(expected[0]))
    for array in _flat(list(zip(runs, expected))):
        np.save(arrays, array)
    return {**files, "arrays": arrays.getvalue()}


def main(destination, pattern=""):
    warnings.simplefilter("ignore")
    with tarfile.open(destination, "w:xz" if destination.endswith(".xz") else "w") as archive:
        for name, case in cases_for(FORMAT).items():
            if re.search(pattern, name):
                try:
                    files = _files(name, case)
                except Exception:
                    print(f"{name}: {traceback.format_exc(-3)[-1500:]}", file=sys.stderr)
                    continue
                for file, data in sorted(files.items()):
                    entry = tarfile.TarInfo(f"{name}/{file}")
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
