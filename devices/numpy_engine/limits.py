"""Two settings of the whole process, held while calls run and restored after the last of them."""

import os
import sys
import threading

from .blas import libraries

SWITCH_INTERVAL = 2**-13
"""Each NumPy call gives up the GIL, and beside a busy thread waits this long for it, instead of the usual 5 ms."""


class _Limiter:
    """BLAS gets the smallest thread count among the running calls."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[int] = []
        self._own: list[int] = []
        self._current: list[int] = []
        self._intervals = 0.0, 0.0
        """The user's switch interval, and the one in its place."""

    def hold(self, threads: int) -> None:
        with self._lock:
            if not self._held:
                self._own = self._current = [library.get_num_threads() for library in libraries()]
                if (interval := sys.getswitchinterval()) > SWITCH_INTERVAL:
                    sys.setswitchinterval(SWITCH_INTERVAL)
                self._intervals = interval, sys.getswitchinterval()
            self._held.append(threads)
            self._apply()

    def release(self, threads: int) -> None:
        with self._lock:
            self._held.remove(threads)
            self._apply()

    def _apply(self) -> None:
        wanted = [min(self._held)] * len(self._own) if self._held else self._own
        if wanted != self._current:
            for library, threads in zip(libraries(), wanted, strict=True):
                library.set_num_threads(threads)
            self._current = wanted
        if not self._held and sys.getswitchinterval() == self._intervals[1]:
            sys.setswitchinterval(self._intervals[0] + 5e-7)  # it rounds down to whole microseconds

    def forget_other_threads(self) -> None:
        self._lock, self._held = threading.Lock(), []
        self._apply()


limiter = _Limiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=limiter.forget_other_threads)
