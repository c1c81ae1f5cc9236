"""Long-lived worker threads on one queue, for one model or shared among many."""

import logging
import os
import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from hetero_async.executor import Pool, Task
from hetero_async.threads import abort_at_exit, after_fork, start_thread

_JOIN_SECONDS = 1.0

_log = logging.getLogger("hetero_async")
_this_thread = threading.local()


class ThreadPool(Pool):
    def __init__(self, name: str, size: int, cores: Sequence[Sequence[int]] = ()) -> None:
        """With `cores`, each worker is pinned to its own."""
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._initialising = threading.Lock()
        self._everyone = threading.Barrier(size + 1)  # so that no worker initialises twice
        self._threads = [
            start_thread(partial(self._work, cores[index] if cores else ()), f"{name} {index}")
            for index in range(size)
        ]
        abort_at_exit(self)

    def _work(self, cores: Sequence[int]) -> None:
        _this_thread.is_worker = True
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, cores)
        while (task := self._tasks.get()) is not None:
            try:
                task()
            except BaseException:
                _log.exception("a worker's task failed")
            del task  # an idle worker must not keep a model alive

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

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
            for _ in self._threads:
                self.submit(run)
            self._everyone.wait()
        if failures:
            raise failures[0]
        return True

    def abort(self) -> None:
        self._everyone.abort()
        for _ in self._threads:
            self._tasks.put(None)

    def release(self) -> None:
        self.abort()
        if not hasattr(_this_thread, "is_worker"):
            for thread in self._threads:
                thread.join(_JOIN_SECONDS)


class SharedPool(ThreadPool):
    """It ends when the last model that uses it does."""

    def __init__(self, key: Hashable, name: str, size: int, cores: Sequence[Sequence[int]]) -> None:
        super().__init__(name, size, cores)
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


def shared_pool(key: Hashable, name: str, size: int, cores: Sequence[Sequence[int]] = ()) -> Pool:
    with _sharing:
        pool = _shared.get(key)
        if pool is not None:
            pool.users += 1
        if pool is None or _shared.get(key) is not pool:
            pool = _shared[key] = SharedPool(key, name, size, cores)
            pool.users = 1
        return pool


def _forget_pools() -> None:
    global _sharing
    _sharing = threading.RLock()
    _shared.clear()


after_fork(_forget_pools)
