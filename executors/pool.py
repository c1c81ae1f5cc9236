"""Long-lived worker threads on one queue, for one model or shared among many."""

import itertools
import logging
import math
import os
import threading
from bisect import insort
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import NamedTuple

from hetero_async.plugin import Pool, Task, abort_at_exit, after_fork, start_thread

_JOIN_SECONDS = 1.0
_SPARE_SECONDS = 10.0  # for which a thread that was started on demand stays idle
_FAR_SLOWER = 4
_MOST_OVERSUBSCRIBED = 4

_next_number = itertools.count().__next__
_log = logging.getLogger("hetero_async")
_this_thread = threading.local()


class _Entry(NamedTuple):
    rank: tuple[float, int]
    """Less goes first: the negated priority, and then the order of arrival."""
    task: Task
    owner: object
    seconds: float | None


class ThreadPool(Pool):
    """Runs `size` tasks at once, the highest priority first. Beyond the first `started`, threads start on demand.

    With `shares_cores`, a task does not wait for another model's that has a lower priority or takes far longer.
    It gets a thread at once, and the operating system divides the cores.
    """

    def __init__(
        self,
        name: str,
        size: int,
        cores: Sequence[Sequence[int]] = (),
        *,
        started: int = 0,
        shares_cores: bool = False,
    ) -> None:
        """With `cores`, each worker is pinned to its own."""
        self._name, self._size, self._shares_cores = name, size, shares_cores
        self._most_threads = size * (_MOST_OVERSUBSCRIBED if shares_cores else 1)
        self._lock = threading.RLock()  # the garbage collector may submit at any moment
        self._waiting: list[_Entry] = []
        self._running: dict[int, tuple[_Entry, float]] = {}
        self._idle: list[SimpleQueue[None]] = []
        """What wakes each idle worker. The last to finish is woken first, since its core and cache are warm."""
        self._is_ending = False
        self._initialising = threading.Lock()
        self._everyone = threading.Barrier((started or size) + 1)  # so that no worker initialises twice
        self._threads: list[threading.Thread] = []
        for index in range(started or size):
            self._add_thread(cores[index] if cores else (), None)
        abort_at_exit(self)

    def _add_thread(self, cores: Sequence[int], idle_seconds: float | None) -> None:
        with self._lock:
            work = partial(self._work, bell := SimpleQueue[None](), cores, idle_seconds)
            self._threads.append(start_thread(work, f"{self._name} {len(self._threads)}"))
            self._idle.append(bell)

    def submit(self, task: Task) -> None:
        self.submit_ranked(task, None, 0, None)

    def submit_ranked(self, task: Task, owner: object, priority: float, seconds: float | None) -> None:
        with self._lock:
            insort(self._waiting, _Entry((-priority, _next_number()), task, owner, seconds))
            self._call_worker()

    def is_wanted(self) -> bool:
        return bool(self._waiting) or len(self._running) > self._size

    def has_others(self, owner: object) -> bool:
        running = self._running
        return len(running) > 1 and any(entry.owner is not owner for entry, _ in list(running.values()))

    def _call_worker(self) -> None:
        if self._next() is None:
            return
        # An idle worker that takes a task calls the next, so a thread is added only when none is left.
        if not self._idle and len(self._threads) < self._most_threads:
            with suppress(RuntimeError):  # no more threads can start, so the task waits for one of the others
                self._add_thread((), _SPARE_SECONDS)
        for bell in self._idle[: -len(self._waiting) - 1 : -1]:
            if bell.empty():
                bell.put(None)
                return

    def _next(self) -> _Entry | None:
        if len(self._running) < self._size:
            return self._waiting[0] if self._waiting else None
        return next(filter(self._may_overtake, self._waiting), None) if self._shares_cores else None

    def _may_overtake(self, entry: _Entry) -> bool:
        now, rivals = perf_counter(), 0
        # A task of unknown length may be slow itself, so the last threads are kept for those known to be quick.
        may_be_quick = entry.seconds is not None or len(self._running) < 2 * self._size
        for other, since in list(self._running.values()):
            longest = math.inf if other.seconds is None else max(other.seconds, now - since)
            is_far_slower = may_be_quick and longest > _FAR_SLOWER * (entry.seconds or 0)
            yields = other.rank[0] > entry.rank[0] or (other.rank[0] == entry.rank[0] and is_far_slower)
            rivals += other.owner is entry.owner or not yields
        return rivals < self._size

    def _work(self, bell: SimpleQueue[None], cores: Sequence[int], idle_seconds: float | None) -> None:
        _this_thread.is_worker = True
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
        while not self._is_ending:
            try:
                bell.get(True, idle_seconds)
            except Empty:
                with self._lock:
                    if bell.empty():
                        self._idle.remove(bell)
                        self._threads.remove(threading.current_thread())
                        return
            else:
                self._run_tasks(bell)

    def _run_tasks(self, bell: SimpleQueue[None]) -> None:
        own, is_idle = threading.get_ident(), True
        while True:
            with self._lock:
                self._running.pop(own, None)
                if (entry := self._next()) is None:
                    if not is_idle:
                        self._idle.append(bell)
                    return
                if is_idle:
                    self._idle.remove(bell)
                self._waiting.remove(entry)
                self._running[own], is_idle = (entry, perf_counter()), False
                if self._waiting:
                    self._call_worker()
            try:
                entry.task()
            except BaseException:
                _log.exception("a worker's task failed")

    def initialise(self, task: Task) -> bool:
        failures: list[BaseException] = []

        def run() -> None:
            try:
                task()
            except BaseException as error:
                failures.append(error)
            with suppress(threading.BrokenBarrierError):
                self._everyone.wait()

        with self._initialising:
            for _ in range(self._everyone.parties - 1):
                self.submit(run)
            self._everyone.wait()
        if failures:
            raise failures[0]
        return True

    def abort(self) -> None:
        self._everyone.abort()
        with self._lock:
            self._is_ending = True
            for bell in self._idle:  # a busy worker looks before it sleeps
                bell.put(None)

    def release(self) -> None:
        self.abort()
        if not hasattr(_this_thread, "is_worker"):
            for thread in self._threads.copy():
                thread.join(_JOIN_SECONDS)


class SharedPool(ThreadPool):
    """It ends when the last model that uses it does."""

    def __init__(self, key: Hashable, name: str, size: int, shares_cores: bool) -> None:
        super().__init__(name, size, shares_cores=shares_cores)
        self.key = key
        self.users = 0

    def initialise(self, task: Task) -> bool:
        return False

    def release(self) -> None:
        with _sharing:
            self.users -= 1
            if self.users:
                return
            del _shared[self.key]
        super().release()


_shared: dict[Hashable, SharedPool] = {}
_sharing = threading.RLock()  # the garbage collector may release a pool at any moment


def shared_pool(key: Hashable, name: str, size: int, *, shares_cores: bool = False) -> Pool:
    with _sharing:
        pool = _shared.get(key)
        if pool is not None:
            pool.users += 1
        if pool is None or _shared.get(key) is not pool:
            pool = _shared[key] = SharedPool(key, name, size, shares_cores)
            pool.users = 1
        return pool


def _forget_pools() -> None:
    global _sharing
    _sharing = threading.RLock()
    _shared.clear()


after_fork(_forget_pools)
