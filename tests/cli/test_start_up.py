"""A plain conversion is mostly start-up, so it must import only what it uses."""

import importlib
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

from netferry.ir import Tensor
from netferry.ir.mapping import MappedFile
from netferry.records import NamedTuple
from netferry.writers.ncnn.target import lowers, lowers_exactly
from tests.support.commands import cnn_file

_LIBRARIES = "torch onnx onnxruntime ncnn rich PIL subprocess tempfile zipfile fractions importlib.metadata"
_OWN = """runtimes precision tuning tasks compat api.quantizing api.cutting verify.checking report.answers report.page
    readers.onnx readers.paddle readers.nesting readers.example_sets readers.state readers.pytorch.live
    readers.pytorch.script readers.aten.importers.indexing readers.aten.importers.noise writers.pnnx writers.state
    readers.aten.importers.quantization writers.ncnn.header writers.ncnn.noise writers.ncnn.ranking
    writers.ncnn.resizing writers.ncnn.logic writers.ncnn.last_bit"""
# Each takes about a thousandth of a small conversion. Before raising this, see whether a new one can be imported late.
_MOST_MODULES = 195
_PROGRAM = "import sys; from netferry.cli import run; code = run(sys.argv[1:]); print(*sys.modules); sys.exit(code)"


@pytest.mark.parametrize(("target", "other"), [("ncnn", "google.protobuf"), ("onnx", "netferry.writers.ncnn")])
def test_a_plain_conversion_imports_only_what_it_needs(tmp_path, target, other):
    command = [sys.executable, "-c", _PROGRAM, "convert", cnn_file(tmp_path), "--to", target, "--no-verify"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())
    own = [f"netferry.{name}" for name in _OWN.split()]
    assert all(map(importlib.util.find_spec, own)) and f"netferry.writers.{target}" in imported
    assert imported & {*_LIBRARIES.split(), *own, other} == set()
    assert sum(name.startswith("netferry") for name in imported) <= _MOST_MODULES


@pytest.mark.parametrize("table", [lowers, lowers_exactly])
def test_a_late_family_has_the_last_lowerings_of_just_the_ops_that_it_is_imported_for(table):
    assert {op: table.of(op)[-1].__module__ for op in table.late} == table.late
    pairs = {(op, function.__module__) for op, found in table.items() for function in found}
    assert {pair for pair in pairs if pair[1] in table.late.values()} == table.late.items()


@pytest.mark.parametrize("source", ["aten", "onnx", "paddle"])
def test_no_op_depends_on_how_many_importers_are_loaded(source):
    table = importlib.import_module(f"netferry.readers.{source}.table").IMPORTERS
    groups = {f"{table.package}.{family}": group for group in table.groups for family in group.split()}
    modules = pkgutil.iter_modules(importlib.import_module(table.package).__path__, f"{table.package}.")
    assert groups.keys() == {module.name for module in modules}
    for name in table.names():
        # ATen's last group is imported for any call that fits no other overload.
        own = {groups.get(x.function.__module__) for x in table.overloads[name]} - {None, table.groups[-1]}
        assert len(own) <= 1, name


def test_a_record_is_a_named_tuple():
    class Span(NamedTuple):
        start: int
        stop: int = 9

        @property
        def length(self):
            return self.stop - self.start

    assert (Span(2).length, Span(2)._replace(stop=3), Span._field_defaults) == (7, (2, 3), {"stop": 9})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_small_reads_all_over_a_file_do_not_keep_it_in_memory(tmp_path):
    def resident():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssFile"))

    (tmp_path / "weights").write_bytes(bytes(64 << 20))
    file, before = MappedFile(tmp_path / "weights"), resident()
    for start in range(0, len(file.data), 1 << 16):
        assert not Tensor.over(file.data[start:], np.float32, [4], file).array().any()
    assert resident() - before < 16 << 20
