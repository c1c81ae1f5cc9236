"""A trace as a timeline: a row for each stage and a colour for each request, so that overlap shows as stairs."""

from collections import defaultdict
from collections.abc import Sequence

from ..graph.names import shortened
from ..planning.describing import counted, duration
from .arranging import ticks, tracks
from .markup import CHARACTER_WIDTH, INK, Canvas, colour
from .trace import Run

_PLOT_WIDTH, _TOP, _BAR, _GAP, _TALLEST_ROW = 640, 48, 24, 6, 120
_MOST_JOURNEYS, _MOST_BARS, _MOST_ROOMY_ROWS = 24, 3000, 16


def draw_timeline(name: str, runs: Sequence[Run], since: float = 0.0) -> Canvas:
    shown, journeys = _first_journeys([run for run in runs if run.start >= since])
    total = len({number for run in runs for number in run.requests})
    part = f"{len(journeys)} of " if len(journeys) < total else ""
    heading = f"{shortened(name, 40)}: {part}{counted(total, 'request')}, each in one colour from stage to stage"
    canvas = Canvas(heading)
    canvas.text(4, 12, heading if shown else f"{shortened(name, 40)}: nothing ran")
    if not shown:
        return canvas

    rows: defaultdict[str, list[Run]] = defaultdict(list)
    for run in sorted(shown, key=lambda run: run.stage):
        rows[f"stage {run.stage} on {shortened(run.device, 20)}"].append(run)
    left = 16 + max(map(len, rows)) * CHARACTER_WIDTH
    origin = shown[0].start
    marks = ticks(max(run.end for run in shown) - origin)
    scale = _PLOT_WIDTH / marks[-1]
    levels = {label: tracks([(run.start, run.end) for run in own]) for label, own in rows.items()}
    bar, gap = (_BAR, _GAP) if len(rows) <= _MOST_ROOMY_ROWS else (14, 0)
    heights = {label: min(bar * (max(own) + 1), _TALLEST_ROW) for label, own in levels.items()}

    bottom = _TOP + sum(heights.values()) + gap * len(rows)
    for mark in marks:
        canvas.line((left + mark * scale, _TOP - 6), (left + mark * scale, bottom), opacity=0.35)
        canvas.text(left + mark * scale, _TOP - 14, duration(mark) if mark else "0", "middle")
    top = _TOP
    for label, own in rows.items():
        canvas.text(4, top + heights[label] / 2, label)
        height = heights[label] / (max(levels[label]) + 1)
        for run, level in zip(own, levels[label], strict=True):
            fill = colour(min(journeys[number] for number in run.requests if number in journeys))
            x, width = left + (run.start - origin) * scale, (run.end - run.start) * scale
            _draw_bar(canvas, run, (x, top + level * height, max(width - 1, 2), max(height - 1, 1)), fill)
        top += heights[label] + gap
    return canvas


def _first_journeys(runs: Sequence[Run]) -> tuple[list[Run], dict[int, int]]:
    """The runs to show, and each shown request's journey. Requests that set out in one batch share theirs."""
    most = min(_MOST_JOURNEYS, max(4, _MOST_BARS // (len({run.stage for run in runs}) or 1)))
    journeys: dict[int, int] = {}
    shown, begun = [], 0
    for run in runs:
        if journeys.keys().isdisjoint(run.requests):
            if begun == most:
                continue
            journeys |= dict.fromkeys(run.requests, begun)
            begun += 1
        shown.append(run)
    return shown, journeys


def _draw_bar(canvas: Canvas, run: Run, frame: tuple[float, float, float, float], fill: str) -> None:
    x, y, width, height = frame
    label = str(run.requests[0]) + (f"+{len(run.requests) - 1}" if run.requests[1:] else "")
    times = f"ran for {duration(run.end - run.start)} after waiting {duration(run.wait)}"
    canvas.box(x, y, width, height, fill, f"request {label} on {run.worker}", times)
    if width >= len(label) * CHARACTER_WIDTH + 2 and height >= 13:
        canvas.text(x + width / 2, y + height / 2, label, "middle", INK)
