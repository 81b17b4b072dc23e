"""A bar chart of speed ratios, as SVG."""

from collections.abc import Mapping
from html import escape

_LABEL_WIDTH, _PANEL_WIDTH, _ROW_HEIGHT, _TOP = 170, 270, 22, 44


def ratio_chart(ratios: Mapping[str, Mapping[str, float]]) -> str:
    """`ratios` is by test and then by model. Each test gets a panel."""
    models = list(next(iter(ratios.values())))
    unit = (_PANEL_WIDTH - 60) / max(1, *(ratio for test in ratios.values() for ratio in test.values()))
    width, bottom = _LABEL_WIDTH + _PANEL_WIDTH * len(ratios), _TOP + _ROW_HEIGHT * len(models)
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    shapes += [_text(10, _TOP + _ROW_HEIGHT * row + 13, model) for row, model in enumerate(models)]
    for panel, (test, by_model) in enumerate(ratios.items()):
        left = _LABEL_WIDTH + _PANEL_WIDTH * panel
        shapes.append(_text(left, 24, f"{test}, times llama.cpp's speed"))
        for row, model in enumerate(models):
            top, length = _TOP + _ROW_HEIGHT * row, unit * by_model[model]
            shapes.append(f'<rect x="{left}" y="{top}" width="{length:.0f}" height="17" fill="#5b8fc7"/>')
            shapes.append(_text(left + max(length, unit) + 5, top + 13, f"{by_model[model]:.2f}"))
        shapes.append(f'<path d="M{left + unit:.0f} {_TOP - 5}V{bottom}" stroke="black"/>')
        shapes.append(_text(left + unit - 4, bottom + 15, "1"))
    frame = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 26}"'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'
