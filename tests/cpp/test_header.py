"""What can be said of the C++ header without a compiler."""

import re

from netferry.writers.ncnn import script
from netferry.writers.ncnn.header import filled
from netferry.writers.ncnn.header.spelling import identifiers
from tests.support import commands


def test_it_is_published_and_shown_on_the_page(tmp_path):
    from tests.page.test_page import data_of

    done = commands.netferry("convert", commands.cnn_file(tmp_path), "--cpp", "--html", "--json")
    header, page = (tmp_path / "model_ncnn.h").read_text(), data_of((tmp_path / "model.report.html").read_text())
    assert done.json["targets"]["ncnn"]["files"][-1] == "model_ncnn.h"
    assert page["snippets"]["ncnn"]["C++"] == header and "model_ncnn.py" in page["snippets"]["ncnn"]["Python"]
    # The header's callers give and get complex numbers as pairs, so it has no steps for those.
    steps = set(re.findall(r"def _(\w+)\(", repr(vars(script)))) - {"pairs", "complex", "loaded"}
    header += filled("late.h.in")
    assert len(steps) >= 4 and {step for step in steps if f"Error {step}(" not in header} == set()


def test_it_needs_ncnn(tmp_path):
    done = commands.netferry("convert", commands.cnn_file(tmp_path), "--cpp", "--to", "onnx")
    assert done.code == 2 and "--cpp applies to ncnn only" in done.err


def test_names_stay_as_near_as_they_can():
    names = ["pixel_values", "X", "input.1", "input_1", "/a/B:0", "int", "int_", "7", "", "图", "NAN", "size_t"]
    expected = ["pixel_values", "X", "input_1", "input_1_2", "a_B_0", "int_", "int_2", "in7", "in8", "in9", "nan"]
    assert identifiers(names, "in") == [*expected, "size_t_"]
