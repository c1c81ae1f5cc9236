"""Reaching a caller from any thread, whether it waits on asyncio, on trio or not on a loop at all."""

import asyncio
import logging
import sys
import threading
import types
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeAlias

Action: TypeAlias = Callable[[], object]
AsyncAction: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

_log = logging.getLogger("hetero_async")


class Mailbox:
    """Runs what is posted to it, in order. This one has no loop, so it uses the thread that rings."""

    def __init__(self) -> None:
        self.letters: deque[Action] = deque()

    def post(self, action: Action) -> None:
        self.letters.append(action)
        self.ring()

    def ring(self) -> None:
        for _ in range(len(self.letters)):  # later letters ring for themselves, so a loop gets its turns between
            try:
                self.letters.popleft()()
            except Exception:
                _log.exception("a callback failed")


class LoopMailbox(Mailbox, ABC):
    """Wakes its event loop once for all that was posted while the loop was busy."""

    def __init__(self, loop: Any) -> None:
        super().__init__()
        self.loop = loop
        self._rung = False

    def ring(self) -> None:
        if not self._rung:
            self._rung = True
            with suppress(RuntimeError):  # the loop has ended, and nobody is left to wake
                self._call_soon(self._open)

    def _open(self) -> None:
        self._rung = False
        super().ring()

    def is_open(self) -> bool:
        try:
            self._call_soon(bool)
        except RuntimeError:
            return False
        return True

    @abstractmethod
    def _call_soon(self, action: Action) -> None: ...

    @abstractmethod
    def checkpoint(self) -> Awaitable[None]:
        """Let other tasks run, and raise if this one is cancelled."""

    @abstractmethod
    def signal(self) -> tuple[Action, Awaitable[object]]:
        """An action, which may be repeated, and what waits for it. Both are for the loop's own thread."""

    @abstractmethod
    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        """Start a task from the loop's thread, and return what cancels it. `ended` is called however it ends."""


class _AsyncioMailbox(LoopMailbox):
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds them only weakly

    def _call_soon(self, action: Action) -> None:
        self.loop.call_soon_threadsafe(action)

    @types.coroutine
    def checkpoint(self) -> Generator[None, None, None]:
        yield

    def signal(self) -> tuple[Action, Awaitable[object]]:
        future = self.loop.create_future()
        return partial(_resolve, future), future

    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        task: asyncio.Task[None] = self.loop.create_task(function(), context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: ended())
        return task.cancel


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _TrioMailbox(LoopMailbox):
    def __init__(self, token: Any) -> None:
        super().__init__(token)
        self._trio = sys.modules["trio"]

    def _call_soon(self, action: Action) -> None:
        self.loop.run_sync_soon(action)

    def checkpoint(self) -> Awaitable[None]:
        checkpoint: Awaitable[None] = self._trio.lowlevel.checkpoint()
        return checkpoint

    def signal(self) -> tuple[Action, Awaitable[object]]:
        event = self._trio.Event()
        return event.set, event.wait()

    def spawn(self, function: AsyncAction, context: Context, ended: Action) -> Action:
        scope = self._trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await function()
            finally:
                ended()

        self._trio.lowlevel.spawn_system_task(run, context=context)
        cancel: Action = scope.cancel
        return cancel


class _Current(threading.local):
    mailbox: LoopMailbox | None = None


_current = _Current()
_asyncio_loop = asyncio._get_running_loop


def running_mailbox() -> LoopMailbox | None:
    """The mailbox of the loop that runs on this thread, if one does."""
    loop: Any = _asyncio_loop()
    mailbox = _current.mailbox
    if mailbox is not None and mailbox.loop is loop:
        return mailbox
    if loop is not None:
        mailbox = _current.mailbox = _AsyncioMailbox(loop)
        return mailbox
    if (trio := sys.modules.get("trio.lowlevel")) is None or not trio.in_trio_run():
        return None
    if mailbox is None or mailbox.loop is not trio.current_trio_token():
        mailbox = _current.mailbox = _TrioMailbox(trio.current_trio_token())
    return mailbox


def own_mailbox() -> LoopMailbox:
    """For coroutines, which always have one."""
    mailbox = running_mailbox()
    if mailbox is None:
        raise RuntimeError("hetero-async must be awaited on asyncio or trio")
    return mailbox
