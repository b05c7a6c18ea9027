"""Seeded random multi-op PyTorch models, judged like the conformance samples."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.conformance import samples
from tools.conformance.judge import Verdict
from tools.conformance.samples import Sample
from tools.conformance.workers import judge_all

__all__ = ["check", "graph"]

# A change to the generator changes what each seed means, so it starts a new cache.
_GENERATOR = [Path(__file__).with_name(f"{name}.py") for name in ("draft", "generate", "layer_steps", "tensor_steps")]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _GENERATOR)).hexdigest()[:12]
CACHE = samples.ROOT / ".cache" / "random_graphs" / _DIGEST


def graph(seed: int, cache: Path = CACHE) -> Sample:
    """The model of this seed, with its source as the description. PyTorch is needed only if it is not cached."""
    path = cache / f"{seed}{samples.SUFFIX}"
    if path.exists():
        return samples.load(path)[0]
    from tools.random_graphs.generate import generate

    sample = generate(seed)
    samples.save(path, [sample])
    return sample


def check(
    seeds: Iterable[int], targets: Sequence[str] = ("ncnn", "onnx"), jobs: int = 1, cache: Path = CACHE
) -> dict[str, dict[int, Verdict]]:
    """Convert and run each seed's model; return the verdicts by target and seed."""
    graphs = ((seed, graph(seed, cache)) for seed in seeds)
    tasks = (((target, seed), sample, target) for seed, sample in graphs for target in targets)
    verdicts: dict[str, dict[int, Verdict]] = {target: {} for target in targets}
    for (target, seed), verdict in judge_all(tasks, jobs):
        verdicts[target][seed] = verdict
    return verdicts
