"""A record of which worker ran which stage for which requests, and when."""

import json
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple

from ..planning.describing import counted
from .arranging import tracks
from .saving import AnyPath, save


class Run(NamedTuple):
    """One run of one stage. Times are seconds since the trace began."""

    stage: int
    device: str
    worker: str
    requests: tuple[int, ...]
    """Several if they were batched. They are numbered from 0 in the order in which they were made."""
    start: float
    end: float
    wait: float
    """How long before `start` the first of its requests was ready for this stage."""


class Trace:
    """Keeps the latest runs, up to `limit` passages of one request through one stage."""

    def __init__(self, name: str, limit: int) -> None:
        self.name = name
        self.dropped = 0
        """How many earlier runs made room for later ones."""
        self._room = limit
        self._began = perf_counter()
        self._runs: deque[Run] = deque()
        self._lock = threading.Lock()

    def record(self, run: Run) -> None:
        """Takes the clock's own times, and any ascending numbers for requests."""
        with self._lock:
            self._runs.append(run)
            self._room -= len(run.requests)
            while self._room < 0:
                self._room += len(self._runs.popleft().requests)
                self.dropped += 1

    @property
    def runs(self) -> list[Run]:
        """In the order in which they started."""
        with self._lock:
            runs = list(self._runs)
        runs.sort(key=lambda run: run.start)
        began = min([self._began, *(run.start for run in runs[:1])])
        ranks = {number: rank for rank, number in enumerate(sorted({n for run in runs for n in run.requests}))}
        return [
            run._replace(
                requests=tuple(map(ranks.__getitem__, run.requests)), start=run.start - began, end=run.end - began
            )
            for run in runs
        ]

    def to_json(self) -> str:
        """In the Trace Event format, which Perfetto opens."""
        return json.dumps({"traceEvents": list(_events(self.name, self.runs)), "displayTimeUnit": "ms"})

    def to_svg(self, since: float = 0.0) -> str:
        """The first requests to start `since` seconds or more into the trace."""
        from .timeline import draw_timeline

        return draw_timeline(self.name, self.runs, since).svg()

    def save(self, path: AnyPath) -> None:
        save(path, {".json": self.to_json, ".svg": self.to_svg})

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _repr_html_(self) -> str:
        from .timeline import draw_timeline

        return draw_timeline(self.name, self.runs).html()

    def __repr__(self) -> str:
        dropped = f", after {self.dropped} that were dropped" if self.dropped else ""
        return f"<Trace of {self.name!r}: {counted(len(self._runs), 'run')}{dropped}>"


def _events(name: str, runs: list[Run]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": name}}
    rows: dict[str, int] = {}
    latest: dict[int, dict[str, Any]] = {}
    arrows = 0
    for run, row in zip(runs, _rows(runs), strict=True):
        if row not in rows:
            rows[row] = len(rows) + 2  # a thread with its process's number would be shown as the main one
            yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": rows[row], "args": {"name": row}}
        start, end = round(run.start * 1e9), round(run.end * 1e9)
        place = {"pid": 1, "tid": rows[row], "ts": start / 1e3}
        facts = {"stage": run.stage, "device": run.device, "requests": run.requests, "wait_ms": run.wait * 1e3}
        title = f"stage {run.stage} on {run.device}"
        yield {"ph": "X", "name": title, "cat": "stage", **place, "dur": (end - start) / 1e3, "args": facts}
        for earlier in {id(latest[n]): latest[n] for n in run.requests if n in latest}.values():
            arrows += 1
            yield {"ph": "s", "name": "request", "cat": "request", "id": arrows, **earlier}
            yield {"ph": "f", "bp": "e", "name": "request", "cat": "request", "id": arrows, **place}
        latest |= dict.fromkeys(run.requests, place)


def _rows(runs: list[Run]) -> list[str]:
    """The runs of `async def` stages overlap on one thread, which one row cannot show, so they get more rows."""
    by_worker: defaultdict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_worker[run.worker].append(run)
    chosen = {worker: iter(tracks([(r.start, r.end) for r in own])) for worker, own in by_worker.items()}
    return [f"{run.worker} +{track}" if (track := next(chosen[run.worker])) else run.worker for run in runs]
