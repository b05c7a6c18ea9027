"""The PNNX writer: a param file, an archive of weights, and the same model as PyTorch source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from netferry.errors import Gap, UnsupportedError
from netferry.formats.pnnx import TORCH_DTYPES
from netferry.ir import Graph
from netferry.writers import Options, Port, Probe, Progress, Target
from netferry.writers.pnnx import arithmetic, control, indexing, layers, spatial, tensors  # noqa: F401  (they fill the table)
from netferry.writers.pnnx.lowerer import PnnxLowerer, table
from netferry.writers.pnnx.param import param_text, write_weights
from netferry.writers.pnnx.program import Operand
from netferry.writers.pnnx.script import script_text
from netferry.writers.pnnx.snippets import COMPLEX
from netferry.writers.usage import script_usage


def lower(graph: Graph, options: Options) -> PnnxModel:
    gaps = [
        Gap(
            "the model", value.name, f"PNNX has no {value.dtype} tensors", "Cast to a signed dtype in the source model."
        )
        for value in graph.inputs + graph.outputs
        if value.dtype.name not in TORCH_DTYPES
    ]
    if gaps:
        raise UnsupportedError.listing("The model cannot be converted to pnnx:", gaps)
    return PnnxModel(graph, options)


class PnnxModel:
    warnings: Sequence[str] = ()

    def __init__(self, graph: Graph, options: Options) -> None:
        self._lowerer = PnnxLowerer(graph)
        self._program = program = self._lowerer.lowered()
        self._lowerer.raise_gaps()
        self._param, self.assumptions = param_text(program), graph.assumptions()
        self.inputs = [_described(operand) for operand in program.inputs]
        self.outputs = [_described(operand) for _, operand in program.outputs]
        self.details: dict[str, object] = {"layers": self._param.count("\n") - 2}
        self.notes: list[str] = []
        if options.precision != "fp32":
            self.notes.append("PNNX files keep the source's dtypes: --precision applies only to ncnn and ONNX.")
        self.unverifiable = self._lowerer.unverifiable

    def probes(self) -> list[Probe]:
        makers = {operand: step.name for step in self._program.steps for operand in step.outputs}
        return [Probe(value, makers[at], at.name) for value, at in self._lowerer.handles.items() if at in makers]

    def save(self, folder: Path, stem: str, progress: Progress | None = None) -> list[Path]:
        param, weights, script = (folder / f"{stem}{suffix}" for suffix in (".pnnx.param", ".pnnx.bin", "_pnnx.py"))
        param.write_bytes(self._param.encode())
        write_weights(self._program, weights, progress)
        text, graph = script_text(self._program, weights.name, self.assumptions), self._lowerer.graph
        if graph.complex_inputs or graph.complex_outputs:
            text += "\n" + COMPLEX.format(inputs=sorted(graph.complex_inputs), outputs=sorted(graph.complex_outputs))
        if graph.state:
            from netferry.writers.state import with_state

            text = with_state(text, graph)
        script.write_bytes(text.encode())
        return [param, weights, script]


def _described(operand: Operand) -> Port:
    assert operand.type is not None
    return Port.of(operand.name, operand.type.dtype, operand.type.shape)


TARGET = Target("pnnx", ".pnnx.param", ("custom_ops",), "pnnx", lower, lambda: sorted(table), script_usage, fuses=False)
