"""Feeding a trace from a dispatcher, for as long as a block lasts."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from ..errors import ConfigError
from ..planning.plan import StagePlan
from ..report.trace import Run, Trace
from ..scheduling.call import Batch, Call
from ..scheduling.dispatcher import Dispatcher

_next_number = itertools.count().__next__


class _WorkerNames:
    """Threads may share a name, and a trace's rows may not."""

    def __init__(self) -> None:
        self._names: WeakKeyDictionary[threading.Thread, str] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def own(self) -> str:
        thread = threading.current_thread()
        if (name := self._names.get(thread)) is None:
            with self._lock:
                name = thread.name.removeprefix("hetero-async ")
                while name in self._names.values():
                    name += "'"
                self._names[thread] = name
        return name


@contextmanager
def tracing(dispatcher: Dispatcher, name: str, limit: int) -> Iterator[Trace]:
    if not isinstance(limit, int) or limit < 1:
        raise ConfigError(f"limit must be a positive integer, not {limit!r}")
    trace, workers = Trace(name, limit), _WorkerNames()

    def observe(stage: StagePlan, batch: Batch, start: float, end: float) -> None:
        requests = tuple(_number_of(call.whole or call) for call in batch.calls)
        trace.record(
            Run(stage.index, stage.device, workers.own(), requests, start, end, start - min(batch.ready_at))
        )

    with dispatcher.observing(observe):
        yield trace


def _number_of(call: Call) -> int:
    """Calls are numbered only when a trace meets them. Two branches may meet one at once."""
    number: int = vars(call).setdefault("number", _next_number())
    return number
