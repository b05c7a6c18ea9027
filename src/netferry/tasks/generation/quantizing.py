"""Block weights for a generator, and what the rounded model should give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netferry import rewrite
from netferry.ops import evaluate
from netferry.precision.quantizing.quantizer import Quantizer, shares
from netferry.precision.quantizing.results import FloatLayer, Quantization
from netferry.tasks.generation.trials import Trial
from netferry.writers import Options, Target
from netferry.writers.generating import IDS, Generator


def quantized(floats: Generator, target: Target, options: Options) -> tuple[Generator, Quantization]:
    assert target.integers is not None
    quantizers = {}
    for name, graph in floats.copy().graphs.items():
        rewrite.fuse(graph, keep_shared=True)
        quantizers[name] = Quantizer(graph, options.precision, target.integers, options.plan)
    chosen = [layer for quantizer in quantizers.values() for layer in quantizer.candidates]
    layers = [layer for quantizer in quantizers.values() for layer in quantizer.layers]
    left = [FloatLayer(layer.name, why) for quantizer in quantizers.values() for layer, why in quantizer.floats.items()]
    graphs = {name: quantizer.quantized(quantizer.candidates) for name, quantizer in quantizers.items()}
    return floats.with_graphs(graphs), Quantization(len(chosen), *shares(chosen, layers), left)


def as_rounded(generator: Generator, trial: Trial) -> Trial:
    """The trial with only its last step's logits, which the reference computes in one pass."""
    tensors = {name: np.zeros(shape, np.float32) for name, shape in generator.empty_caches.items()}
    tensors[IDS] = np.array([[*trial.prompt, *trial.fed]])
    if generator.encoder and trial.source is not None:
        tensors.update(zip(generator.encoder.output_names, evaluate(generator.encoder, [trial.source])))
    return trial._replace(logits=evaluate(generator.decoder, [tensors[x.name] for x in generator.decoder.inputs])[0])


def relative_error(logits: Sequence[np.ndarray], trials: Sequence[Trial]) -> float:
    """About each step's mean, since a shift of all logits changes no choice."""
    got, wanted = (np.concatenate(x, dtype=np.float64) for x in (logits, [trial.logits for trial in trials]))
    return float(np.sqrt((got - wanted).var(1).sum() / wanted.var(1).sum()))
