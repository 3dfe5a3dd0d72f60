"""The geometry of bar charts, in percent, so that the SVG stretches and its text does not."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

_MOST_LABELS = 5


@dataclass(frozen=True)
class Bar:
    series: str
    y: float
    height: float


@dataclass(frozen=True)
class Column:
    x: float
    label: str
    labelled: bool
    summary: str
    bars: list[Bar]


@dataclass(frozen=True)
class Chart:
    columns: list[Column]
    width: float
    ticks: list[tuple[float, str]]
    series: list[str]


def stacked(
    points: Sequence[tuple[str, Mapping[str, float]]],
    show: Callable[[float], str],
    name: Callable[[str], str],
    *,
    least: float,
) -> Chart:
    """Each point has a label and its series' values, the lowest first. `least` is the smallest tick."""
    highest = max((sum(values.values()) for _, values in points), default=0)
    step = _round_up(max(highest / 4, least))
    steps = max(1, math.ceil(highest / step))
    width, every = 100 / max(1, len(points)), math.ceil(len(points) / _MOST_LABELS)
    columns = []
    for position, (label, values) in enumerate(points):
        bars, y = [], 100.0
        for series, value in values.items():
            if value:
                height = 100 * value / (step * steps)
                y -= height
                bars.append(Bar(series, round(y, 3), round(height, 3)))
        said = ", ".join(f"{name(series)} {show(value)}" for series, value in values.items() if value)
        labelled = position % every == every // 2
        columns.append(Column(position * width, label, labelled, f"{label}: {said or 'nothing'}", bars))
    ticks = [(100 - 100 * n / steps, show(step * n)) for n in range(steps + 1)]
    drawn = {bar.series for column in columns for bar in column.bars}
    return Chart(
        columns, width, ticks, [series for series in points[0][1] if series in drawn] if points else []
    )


def _round_up(value: float) -> float:
    power: float = 10 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value)
