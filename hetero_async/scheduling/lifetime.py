"""How a compiled model ends: closed, dropped, at the process's exit, or left behind by a fork."""

import ctypes
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio

from ..compiling.builder import builder
from ..compiling.compiled_plan import CompiledPlan
from ..memory import return_freed_memory
from ..threads import abort_at_exit, after_fork
from .dispatcher import Dispatcher
from .wakers import Action, own_waker

_CLOSED = "the compiled model is closed"
_FORKED = (
    "the model was compiled before this process forked, and its workers stayed behind: compile it after the fork"
)
_EXIT_SECONDS = 5.0
_POLL_SECONDS = 0.002

_alive: weakref.WeakSet["Lifetime"] = weakref.WeakSet()


class Lifetime:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.helpers: list[threading.Thread] = []
        """Threads that work for the model, and end by themselves once it is closed."""
        self._dispatcher = dispatcher
        self._unfreed: list[CompiledPlan] = []
        self._is_freed = False
        self._loans: list[None] = []
        self._closers: list[Action] = []
        self._is_drained = False
        _alive.add(self)
        abort_at_exit(self)

    def own(self, compiled: CompiledPlan) -> None:
        self._unfreed.append(compiled)
        if self._is_freed:
            self._free()

    def retire(self, compiled: CompiledPlan) -> None:
        """Its stages close, and its workers stay. In a forked child there is nothing to close."""
        if any(each.stages is compiled.stages for each in self._unfreed):
            builder.submit(None, compiled.close_stages)

    @contextmanager
    def lending(self) -> Iterator[None]:
        """The workers stay until the block ends, or a helper that uses them would wait for ever."""
        self._loans.append(None)
        try:
            self._dispatcher.check_open()
            yield
        finally:
            self._loans.pop()
            if self._is_freed:
                self._free()

    def close(self, *, drop_queued: bool) -> None:
        """Never waits. Workers and programs go as soon as the last call has ended."""
        dispatcher = self._dispatcher
        if dispatcher.scheduler.refusal != _FORKED:
            dispatcher.on_drained = self._on_drained
            dispatcher.scheduler.refuse(_CLOSED)
            dispatcher.safely(lambda: dispatcher.act(dispatcher.scheduler.close(drop_queued)))
            dispatcher.on_closing()

    async def aclose(self) -> None:
        waker = own_waker()
        drained = waker.sleeper()
        self._closers.append(closer := partial(waker.post, partial(waker.resume, [drained])))
        try:
            self.close(drop_queued=False)
            if self._dispatcher.scheduler.refusal == _FORKED:
                closer()
            await drained
        finally:
            self._closers.remove(closer)
            if self._is_drained:
                self._free()
        # A runtime cannot be stopped while it compiles.
        while any(each.is_alive() for each in self.helpers) or builder.is_busy_with(self._dispatcher.meters):
            await anyio.sleep(_POLL_SECONDS)

    def _on_drained(self) -> None:
        self._is_drained, closers = True, self._closers.copy()
        for closer in closers:
            closer()
        if not closers:  # else they free it: a worker cannot wait for its own end
            self._free()

    def _free(self) -> None:
        self._is_freed = True
        with suppress(IndexError):  # each is taken by one thread alone
            while not self._loans:
                self._unfreed.pop().close()
                return_freed_memory()

    def abort(self) -> None:
        """A user's daemon thread that is inside a runtime when the interpreter ends would abort the process."""
        self.close(drop_queued=True)
        running, deadline = self._dispatcher.scheduler.running, time.monotonic() + _EXIT_SECONDS
        for batch in running():
            batch.cancel.request()
        while any(b.thread not in (None, threading.get_ident()) for b in running()) and time.monotonic() < deadline:
            time.sleep(1e-3)
        self._free()

    def after_fork(self) -> None:
        self._unfreed.clear()
        self._dispatcher.scheduler.after_fork(_FORKED)
        # A runtime's destructor would wait for threads that the child lacks.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._dispatcher))


class ModelHandle:
    """Shared by all that a user can hold. Workers never hold it, so its end means that no call can come."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.lifetime = Lifetime(dispatcher)
        weakref.finalize(self, self.lifetime.close, drop_queued=False).atexit = False


def _after_fork() -> None:
    for lifetime in list(_alive):
        lifetime.after_fork()


after_fork(_after_fork)
