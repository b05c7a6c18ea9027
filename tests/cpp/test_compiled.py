"""The header against a real libncnn, with the script as its measure. `make test-cpp` runs these."""

import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import netferry
from netferry.ir import sizes
from netferry.writers.ncnn.header.spelling import expression, identifiers
from tests.support import commands
from tests.support.cpp import Program, Refusal, compile_, members
from tools.cases.small_models import noise, onnx_model
from tools.cpp import library, pages

pytestmark = pytest.mark.cpp
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
EXAMPLES = pages.ROOT / "examples"


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def resized(image, width, height):
    """In one call, Pillow's releases differ in which axis they round first."""
    return np.asarray(image.resize((width, image.height), Image.BILINEAR).resize((width, height), Image.BILINEAR))


def assert_same(program, *inputs, load="files"):
    for found, expected in zip(program.run(*inputs, load=load), program.script(*inputs), strict=True):
        assert found.shape == expected.shape
        limit = 1e-5 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected.astype(np.float64), rtol=0, atol=limit)


def assert_both_refuse(program, message, *inputs):
    with pytest.raises((ValueError, OverflowError)):
        program.script(*inputs)
    with pytest.raises(Refusal, match=re.escape(message)):
        program.run(*inputs)


def test_the_header_draws_the_scripts_noise(tmp_path):
    text = """g (float[1,3,W] x) => (float[1,3,W] y, float[2,5,3] u) {
        n = RandomNormalLike(x)
        y = Add(x, n)
        u = RandomUniform <shape=[2,5,3]> ()
    }"""
    assert_same(Program(tmp_path, onnx_model(tmp_path / "m.onnx", text), verify=False), noise(1, 3, 701))


def test_the_header_feeds_sizes_back_as_the_script_does(tmp_path):
    text = """g (float[3,W] x, float[1] rate) => (float[?,?] y) {
        m = Abs(x) s = ReduceSum <keepdims=0> (m) f = Mul(s, rate) n = Cast <to=7> (f) z = ConstantOfShape(n)
        e = RandomNormalLike(z) up = Greater(e, low) k = Compress(e, up) c = Unsqueeze(k, last) y = Mul(c, rate)
    }"""
    program = Program(tmp_path, onnx_model(tmp_path / "m.onnx", text, low=np.float32(-1), last=[1]), verify=False)
    x, rate = noise(3, 7), np.array([9], np.float32)
    assert_same(program, x, rate)
    assert_both_refuse(program, "error 5: ConstantOfShape at the top level leaves a tensor of size 0", x, rate * 0)
    assert_both_refuse(program, "2^24", x, rate * 1e9)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picture")
    return Program(folder, commands.cnn_file(folder), mean=MEAN, std=STD, bgr=True)


@pytest.mark.parametrize("load", ["files", "memory"])
def test_a_picture_model(classifier, load):
    assert_same(classifier, noise(1, 3, 10, 14), load=load)


@pytest.mark.parametrize(
    ("order", "size"), [("rgb", (47, 33)), ("bgr", (10, 14)), ("rgba", (3, 90)), ("bgra", (1, 1)), ("grey", (21, 9))]
)
def test_pixels_become_what_the_conversion_made_of_them(classifier, order, size):
    given = pixels(*size, 1 if order == "grey" else len(order))
    rgb = given[..., [0, 0, 0] if order == "grey" else [order.index(colour) for colour in "rgb"]]
    expected = ((resized(Image.fromarray(rgb), 14, 10)[..., ::-1] / 255 - MEAN) / STD).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(classifier.from_pixels(given[None], order), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("load", "message"),
    [
        ("absent", "error 1: ncnn cannot load absent/model.ncnn.param"),
        ("cut", "error 1: ncnn cannot load the model from memory"),
        ("vulkan", "without Vulkan"),
        ("never", "not loaded"),
    ],
)
def test_a_failure_to_load_is_returned(classifier, load, message):
    with pytest.raises(Refusal, match=message):
        classifier.run(noise(1, 3, 10, 14), load=load)


def test_bad_arguments_are_returned(classifier):
    assert_both_refuse(classifier, "input has shape [1, 3, 14, 10], but the model was", noise(1, 3, 14, 10))
    assert_both_refuse(classifier, "but must have [1, 3, 10, 14]", noise(3, 10, 14))
    with pytest.raises(Refusal, match="the picture is empty"):
        classifier.from_pixels(pixels(1, 0, 5, 3), "rgb")


class Patches(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(1, 6, 3, stride=2)

    def forward(self, frames):
        x = frames.permute(0, 3, 1, 2) / 64 - 2
        y = self.conv(x)
        return y, y.mean(), x.reshape(len(x), 1, 1, -1, 4, x.shape[3])[..., :5]


def test_a_dynamic_model_of_grey_bytes(tmp_path):
    torch.manual_seed(0)
    torch.jit.script(Patches()).save(tmp_path / "m.pt")
    Image.fromarray(pixels(5, 5)).save(tmp_path / "a.png")
    program = Program(tmp_path, tmp_path / "m.pt", inputs=f"{tmp_path}/a.png:N=2,H=8,W=11,1:u8")
    for shape in ((2, 8, 11, 1), (3, 20, 7, 1), (1, 12, 30, 1)):
        assert_same(program, pixels(*shape))
    assert_both_refuse(program, "the model was converted for sizes with", pixels(2, 9, 11, 1))
    assert_both_refuse(program, "frames has shape [0, 8, 11, 1]", pixels(0, 8, 11, 1))
    batch = pixels(2, 19, 6, 3)
    expected = [resized(Image.fromarray(x).convert("L"), 11, 8) for x in batch]
    np.testing.assert_array_equal(program.from_pixels(batch, "rgb"), np.stack(expected)[..., None])


def test_integer_inputs_with_hostile_names(tmp_path):
    text = """g (int64[1,L] ids, bool[1,L] mask, int32[2] counts) => (float[1,L,5] y, int32[2] z, bool[1,L] no) {
        rows = Gather(table, ids) m = Unsqueeze(mask, last) y = Where(m, rows, filler) no = Not(mask)
        square = Mul(counts, counts) z = Mod(square, seven) }"""
    constants = {"table": noise(9, 5), "last": [2], "filler": np.float32(-3), "seven": np.int32(7)}
    model = onnx.load(onnx_model(tmp_path / "m.onnx", text, **constants))
    names = {
        "ids": '*/ "; abort(); // %s %n ??/\n#error é $name \\',
        "mask": "class",
        "y": "errno",
        "z": "1",
        "no": "EOF",
    }
    for node in model.graph.node:
        node.name = names["ids"] + node.output[0]
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    for port in (*model.graph.input, *model.graph.output):
        port.name = names.get(port.name, port.name)
    onnx.save(model, tmp_path / "m.onnx")
    program = Program(tmp_path, tmp_path / "m.onnx", name='3 "d" ??= \\')
    assert members(program.header, "Outputs") == ["errno_", "out1", "eof"]
    ids, mask, counts = np.array([[8, 0, 3]]), np.array([[True, False, True]]), np.array([-45, 4000], np.int32)
    assert_same(program, ids, mask, counts)
    assert_both_refuse(program, f"{names['ids']} must hold integers from 0 to 8", ids + 1, mask, counts)
    assert_both_refuse(program, "class has shape [1, 2]", ids, mask[:, :2], counts)
    assert_both_refuse(program, "counts must hold integers from -16777216", ids, mask, counts * 10_000)
    assert_both_refuse(program, "gives integers at or beyond 2^24", ids, mask, counts * 2)


def test_the_guides_commands_find_boxes(tmp_path):
    """On a stand-in with a detector's output, which needs no Ultralytics. `make test-guide` has real ones."""
    # By column: centre, size and two scores. The second is hidden by the first, and the last scores too low.
    boxes = [[20, 16, 10, 8, 0.9, 0], [21, 16, 10, 8, 0.8, 0], [21, 16, 10, 8, 0, 0.7], [2, 9, 8, 6, 0.5, 0.1]]
    boxes = np.array([*boxes, [9, 20, 4, 4, 0.2, 0]], np.float32).T[None]
    text = "g (float[1,3,32,32] x) => (float[1,6,5] y) { m = ReduceMin<keepdims=0>(x) y = Add(boxes, m) }"
    onnx_model(tmp_path / "best.pt", text, boxes=boxes)
    Image.new("RGB", (64, 32)).save(tmp_path / "photo.png")
    lines = pages.commands("detector-to-app.md").replace("--cpp", "--cpp -o best_ncnn_model --name model")
    assert re.findall(r"^class .*", pages.run(lines, tmp_path), re.M) == [
        "class 0: 0.90000 at 30.0 8.0 50.0 24.0",
        "class 1: 0.70000 at 32.0 8.0 52.0 24.0",
        "class 0: 0.50000 at 0.0 0.0 12.0 8.0",
    ]


@pytest.mark.filterwarnings("ignore:.*not faster")
def test_an_int8_model(tmp_path):
    examples = noise(24, 3, 20, 28)
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.Conv2d(32, 16, 1)).eval()
    program = Program(tmp_path, model, inputs=examples[:1], precision="int8", calibrate=examples, budget=0.5)
    assert re.search(r"^Convolution .* 8=\d", (tmp_path / "model.ncnn.param").read_text(), re.M)
    x = noise(1, 3, 20, 28, seed=1)
    (expected,) = program.script(x)
    for load in ("files", "memory"):
        # The wheel's kernels and portable ones may round a near tie to different levels, which moves its neighbours.
        errors = np.abs(program.run(x, load=load)[0] - expected) / np.abs(expected).max()
        assert np.quantile(errors, 0.9) < 1e-5 and errors.max() < 1e-2


def test_sizes_are_worked_out_as_in_python(classifier, tmp_path):
    h, w = sizes.symbol("H", 7), sizes.symbol("W", 30)
    cases = [(h - w) // 4, -h % 4 - 2 * h * w, (5 - w) // h, w // (h - 11), sizes.maximum(h - 9, sizes.minimum(w, 3))]
    names = {sizes.as_symbol(size): str(size) for size in (h, w)}
    prints = "".join(f"puts(detail::text({expression(size, names)}).c_str());" for size in cases)
    main = f"using namespace model_ncnn; int main() {{ const int64_t H = 7, W = 30; {prints} }}"
    (tmp_path / "a.cpp").write_text(classifier.header + main)
    compile_(tmp_path, "a.cpp")
    assert library.run(tmp_path / "a.out").split() == ["-6", "-419", "-4", "-8", "3"]


def test_no_macro_is_left_as_a_name(classifier):
    include = library.built() / "include" / "ncnn"
    listing = library.run("c++", "-dM", "-E", "-x", "c++", "-I", include, classifier.folder / "model.h")
    macros = {name for name, value in re.findall(r"^#define (\w+)(?: (.*))?$", listing, re.M) if value != name}
    assert len(macros) > 500 and not macros.intersection(identifiers(macros, "in"))


def with_settings(folder, **settings):
    """ncnn's headers as another build would install them."""
    include = shutil.copytree(library.built() / "include" / "ncnn", folder / "ncnn")
    text = (include / "platform.h").read_text()
    for name, value in settings.items():
        text, count = re.subn(rf"#define {name} .*", f"#define {name} {value}", text)
        assert count == 1
    (include / "platform.h").write_text(text)
    return include


def test_the_android_and_vulkan_parts_compile(classifier, tmp_path):
    """There is no NDK here, so its few types that ncnn's headers name are only declared."""
    include = with_settings(tmp_path, NCNN_VULKAN=1)
    (include / "android").mkdir()
    for name in ("android/asset_manager.h", "android/bitmap.h", "android/log.h", "jni.h"):
        (include / name).write_text("struct AAsset; struct AAssetManager; struct JNIEnv; typedef void* jobject;")
    (tmp_path / "a.cpp").write_text(classifier.header + "auto load = &model_ncnn::Model::load_assets;\n")
    compile_(tmp_path, "-D__ANDROID_API__=21", "-fno-rtti", "-fsyntax-only", "a.cpp", include=include)


def test_two_models_of_one_name_and_a_release_that_is_too_old(classifier, tmp_path):
    netferry.convert(torch.nn.RMSNorm(6).eval(), inputs="1,4,6", out=tmp_path, cpp=True, verify=False)
    loading = 'model_ncnn::Model model; puts(model.load("{}").message.c_str());'
    (tmp_path / "a.cpp").write_text(f"{classifier.header}void other() {{ {loading.format(classifier.folder)} }}")
    (tmp_path / "b.cpp").write_text(f'#include "model_ncnn.h"\nvoid other(); int main() {{ other(); {loading} }}')
    include = with_settings(tmp_path, NCNN_VERSION_STRING='"1.0.20240410"')
    compile_(tmp_path, "a.cpp", "b.cpp", library.built() / "lib" / "libncnn.a", "-pthread", include=include)
    message = "this model needs ncnn 20240820 or later. Upgrade, or convert with --ncnn-version 20240410."
    assert library.run(tmp_path / "a.out").splitlines() == ["", message]


def test_the_example_classifies_a_picture(tmp_path):
    """By the commands of its page."""
    scores = re.findall(r"^class (\d): (.*)", pages.run(pages.commands("cpp.md"), tmp_path), re.M)
    ring = np.asarray(Image.open(EXAMPLES / "shapes" / "ring.png").resize((32, 24), Image.BILINEAR)) / 255
    expected = torch.export.load(EXAMPLES / "shapes" / "shapes.pt2").module()(torch.tensor(ring)[None, None].float())
    assert scores[0][0] == "1"
    np.testing.assert_allclose([float(x) for _, x in sorted(scores)], expected[0].detach(), atol=1e-4)
    done = subprocess.run(["build/app/classify", "build", "absent.png"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "absent.png" in done.stderr
