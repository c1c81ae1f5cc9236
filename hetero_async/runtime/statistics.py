"""Counting what happens, at the cost of one append per run."""

import json
import math
import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import chain
from time import perf_counter
from typing import Any

import attrs
import numpy as np
from attrs import frozen

from ..graph.types import Array

_LOG_LENGTH = 1024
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


class _Histogram:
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


class Meter:
    """One stage's runs."""

    def __init__(self) -> None:
        self.log: deque[tuple[Sequence[float], float, float]] = deque()
        """For each run not yet counted: when each of its calls was ready, its start, and its end."""
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._since = perf_counter()
        self._sizes: Counter[int] = Counter()
        self._waits, self._runs = _Histogram(), _Histogram()
        self._weighed = self._bytes_in = self._bytes_out = 0

    def weigh(self, calls: int, bytes_in: int, bytes_out: int) -> None:
        """Called for a sample of the runs, which is also when the log is kept short."""
        with self._lock:
            self._weighed += calls
            self._bytes_in += bytes_in
            self._bytes_out += bytes_out
            if len(self.log) >= _LOG_LENGTH:
                self._count()

    def _count(self) -> None:
        if runs := [self.log.popleft() for _ in range(len(self.log))]:
            ready, starts, ends = zip(*runs, strict=True)
            sizes = list(map(len, ready))
            self._sizes.update(sizes)
            self._runs.add(np.subtract(ends, starts))
            self._waits.add(np.repeat(starts, sizes) - np.fromiter(chain.from_iterable(ready), float))

    def read(self, index: int, device: str, streams: int, queue_depth: int, *, reset: bool) -> StageStatistics:
        with self._lock:
            self._count()
            statistics = StageStatistics(
                index,
                device,
                calls=sum(size * runs for size, runs in self._sizes.items()),
                runs=self._sizes.total(),
                queue_depth=queue_depth,
                batch_sizes=dict(sorted(self._sizes.items())),
                wait=self._waits.percentiles(),
                run=self._runs.percentiles(),
                utilisation=min(1.0, self._runs.total / (perf_counter() - self._since) / streams),
                bytes_in=self._bytes_in / (self._weighed or 1),
                bytes_out=self._bytes_out / (self._weighed or 1),
            )
            if reset:
                self._clear()
        return statistics
