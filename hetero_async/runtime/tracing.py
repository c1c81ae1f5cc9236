"""Feeding a trace from a pipeline, for as long as a block lasts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from ..errors import ConfigError
from ..report.trace import Run, Trace
from .flight import Flight
from .pipeline import Pipeline
from .station import Station


class _WorkerNames:
    """Threads may share a name, and lanes may not."""

    def __init__(self) -> None:
        self._names: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def own(self) -> str:
        thread = threading.current_thread()
        if (name := self._names.get(thread)) is None:
            with self._lock:
                name = thread.name.removeprefix("hetero-async ")
                while name in self._names.values():
                    name += "'"
                self._names[thread] = name
        return name


@contextmanager
def tracing(pipeline: Pipeline, name: str, limit: int) -> Iterator[Trace]:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a positive integer, not {limit!r}")
    trace, workers = Trace(name, limit), _WorkerNames()

    def observe(station: Station, flight: Flight, start: float, end: float) -> None:
        stage, requests = station.plan, tuple(entry[0].number for entry in flight.entries)
        trace.record(Run(stage.index, stage.device, workers.own(), requests, start, end, start - min(flight.ready)))

    with pipeline.lock:
        pipeline.observers += (observe,)
    try:
        yield trace
    finally:
        with pipeline.lock:
            pipeline.observers = tuple(each for each in pipeline.observers if each is not observe)
