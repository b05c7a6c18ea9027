"""Types for an importer's parameters that say more than a class can: a rank, a sign, that a list is not empty.

Like the classes, they are looked at only after the importer has failed, so a sound file pays nothing for them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated

from netferry.ir import Value
from netferry.records import NamedTuple


class Rule(NamedTuple):
    expected: str
    holds: Callable[..., bool]


def _is_positive(setting: float | Sequence[float]) -> bool:
    return all(0 < n < math.inf for n in (setting if isinstance(setting, Sequence) else [setting]))


_POSITIVE = Rule("above 0", _is_positive)
_FILLED = Rule("at least one item", lambda setting: not isinstance(setting, (list, tuple)) or len(setting) > 0)

Count = Annotated[int, _POSITIVE]
Counts = Annotated[Sequence[int], _POSITIVE, _FILLED]
Positive = Annotated[float, _POSITIVE]
Positives = Annotated[Sequence[float], _POSITIVE]
Axes = Annotated[list[int], _FILLED]
Values = Annotated[list[Value], _FILLED]
Floats = Annotated[Value, Rule("floats", lambda x: x.dtype.kind == "f")]
Vectors = Annotated[Value, Rule("rank 1 or more", lambda x: x.rank >= 1)]
Matrices = Annotated[Value, Rule("rank 2 or more", lambda x: x.rank >= 2)]
Rank3 = Annotated[Value, Rule("rank 3", lambda x: x.rank == 3)]
Images = Annotated[Value, Rule("rank 4", lambda x: x.rank == 4)]
