"""Making `os.fork` wait until no other thread is at a place that the fork would break.

There are two such places. Before a fork OpenBLAS stops its workers, and waits for ever if a product is using them.
And a lock that another thread holds, such as that of a module being imported, stays locked in the child.

The forking thread reads the other threads' stacks. So runs keep no count that Ctrl-C could leave wrong, and there
is no lock here to deadlock on or to inherit.
"""

import gc
import os
import sys
import time
from collections.abc import Callable
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PATIENCE_SECONDS = 10.0
"""Then the fork goes ahead, since the other thread may be waiting for something that the forking one holds."""
_POLL_SECONDS = 0.0005
_PACKAGES = ("hetero_async", "hetero_devices", "hetero_executors")

pending_forks: set[int] = set()
"""The threads that are about to fork."""

_delays: dict[CodeType, bool] = {}


def delays_fork(function: _Function) -> _Function:
    """No fork starts while another thread is in it. It must call `yield_to_fork` first, and between long steps."""
    _delays[function.__code__] = True
    return function


def allows_fork(function: _Function) -> _Function:
    """A fork may start while a thread is in it, even if its caller delays forks."""
    _delays[function.__code__] = False
    return function


def yield_to_fork() -> None:
    while pending_forks and get_ident() not in pending_forks:
        _sleep_through_forks()  # the loop looks again from outside it, where a new fork waits for this thread


@allows_fork
def _sleep_through_forks() -> None:
    while pending_forks:
        time.sleep(_POLL_SECONDS)


def _is_unsafe(frame: FrameType | None) -> bool:
    """The innermost marked function decides, unless our code has started an import inside it."""
    is_importing = False
    while frame:
        if is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] in _PACKAGES:
            return True
        if frame.f_code in _delays:
            return _delays[frame.f_code]
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        frame = frame.f_back
    return False


def _others_are_safe() -> bool:
    if sys.version_info < (3, 12) and gc.isenabled():
        gc.collect(0)  # a collection that began inside `_current_frames` could deadlock there
    stacks = sys._current_frames()
    return not any(_is_unsafe(stacks[thread]) for thread in stacks.keys() - pending_forks)


def _before_fork() -> None:
    pending_forks.add(get_ident())
    end = time.monotonic() + _PATIENCE_SECONDS
    while not _others_are_safe() and time.monotonic() < end:
        time.sleep(_POLL_SECONDS)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: pending_forks.discard(get_ident()),
        after_in_child=pending_forks.clear,
    )
