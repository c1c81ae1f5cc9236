"""Pictures of measurements: how busy each stage was, and throughput against latency."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..graph.names import shortened
from ..planning.describing import duration
from .arranging import ticks
from .markup import CHARACTER_WIDTH, GREY, Canvas, colour

_WIDTH, _HEIGHT, _LEFT, _TOP, _ROW = 560, 280, 72, 40, 20


class Bar(NamedTuple):
    label: str
    share: float
    fill: str


class Point(NamedTuple):
    label: str
    throughput: float
    median: float
    tail: float


def draw_bars(heading: str, bars: Sequence[Bar]) -> Canvas:
    canvas = Canvas(heading)
    canvas.text(4, 12, heading)
    labels = [shortened(bar.label, 32) for bar in bars]
    left, width = 16 + max(map(len, labels), default=0) * CHARACTER_WIDTH, _WIDTH - 160
    for row, (label, bar) in enumerate(zip(labels, bars, strict=True)):
        y = 28 + row * _ROW
        canvas.text(4, y + 8, label)
        canvas.box(left, y, width, 16, f"{GREY}30", bar.label)
        canvas.box(left, y, max(1, width * bar.share), 16, bar.fill, bar.label)
        canvas.text(left + width + 40, y + 8, f"{bar.share:.0%}", "end")
    return canvas


def draw_curves(curves: Mapping[str, Sequence[Point]]) -> Canvas:
    """Each curve joins the loads of one configuration. Latency is on a logarithmic axis."""
    canvas = Canvas("Throughput against latency")
    canvas.text(4, 12, "latency: a dot at the median, a whisker up to p99")
    points = [point for curve in curves.values() for point in curve]
    if not points:
        return canvas
    rates = ticks(max(point.throughput for point in points))
    times = _decades(min(point.median for point in points), max(point.tail for point in points))

    def x_of(rate: float) -> float:
        return _LEFT + _WIDTH * rate / rates[-1]

    def y_of(seconds: float) -> float:
        return _TOP + _HEIGHT * math.log(times[-1] / seconds) / math.log(times[-1] / times[0])

    for rate in rates:
        canvas.line((x_of(rate), _TOP), (x_of(rate), _TOP + _HEIGHT), opacity=0.3)
        canvas.text(x_of(rate), _TOP + _HEIGHT + 14, f"{rate:,.10g}", "middle")
    for seconds in times:
        canvas.line((_LEFT, y_of(seconds)), (_LEFT + _WIDTH, y_of(seconds)), opacity=0.3)
        canvas.text(_LEFT - 8, y_of(seconds), duration(seconds), "end")
    canvas.text(_LEFT + _WIDTH / 2, _TOP + _HEIGHT + 34, "requests per second", "middle")

    labelled: list[tuple[float, float]] = []
    for number, (name, curve) in enumerate(curves.items()):
        places = [(x_of(point.throughput), y_of(point.median)) for point in curve]
        canvas.line(*places, stroke=colour(number), stroke_width=2)
        for point, (x, y) in zip(curve, places, strict=True):
            tail = y_of(point.tail)
            canvas.line((x, y), (x, tail), (x - 3, tail), (x + 3, tail), stroke=colour(number))
            canvas.dot(x, y, colour(number), f"{name} {point.label}: {point.throughput:,.1f}/s".strip())
            if all(abs(x - other_x) > 90 or abs(y - other_y) > 14 for other_x, other_y in labelled):
                labelled.append((x, y))
                canvas.text(x + 8, y + 2, point.label)
        if name:
            y = _TOP + _HEIGHT + 58 + number * _ROW
            canvas.dot(_LEFT, y, colour(number), name)
            canvas.text(_LEFT + 12, y, shortened(name, 80))
    return canvas


def _decades(low: float, high: float) -> list[float]:
    """Round times that enclose these two."""
    powers = range(math.floor(math.log10(low)) - 1, math.floor(math.log10(high)) + 2)
    times = [factor * 10.0**power for power in powers for factor in ((1, 2, 5) if len(powers) < 7 else (1,))]
    first, last = max(time for time in times if time <= low), min(time for time in times if time > high)
    return [time for time in times if first <= time <= last]
