"""`python -m tools.zoo.run_converted NAME TARGET FOLDER` prints a converted model's error on each example.

It is a process of its own because a runtime can crash on a bad model.
"""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

from tools.zoo.catalog import MODELS
from tools.zoo.examples import Arrays, load_arrays, relative_error


def load_onnx(path: Path) -> Callable[[Arrays], Arrays]:
    """The model in onnxruntime, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _load_ncnn(script: Path) -> Callable[[Arrays], Arrays]:
    run = runpy.run_path(str(script))["run"]
    return lambda inputs: run(*inputs)


def main() -> None:
    name, target, folder = sys.argv[1:]
    model = MODELS[name]
    predict = load_onnx(Path(folder, "model.onnx")) if target == "onnx" else _load_ncnn(Path(folder, "model_ncnn.py"))
    errors = {
        prefix: relative_error(
            predict(load_arrays(model.arrays(f"{prefix}in"))), load_arrays(model.arrays(f"{prefix}out"))
        )
        for prefix in model.examples
    }
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
