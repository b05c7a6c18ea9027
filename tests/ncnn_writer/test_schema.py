"""The names of ncnn's layers and parameters. That each id means what its name says shows in test_layers.py."""

import ncnn
import numpy as np
import pytest

from netferry.formats.ncnn_layers import LAYERS, named, numbered, param_ids
from netferry.ir import Graph
from netferry.writers.ncnn.target import Ncnn


def test_every_layer_is_in_the_runtime_and_names_each_id_once():
    for type in LAYERS:
        assert ncnn.layer_to_index(type) >= 0, type
        assert len(set(param_ids(type).values())) == len(LAYERS[type].split()) + 2, type


@pytest.mark.parametrize(("type", "names"), [("Softmax", ["axis", "7", "featmask"]), ("Snake", ["0", "7", "featmask"])])
def test_a_parameter_without_a_name_keeps_its_number(type, names):
    params = {0: "1", 7: "2", 31: "3"}
    assert list(named(type, params)) == names
    assert numbered(type, named(type, params)) == params


@pytest.mark.parametrize(("type", "name"), [("Softmax", "axes"), ("SoftMax", "featmask")])
def test_a_misspelt_name_raises(type, name):
    t = Ncnn(Graph())
    blob = t.get(t.const(np.ones(3, np.float32)), (3,))
    with pytest.raises(TypeError, match=rf"{type}\({name}\)"):
        t.layer(type, [blob], blob.shape, **{name: 0})
