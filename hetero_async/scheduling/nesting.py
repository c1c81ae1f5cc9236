"""Calls made inside a Python stage that could end up waiting for that very stage.

Such a call queues like any other. Once it is waited for, it may also borrow what the stage holds: its slot, and its
thread if it has one. One call borrows at a time, and only while the stage runs, so the model's limits still hold.
"""

from __future__ import annotations

import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextvars import Context, ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary, WeakSet

from ..forking import stacks_by_thread
from ..threads import after_fork
from .call import DONE, Call
from .wakers import Action

if TYPE_CHECKING:
    from .dispatcher import Dispatcher

HOLDER: ContextVar[Holder | None] = ContextVar("hetero_async.holder", default=None)

_callees: WeakKeyDictionary[object, WeakSet[Dispatcher]] = WeakKeyDictionary()
_by_thread: dict[int, Holder] = {}
_lock = threading.RLock()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


after_fork(_after_fork)


class Holder:
    """One run of a Python stage."""

    _outer: Holder | None = None
    _below: Holder | None = None
    _borrower: Call | None = None
    _line: dict[Call, Action] | None = None
    _is_open = True

    def __init__(self, held: frozenset[object], *, has_worker: bool) -> None:
        self._held, self._has_worker = held, has_worker

    def context(self, context: Context) -> Context:
        self._outer = (outer := context.get(HOLDER)) and next(outer._open_ones(), None)
        context.run(HOLDER.set, self)
        return context

    @staticmethod
    def bare(context: Context) -> Context:
        """With none of the user's variables."""
        (empty := Context()).run(HOLDER.set, context.get(HOLDER))
        return empty

    def __enter__(self) -> Self:
        if self._has_worker:
            self._below, _by_thread[threading.get_ident()] = _by_thread.get(threading.get_ident()), self
        return self

    def __exit__(self, *exception: object) -> None:
        if self._below:
            _by_thread[threading.get_ident()] = self._below
        elif self._has_worker:
            _by_thread.pop(threading.get_ident(), None)
        self.close()

    def close(self) -> None:
        """Calls that outlive the stage, as in a task that it started, become ordinary ones."""
        self._is_open = False
        if self._line is not None:
            with _lock:
                if self._borrower:
                    self._borrower.skips_queues, self._borrower.runs_on = False, None
                self._line, self._borrower = {}, None

    def _open_ones(self) -> Iterator[Holder]:
        holder: Holder | None = self
        while holder:
            if holder._is_open:
                yield holder
            holder = holder._outer

    def adopt(self, call: Call, target: Dispatcher) -> None:
        holders = list(self._open_ones())
        if holders and _could_deadlock(frozenset().union(*(each._held for each in holders)), target):
            call.holder = holders[0]

    @property
    def blocks_worker(self) -> bool:
        return any(each._has_worker for each in self._open_ones())

    def lend(self, call: Call, grant: Action) -> None:
        """`grant` is called when it is this call's turn, if it has not ended by then."""
        with _lock:
            self._line = self._line or {}
            if self._is_open and call is not self._borrower:
                self._line[call] = grant
        self.pass_on()

    def pass_on(self) -> None:
        """Grant it to the next waiting call, if the call that has it has ended."""
        with _lock:
            line, grant = self._line, None
            while line and (self._borrower is None or self._borrower.state >= DONE):
                self._borrower = next(iter(line))
                grant = line.pop(self._borrower)
        if grant:
            grant()


def _could_deadlock(held: frozenset[object], target: Dispatcher) -> bool:
    """Whether the target, or any model that its stages have been seen to call, needs something that is held."""
    with _lock:
        for resource in held:
            _callees.setdefault(resource, WeakSet()).add(target)
        reached = [target]
        for dispatcher in reached:  # grows as it is walked
            if not held.isdisjoint(dispatcher.resources):
                return True
            callees = {each for resource in dispatcher.resources for each in _callees.get(resource, ())}
            reached += callees.difference(reached)
    return False


def holder_waiting_for_this_thread() -> Holder | None:
    """A thread pool passes no context on. So look for a stage that waits for this thread, or for its future."""
    if not _by_thread or threading.current_thread() is threading.main_thread():
        return None
    frames = stacks_by_thread()
    own = {id(threading.current_thread())}
    own |= {id(each.future) for each in _waited_on(frames[threading.get_ident()]) if hasattr(each, "future")}
    for thread, holder in _by_thread.copy().items():
        waited_on = _waited_on(frames[thread]) if thread != threading.get_ident() and thread in frames else ()
        if any(isinstance(each, Future | threading.Thread) and id(each) in own for each in waited_on):
            return holder
    return None


def _waited_on(frame: FrameType) -> Iterator[Any]:
    """What the standard library's thread pools and threads have in hand, in the calls that lead to this frame."""
    for each, _ in traceback.walk_stack(frame):
        if each.f_globals.get("__name__", "").startswith(("concurrent.futures", "threading")):
            for value in list(each.f_locals.values()):
                yield from list(value) if isinstance(value, list | set | tuple) else [value]
