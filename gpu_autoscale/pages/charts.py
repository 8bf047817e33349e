"""The geometry of charts over time. A template turns it into SVG."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

WIDTH, HEIGHT = 900, 190
MOST_SERIES = 6  # the style has as many colours, and one for the rest
_TICK_MINUTES = (1, 5, 15, 60, 180, 360, 720, 1440, 2880, 10_080, 43_200, 86_400)


class AxisLabel(NamedTuple):
    place: float
    text: str


class Chart(NamedTuple):
    paths: dict[str, str]  # by CSS class
    columns: int
    height: float
    marks: list[AxisLabel]  # down the left side


def time_marks(start: float, end: float) -> list[AxisLabel]:
    step = 60 * next((each for each in _TICK_MINUTES if end - start <= 9 * 60 * each), _TICK_MINUTES[-1])
    spelling = "%a %d %b" if step >= 86_400 else "%a %H:%M"
    return [
        AxisLabel(round((time - start) / (end - start) * WIDTH, 1), f"{datetime.fromtimestamp(time, UTC):{spelling}}")
        for time in range(math.ceil(start / step) * step, math.ceil(end), step)
    ]


def stacked(series: Mapping[str, Sequence[float]], unit: str) -> Chart:
    """Steps, by CSS class. Each series is drawn from the axis up, behind those below it."""
    tops: list[Sequence[float]] = []
    for values in series.values():
        tops.append([below + own for below, own in zip(tops[-1], values, strict=True)] if tops else values)
    highest = max(tops[-1], default=0) if tops else 0
    step = next(int(size * 10**power) for power in range(15) for size in (1, 2, 5) if highest <= 5 * size * 10**power)
    ceiling = step * max(math.ceil(highest / step - 0.01), 1)
    paths = {
        name: f"M0 {HEIGHT}" + "".join(f"V{HEIGHT * (1 - value / ceiling):.1f}h1" for value in top) + f"V{HEIGHT}z"
        for name, top in reversed(list(zip(series, tops, strict=True)))
    }
    marks = [
        AxisLabel(HEIGHT * (1 - value / ceiling), f"{value:,} {unit}".strip() if value == ceiling else f"{value:,}")
        for value in range(0, ceiling + 1, step)
    ]
    return Chart(paths, len(tops[0]) if tops else 1, HEIGHT, marks)


def largest(series: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    """The largest few, and the sum of the others."""
    names = sorted((name for name in series if any(series[name])), key=lambda name: -sum(series[name]))
    rest = [sum(values) for values in zip(*(series[name] for name in names[MOST_SERIES:]), strict=True)]
    return {name: series[name] for name in names[:MOST_SERIES]} | ({"(others)": rest} if rest else {})


def coloured(series: Mapping[str, Sequence[float]], unit: str) -> Chart:
    return stacked({f"series{index}": values for index, values in enumerate(series.values())}, unit)
