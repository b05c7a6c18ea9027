"""Plant faults in netferry, and see that the check names the right layer.

`python -m tools.planted_faults [pt2|pt|onnx]` does so on the zoo's ResNet-18 and MiniLM.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np

import netferry
from netferry import rewrite
from netferry.ir import Attrs, Graph, Node, Tensor
from netferry.rewrite import Rule, p
from netferry.writers.lowering import Lowerer
from tools.zoo.catalog import MODELS

# The module that each fault goes in.
PLACES = {
    "resnet18": {"lowering": "layer2.1.conv1", "fusion": "layer3.0.bn2", "weight": "layer1.1.conv2"},
    "minilm": {
        "lowering": "encoder.layer.2.attention.output.dense",
        "fusion": "encoder.layer.3.intermediate.intermediate_act_fn",
        "weight": "encoder.layer.1.output.dense",
    },
}


def _is_at(node: Node, module: str) -> bool:
    return f".{node.origin.path}".endswith(f".{module}")


@contextmanager
def wrong_lowering(module: str) -> Iterator[None]:
    """A convolution gets all its padding on one side, and a linear layer loses its bias."""
    lower = Lowerer._lower

    def faulty(self: Lowerer, node: Node) -> Any:
        if _is_at(node, module) and node.op.name == "conv":
            total = tuple(map(sum, zip(node.attrs.before, node.attrs.after)))
            node.attrs = Attrs(node.attrs, before=total, after=(0,) * len(total))
        elif _is_at(node, module) and node.op.name == "linear":
            node.set_input(2, None)
        return lower(self, node)

    with mock.patch.object(Lowerer, "_lower", faulty):
        yield


@contextmanager
def wrong_fusion(module: str) -> Iterator[None]:
    """A batch norm is folded without its mean, and a linear layer's GELU is fused as a ReLU."""

    def fuse(b: Any, m: Any) -> Any:
        if not _is_at(m.root, module):
            return None
        if m.root.op.name == "gelu":
            return b.relu(m.root.inputs[0])
        operands = dict(zip((name.rstrip("?") for name in m.root.op.inputs), m.root.inputs))
        if not operands["mean"].const.array().any():
            return None
        operands["mean"] = b.const(np.zeros_like(operands["mean"].const.array()))
        return b.emit(m.root.op, list(operands.values()), m.root.attrs)

    def faulty(graph: Graph) -> None:
        rewrite.rewrite(graph, [Rule(p.gelu("x"), fuse), Rule(p.batch_norm("x", "a", "b", "c", "d"), fuse)])
        honest(graph)

    honest = rewrite.fuse
    with mock.patch.object(rewrite, "fuse", faulty):
        yield


@contextmanager
def wrong_weight(module: str) -> Iterator[None]:
    """Two rows of a weight change places, after all folding."""
    honest = rewrite.fuse

    def faulty(graph: Graph) -> None:
        honest(graph)
        node = next(node for node in graph if _is_at(node, module) and node.op.name in ("conv", "linear"))
        weight = node.inputs[1].const.array().copy()
        weight[[0, 1]] = weight[[1, 0]]
        node.set_input(1, graph.constant(Tensor.of(weight)))

    with mock.patch.object(rewrite, "fuse", faulty):
        yield


FAULTS: dict[str, Callable[[str], Any]] = {"lowering": wrong_lowering, "fusion": wrong_fusion, "weight": wrong_weight}


def blamed(model: Any, target: str, fault: str, module: str, **arguments: Any) -> dict[str, Any]:
    """The layer that the failed check names; empty if it names none, or passes."""
    with FAULTS[fault](module), tempfile.TemporaryDirectory() as out:
        try:
            netferry.convert(model, target, out=out, **arguments)
        except netferry.VerificationError as error:
            return error.report["targets"][target]["check"].get("first_difference", {})
    return {}


def main() -> int:
    misses = 0
    for name, places in PLACES.items():
        for fault, module in places.items():
            for target in ("ncnn", "onnx"):
                layer = blamed(MODELS[name].file(sys.argv[1] if sys.argv[1:] else "pt2"), target, fault, module)
                modules = [origin["module"] for origin in layer.get("covers", ())]
                found = any(path.endswith(module) for path in modules)
                misses += not found
                verdict = f"{layer['layer']}, which covers {len(modules)} source op(s)" if layer else "no layer"
                print(f"{'found ' if found else 'MISSED'} {name} {target}, {fault} at {module}: {verdict}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
