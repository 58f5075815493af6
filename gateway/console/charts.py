"""The geometry of charts, which a macro in `ui.html` draws as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

from msgspec import Struct

from gateway.core.clock import iso
from gateway.inspection.traffic import TimeBuckets

WIDTH, HEIGHT = 350, 160
LEFT, RIGHT, TOP, BOTTOM = 46, 346, 8, 138
LABELS = 5  # along the time axis


class Mark(Struct, frozen=True):
    """A bar, or with no width a point."""

    colour: int
    x: float
    y: float
    title: str
    width: float = 0
    height: float = 0


class Chart(Struct, frozen=True):
    marks: list[Mark]
    lines: list[tuple[int, str]]  # a colour and its points
    levels: list[tuple[float, str]]
    labels: list[tuple[float, str]]
    frame: tuple[int, ...] = (WIDTH, HEIGHT, LEFT, RIGHT)


Series = Mapping[str, Sequence[float | None]]


def times(span: TimeBuckets) -> list[str]:
    shown = slice(11, 16) if span.step_ms * span.steps <= 86_400_000 else slice(5, 16)
    return [iso(span.start_ms + step * span.step_ms)[shown].replace("T", " ") for step in range(span.steps)]


def duration(value_ms: float) -> str:
    size, unit = next(
        each for each in ((3_600_000, "h"), (60_000, "min"), (1_000, "s"), (0, "ms")) if value_ms >= each[0]
    )
    return f"{round(value_ms / (size or 1), 1):g} {unit}"


def count(value: float) -> str:
    return f"{value:,.0f}" if value < 100_000 else f"{value / 1_000:,.0f}k"


def bars(series: Series, steps: Sequence[str], words: Callable[[float], str] = count) -> Chart:
    """Stacked."""
    top = _round_above(max((sum(v or 0 for v in column) for column in zip(*series.values(), strict=True)), default=0))
    marks, below, pitch = [], [0.0] * len(steps), (RIGHT - LEFT) / len(steps)
    for colour, (name, values) in enumerate(series.items()):
        for step, value in enumerate(values):
            if value:
                below[step] += value
                y, height = _y(below[step], top), round(max((BOTTOM - TOP) * value / top, 0.5), 1)
                x, title = round(LEFT + pitch * (step + 0.14), 1), f"{name}, {steps[step]}: {words(value)}"
                marks.append(Mark(colour, x, y, title, round(pitch * 0.72, 1), height))
    return Chart(marks, [], _levels(top, words), _labels(steps))


def lines(series: Series, steps: Sequence[str], words: Callable[[float], str], top: float | None = None) -> Chart:
    """A step with no value leaves a gap."""
    top = top or _round_above(max((value or 0 for values in series.values() for value in values), default=0))
    marks, strokes = [], []
    for colour, (name, values) in enumerate(series.items()):
        for _, run in groupby(enumerate(values), lambda each: each[1] is None):
            points = [
                Mark(colour, _x(step, len(steps)), _y(value, top), f"{name}, {steps[step]}: {words(value)}")
                for step, value in run
                if value is not None
            ]
            marks += points
            strokes += [(colour, " ".join(f"{each.x},{each.y}" for each in points))] if points[1:] else []
    return Chart(marks, strokes, _levels(top, words), _labels(steps))


def _round_above(most: float) -> float:
    """Even, so that the middle line of a count is a whole number."""
    unit = 10 ** math.floor(math.log10(max(most, 1)))
    return float(next(each * unit for each in (1, 2, 4, 6, 8, 10) if each * unit >= max(most, 2)))


def _x(step: int, steps: int) -> float:
    return round(LEFT + (RIGHT - LEFT) * (step + 0.5) / steps, 1)


def _y(value: float, top: float) -> float:
    return round(BOTTOM - (BOTTOM - TOP) * value / top, 1)


def _levels(top: float, words: Callable[[float], str]) -> list[tuple[float, str]]:
    return [(_y(value, top), words(value)) for value in (0, top / 2, top)]


def _labels(steps: Sequence[str]) -> list[tuple[float, str]]:
    stride = -(-len(steps) // LABELS)
    return [(_x(step, len(steps)), steps[step]) for step in range(stride // 2, len(steps), stride)]
