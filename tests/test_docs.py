"""The manual's links resolve, and its netferry commands and Python snippets run."""

import re
import shlex
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import pytest
import torch
from PIL import Image

import netferry
from netferry import plugin
from netferry.plugin import loading
from tests.support import commands, generators

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PADDLE_EXPORT = """
import paddle
net = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.Hardswish())
net.eval()
paddle.jit.save(net, "model_dir/model", [paddle.static.InputSpec([None, 3, None, None])])
"""


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


def command_lines(page):
    """The lines of shell blocks, fenced or indented, that call netferry."""
    text = page.read_text()
    fenced = "\n".join(re.findall(r"^```sh\n(.*?)^```", text, re.S | re.M))
    return re.findall(r"^netferry (.*)", fenced, re.M) + re.findall(r"^    netferry (.*)", text, re.M)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with every file that the manual names."""
    folder, model, x = tmp_path_factory.mktemp("manual"), commands.small_cnn(), torch.rand(1, 3, 224, 224)
    torch.jit.trace(model, x).save(folder / "model.pt")
    torch.export.save(torch.export.export(model, (x,)), folder / "model.pt2")
    netferry.convert(folder / "model.pt2", to="onnx,pnnx", verify=False)
    netferry.convert(folder / "model.pt2", to="ncnn", out=folder / "build", verify=False)
    subprocess.run([sys.executable, "-c", PADDLE_EXPORT], cwd=folder, check=True, capture_output=True)
    shutil.copytree(folder / "model_dir", folder / "ch_PP-OCRv4_rec_infer")
    Image.radial_gradient("L").save(folder / "photo.jpg")
    (folder / "photos").mkdir()
    for angle in range(0, 360, 45):
        Image.linear_gradient("L").rotate(angle).save(folder / f"photos/{angle}.jpg")
    generators.seeded("llama", num_hidden_layers=1).save_pretrained(folder / "smollm2")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "examples" / "rewrite_rules.py", folder / "my_ops.py")
    with zipfile.ZipFile(ROOT / "tests" / "mindspore_reader" / "fixtures.zip") as fixtures:
        name = min(name for name in fixtures.namelist() if name.endswith(".mindir") and "conv" in name)
        (folder / "model.mindir").write_bytes(fixtures.read(name))
    return folder


@pytest.fixture
def in_models(models, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(models, tmp_path / "work"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("line", [line for page in PAGES for line in command_lines(page)])
def test_commands_run(line, in_models):
    done = commands.netferry(*shlex.split(line))
    assert done.code == 0, done.err


# MindSpore is not installed here, and the contributor's guide quotes netferry's own source, which a test below checks.
RUNNABLE = [page for page in PAGES if snippets(page) and page.name not in ("mindspore.md", "adding-an-op.md")]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_snippets_run(page, in_models):
    scope = {"netferry": netferry, "plugin": plugin, "torch": torch, "model": commands.small_cnn()}
    scope |= {"x": torch.rand(1, 3, 32, 48), "a": types.SimpleNamespace(pad=0, pad_mode="same")}
    for snippet in snippets(page):
        Path("snippet.py").write_text("from netferry import plugin\n" + snippet)
        if "@plugin." in snippet or "text_rule" in snippet:
            with loading.loaded(["snippet.py"]):
                pass
        else:
            exec(snippet, scope)


def test_the_contributors_guide_quotes_the_source():
    def bare(text):
        return re.sub(r": [\w.]+(?=[,)])| -> [\w.]+(?=:)", "", text)

    source = bare("".join(path.read_text() for path in (ROOT / "src").rglob("*.py")))
    for snippet in snippets(ROOT / "docs" / "adding-an-op.md"):
        assert bare(snippet) in source
