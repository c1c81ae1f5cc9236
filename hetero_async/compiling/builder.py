"""The one thread that builds variants and returns freed memory for all models. It ends when it has no job.

Jobs run one at a time, to leave the cores to calls.
"""

import logging
import threading
from collections.abc import Callable, Collection
from time import monotonic

from ..threads import after_fork, start_thread

_log = logging.getLogger("hetero_async")


class Job:
    def __init__(self, owner: object, work: Callable[[], object], delay: float | None) -> None:
        self.owner, self.work = owner, work
        self.due = 0.0 if delay is None else monotonic() + delay
        self.ended = threading.Event()

    def end(self) -> None:
        self.owner, self.work = None, bool
        self.ended.set()


class Builder:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._changed = threading.Condition()  # re-entrant, since the collector may close a model at any moment
        self._waiting: dict[Job, None] = {}
        self._running: list[Job] = []
        self._thread: threading.Thread | None = None
        self._is_working = False

    def submit(self, owner: object, work: Callable[[], object], delay: float | None = None) -> Job:
        """A job with a delay, even of 0, also lets all those without one go first."""
        job = Job(owner, work, delay)
        with self._changed:
            if not self._is_working:
                self._thread = start_thread(self._work, "builder")
                self._is_working = True
            self._waiting[job] = None
            self._changed.notify()
        return job

    def wait(self, job: Job) -> None:
        """One job may wait for another, which it then does itself."""
        if threading.current_thread() is self._thread and self._take(job):
            self._run(job)
        job.ended.wait()

    def cancel(self, job: Job) -> None:
        """Unless it has started."""
        with self._changed:
            if self._waiting.pop(job, True) is None:
                job.end()
                self._changed.notify()

    @property
    def is_wanted(self) -> bool:
        """Whether a job without a delay is waiting."""
        return any(not job.due for job in list(self._waiting))

    def is_waiting(self, job: Job) -> bool:
        return job in self._waiting

    def is_busy_with(self, owners: Collection[object]) -> bool:
        """Also while the thread is ending."""
        with self._changed:
            if jobs := [*self._running, *self._waiting]:
                return any(job.owner in owners for job in jobs)
            return self._thread is not None and self._thread.is_alive()

    def _take(self, job: Job) -> bool:
        with self._changed:
            if is_waiting := self._waiting.pop(job, True) is None:
                self._running.append(job)
            return is_waiting

    def _work(self) -> None:
        while job := self._next():
            self._run(job)

    def _next(self) -> Job | None:
        with self._changed:
            while job := min(list(self._waiting), key=lambda job: job.due, default=None):
                if (early := job.due - monotonic()) > 0:
                    self._changed.wait(early)
                elif self._take(job):
                    return job
            self._is_working = False
            return None

    def _run(self, job: Job) -> None:
        try:
            job.work()
        except BaseException:
            _log.exception("a job in the background failed")
        with self._changed:
            self._running.remove(job)
        job.end()


builder = Builder()
