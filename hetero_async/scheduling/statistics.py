"""Counting what happens, at the cost of one append per run."""

import json
import math
import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import chain
from time import perf_counter
from typing import Any
from weakref import WeakSet

import attrs
import numpy as np
from attrs import frozen

from ..graph.arrays import size_of
from ..graph.types import Array

_LOG_LENGTH = 1024
_WEIGH_EVERY = 64
_SHORTEST_SECONDS = 1e-7
_BINS_PER_DOUBLING = 32  # percentiles are right to about 1%
_BINS = 40 * _BINS_PER_DOUBLING


@frozen
class Percentiles:
    """In seconds. All are 0 until something is measured."""

    mean: float = 0.0
    p50: float = 0.0
    p95: float = 0.0
    p99: float = 0.0
    max: float = 0.0


@frozen
class StageStatistics:
    index: int
    device: str
    calls: int
    runs: int
    queue_depth: int
    batch_sizes: Mapping[int, int]
    """How many runs carried each number of calls."""
    wait: Percentiles
    """Of calls, from when the stage could have started to when it did."""
    run: Percentiles
    utilisation: float
    """The share of its streams' time that the stage has run for."""
    bytes_in: float
    bytes_out: float
    """Per call, from a sample of the runs."""

    @property
    def mean_batch_size(self) -> float:
        return self.calls / self.runs if self.runs else 0.0


@frozen
class Statistics:
    """The four counts and the stages' figures cover the last `seconds`, since compiling or the last reset."""

    completed: int
    failed: int
    cancelled: int
    rejected: int
    in_flight: int
    queued: int
    seconds: float
    stages: tuple[StageStatistics, ...]

    def to_dict(self) -> dict[str, Any]:
        return attrs.asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict())


class Histogram:
    def __init__(self) -> None:
        self.total = 0.0
        self._longest = 0.0
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, seconds: Array) -> None:
        bins = np.log2(np.maximum(seconds, _SHORTEST_SECONDS) / _SHORTEST_SECONDS) * _BINS_PER_DOUBLING
        self._counts += np.bincount(np.minimum(bins.astype(np.intp), _BINS - 1), minlength=_BINS)
        self.total += float(seconds.sum())
        self._longest = max(self._longest, float(seconds.max()))

    def percentiles(self) -> Percentiles:
        running = self._counts.cumsum()
        if not (count := int(running[-1])):
            return Percentiles()
        bins = running.searchsorted([math.ceil(count * share) for share in (0.5, 0.95, 0.99)])
        p50, p95, p99 = np.minimum(_SHORTEST_SECONDS * 2 ** ((bins + 0.5) / _BINS_PER_DOUBLING), self._longest)
        return Percentiles(self.total / count, float(p50), float(p95), float(p99), self._longest)


class Tally:
    """One stage's runs since some moment."""

    def __init__(self) -> None:
        self.since = perf_counter()
        self.sizes: Counter[int] = Counter()
        self.waits, self.runs = Histogram(), Histogram()
        self.weighed = self.bytes_in = self.bytes_out = 0

    def statistics(self, index: int, device: str, streams: int, queue_depth: int) -> StageStatistics:
        return StageStatistics(
            index,
            device,
            calls=sum(size * runs for size, runs in self.sizes.items()),
            runs=self.sizes.total(),
            queue_depth=queue_depth,
            batch_sizes=dict(sorted(self.sizes.items())),
            wait=self.waits.percentiles(),
            run=self.runs.percentiles(),
            utilisation=min(1.0, self.runs.total / (perf_counter() - self.since) / streams),
            bytes_in=self.bytes_in / (self.weighed or 1),
            bytes_out=self.bytes_out / (self.weighed or 1),
        )


class Meter:
    """Logs one stage's runs, and adds them to every tally that somebody still holds."""

    def __init__(self, *, keeps_first: bool = False) -> None:
        self._log: deque[tuple[Sequence[float], float, float]] = deque()
        self._tallies: WeakSet[Tally] = WeakSet()
        self._lock = threading.Lock()
        self.first = self.new_tally() if keeps_first else None
        """For whoever began to count before the stage was made."""

    def record(self, ready_at: Sequence[float], start: float, end: float, inputs: Any, outputs: Any) -> None:
        if not len(self._log) % _WEIGH_EVERY:
            with self._lock:
                for tally in self._tallies:
                    tally.weighed += len(ready_at)
                    tally.bytes_in += size_of(inputs)
                    tally.bytes_out += size_of(outputs)
                if len(self._log) >= _LOG_LENGTH:
                    self._count()
        self._log.append((ready_at, start, end))

    def _count(self) -> None:
        if runs := [self._log.popleft() for _ in range(len(self._log))]:
            ready, starts, ends = zip(*runs, strict=True)
            sizes = list(map(len, ready))
            waits = np.repeat(starts, sizes) - np.fromiter(chain.from_iterable(ready), float)
            for tally in self._tallies:
                tally.sizes.update(sizes)
                tally.runs.add(np.subtract(ends, starts))
                tally.waits.add(waits)

    def new_tally(self) -> Tally:
        with self._lock:
            self._count()
            self._tallies.add(tally := Tally())
        return tally

    def read(self, tally: Tally, index: int, device: str, streams: int, queue_depth: int) -> StageStatistics:
        with self._lock:
            self._count()
            return tally.statistics(index, device, streams, queue_depth)
