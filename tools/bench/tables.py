"""What the page's tables share."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean


def number(value: float) -> str:
    """About three significant digits, never with an exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def times(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}x"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def summary(title: str, groups: Mapping[str, Mapping[str, float]]) -> str:
    """A line for each group of ratios by model, which names the models at its ends."""

    def cells(ratios: Mapping[str, float]) -> list[str]:
        ends = [pick(ratios, key=ratios.__getitem__) for pick in (min, max)]
        return [str(len(ratios)), times(geometric_mean(ratios.values())), *(f"{times(ratios[x])}, {x}" for x in ends)]

    lines = ([label, *cells(ratios)] for label, ratios in groups.items() if ratios)
    return table([title, "Models", "Geometric mean", "Lowest", "Highest"], lines)
