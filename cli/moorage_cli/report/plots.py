"""Line and bar charts as SVG. `html()` gives markup that also stands alone as an .svg file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

Point = tuple[float, float]

# Okabe and Ito's colours, which stay apart under colour blindness, on light and on dark.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_WIDTH, _LEFT, _RIGHT = 480, 64, 456
_PLOT_HEIGHT, _LINE = 190, 18
_MAX_POINTS = 600


def number(value: float) -> str:
    """Three significant digits, but never fewer than the whole part has."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class LineChart:
    """One line for each series of (x, y) points, in order of x. Both axes start at zero."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Sequence[Point]]
    #: Where the y axis ends, such as 100 for a percentage. 0 fits it to the points.
    y_top: float = 0

    def html(self) -> str:
        points = [point for line in self.series.values() for point in line]
        xs = _ticks(max((x for x, _ in points), default=0))
        highest = max((y for _, y in points), default=0)
        ys = _ticks(self.y_top or highest)
        parts, top = _legend(self.series)
        top += _LINE
        bottom = top + _PLOT_HEIGHT

        def at(x: float, y: float) -> Point:
            height = y / max(ys[-1], highest) * _PLOT_HEIGHT
            return _LEFT + x / xs[-1] * (_RIGHT - _LEFT), bottom - height

        parts.append(_text(0, top - 12, self.y_label))
        for tick in ys:
            _, y = at(0, tick)
            parts.append(f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#8885"/>')
            parts.append(_text(_LEFT - 6, y + 4, number(tick), "end"))
        parts += [_text(at(tick, 0)[0], bottom + 16, number(tick), "middle") for tick in xs]
        parts.append(_text((_LEFT + _RIGHT) / 2, bottom + 34, self.x_label, "middle"))
        for index, line in enumerate(self.series.values()):
            drawn = [(0, line[0][1]), (xs[-1], line[0][1])] if _is_level(line) else _thinned(line)
            path = " ".join("{:.1f},{:.1f}".format(*at(x, y)) for x, y in drawn)
            parts.append(f'<polyline points="{path}" {_stroke(index, len(self.series))}/>')
        return _svg(self.title, bottom + 42, parts)


@dataclass(frozen=True)
class BarChart:
    """Horizontal bars. `series` maps each series' name to its value in each category."""

    title: str
    unit: str
    series: Mapping[str, Mapping[str, float]]
    label: Callable[[float], str] | None = None  # in place of the number and the unit

    def html(self) -> str:
        bars = self.series.values()
        largest = max((value for values in bars for value in values.values()), default=0) or 1
        parts, y = _legend(self.series)
        for category in dict.fromkeys(name for values in bars for name in values):
            parts.append(_text(0, y + 12, category))
            y += _LINE
            for colour, values in zip(itertools.cycle(_COLOURS), bars):
                if category in values:
                    width = max(1, values[category] / largest * (_WIDTH - 130))
                    parts.append(f'<rect y="{y}" width="{width:.1f}" height="14" fill="{colour}"/>')
                    value = values[category]
                    label = self.label(value) if self.label else f"{number(value)} {self.unit}"
                    parts.append(_text(width + 6, y + 11, label))
                    y += _LINE
        return _svg(self.title, y + 4, parts)


def _ticks(largest: float) -> list[float]:
    """Up to six round numbers, from zero to at least `largest`."""
    largest = largest if largest > 0 else 1
    power = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5 >= largest)
    return [step * index for index in range(math.ceil(largest / step) + 1)]


def _stroke(index: int, lines: int) -> str:
    """Each line is thinner than those under it, so that equal lines can all be seen."""
    width = 1.5 + (lines - 1 - index) * min(2.5, 6 / max(lines - 1, 1))
    colour = _COLOURS[index % len(_COLOURS)]
    return f'fill="none" stroke="{colour}" stroke-width="{width:.1f}" stroke-linejoin="round"'


def _is_level(points: Sequence[Point]) -> bool:
    """It has no length, and would not be seen."""
    return len(points) == 1 and points[0][0] == 0


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    """Fewer points with the same look: each stretch keeps its lowest and its highest."""
    if len(points) <= _MAX_POINTS:
        return points
    size = math.ceil(2 * len(points) / _MAX_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), size):
        stretch = range(start, min(start + size, len(points)))
        kept |= {pick(stretch, key=lambda index: points[index][1]) for pick in (min, max)}
    return [points[index] for index in sorted(kept)]


def _legend(names: Iterable[str]) -> tuple[list[str], int]:
    """The legend's markup, and the y at which the plot may start."""
    parts, x, y = [], 0, 38
    for colour, name in zip(itertools.cycle(_COLOURS), names):
        width = 28 + 7 * len(name)
        if x and x + width > _WIDTH:
            x, y = 0, y + _LINE
        parts.append(f'<rect x="{x}" y="{y - 9}" width="10" height="10" fill="{colour}"/>')
        parts.append(_text(x + 15, y, name))
        x += width
    return parts, y + 12


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(title: str, height: int, parts: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'aria-label="{escape(title)}" font-family="system-ui, sans-serif" font-size="12" '
        f'fill="currentColor"><text y="16" font-size="14" font-weight="600">{escape(title)}</text>'
        f"{''.join(parts)}</svg>"
    )
