"""The chart on the performance page: a panel for each measure, a pair of bars for each model."""

from collections.abc import Sequence
from dataclasses import dataclass

_LABEL_WIDTH, _PANEL_WIDTH, _BAR_LENGTH, _BAR_HEIGHT, _ROW_HEIGHT, _TOP = 150, 250, 175, 13, 38, 66
_COLOURS = {"pnnx": "#9aa4b2", "netferry": "#1769c2"}


@dataclass
class Panel:
    title: str
    unit: str
    pairs: dict[str, tuple[float, float]]  # by model: pnnx's figure, then netferry's


def number(value: float) -> str:
    """About three significant digits, never with an exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{text}</text>'


def _bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    rectangle = f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{_BAR_HEIGHT}" fill="{colour}"/>'
    return rectangle + _text(x + length + 5, y + _BAR_HEIGHT - 2, label)


def chart(panels: Sequence[Panel]) -> str:
    """An SVG document. Models differ a hundredfold, so each pair of bars has its own scale."""
    models = list(dict.fromkeys(model for panel in panels for model in panel.pairs))
    width, height = _LABEL_WIDTH + _PANEL_WIDTH * max(len(panels), 2), _TOP + _ROW_HEIGHT * len(models)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *(_bar(_LABEL_WIDTH + 70 * i, 12, 13, colour, name) for i, (name, colour) in enumerate(_COLOURS.items())),
        _text(_LABEL_WIDTH + 170, 23, "Shorter is better. Each pair has its own scale."),
    ]
    for row, model in enumerate(models):
        parts.append(_text(_LABEL_WIDTH - 10, _TOP + _ROW_HEIGHT * row + 18, model, 'text-anchor="end"'))
    for column, panel in enumerate(panels):
        x = _LABEL_WIDTH + _PANEL_WIDTH * column
        parts.append(_text(x, _TOP - 12, panel.title, 'font-weight="bold"'))
        for model, pair in panel.pairs.items():
            for index, (value, colour) in enumerate(zip(pair, _COLOURS.values())):
                y = _TOP + _ROW_HEIGHT * models.index(model) + (_BAR_HEIGHT + 1) * index
                parts.append(_bar(x, y, _BAR_LENGTH * value / max(pair), colour, f"{number(value)} {panel.unit}"))
    return "\n".join([*parts, "</svg>", ""])
