"""Save ONNX's node tests as seeds: `python -m tools.fuzz.onnx_seeds FOLDER`."""

import sys
from pathlib import Path

import onnx

from tools.onnx_nodes import cases


def main(destination: str) -> None:
    for index, case in enumerate(cases.load()):
        model, path = onnx.load_from_string(case.model), Path(destination, f"{case.name}.onnx")
        # In real models, the operands after the first are mostly stored, and the reader looks at their values.
        if index % 4:
            for item, array in list(zip(model.graph.input, case.inputs))[1:]:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, item.name))
        is_external = index % 10 == 1
        onnx.save(model, path, save_as_external_data=is_external, location=f"{path.name}.data", size_threshold=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
