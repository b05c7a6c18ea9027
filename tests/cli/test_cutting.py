"""A refusal for a detector's tail prints the cut that converts, in each form that people give such a model."""

import ast
import pickle
import re
import runpy
import shlex

import numpy as np
import pytest
import torch
from torch import nn

import netferry as package
from tests.support.commands import netferry
from tools.cases.small_models import noise, onnx_model
from tools.torch_models import save

PICTURE = torch.from_numpy(noise(1, 3, 6, 10))


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.classes, self.offsets = nn.Conv2d(4, 3, 1), nn.Conv2d(4, 4, 1)

    def forward(self, levels: list[torch.Tensor]):
        logits = torch.cat([self.classes(x).flatten(2) for x in levels], 2).transpose(1, 2)
        return {"logits": logits, "offsets": torch.cat([self.offsets(x).flatten(2) for x in levels], 2).transpose(1, 2)}


class Detector(nn.Module):
    """As SSD: all boxes are decoded at once."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.backbone, self.head = nn.Conv2d(3, 4, 3, padding=1), Head()

    def raw(self, x):
        features = self.backbone(x).relu()
        return self.head([features, features[:, :, ::2, ::2]])

    def decoded(self, x):
        found = self.raw(x)
        return found["logits"].softmax(-1)[0], found["offsets"].exp()[0] * 8

    def forward(self, x):
        scores, boxes = self.decoded(x)
        kept = torch.cat([boxes[scores[:, label] > 0.3] for label in range(1, 3)])
        if kept.numel() > 40:
            kept = kept[:10]
        return kept


class ByLevel(Detector):
    """As RetinaNet and FCOS: each level is decoded apart."""

    def forward(self, x):
        found, kept = self.raw(x), []
        for logits, offsets in zip(found["logits"][0].split([60, 15]), found["offsets"][0].split([60, 15])):
            kept.append(offsets[logits.sigmoid().amax(1) > 0.5].exp())
        return torch.cat(kept)


class Proposals(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, features):
        scores = self.head(features).flatten()
        features.mul_(2)
        places = torch.where(scores > scores.topk(9).values[-1])[0]
        if places.numel() > 4:
            # Another rank on each path, so that the branch cannot be read.
            places = places[:4, None]
        return places


class TwoStages(nn.Module):
    """As Faster R-CNN: the features are read again after the first selection."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.backbone = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 4, 3)
        self.rpn, self.classifier = Proposals(), nn.Linear(4, 2)

    def forward(self, x):
        features = self.backbone(self.stem(x).relu())
        places = self.rpn(features)
        return self.classifier(features.flatten(2)[0].t()[places])


def follow_the_refusal(path, *flags):
    code, _, err = netferry("convert", path, *flags)
    assert code == 3
    assert len(err.splitlines()) < 15
    assert netferry(*shlex.split(re.search(r"^ +netferry (.*)", err, re.MULTILINE)[1])).code == 0
    return err


def assert_gives(folder, expected, x=PICTURE):
    outputs = runpy.run_path(str(folder / "model_ncnn.py"))["run"](np.asarray(x))
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, torch.as_tensor(wanted).detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["traced", "scripted"])
def test_a_detector_is_cut_at_its_decoded_boxes_and_scores(tmp_path, kind):
    model = Detector().eval()
    err = follow_the_refusal(save(model, [PICTURE], kind, tmp_path), "--input", "1,3,6,10")
    assert_gives(tmp_path, model.decoded(PICTURE))
    assert "float32[75, 3], from aten::softmax at test_cutting.py" in err
    assert "a threshold" in err
    # What only follows from the mask is not listed, and no advice is about it.
    assert (err.count("depends on the values"), "torch.cond" in err, "--output NAME" in err) == (1, False, False)


@pytest.mark.parametrize("kind", ["traced", "exported"])
def test_a_detector_that_decodes_by_level_is_cut_at_its_head(tmp_path, kind):
    model = ByLevel().eval()
    err = follow_the_refusal(save(model, [PICTURE], kind, tmp_path))
    assert re.findall(r"--output (\S+)", err) == ["head"]
    assert_gives(tmp_path, model.raw(PICTURE).values())


def test_a_second_stage_gets_the_features_that_it_reads_after_an_unknown_branch(tmp_path):
    model = TwoStages().eval()
    err = follow_the_refusal(save(model, [PICTURE], "scripted", tmp_path), "--input", "1,3,6,10")
    features = model.backbone(model.stem(PICTURE).relu())
    assert_gives(tmp_path, [model.rpn.head(features), features * 2])
    assert "top-k" in err
    assert "trained layers in classifier" in err


def test_a_cut_that_is_too_late_is_replaced_and_names_are_quoted(tmp_path):
    text = """g (float[1,12,4] x) => (int64[?,3] picked, float[1,12,4] whole) {
        "box es" = MatMul(x, w)  t = MatMul(x, v)  u = Transpose<perm=[0,2,1]>(t)  "$scores" = Sigmoid(u)
        picked = NonMaxSuppression("box es", "$scores", most)  whole = Neg(x) }"""
    w, v, x = noise(4, 4), noise(4, 2, seed=1), noise(1, 12, 4, seed=2)
    path = onnx_model(tmp_path / "model.onnx", text, w=w, v=v, most=np.array([5]))
    err = follow_the_refusal(path, "--output=picked", "--output", "whole")
    assert "non-maximum suppression" in err
    assert_gives(tmp_path, [x @ w, 1 / (1 + np.exp(-(x @ v).transpose(0, 2, 1))), -x], x)
    assert netferry("convert", path, "--json").json["error"]["outputs"] == ["box es", "$scores", "whole"]
    assert "--output 'box es' --output '$scores'" in netferry("inspect", path).out
    with pytest.raises(package.UnsupportedError, match=r"outputs=\['box es', ") as refusal:
        package.convert(path)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)


def test_a_detector_that_scales_its_input_keeps_its_dynamic_sizes(tmp_path):
    text = """g (float[N,1,H,W] x) => (int64[4,?] picked) {
        shape = Shape(x)  floats = Cast<to=1>(shape)  root = Sqrt(floats)  size = Cast<to=7>(root)
        scaled = Resize(x, , , size)  scores = Conv(scaled, w)  kept = Relu(scores)  some = NonZero(kept)
        picked = Concat<axis=1>(some, some) }"""
    path = onnx_model(tmp_path / "model.onnx", text, w=noise(2, 1, 3, 3))
    assert "--input 1,1,H=16,W=25 --output kept\n" in follow_the_refusal(path, "--input", "1,1,H=16,W=25")


def test_a_part_that_needs_a_fixed_size_is_cut_at_one(tmp_path):
    text = """g (float[T,1,3] x) => (int64[4,?] picked) {
        h = RNN<activations=["Relu"], hidden_size=2>(x, w, r)  kept = Neg(h)  some = NonZero(kept)
        picked = Concat<axis=1>(some, some) }"""
    path = onnx_model(tmp_path / "model.onnx", text, w=noise(1, 2, 3), r=noise(1, 2, 2))
    assert "model.onnx --input 5,1,3 --output kept\n" in follow_the_refusal(path, "--input", "T=5,1,3")


def test_no_cut_is_offered_where_nothing_comes_before_the_gap(tmp_path):
    text = "g (float[5] x) => (int64[1,?] y) {n = NonZero(x) y = Concat<axis=1>(n, n)}"
    code, _, err = netferry("convert", onnx_model(tmp_path / "model.onnx", text))
    assert (code, "netferry convert" in err) == (3, False)


def test_a_live_module_stops_at_its_head_before_export_fails(tmp_path):
    model = Detector().eval()
    result = package.convert(model, inputs=[PICTURE], out=tmp_path, outputs=["head"])
    assert [port["name"] for port in result.report["outputs"]] == ["head.logits", "head.offsets"]
    assert "eager PyTorch" in result.report["targets"]["ncnn"]["check"]["message"]
    assert_gives(tmp_path, model.raw(PICTURE).values())
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())


def test_a_live_module_is_refused_in_a_screenful_with_the_cut(tmp_path, capfd):
    model = TwoStages().eval()
    with pytest.raises(package.InputError) as refusal:
        package.convert(model, inputs=[PICTURE], out=tmp_path)
    message = str(refusal.value)
    assert capfd.readouterr() == ("", "")
    assert re.search(r"at test_cutting.py:\d+, in rpn: if places.numel\(\) > 4:", message)
    assert "trained layers in classifier" in message
    outputs = ast.literal_eval(re.search(r"outputs=(\[.*\])", message)[1])
    assert outputs == ["backbone", "rpn.head"]
    package.convert(model, inputs=[PICTURE], out=tmp_path, outputs=outputs)
    features = model.backbone(model.stem(PICTURE).relu())
    assert_gives(tmp_path, [features, model.rpn.head(features)])
    with pytest.raises(package.InputError, match="'classifier' is no submodule that ends before"):
        package.convert(model, inputs=[PICTURE], out=tmp_path, outputs=["classifier"])


def test_wrong_inputs_are_not_blamed_on_the_export(tmp_path, capfd):
    with pytest.raises(package.InputError, match=r"fails on the example inputs: .*\n  at test_cutting.py") as refusal:
        package.convert(Detector().eval(), inputs=[PICTURE[:, :2]], out=tmp_path)
    assert (len(str(refusal.value).splitlines()), capfd.readouterr().err) == (3, "")
