"""How exactly each layer must compute. --keep-fp32 and the check's repairs write a plan; writers only read it."""

from collections.abc import Callable, Mapping
from enum import IntEnum

from netferry.ir import Node, Origin, facts, sizes
from netferry.records import NamedTuple


class Precision(IntEnum):
    """From the cheapest to the most exact."""

    FP16 = 0
    # Sums and products in fp32, on tensors that are stored in fp16. This cures rounding, but not overflow.
    FP32_ARITHMETIC = 1
    FP32 = 2


class Plan(NamedTuple):
    # The user's names for what stays in fp32: layers, or modules with all that they hold.
    kept: tuple[str, ...] = ()
    layers: Mapping[str, Precision] = {}

    def keeping(self, layer: str, origin: Origin) -> list[str]:
        """Those of the user's names that cover this layer."""
        paths = [f"{path}." for path, _ in origin.modules] if self.kept else []
        return [name for name in self.kept if name == layer or any(path.startswith(f"{name}.") for path in paths)]

    def of(self, layer: str, origin: Origin) -> Precision:
        return Precision.FP32 if self.keeping(layer, origin) else self.layers.get(layer, Precision.FP16)


class Integers(NamedTuple):
    """What a quantiser must know of a runtime's int8 convolution."""

    # Why this convolution is better left in float; empty if it is not.
    obstacle: Callable[[Node], str]
    highest_weight: int = 127
    # Whether it takes and gives unsigned levels with a zero point. If not, it rounds its input itself, about 0.
    rounds_results: bool = False
    # Whether an op between such layers can work on their levels.
    joins: Callable[[Node], bool] = lambda node: False


def is_light(convolution: Node, least_terms: int) -> bool:
    """Whether it has one result for each channel, or so few terms in each that widening them costs what int8 saves."""
    terms = facts.fixed(sizes.product(convolution.inputs[1].shape[1:]))
    return terms < least_terms or sizes.product(convolution.output.shape[2:]) == 1


class Planned(NamedTuple):
    """A layer that computes, as a repair sees it. `arithmetic` counts its multiplications at the example's sizes."""

    name: str
    precision: Precision
    arithmetic: int
