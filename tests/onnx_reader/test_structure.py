"""Branches, loops, sequences, functions, origins and unknown ops."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from netferry.errors import UnsupportedError
from netferry.ops import OPS, evaluate
from netferry.ops.bindings import BOUND
from tests.support.onnx_text import check, normal, one_node, op_names, parsed, read
from tests.support.runtime import lowered, run_ncnn, run_onnx

X = normal(3, 4)
EVERYWHERE = (evaluate, run_onnx, run_ncnn)
BRANCHES = """y = If (c) <then_branch = t () => (float[?,4] a) { a = Mul (x, w) },
                          else_branch = e () => (float[?,4] b) { b = Sub (w, x) }>"""
DOUBLING = """body = step (int64 i, bool going, float[?,4] state) => (bool again, float[?,4] next, float[4] row) {
    next = %s (state, x)  row = ReduceMax <axes = [0], keepdims = 0> (next)  again = %s }"""


def test_a_constant_condition_is_inlined(tmp_path):
    model = parsed(f"g (float[3,4] x) => (float[3,4] y) {{ {BRANCHES} }}", c=False, w=normal(4))
    assert op_names(check(model, tmp_path, [X])) == ["sub"]


def test_a_condition_on_sizes_becomes_an_assumption(tmp_path):
    text = f"g (float[n,4] x) => (float[n,4] y) {{ n = Shape <end = 1> (x)  c = Greater (n, one)  {BRANCHES} }}"
    graph = check(parsed(text, one=[1], w=normal(4)), tmp_path, [X])
    assert op_names(graph) == ["mul"]
    assert [str(assumption) for assumption in graph.assumptions()] == ["n >= 2"]


def test_a_live_condition_stays_a_branch(tmp_path):
    model = parsed(f"g (float[3,4] x, bool c) => (float[3,4] y) {{ {BRANCHES} }}", w=normal(4))
    assert "if_" in op_names(check(model, tmp_path, [X, True], [X, False], runners=(evaluate, run_onnx)))


def loop(inputs, step="Add", again="Identity (going)", **constants):
    body = DOUBLING % (step, again)
    text = f"g (float[3,4] x{inputs}) => (float[?,4] y, float[?,4] rows) {{ y, rows = Loop (n, yes, x) <{body}> }}"
    return parsed(text, 17, yes=True, **constants)


def test_a_short_loop_is_unrolled(tmp_path):
    model = loop("", again="Less (i, two)", n=np.int64(9), two=np.int64(2))
    assert op_names(check(model, tmp_path, [X], runners=EVERYWHERE)).count("add") == 3


@pytest.mark.parametrize("step", ["Add", "Concat <axis = 0>"])
def test_a_live_number_of_steps_stays_a_loop(tmp_path, step):
    graph = check(loop(", int64 n", step), tmp_path, [X, 1], [X, 4], runners=(evaluate, run_onnx))
    assert "loop" in op_names(graph)


@pytest.mark.parametrize("length", ["3", "n"])
def test_scan(tmp_path, length):
    text = f"""g (float[4,{length}] x) => (float[4] last, float[4,?] y) {{
        last, y = Scan (w, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = step (float[4] s, float[4] item) => (float[4] t, float[4] u) {{
                t = Sub (item, s)  u = Tanh (t) }}> }}"""
    check(parsed(text, w=normal(4)), tmp_path, [normal(4, 3)], runners=(evaluate, run_onnx))


def test_a_sequence_passes_through_a_loop(tmp_path):
    text = """g (float[3,4] x) => (float[4,3] y) {
        parts = SplitToSequence <keepdims = 0> (x)  n = SequenceLength (parts)  empty = SequenceEmpty ()
        done = Loop (n, yes, empty) <body = step (int64 i, bool go, seq(float[4]) s) => (bool on, seq(float[4]) t) {
            on = Identity (go)  part = SequenceAt (parts, i)  bent = Tanh (part)  t = SequenceInsert (s, bent) }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (done) }"""
    check(parsed(text, yes=True), tmp_path, [X], runners=EVERYWHERE)


def test_functions_nest_and_pass_attributes_on(tmp_path):
    text = """g (float[3,4] x) => (float[3,4] y) { t = my.Outer <slope = 0.3> (x)  y = my.Inner (t) }
        <domain: "my", opset_import: ["": 18, "my": 1]> Outer <slope> (x) => (y) {
            t = Neg (x)  y = my.Inner <leak: float = @slope> (t) }
        <domain: "my", opset_import: ["": 18]> Inner <leak: float = 0.6> (x) => (y) {
            y = LeakyRelu <alpha: float = @leak> (x) }"""
    graph = check(parsed(text), tmp_path, [X])
    assert [node.origin.module_class for node in graph] == ["Outer", "Outer", "Inner"]


def test_origins_come_from_names_and_metadata(tmp_path):
    model = parsed("g (float[3,4] x) => (float[3,4] y) { t = Neg (x)  y = Relu (t) }")
    first, second = model.graph.node
    first.name = "/layer1/layer1.0/conv1/Neg"
    second.metadata_props.add(key="namespace", value=": a.Net/head: a.Head/head.act: torch.nn.ReLU/relu: aten.relu")
    trace = 'File "net.py", line 7, in forward\nFile "lib/torch/nn/functional.py", line 9, in relu'
    second.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    neg, relu = read(model, tmp_path)
    assert (neg.origin.path, neg.output.name) == ("layer1.0.conv1", "t")
    assert (relu.origin.modules, relu.origin.location) == ((("head", "Head"), ("head.act", "ReLU")), "net.py:7")


def test_all_unknown_ops_are_reported_together(tmp_path):
    text = """g (float[3,4] x) => (float[3,2] y) {
        a = my.First <gain = 2.0> (x)  b = MatMul (a, w)  c = my.Second (b)  d = my.Third (x)  y = Add (c, d) }"""
    with pytest.raises(UnsupportedError, match=r"'gain': plugin\.Float") as caught:
        lowered(read(parsed(text, w=normal(4, 2)), tmp_path), "onnx")
    assert {gap.op for gap in caught.value.gaps} == {"my::First", "my::Second", "my::Third"}


def test_a_bound_op_is_found_by_domain_and_type(tmp_path, monkeypatch):
    monkeypatch.setitem(BOUND, "onnx", {"my::Leaky": OPS["leaky_relu"]})
    graph = read(one_node("my.Leaky <slope = 0.25> (x)", x=X), tmp_path)
    np.testing.assert_array_equal(evaluate(graph, [X])[0], np.maximum(X, X / 4))


def test_reading_does_not_import_onnx(tmp_path):
    onnx.save(one_node("Relu (x)", x=X), tmp_path / "model.onnx")
    code = (
        "import sys, pathlib, netferry.readers as r; r.read(pathlib.Path('model.onnx')); print('onnx' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "False"
