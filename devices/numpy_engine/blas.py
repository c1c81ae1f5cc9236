"""Holds BLAS to a thread count while calls run. The setting belongs to the whole process."""

import os
import threading
from functools import cache
from typing import Any


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Limiter:
    """The smallest count among the running calls holds, and the user's own comes back after the last of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[int] = []
        self._own: list[int] = []
        self._current: list[int] = []

    def hold(self, threads: int) -> None:
        with self._lock:
            if not self._held:
                self._own = self._current = [library.get_num_threads() for library in _libraries()]
            self._held.append(threads)
            self._apply()

    def release(self, threads: int) -> None:
        with self._lock:
            self._held.remove(threads)
            self._apply()

    def _apply(self) -> None:
        wanted = [min(self._held)] * len(self._own) if self._held else self._own
        if wanted != self._current:
            for library, threads in zip(_libraries(), wanted, strict=True):
                library.set_num_threads(threads)
            self._current = wanted

    def forget_other_threads(self) -> None:
        self._lock, self._held = threading.Lock(), []
        self._apply()


limiter = _Limiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=limiter.forget_other_threads)
