"""Two settings of the whole process, held while calls run and restored after the last of them."""

import sys
import threading
from typing import NamedTuple

from hetero_async.plugin import after_fork, delays_fork, pending_forks, yield_to_fork

from .blas import libraries


class Limits(NamedTuple):
    threads: int
    switch_interval: float | None = None
    """None leaves the GIL's alone."""


class _Limiter:
    """Each setting gets the smallest value among the running calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[tuple[int, Limits]] = []
        """Each with the thread that holds it."""
        self._own: list[int] = []
        self._current: list[int] = []
        self._intervals: tuple[float, float] | None = None
        """The user's switch interval and the one in its place, while they differ."""

    @delays_fork
    def hold(self, limits: Limits) -> None:
        if pending_forks:
            yield_to_fork()
        with self._lock:
            if not self._held:
                self._own = self._current = [library.get_num_threads() for library in libraries()]
            self._held.append((threading.get_ident(), limits))
            self._limit_blas()
            if limits.switch_interval:
                self._limit_interval()

    @delays_fork
    def release(self, limits: Limits) -> None:
        if pending_forks:
            yield_to_fork()
        with self._lock:
            self._held.remove((threading.get_ident(), limits))
            self._limit_blas()
            if limits.switch_interval:
                self._limit_interval()

    def _limit_blas(self) -> None:
        wanted = [min([each.threads for _, each in self._held])] * len(self._own) if self._held else self._own
        if wanted != self._current:
            for library, threads in zip(libraries(), wanted, strict=True):
                library.set_num_threads(threads)
            self._current = wanted

    def _limit_interval(self) -> None:
        current = own = sys.getswitchinterval()
        if self._intervals and current == self._intervals[1]:  # else the user has set it since
            own = self._intervals[0]
        wanted = min([own, *(each.switch_interval for _, each in self._held if each.switch_interval)])
        if wanted != current:
            sys.setswitchinterval(wanted + 5e-7)  # it rounds down to whole microseconds
        self._intervals = None if wanted == own else (own, sys.getswitchinterval())

    def forget_other_threads(self) -> None:
        """This thread holds limits if a user's function has forked from inside a run."""
        self._lock = threading.Lock()
        self._held = [each for each in self._held if each[0] == threading.get_ident()]
        self._limit_blas()
        self._limit_interval()


limiter = _Limiter()
after_fork(limiter.forget_other_threads)
