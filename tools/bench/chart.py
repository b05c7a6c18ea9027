"""The charts on the performance page: a panel for each measure, a group of bars for each model."""

from collections.abc import Sequence
from dataclasses import dataclass

from tools.bench.tables import number

_LABEL_WIDTH, _PANEL_WIDTH, _BAR_LENGTH, _BAR_HEIGHT, _GAP, _TOP = 150, 250, 175, 12, 10, 66
_COLOURS = {"netferry": "#1769c2", "pnnx": "#9aa4b2", "onnxruntime": "#e0a030"}


@dataclass
class Panel:
    title: str
    unit: str
    bars: dict[str, dict[str, float]]  # by model, then by contender


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{text}</text>'


def _bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    rectangle = f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="{_BAR_HEIGHT}" fill="{colour}"/>'
    return rectangle + _text(x + length + 5, y + _BAR_HEIGHT - 2, label)


def chart(panels: Sequence[Panel]) -> str:
    """An SVG document. Models differ a hundredfold, so each group of bars has its own scale."""
    models = list(dict.fromkeys(model for panel in panels for model in panel.bars))
    names = [name for name in _COLOURS if any(name in bars for panel in panels for bars in panel.bars.values())]
    row_height = (_BAR_HEIGHT + 1) * len(names) + _GAP
    width, height = _LABEL_WIDTH + _PANEL_WIDTH * max(len(panels), 2), _TOP + row_height * len(models)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *(_bar(_LABEL_WIDTH + 80 * i, 12, 13, _COLOURS[name], name) for i, name in enumerate(names)),
        _text(_LABEL_WIDTH + 80 * len(names) + 40, 22, "Shorter is better. Each group has its own scale."),
    ]
    for row, model in enumerate(models):
        parts.append(_text(_LABEL_WIDTH - 10, _TOP + row_height * (row + 0.5) - 1, model, 'text-anchor="end"'))
    for column, panel in enumerate(panels):
        x = _LABEL_WIDTH + _PANEL_WIDTH * column
        parts.append(_text(x, _TOP - 12, panel.title, 'font-weight="bold"'))
        for model, bars in panel.bars.items():
            for name, value in bars.items():
                y = _TOP + row_height * models.index(model) + (_BAR_HEIGHT + 1) * names.index(name)
                length = _BAR_LENGTH * value / max(bars.values())
                parts.append(_bar(x, y, length, _COLOURS[name], f"{number(value)} {panel.unit}"))
    return "\n".join([*parts, "</svg>", ""])
