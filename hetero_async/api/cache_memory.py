"""A limit on the memory that the states of one compiled model's requests hold together."""

from __future__ import annotations

import math
import threading

from ..scheduling.wakers import Action
from ..threads import start_thread


class CacheMemory:
    """A stream that has begun always goes on. One that has not waits its turn while there is no room for it.

    Finalisers call `release`, perhaps on a thread that is inside another method, so the lock is re-entrant.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._lock = threading.RLock()
        self._held: dict[object, int] = {}
        self._total = 0
        self._waiting: dict[object, tuple[int, Action]] = {}

    def __contains__(self, stream: object) -> bool:
        return stream in self._held

    def admit(self, stream: object, size: int, later: Action) -> bool:
        """False if the stream must wait, in which case `later` is called once it is admitted."""
        with self._lock:
            self._waiting[stream] = size, later
            if len(self._waiting) > 1 or not self._has_room(size):
                return False
            if is_ours := self._waiting.pop(stream, None) is not None:  # else a finaliser has admitted it
                self.hold(stream, size)
        return is_ours

    def hold(self, stream: object, size: int) -> None:
        """In place of what the stream held before."""
        with self._lock:
            before, self._held[stream] = self._held.get(stream, 0), size
            self._total += size - before
            if size < before:
                self._admit_waiting()

    def release(self, stream: object) -> None:
        with self._lock:
            freed = self._held.pop(stream, 0)
            self._total -= freed
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        while self._waiting:
            stream, (size, later) = next(iter(self._waiting.items()), (None, (0, bool)))
            if not self._has_room(size):
                return
            if self._waiting.pop(stream, None):  # else a finaliser has admitted it
                self.hold(stream, size)
                start_thread(later, "admission")  # this thread may hold any lock

    def withdraw(self, stream: object, *, releases: bool) -> None:
        """Its call has left, perhaps without having been admitted."""
        with self._lock:
            self._waiting.pop(stream, None)
            self.release(stream if releases else None)

    def lift(self) -> None:
        """The model is closing, and waits for every call that it has accepted."""
        with self._lock:
            self._limit = math.inf
            self._admit_waiting()

    def _has_room(self, size: int) -> bool:
        return not self._total or self._total + size <= self._limit
