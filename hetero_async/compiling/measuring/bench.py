"""The threads, the clock and the progress bar of one measurement."""

import statistics
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from ...config import Options, for_device
from ...device import Cancel, Settings
from ...graph.model import Model
from ...planning.device_list import DeviceList
from ...threads import thread_budget
from ..auditing import compile_unchecked
from ..hosts import Host, Hosts
from ..variant import Variant

_MOST_STREAMS = 256
_WARM_UPS = 2
"""A runner may record a shape, or capture a CUDA graph, when it meets it for the second time."""


class RunError(Exception):
    """A stage compiled, and then failed on an example."""


class Arrangement(NamedTuple):
    streams: int
    threads: int


class Job(NamedTuple):
    build: Variant
    feeds: Sequence[Sequence[Any]]
    """Its inputs for each example."""
    batch: int = 1


class Bench:
    def __init__(self, devices: DeviceList, options: Options, local: Callable[[str], Host | None]) -> None:
        self.devices, self.options, self._local = devices, options, local
        self._start = perf_counter()
        self._show: Callable[[str], object] = lambda what: None
        self._stack = ExitStack()
        self._pool = self._stack.enter_context(ThreadPoolExecutor(_MOST_STREAMS, "hetero-async measuring"))
        self.handover = statistics.median(self._round_trip() for _ in range(15))
        """Seconds to give a stage to another thread and to hear back."""
        if sys.stderr is not None and sys.stderr.isatty():
            self._show = self._stack.enter_context(self._progress())

    def close(self) -> None:
        self._stack.close()

    @contextmanager
    def _progress(self) -> Iterator[Callable[[str], object]]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            task = progress.add_task("Measuring", total=1)
            yield lambda what: progress.update(task, description=f"Measuring {what}", completed=self.spent)

    def show(self, what: str) -> None:
        self._show(what)

    @property
    def spent(self) -> float:
        """The share of the time budget that has gone."""
        return (perf_counter() - self._start) / self.options.measure_seconds

    @property
    def seconds_left(self) -> float:
        return (1 - self.spent) * self.options.measure_seconds

    def _round_trip(self) -> float:
        start = perf_counter()
        self._pool.submit(int).result()
        return perf_counter() - start

    def arrangement(self, name: str, *, crowded: bool) -> Arrangement:
        """How the device would serve a crowd, or a lone request."""
        options, own = self.options, self.devices[name].streams
        cores = options.threads or thread_budget()
        asked = options.streams if isinstance(options.streams, int | None) else for_device(options.streams, name)
        streams = min(asked or own or (cores if crowded else 1), _MOST_STREAMS)
        return Arrangement(streams if crowded else 1, 1 if own else max(1, cores // streams))

    def hosts(self, name: str) -> Hosts:
        return Hosts(Host(name, self.devices[name], self.devices.properties(name)), (), self._local)

    def settings(self, name: str, threads: int) -> Settings:
        crowd = self.arrangement(name, crowded=True)
        return Settings(threads, crowd.streams if threads == crowd.threads else 1, self.devices.properties(name))

    def build(self, name: str, model: Model, threads: int) -> Variant:
        return compile_unchecked(self.hosts(name), model, self.settings(name, threads))

    def first_run(self, work: Callable[[Cancel], Any], batch: int = 1) -> Any:
        """Nobody knows yet how long it takes, so it is cancelled when the budget ends."""
        cancel = Cancel(batch)
        running = self._pool.submit(work, cancel)
        try:
            running.exception(max(self.seconds_left, 0))
        finally:
            if not running.done():
                cancel.request()
        if error := running.exception():
            raise RunError(f"{type(error).__name__}: {error}") from error
        return running.result()

    def warm_up_seconds(self, name: str) -> float:
        """A GPU's first calls can be a hundred times slower than its later ones, so it is given longer."""
        return self.seconds_left / (50 if self.devices[name].kind == "CPU" else 5)

    def seconds(self, jobs: Sequence[Job], streams: int, least: float, warm_for: float = 0.0) -> list[float]:
        """Per request of each job, while `streams` threads go through them for at least `least` seconds.

        The jobs take turns as a plan's stages would. One that is repeated alone keeps the caches to itself.
        Warming up ends early once it has taken `warm_for` seconds.
        """
        together = threading.Barrier(streams)

        def rates() -> list[float]:
            cancels, spent, turns = [Cancel(job.batch) for job in jobs], [0.0] * len(jobs), 0
            warm_until = perf_counter() + warm_for
            try:
                for _ in range(_WARM_UPS):
                    for job, cancel in zip(jobs, cancels, strict=True) if perf_counter() < warm_until else ():
                        for feed in job.feeds:
                            job.build.call(feed, cancel)
            finally:
                together.wait()
            start = last = perf_counter()
            while not turns or last - start < least:
                for example in range(len(jobs[0].feeds)):
                    for index, (build, feeds, _) in enumerate(jobs):
                        build.call(feeds[example], cancels[index])
                        now = perf_counter()
                        spent[index] += now - last
                        last = now
                    turns += 1
            return [turns * job.batch / seconds for job, seconds in zip(jobs, spent, strict=True)]

        try:
            running = [self._pool.submit(rates) for _ in range(streams)]
            return [1 / sum(each) for each in zip(*[thread.result() for thread in running], strict=True)]
        finally:
            together.abort()
