"""Replacement numbers and texts, and the edits that apply to any sequence."""

from random import Random
from typing import Any

_EDGES = [sign * (1 << bits) + step for bits in (8, 16, 20, 24, 31, 32, 40, 63) for sign in (1, -1) for step in (-1, 0)]
_FLOATS = [0.0, -0.0, 0.5, -1.5, 1e-30, 1e6, 1e30, 1e300, float("inf"), float("-inf"), float("nan")]
_TEXTS = ["", " ", ".", "..", "../x", "/", "0", "-1", "a b\n'\"</script>", "\u6a21\u578b", "\0", "%s{0}", "x" * 5000]


def integer(rng: Random, old: int) -> int:
    """Mostly a near miss, which gets past the first checks."""
    draw = rng.random()
    if draw < 0.35:
        return rng.choice([old + 1, old - 1, -old, old * 2, old // 2])
    return rng.randint(-3, 8) if draw < 0.7 else rng.choice(_EDGES)


def real(rng: Random) -> float:
    return rng.choice(_FLOATS)


def text(rng: Random, old: str) -> str:
    cut = rng.randint(0, len(old))
    return rng.choice([rng.choice(_TEXTS), old[:cut], old[:cut] + rng.choice(_TEXTS) + old[cut:], old.swapcase()])


def depth(rng: Random) -> int:
    """How often to nest or repeat something: below the limit on nesting, above it, and above Python's own."""
    return rng.choice([2, 3, 40, 150, 3000])


def rearrange(rng: Random, items: list[Any], at: int, donors: list[Any]) -> None:
    """Drop, repeat, move or replace the item at `at`."""
    match rng.randrange(6):
        case 0 | 1:
            del items[at]
        case 2:
            items[at:at] = [items[at]] * rng.choice([1, 1, 1, 2, 40])
        case 3:
            items.insert(rng.randrange(len(items)), items.pop(at))
        case 4:
            items.insert(at, rng.choice(donors or items))
        case _:
            items[at] = rng.choice(donors or items)


def raw(rng: Random, data: bytes, donor: bytes = b"") -> bytes:
    """Damage that knows no format: a cut, a flipped bit, a rewritten binary number, a lost or a foreign piece."""
    at = rng.randrange(len(data) + 1)
    match rng.randrange(8):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]) + data[at + 1 :]
        case 2:
            return data[:at] + data[at + rng.randint(1, 16) :]
        case 3:
            start = rng.randrange(len(donor) + 1)
            return data[:at] + donor[start : start + rng.randint(1, 64)] + data[at:]
        case _:
            width = rng.choice([1, 4, 8, 8])
            return with_number(rng, data, rng.choice([at, at % 48]) // width * width, width)


def with_number(rng: Random, data: bytes, at: int, width: int) -> bytes:
    number = integer(rng, int.from_bytes(data[at : at + width], "little", signed=True))
    return data[:at] + (number % (1 << 8 * width)).to_bytes(width, "little") + data[at + width :]
