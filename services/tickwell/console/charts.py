"""Turns series of numbers into the geometry and the labels of a line chart. The templates draw it."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

WIDTH, HEIGHT = 600, 100  # the view box, which is stretched to fit


class Series(NamedTuple):
    label: str
    tone: str
    values: Sequence[float | None]  # None: nothing was measured


class Line(NamedTuple):
    label: str
    tone: str
    stroke: str
    area: str
    readings: list[str]
    latest: str


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    ticks: list[str]  # top to bottom
    moments: list[datetime]  # left to right
    times: list[int]  # of each sample, in ms
    xs: list[float]


def ceiling(peak: float) -> float:
    """The least round number that is at least `peak`, and whose half is round too."""
    power = 10.0 ** math.floor(math.log10(peak))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10) if step * power >= peak)


def line_chart(
    title: str,
    times: Sequence[datetime | None],
    series: Sequence[Series],
    show: Callable[[float], str],
    *,
    span: timedelta,
    least: float = 1,
) -> Chart:
    """The `span` up to the last of `times`, on an axis from 0 to at least `least`."""
    known = [time for time in times if time]
    xs = [round(max(0, WIDTH * (1 - (known[-1] - time) / span)), 1) for time in known]
    top = ceiling(max([least, *(value or 0 for one in series for value in one.values)]))
    lines = []
    for label, tone, values in series:
        points = [(x, HEIGHT * (1 - y / top)) for x, y in zip(xs, values, strict=True) if y is not None]
        stroke = "M" + "L".join(f"{x:g} {y:.1f}" for x, y in points) + "h0" if points else ""
        area = f"{stroke}V{HEIGHT}H{points[0][0]:g}z" if points else ""
        readings = ["-" if value is None else show(value) for value in values]
        latest = next((reading for reading in reversed(readings) if reading != "-"), "-")
        lines.append(Line(label, tone, stroke, area, readings, latest))
    moments = [known[-1] - span * part for part in (1, 0.5, 0)] if known else []
    stamps = [round(time.timestamp() * 1000) for time in known]
    return Chart(title, lines, [show(top), show(top / 2), "0"], moments, stamps, xs)
