"""Reaching a caller from any thread, whether it waits on asyncio, on trio or on no loop at all."""

from __future__ import annotations

import asyncio
import sys
import threading
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from time import perf_counter, thread_time
from typing import Any, TypeAlias

from ..threads import start_thread
from .call import Call

Action: TypeAlias = Callable[[], object]
AsyncAction: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

_BUSY_WINDOW, _BUSY_SHARE = 0.05, 0.55


class Waker:
    """For a caller with no thread to wake. Its calls' `sleeper` is an action."""

    is_busy = False
    """Its thread computes for most of the time, as that of a loaded server does."""

    def post(self, action: Action) -> bool:
        """Have an action run on the caller's thread. False if that will never be."""
        try:
            start_thread(action, "callback")
        except RuntimeError:  # the interpreter is ending, and starts no more threads
            Context().run(action)
        return True

    def wake(self, calls: Sequence[Call]) -> bool:
        for call in calls:
            call.sleeper()
        return True


class ThreadWaker(Waker):
    """For a caller that blocks on `inbox`, which survives Ctrl-C where an Event may not."""

    def __init__(self) -> None:
        self.inbox = SimpleQueue[Action]()

    def post(self, action: Action) -> bool:
        self.inbox.put(action)
        return True

    def wake(self, calls: Sequence[Call]) -> bool:
        return self.post(bool)


class LoopWaker(Waker, ABC):
    """Wakes its event loop once for all that was posted while the loop was busy."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self._posted: deque[Action] = deque()
        self._is_woken = False
        self._clocks = perf_counter(), thread_time()

    def post(self, action: Action) -> bool:
        """If a signal handler interrupts the action, it is run again."""
        self._posted.append(action)
        try:
            if not self._is_woken or self.is_closed():
                self._is_woken = True
                next(turn := self._turn())
                self._call_soon(partial(next, turn, None))
        except BaseException as error:
            self._is_woken = False
            if not (isinstance(error, RuntimeError) and self.is_closed()):
                raise
            self._posted.clear()
            return False
        return True

    def _turn(self) -> Generator[None, None, None]:
        """A generator, since a signal handler can raise at a function's entry, which no `try` covers."""
        action: Action = bool
        try:
            yield
            self._is_woken = False
            if (now := perf_counter()) - self._clocks[0] > _BUSY_WINDOW:
                (before, computed), self._clocks = self._clocks, (now, thread_time())
                self.is_busy = self._clocks[1] - computed > _BUSY_SHARE * (now - before)
            for _ in range(len(self._posted)):  # later ones wake it themselves, so the loop gets its turns between
                action = self._posted[0]
                del self._posted[0]
                action()
        except BaseException:  # or GeneratorExit, if the loop has lost this callback
            self._is_woken = False
            if not self.is_closed():
                self.post(action)
            raise

    def wake(self, calls: Sequence[Call]) -> bool:
        return self.post(partial(self.resume, [call.sleeper for call in calls]))

    @abstractmethod
    def _call_soon(self, action: Action) -> None: ...

    @abstractmethod
    def is_closed(self) -> bool: ...

    # What follows is for the loop's own thread.

    @abstractmethod
    def checkpoint(self) -> Awaitable[None]:
        """Let other tasks run, and raise if this one is cancelled."""

    sleeper: Callable[[], Awaitable[object]]
    """Makes what a task awaits until `resume` is given it."""

    @abstractmethod
    def resume(self, sleepers: Sequence[Any]) -> None:
        """It may be repeated."""

    @abstractmethod
    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        """Start a task, and return what cancels it. `ended` is called however it ends."""


class _AsyncioWaker(LoopWaker):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.sleeper = partial(asyncio.Future, loop=loop)
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly
        self._no_context = Context()

    def _call_soon(self, action: Action) -> None:
        self.loop.call_soon_threadsafe(action, context=self._no_context)  # not that of whoever wakes the loop

    def is_closed(self) -> bool:
        return self.loop.is_closed()  # type: ignore[no-any-return]

    @types.coroutine
    def checkpoint(self) -> Generator[None, None, None]:
        yield

    def resume(self, sleepers: Sequence[asyncio.Future[None]]) -> None:
        for future in sleepers:
            if not future.done():
                future.set_result(None)

    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        task: asyncio.Task[None] = self.loop.create_task(function(), context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: ended())
        return task.cancel


class _TrioSleeper:
    def __init__(self) -> None:
        self.event = sys.modules["trio"].Event()

    def __await__(self) -> Generator[Any, None, None]:
        return self.event.wait().__await__()  # type: ignore[no-any-return]


class _TrioWaker(LoopWaker):
    def __init__(self, token: Any) -> None:
        super().__init__(token)
        self._trio, self.sleeper = sys.modules["trio"], _TrioSleeper

    def _call_soon(self, action: Action) -> None:
        self.loop.run_sync_soon(action)

    def is_closed(self) -> bool:
        try:
            self.loop.run_sync_soon(bool, idempotent=True)
        except RuntimeError:
            return True
        return False

    def checkpoint(self) -> Awaitable[None]:
        return self._trio.lowlevel.checkpoint()  # type: ignore[no-any-return]

    def resume(self, sleepers: Sequence[_TrioSleeper]) -> None:
        for sleeper in sleepers:
            sleeper.event.set()

    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        scope = self._trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await function()
            finally:
                ended()

        self._trio.lowlevel.spawn_system_task(run, context=context)
        return scope.cancel  # type: ignore[no-any-return]


class _Current(threading.local):
    on_asyncio: LoopWaker | None = None
    on_trio: LoopWaker | None = None


_current = _Current()
_asyncio_loop = asyncio._get_running_loop


def running_waker() -> LoopWaker | None:
    """For the loop that runs on this thread, if one does. As a guest, trio runs inside asyncio's callbacks."""
    loop: Any = _asyncio_loop()
    if (trio := sys.modules.get("trio.lowlevel")) and (trio.in_trio_task() if loop else trio.in_trio_run()):
        if (waker := _current.on_trio) is None or waker.loop is not trio.current_trio_token():
            waker = _current.on_trio = _TrioWaker(trio.current_trio_token())
        return waker
    if loop is None:
        return None
    if (waker := _current.on_asyncio) is None or waker.loop is not loop:
        waker = _current.on_asyncio = _AsyncioWaker(loop)
    return waker


def own_waker() -> LoopWaker:
    """For coroutines, which always have one."""
    if (waker := running_waker()) is None:
        raise RuntimeError("hetero-async must be awaited on asyncio or trio")
    return waker
