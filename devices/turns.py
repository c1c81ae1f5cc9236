"""A lock that is shared by all who hold it in the same mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from hetero_async.plugin import after_fork

_inside = threading.local()


def holds_any() -> bool:
    """A finaliser may run inside a turn, and must then not wait for another."""
    return bool(getattr(_inside, "depth", 0))


class Turns:
    """Calls that want one mode overlap, and others wait their turn."""

    def __init__(self) -> None:
        self._turn, self._idle = threading.Lock(), threading.Condition()
        self._mode: object = None
        self._calls: dict[object, int] = {}
        """The thread of each."""
        after_fork(self._forget_other_threads)

    def begin(self, mode: object) -> None:
        """Before the first call of a turn."""

    def end(self) -> None:
        """After its last. Ctrl-C may have cut `begin` short, or an earlier `end`."""

    def _forget_other_threads(self) -> None:
        self._turn, self._idle = threading.Lock(), threading.Condition()
        had_calls, own = self._calls, threading.get_ident()
        self._calls = {call: thread for call, thread in had_calls.items() if thread == own}
        if had_calls and not self._calls:
            self.end()

    @contextmanager
    def held(self, mode: object) -> Iterator[None]:
        call, depth = object(), getattr(_inside, "depth", 0)
        try:
            _inside.depth = depth + 1
            self._enter(call, mode)
            yield
        finally:
            try:
                self._leave(call)
            except BaseException:  # Ctrl-C. A call that stayed would hold up the next mode for good
                self._leave(call)
                raise
            finally:
                _inside.depth = depth

    def _enter(self, call: object, mode: object) -> None:
        with self._turn, self._idle:
            self._idle.wait_for(lambda: not self._calls or self._mode == mode)
            self._mode, self._calls[call] = mode, threading.get_ident()
            if len(self._calls) == 1:
                self.begin(mode)

    def _leave(self, call: object) -> None:
        """It may be repeated, and the call need not have entered."""
        with self._idle:
            if call in self._calls and len(self._calls) == 1:
                self.end()
                self._mode = None  # it may be a launcher, which would keep its graphs alive
                self._idle.notify()
            self._calls.pop(call, None)


GPU_SETUP = Turns()
"""A provider waits for the whole GPU as it makes a session, which fails during a capture. Sessions are made in one
mode, and each capture has its own. Calls never take it, so none waits for a slow compilation."""
