"""The header of a model with state, against the module. `make test-cpp` runs this."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import netferry
from tests.support import stateful
from tests.support.cpp import compile_
from tools.cpp import library

pytestmark = pytest.mark.cpp
_MAIN = """#include "model_ncnn.h"
namespace model = model_ncnn;
#include "driver.h"
int main() {
    model::Model network;
    model::Model::State other;
    load(network, "files");
    for (int call = 0; call < 7; call++) {
        model::Inputs inputs, empty;
        model::Outputs outputs;
        take(inputs.x);
        if (call == 4) network.reset();
        if (!network.run(empty, outputs)) return 4;
        stop_on(network.run(inputs, outputs, other));
        stop_on(network.run(inputs, outputs));
        for (float value : outputs.out0.data) put(value);
    }
}
"""


class Mixed(torch.nn.Module):
    """Its state has elements of their own, an infinity, an integer and a flag."""

    def __init__(self):
        super().__init__()
        self.conv, self.filter = stateful.Streaming(3, 3), stateful.Filter()
        self.register_buffer("State", torch.tensor([True, False, True]))

    def forward(self, x):
        y, peak = self.filter(self.conv(x))
        self.State = ~self.State
        return y + (peak * self.State)[:, None]


def test_the_header_carries_the_state_and_resets_it(tmp_path):
    netferry.convert(stateful.seeded(Mixed), "ncnn", "1,3,T=5", tmp_path, stateful=True, cpp=True, verify=False)
    (tmp_path / "main.cpp").write_text(_MAIN)
    ncnn = library.built() / "lib" / "libncnn.a"
    compile_(tmp_path, "-I", Path(__file__).parent, "main.cpp", ncnn, "-pthread", "-o", "main")
    stream = stateful.chunks(5, 2, 9, 4, 3, 5, 6)
    sent = np.concatenate([[x.ndim, *x.shape, x.numel(), *x.numpy().flat] for x in stream], dtype=np.float64)
    done = subprocess.run([tmp_path / "main"], input=sent.tobytes(), cwd=tmp_path, capture_output=True, check=True)
    expected = stateful.outputs(Mixed, stream[:4]) + stateful.outputs(Mixed, stream[4:])
    np.testing.assert_allclose(np.frombuffer(done.stdout), np.concatenate([y.ravel() for (y,) in expected]), atol=1e-5)
