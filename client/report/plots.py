"""Bar charts in HTML and a scatter plot in SVG. They escape all the text that they are given."""

from collections.abc import Sequence
from html import escape
from math import ceil, floor, log10
from typing import NamedTuple

from sds.core.text.wording import seconds_text

_SIDE, _MARGIN = 440, 64


class Bar(NamedTuple):
    label: str
    parts: Sequence[float]  # by series
    text: str


class Point(NamedTuple):
    predicted: float
    measured: float
    series: int
    label: str


def legend(*names: str) -> str:
    keys = (f'<span><i class="s{series}"></i>{escape(name)}</span>' for series, name in enumerate(names))
    return f'<p class="legend">{"".join(keys)}</p>'


def bars(rows: Sequence[Bar], when_empty: str) -> str:
    longest = max((sum(row.parts) for row in rows), default=0)
    if longest <= 0:
        return f'<p class="empty">{escape(when_empty)}</p>'
    lines = []
    for row in rows:
        parts = "".join(
            f'<i class="s{series}" style="width:{part / longest:.2%}"></i>'
            for series, part in enumerate(row.parts)
            if part > 0
        )
        lines.append(f"<tr><th>{escape(row.label)}<td class=bar>{parts}<td>{escape(row.text)}")
    return f"<table class=bars>{''.join(lines)}</table>"


def scatter(points: Sequence[Point], when_empty: str) -> str:
    """Both axes are logarithmic and have one range, so that a perfect prediction lies on the diagonal."""
    if not points:
        return f'<p class="empty">{escape(when_empty)}</p>'
    powers = [log10(seconds) for point in points for seconds in (point.predicted, point.measured)]
    low, high = floor(min(powers) - 0.05), ceil(max(powers) + 0.05)
    right, bottom = _MARGIN + _SIDE, _SIDE + 10

    def place(power: float) -> float:
        return (power - low) / (high - low) * _SIDE

    shapes = [f'<path class=diagonal d="M{_MARGIN} {bottom}L{right} 10"/>']
    for power in range(low, high + 1):
        x, y, label = _MARGIN + place(power), bottom - place(power), seconds_text(10.0**power)
        shapes += [
            f'<path class=grid d="M{x:.1f} 10V{bottom}M{_MARGIN} {y:.1f}H{right}"/>',
            f'<text x="{x:.1f}" y="{bottom + 18}" text-anchor="middle">{label}</text>',
            f'<text x="{_MARGIN - 6}" y="{y + 4:.1f}" text-anchor="end">{label}</text>',
        ]
    for point in points:
        x, y = _MARGIN + place(log10(point.predicted)), bottom - place(log10(point.measured))
        times = f"predicted {seconds_text(point.predicted)}, measured {seconds_text(point.measured)}"
        title = f"<title>{escape(point.label)}: {times}</title>"
        shapes.append(f'<circle class="s{point.series}" cx="{x:.1f}" cy="{y:.1f}" r="5">{title}</circle>')
    shapes += [
        f'<text x="{_MARGIN + _SIDE / 2}" y="{bottom + 40}" text-anchor="middle">predicted</text>',
        f'<text transform="translate(12 {_SIDE / 2}) rotate(-90)" text-anchor="middle">measured</text>',
    ]
    return f'<svg role="img" viewBox="0 0 {right + 30} {bottom + 48}">{"".join(shapes)}</svg>'
