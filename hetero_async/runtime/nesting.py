"""Telling when a call made inside a Python stage could end up waiting for that very stage."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

if TYPE_CHECKING:
    from .pipeline import Pipeline

HELD: ContextVar[frozenset[object]] = ContextVar("hetero_async.held", default=frozenset())
"""Inside a Python stage: the pipelines and pools that it occupies."""

_callees: WeakKeyDictionary[object, WeakSet[Pipeline]] = WeakKeyDictionary()
_lock = threading.Lock()


def could_deadlock(held: frozenset[object], target: Pipeline) -> bool:
    """Whether the target, or any model that its stages have been seen to call, needs something that is held."""
    with _lock:
        for resource in held:
            _callees.setdefault(resource, WeakSet()).add(target)
        reached = [target]
        for pipeline in reached:  # grows as it is walked
            if not held.isdisjoint(pipeline.route.resources):
                return True
            callees = {each for resource in pipeline.route.resources for each in _callees.get(resource, ())}
            reached += callees.difference(reached)
    return False
