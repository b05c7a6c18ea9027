"""Files that an earlier release wrote must still be read. Add to this folder, and never write a file in it again.

Each .npz holds the model's inputs, then its outputs.
"""

from pathlib import Path

import numpy as np
import pytest

from netferry.ops import evaluate
from tests.support.pnnx_files import read
from tests.support.runtime import assert_close


@pytest.mark.parametrize("name", ["first"])
def test_stored_file(name):
    folder = Path(__file__).with_name("stored")
    graph = read(folder / f"{name}.pnnx.param")
    with np.load(folder / f"{name}.npz") as file:
        arrays = list(file.values())
    assert_close(evaluate(graph, arrays[: len(graph.inputs)]), arrays[len(graph.inputs) :])
