"""Each family of lowerings in the real runtime, against the reference."""

import re

import pytest

from netferry.errors import UnsupportedError
from tests.support.runtime import assert_close, run_ncnn, run_reference
from tools.cases import layer_cases
from tools.cases.op_cases import CASES


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize("family", layer_cases.FAMILIES)
def test_random_layers_match(family, dynamic):
    for seed in range(20 if dynamic else 40):
        graph, inputs = layer_cases.build(family, seed, dynamic)
        assert_close(run_ncnn(graph, inputs), run_reference(graph, inputs))


# Their sizes or their number of steps depend on the data, or on a dynamic length that would have to be unrolled.
BEYOND_NCNN = re.compile(r"nonzero_scalar|nms|if_other_shape|loop_growing|recurrent_relu_\w+_dynamic")


@pytest.mark.parametrize("name", CASES)
def test_every_op_matches_or_is_known_to_be_refused(name):
    graph, inputs = CASES[name]()
    if BEYOND_NCNN.match(name):
        with pytest.raises(UnsupportedError):
            run_ncnn(graph, inputs)
    elif name == "masked_select_nothing":
        with pytest.raises(ValueError, match="cannot hold an empty tensor"):
            run_ncnn(graph, inputs)
    else:
        assert_close(run_ncnn(graph, inputs), run_reference(graph, inputs))
