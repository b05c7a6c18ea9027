"""Unknown ops, and files that are damaged or hold no program."""

import json
import os
import pickle
import random
import zipfile

import pytest
import torch
from torch import nn

import netferry
from netferry.errors import InputError, UnsupportedError
from netferry.formats.archive import Archive
from tests.support.torch_files import Calls, assert_matches, gaps, randn, read, save

LIBRARY = torch.library.Library("ferry_files", "DEF")
for schema, kernel in {
    "first(Tensor x, float gain) -> Tensor": lambda x, gain: x * gain,
    "second(Tensor x) -> (Tensor, Tensor)": lambda x: (x + 1, x - 1),
    "overwrite(Tensor(a!) x) -> ()": lambda x: (x.zero_(), None)[1],
}.items():
    LIBRARY.impl(LIBRARY.define(schema), kernel, "CompositeExplicitAutograd")
OPS = torch.ops.ferry_files
KINDS = pytest.mark.parametrize("kind", ["traced", "exported"])


class TwoUnknown(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.skip = nn.Linear(3, 4), nn.Linear(3, 4)
        self.one, self.two = Calls(lambda x: OPS.first(x, 2.0)), Calls(lambda x: OPS.second(x)[1])

    def forward(self, x):
        y = self.one(self.stem(x)) + self.skip(x)
        return self.two(y.view(y.shape[0] * 2, -1).relu_())


@KINDS
def test_all_unknown_ops_are_named_and_earlier_modules_convert(kind, tmp_path):
    path = save(TwoUnknown(), [randn(2, 3)], kind, tmp_path)
    assert set(gaps(read(path))) == {("ferry_files::first", "one"), ("ferry_files::second", "two")}
    with pytest.raises(UnsupportedError, match=r"(?s)first at one.*second at two.*--plugin"):
        netferry.convert(path, to="onnx", out=tmp_path)
    netferry.convert(path, to="onnx", out=tmp_path, outputs=["stem", "skip"], verify=False)
    assert (tmp_path / "model.onnx").exists()


def overwrites(x: torch.Tensor):
    y = x + 1
    torch.ops.ferry_files.overwrite(y)
    return y


@pytest.mark.parametrize("kind", ["scripted", "exported", "functional"])
def test_an_unknown_op_without_results_is_not_dropped(kind, tmp_path):
    with pytest.raises(UnsupportedError, match=r"overwrite|auto_functionalized"):
        netferry.convert(save(overwrites, [randn(3)], kind, tmp_path), to="onnx", inputs=["3"], out=tmp_path)


@pytest.mark.parametrize("as_zip", [True, False])
@pytest.mark.parametrize("whole", [True, False])
def test_torch_save_files_show_how_to_export(whole, as_zip, tmp_path):
    model = nn.Linear(2, 3)
    torch.save(model if whole else model.state_dict(), tmp_path / "m.pth", _use_new_zipfile_serialization=as_zip)
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        read(tmp_path / "m.pth")


@pytest.fixture(scope="module", params=["traced", "exported"])
def saved(request, tmp_path_factory):
    model, inputs = nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU()), [randn(1, 2, 5)]
    return save(model, inputs, request.param, tmp_path_factory.mktemp("saved")), model, inputs


def rezipped(path, folder, change=lambda name, data: data, prefix=""):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / "copy.zip", "w", zipfile.ZIP_DEFLATED) as new:
        for name in reversed(old.namelist()):
            new.writestr(prefix + name, change(name, old.read(name)))
    return folder / "copy.zip"


def test_rezipped_files(saved, tmp_path):
    path, model, inputs = saved
    assert_matches(read(rezipped(path, tmp_path, prefix="download/")), model, inputs)


def test_truncated_files(saved, tmp_path):
    data = saved[0].read_bytes()
    for length in (40, len(data) // 2, len(data) - 5):
        (tmp_path / "cut.pt").write_bytes(data[:length])
        with pytest.raises(InputError, match="truncated"):
            read(tmp_path / "cut.pt")


def test_damaged_entries_raise_only_input_errors(saved, tmp_path):
    with zipfile.ZipFile(saved[0]) as archive:
        names = [name for name in archive.namelist() if name.endswith((".py", ".pkl", ".json"))]
    rng, refused = random.Random(0), 0
    for _ in range(200):
        victim = rng.choice(names)

        def change(name, data, victim=victim):
            at = rng.randrange(len(data) or 1)
            return data[:at] + bytes([rng.choice(b"019-a(,] ")]) + data[at + 1 :] if name == victim else data

        try:
            read(rezipped(saved[0], tmp_path, change))
        except InputError:
            refused += 1
    assert refused > 50


def test_a_pickle_cannot_call_functions(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path = save(nn.ReLU(), [randn(2)], "traced", tmp_path)
    payload = pickle.dumps(MakesFolder(), 2)
    with pytest.raises(InputError, match="mkdir"):
        read(rezipped(path, tmp_path, lambda name, data: payload if name.endswith("/data.pkl") else data))
    assert not (tmp_path / "made").exists()


def test_old_files_keep_their_integer_division(tmp_path):
    inputs = [torch.tensor([7, -7])]
    path = save(lambda x: x / 2, inputs, "traced", tmp_path)
    assert_matches(read(path), lambda x: x / 2, inputs)
    old = rezipped(path, tmp_path, lambda name, data: b"3\n" if name.endswith("/version") else data)
    assert_matches(read(old), torch.jit.load(old).forward, inputs)


def test_a_newer_schema_is_refused(tmp_path):
    def change(name, data):
        newer = {"schema_version": {"major": 9, "minor": 0}}
        return json.dumps(json.loads(data) | newer) if name.endswith("models/model.json") else data

    with pytest.raises(InputError, match="Upgrade netferry"):
        read(rezipped(save(nn.ReLU(), [randn(2)], "exported", tmp_path), tmp_path, change))


def test_archive_reads_zip64_and_tests_checksums(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 4)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as file:
        file.writestr("stored", b"kept as it is")
        file.writestr("deflated", b"ab" * 100, zipfile.ZIP_DEFLATED)
    archive = Archive(tmp_path / "a.zip")
    assert (archive.view("stored"), archive.view("deflated")) == (b"kept as it is", b"ab" * 100)
    with pytest.raises(InputError, match="checksum"):
        Archive(memoryview((tmp_path / "a.zip").read_bytes().replace(b"kept", b"lost"))).read("stored")


def test_archive_bounds_what_it_inflates(tmp_path, monkeypatch):
    monkeypatch.setattr("netferry.limits.DECOMPRESSED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("zeros", bytes(2000))
    with pytest.raises(InputError, match="above the limit"):
        Archive(tmp_path / "a.zip").view("zeros")
