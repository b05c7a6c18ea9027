"""A model under construction: lines of PyTorch source, each run as it is added so that shapes are known."""

import random
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tools.conformance.capture import randomise_weights

_GLOBALS = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
ANY_RANK = range(1, 7)
MAX_ELEMENTS = 30_000


class Unfit(Exception):
    """The step does not suit the values at hand; another is drawn."""


@dataclass(frozen=True)
class Value:
    name: str
    tensor: torch.Tensor

    def __str__(self) -> str:
        return self.name

    @property
    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    @property
    def rank(self) -> int:
        return self.tensor.ndim


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Model(torch.nn.Module):
    """Runs the generator's own lines, so that what is printed for a seed is exactly what was exported."""

    def __init__(self) -> None:
        super().__init__()
        self.input_names: list[str] = []
        self.output_names: list[str] = []
        self.lines: list[str] = []

    def run_line(self, line: str, scope: dict[str, Any]) -> None:
        exec(line, {**_GLOBALS, "self": self}, scope)

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        scope = dict(zip(self.input_names, inputs, strict=True))
        for line in self.lines:
            self.run_line(line, scope)
        return tuple(scope[name] for name in self.output_names)


class Draft:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.model = Model()
        self.inputs: list[Value] = []
        self.values: list[Value] = []
        self.used: set[str] = set()
        self.members: dict[str, str] = {}  # how each layer and constant was made
        self._picked: list[Value] = []

    def one_of(self, *options: Any) -> Any:
        return self.rng.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def between(self, low: int, high: int) -> int:
        if low > high:
            raise Unfit
        return self.rng.randint(low, high)

    def sizes(self, count: int, low: int, high: int) -> tuple[int, ...]:
        return tuple(self.between(low, high) for _ in range(count))

    def number(self, low: float = -2, high: float = 2) -> float:
        return round(self.rng.uniform(low, high), 2)

    def channels(self) -> int:
        return self.one_of(1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 16, 16, 20, 24, 32)

    def axis(self, value: Value, min_size: int = 1) -> int:
        """An axis, spelled from either end."""
        axes = [axis for axis in range(-value.rank, value.rank) if value.shape[axis] >= min_size]
        if not axes:
            raise Unfit
        return self.rng.choice(axes)

    def find(self, suits: Callable[[Value], bool]) -> Value | None:
        """A suitable value: usually the newest, which makes chains, otherwise any, which makes branches."""
        candidates = [value for value in self.values if suits(value)]
        if not candidates:
            return None
        self._picked.append(candidates[-1] if self.chance(0.7) else self.rng.choice(candidates))
        return self._picked[-1]

    def require(self, suits: Callable[[Value], bool]) -> Value:
        if (value := self.find(suits)) is None:
            raise Unfit
        return value

    def pick(self, ranks: Container[int] = ANY_RANK, any_dtype: bool = False) -> Value:
        return self.require(lambda value: value.rank in ranks and (any_dtype or value.tensor.is_floating_point()))

    def add_input(self, tensor: torch.Tensor) -> Value:
        value = Value(f"x{len(self.inputs)}", tensor)
        self.inputs.append(value)
        self.values.insert(0, value)
        self._picked.append(value)
        return value

    def layer(self, constructor: str) -> str:
        name, layer = f"m{len(self.members)}", eval(f"nn.{constructor}", dict(_GLOBALS)).eval()
        randomise_weights(layer)
        self.model.add_module(name, layer)
        self.members[name] = f"nn.{constructor}"
        return f"self.{name}"

    def constant(self, tensor: torch.Tensor) -> str:
        name = f"c{len(self.members)}"
        is_parameter = tensor.is_floating_point() and self.chance()
        if is_parameter:
            self.model.register_parameter(name, torch.nn.Parameter(tensor))
        else:
            self.model.register_buffer(name, tensor)
        self.members[name] = f"...  # {tensor.dtype} {list(tensor.shape)} {'parameter' if is_parameter else 'buffer'}"
        return f"self.{name}"

    def outside(self, tensor: torch.Tensor) -> str:
        """The tensor as a new input or as a constant."""
        return self.add_input(tensor).name if len(self.inputs) < 3 and self.chance(0.4) else self.constant(tensor)

    def operand(self, shape: Sequence[int]) -> str:
        """A float operand of this shape: an earlier value, a new input or a constant."""
        found = self.chance(0.7) and self.find(lambda v: v.shape == list(shape) and v.tensor.is_floating_point())
        return found.name if found else self.outside(torch.randn(list(shape)))

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts to this one."""
        kept = shape[self.between(0, len(shape) - 1) :] if self.chance() else shape
        return [size if self.chance(0.6) else 1 for size in kept]

    def try_step(self, step: Callable[["Draft"], str]) -> bool:
        """Add the step's line if PyTorch takes it and its results are tame.

        A step returns an expression, which may give several tensors, or `statement; name` to write to a value in place.
        """
        inputs, values, members = list(self.inputs), list(self.values), dict(self.members)
        self._picked = []
        try:
            statement, _, expression = step(self).rpartition("; ")
            scope: dict[str, Any] = {value.name: value.tensor for value in self.values}
            self.model.run_line(f"{statement or 'pass'}; result = {expression}", scope)
            several = not isinstance(scope["result"], torch.Tensor)
            tensors = list(scope["result"]) if several else [scope["result"]]
            if len(tensors) > 4 or not all(map(is_tame, tensors)):
                raise Unfit
        except (Unfit, RuntimeError, ValueError, IndexError):
            for name in self.members.keys() - members.keys():
                delattr(self.model, name)
            self.inputs, self.values, self.members = inputs, values, members
            return False
        first = len(self.values) - len(self.inputs)
        results = [Value(f"v{first + index}", tensor) for index, tensor in enumerate(tensors)]
        names = ", ".join(value.name for value in results) + ("," if several and len(results) == 1 else "")
        self.model.lines.append(f"{statement}{'; ' if statement else ''}{names} = {expression}")
        self.used |= {value.name for value in self._picked}
        self.values += results
        return True


def is_tame(tensor: torch.Tensor) -> bool:
    """Whether a tensor is small, of moderate magnitude, and varied enough to show a misplaced element."""
    if tensor.ndim not in ANY_RANK or not 0 < tensor.numel() <= MAX_ELEMENTS:
        return False
    low, high = float(tensor.min()), float(tensor.max())
    magnitude = max(-low, high)
    return 1e-2 < magnitude < 1e3 and (tensor.numel() == 1 or high - low > 1e-2 * magnitude)
