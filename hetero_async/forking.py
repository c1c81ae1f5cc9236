"""Making `os.fork` wait until no other thread is at a place that the fork would break.

Before a fork OpenBLAS stops its workers, and waits for ever if a product is using them. And a lock that another
thread holds, a runtime's or that of a module being imported, stays locked in the child.

The forking thread reads the other threads' stacks. So runs keep no count that Ctrl-C could leave wrong, and there
is no lock here to deadlock on or to inherit.
"""

import ctypes
import gc
import os
import sys
import time
import weakref
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PATIENCE_SECONDS = 10.0
"""Then the fork goes ahead, since the other thread may be waiting for something that the forking one holds."""
_BRIEF_SECONDS = 1.0
_POLL_SECONDS = 0.0005
_PACKAGES = ("hetero_async", "hetero_devices", "hetero_executors")

pending_forks: set[int] = set()
"""The threads that are about to fork."""

_delays: dict[CodeType, float] = {}
"""How long a fork waits for a thread that is in each marked function."""
_preparations: list[Callable[[], object]] = []
_thread_owners: weakref.WeakSet[object] = weakref.WeakSet()


def delays_fork(function: _Function) -> _Function:
    """No fork starts while another thread is in it. It must call `yield_to_fork` first, and between long steps."""
    _delays[function.__code__] = _PATIENCE_SECONDS
    return function


def delays_fork_briefly(function: _Function) -> _Function:
    """`delays_fork`, for a run that cannot pause and may be long."""
    _delays[function.__code__] = _BRIEF_SECONDS
    return function


def allows_fork(function: _Function) -> _Function:
    """A fork may start while a thread is in it, even if its caller delays forks."""
    _delays[function.__code__] = 0.0
    return function


def before_fork(prepare: Callable[[], object]) -> None:
    """Have it called in the parent, once the other threads are out of the way."""
    _preparations.append(prepare)


def never_free_in_children(owner: object) -> None:
    """For what holds a runtime's threads. Its destructor would wait for them, and a child has none of them."""
    _thread_owners.add(owner)


def yield_to_fork() -> None:
    while pending_forks and get_ident() not in pending_forks:
        _sleep_through_forks()  # the loop looks again from outside it, where a new fork waits for this thread


@allows_fork
def _sleep_through_forks() -> None:
    while pending_forks:
        time.sleep(_POLL_SECONDS)


def _delay_for(frame: FrameType | None) -> float:
    """The innermost marked function decides, unless our code has started an import inside it."""
    is_importing = False
    while frame:
        if is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] in _PACKAGES:
            return _PATIENCE_SECONDS
        if frame.f_code in _delays:
            return _delays[frame.f_code]
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return 0.0


def stacks_by_thread() -> dict[int, FrameType]:
    if sys.version_info < (3, 12) and gc.isenabled():
        gc.collect(0)  # a collection that began inside `_current_frames` could deadlock there
    return sys._current_frames()


def _longest_delay() -> float:
    stacks = stacks_by_thread()
    return max((_delay_for(stacks[thread]) for thread in stacks.keys() - pending_forks), default=0.0)


def _wait_until_safe(start: float) -> None:
    while _longest_delay() > time.monotonic() - start:
        time.sleep(_POLL_SECONDS)


def _before_fork() -> None:
    pending_forks.add(get_ident())
    _wait_until_safe(start := time.monotonic())
    for prepare in _preparations:
        prepare()
        _wait_until_safe(start)  # meanwhile another thread may have begun an import


def _in_child() -> None:
    pending_forks.clear()
    for owner in _thread_owners:  # a closed model's too, which the collector may not have reached yet
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: pending_forks.discard(get_ident()),
        after_in_child=_in_child,
    )
