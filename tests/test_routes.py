"""One small network through each source and target, compared with what the source framework computed."""

import runpy
import subprocess
import sys
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import netferry
from tests.support import mindir, runtime

IMAGE = np.random.default_rng(0).standard_normal((1, 3, 10, 12), np.float32)
PADDLE_SCRIPT = """
import numpy as np, paddle
from paddle import nn
paddle.seed(0)
net = nn.Sequential(
    nn.Conv2D(3, 6, 3), nn.BatchNorm2D(6), nn.ReLU(), nn.MaxPool2D(2), nn.AdaptiveAvgPool2D(1), nn.Flatten(),
    nn.Linear(6, 5),
)
x = paddle.to_tensor(np.load("in.npy"))
net(x * 3 + 1)
net.eval()
np.save("out.npy", net(x).numpy())
paddle.jit.save(net, "model", [paddle.static.InputSpec(x.shape)])
"""
PNNX_PARAM = """7767517
9 8
pnnx.Input           in    0 1 0 #0=(1,3,10,12)f32
nn.Conv2d            0     1 1 0 1 bias=True dilation=(1,1) groups=1 in_channels=3 kernel_size=(3,3) out_channels=6 \
padding=(0,0) padding_mode=zeros stride=(1,1) @bias=(6)f32 @weight=(6,3,3,3)f32
nn.BatchNorm2d       1     1 1 1 2 affine=True eps=1e-5 num_features=6 @bias=(6)f32 @running_mean=(6)f32 \
@running_var=(6)f32 @weight=(6)f32
nn.ReLU              2     1 1 2 3
nn.MaxPool2d         3     1 1 3 4 ceil_mode=False dilation=(1,1) kernel_size=(2,2) padding=(0,0) \
return_indices=False stride=(2,2)
nn.AdaptiveAvgPool2d 4     1 1 4 5 output_size=(1,1)
torch.flatten        5     1 1 5 6 end_dim=-1 start_dim=1
nn.Linear            6     1 1 6 7 bias=True in_features=6 out_features=5 @bias=(5)f32 @weight=(5,6)f32
pnnx.Output          out   1 0 7
"""


def torch_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    net = nn.Sequential(*layers, nn.Linear(6, 5)).requires_grad_(False)
    net(torch.tensor(IMAGE) * 3 + 1)  # gives the batch norm statistics of its own
    return net.eval(), net(torch.tensor(IMAGE)).numpy()


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})


def from_pytorch(folder):
    net, y = torch_network()
    torch.export.save(torch.export.export(net, (torch.tensor(IMAGE),)), folder / "model.pt2")
    return folder / "model.pt2", IMAGE, y


def from_paddle(folder):
    # Paddle and PyTorch cannot share a process.
    np.save(folder / "in.npy", IMAGE)
    (folder / "export.py").write_text(PADDLE_SCRIPT)
    subprocess.run([sys.executable, "export.py"], cwd=folder, check=True)
    return folder / "model.json", IMAGE, np.load(folder / "out.npy")


def from_onnx(folder):
    torch.onnx.export(torch_network()[0], (torch.tensor(IMAGE),), folder / "model.onnx", dynamo=False)
    return folder / "model.onnx", IMAGE, run_onnx(folder / "model.onnx", IMAGE)[0]


def from_mindspore(folder):
    path, [([x], [y])] = mindir.unpack("small_network", folder)
    return path, x, y


def from_pnnx(folder):
    net, y = torch_network()
    (folder / "model.pnnx.param").write_text(PNNX_PARAM)
    with zipfile.ZipFile(folder / "model.pnnx.bin", "w") as weights:
        for name, tensor in net.state_dict().items():
            weights.writestr(name, tensor.numpy().tobytes())
    return folder / "model.pnnx.param", IMAGE, y


@pytest.fixture(scope="module", params=[from_pytorch, from_paddle, from_onnx, from_mindspore, from_pnnx])
def source(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("source"))


def run_pnnx(folder, x):
    with torch.no_grad():
        return [runpy.run_path(str(folder / "net_pnnx.py"))["Model"]().eval()(torch.tensor(x)).numpy()]


RUNNERS = {
    "ncnn": lambda folder, x: runpy.run_path(str(folder / "net_ncnn.py"))["run"](x),
    "onnx": lambda folder, x: run_onnx(folder / "net.onnx", x),
    "pnnx": run_pnnx,
}


@pytest.mark.parametrize("target", RUNNERS)
def test_route(source, target, tmp_path):
    path, x, expected = source
    result = netferry.convert(path, target, out=tmp_path, name="net")
    assert result.report["verified"]
    runtime.assert_close(RUNNERS[target](tmp_path, x), [expected])
