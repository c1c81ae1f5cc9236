"""A lock that is shared by all who hold it in the same mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hetero_async.threads import after_fork

_inside = threading.local()


def holds_any() -> bool:
    """A finaliser may run inside a turn, and must then not wait for another."""
    return bool(getattr(_inside, "depth", 0))


class Turns:
    """Calls that want one mode overlap, and others wait their turn."""

    def __init__(self) -> None:
        self._turn, self._idle = threading.Lock(), threading.Condition()
        self._mode: object = None
        self._calls: list[int] = []
        """The thread of each."""
        after_fork(self._forget_other_threads)

    def begin(self, mode: object) -> None:
        """Before the first call of a turn."""

    def end(self) -> None:
        """After its last."""

    def _forget_other_threads(self) -> None:
        self._turn, self._idle = threading.Lock(), threading.Condition()
        had_calls, self._calls = self._calls, [thread for thread in self._calls if thread == threading.get_ident()]
        if had_calls and not self._calls:
            self.end()

    @contextmanager
    def held(self, mode: object) -> Iterator[None]:
        _inside.depth = getattr(_inside, "depth", 0) + 1
        try:
            self._enter(mode)
            try:
                yield
            finally:
                self._leave()
        finally:
            _inside.depth -= 1

    def _enter(self, mode: object) -> None:
        with self._turn, self._idle:
            self._idle.wait_for(lambda: not self._calls or self._mode == mode)
            if not self._calls:
                self.begin(mode)
            self._mode = mode
            self._calls.append(threading.get_ident())

    def _leave(self) -> None:
        with self._idle:
            self._calls.remove(threading.get_ident())
            if not self._calls:
                self.end()
                self._idle.notify()
