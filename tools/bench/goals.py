"""The project's speed goals, judged against stored figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tools.bench.results import CNNS, HEADLINE, OURS, PADDLE, PEER, TARGETS, UNVERIFIED, VERIFIED, Rows, Suite, ratio


@dataclass
class Goal:
    text: str
    values: Sequence[float | None]
    combine: Callable[[Iterable[float]], float]
    bound: float
    unit: str = "x"
    at_most: bool = False

    def cells(self) -> list[str]:
        """The goal, its bound, the figure and the verdict. A goal is judged only on all of its models."""
        bound = f"at {'most' if self.at_most else 'least'} {self.bound:g}{self.unit}"
        known = [value for value in self.values if value is not None]
        if len(known) < len(self.values):
            return [self.text, bound, "-", f"not judged: {len(known)} of {len(self.values)} figures"]
        figure = self.combine(known)
        met = figure <= self.bound if self.at_most else figure >= self.bound
        return [self.text, bound, f"{figure:.{2 if self.unit == 'x' else 0}f}{self.unit}", "met" if met else "missed"]


def _gains(rows: Rows, names: Sequence[str], contender: str, key: str) -> list[float | None]:
    return [ratio(rows.get(name, {}), PEER, contender, key) for name in names]


def _peak(rows: Rows, name: str) -> float | None:
    return rows.get(name, {}).get(UNVERIFIED, {}).get("mib")


def _convert(suite: Suite) -> list[Goal]:
    ncnn, onnx = suite.get("ncnn", {}), suite.get("onnx", {})
    speed = _gains(ncnn, HEADLINE, UNVERIFIED, "seconds")
    peaks = [_peak(ncnn, name) for name in HEADLINE]
    goals = [
        Goal("Headline models: speed-up over pnnx, geometric mean", speed, geometric_mean, 5),
        Goal("Headline models: speed-up over pnnx, worst", speed, min, 3),
        Goal("Headline models: speed-up while verifying, worst", _gains(ncnn, HEADLINE, VERIFIED, "seconds"), min, 1),
        Goal("Headline models: peak memory, worst", peaks, max, 150, " MiB", at_most=True),
    ]
    for label, peer, rows, names in (("CNNs", "pnnx", ncnn, CNNS), ("Paddle models", "paddle2onnx", onnx, PADDLE)):
        speed, memory = (_gains(rows, names, UNVERIFIED, key) for key in ("seconds", "mib"))
        goals += [
            Goal(f"{label}: speed-up over {peer}, geometric mean", speed, geometric_mean, 3),
            Goal(f"{label}: {peer}'s memory over netferry's, worst", memory, min, 2),
        ]
    return goals


def _runtime(suite: Suite) -> list[Goal]:
    ncnn, onnx = (_gains(suite.get(target, {}), HEADLINE, OURS, "ms") for target in TARGETS)
    return [
        Goal("ncnn: speed-up over pnnx's model, geometric mean", ncnn, geometric_mean, 1.25),
        Goal("ncnn: speed-up on convnext_tiny", [ncnn[HEADLINE.index("convnext_tiny")]], min, 4),
        Goal("ncnn: speed-up, worst", ncnn, min, 0.95),
        Goal("onnxruntime: speed-up over `torch.onnx.export`'s model, worst", onnx, min, 0.95),
    ]


def _scale(suite: Suite) -> list[Goal]:
    growth = [ratio(suite[target]["deep"], "50000", "5000", "seconds") for target in TARGETS]
    return [Goal("Time for 50,000 nodes over time for 5,000, worst", growth, max, 12, at_most=True)]


def _large(suite: Suite) -> list[Goal]:
    peaks = [_peak(suite[target], "large") for target in TARGETS]
    return [Goal("Peak memory, worst", peaks, max, 400, " MiB", at_most=True)]


GOALS = {"convert": _convert, "runtime": _runtime, "scale": _scale, "large": _large}
