"""How a compiled model ends: closed, dropped, at the process's exit, or left behind by a fork."""

import ctypes
import threading
import weakref
from collections.abc import Sequence
from functools import partial

from ..errors import ClosedError
from ..executor import Workers
from ..threads import abort_at_exit, after_fork
from .mailbox import Action, own_mailbox
from .pipeline import Pipeline

_CLOSED = "the compiled model is closed"
_FORKED = (
    "the model was compiled before this process forked, and its workers stayed behind: compile it after the fork"
)

_alive: weakref.WeakSet["Lifetime"] = weakref.WeakSet()


class Lifetime:
    def __init__(self, pipeline: Pipeline, workers: Sequence[Workers]) -> None:
        self._pipeline = pipeline
        self._workers: Sequence[Workers] | None = workers
        self._closers: list[Action] = []
        self._freeing = threading.RLock()
        _alive.add(self)
        abort_at_exit(self)

    def close(self, *, drop_queued: bool) -> None:
        """Never waits. Workers and programs go as soon as nothing is outstanding."""
        pipeline = self._pipeline
        if pipeline.refusal == _FORKED:
            return
        with pipeline.lock:
            pipeline.refusal, pipeline.on_idle = _CLOSED, self._on_idle
            pipeline.drops_queued |= drop_queued
            doors = [lane for lane in pipeline.lanes if lane.is_door]
            queued = [*pipeline.held_back, *(call for door in doors for call in door.waiting.calls())]
        for call in queued if drop_queued else ():
            pipeline.end(call, ClosedError("the compiled model was closed before the call started"))
        pipeline.drive(doors, here=False)
        if not pipeline.outstanding:
            self._on_idle()

    async def aclose(self) -> None:
        mailbox = own_mailbox()
        wake, idle = mailbox.signal()
        self._closers.append(closer := partial(mailbox.post, wake))
        try:
            self.close(drop_queued=False)
            if self._pipeline.refusal == _FORKED:
                closer()
            await idle
        finally:
            self._closers.remove(closer)
            if not self._pipeline.outstanding:
                self._free()

    def _on_idle(self) -> None:
        closers = self._closers.copy()
        for closer in closers:
            closer()
        if not closers:  # else they free it: a worker cannot wait for its own end
            self._free()

    def _free(self) -> None:
        with self._freeing:
            workers, self._workers = self._workers, None
        if workers is not None:
            for station in self._pipeline.stations:
                station.close()
            for each in workers:
                each.pool.release()

    def abort(self) -> None:
        self.close(drop_queued=True)
        with self._pipeline.lock:
            flights = [flight for lane in self._pipeline.lanes for flight in lane.flights]
        for flight in flights:
            flight.cancel.request()
        self._free()

    def after_fork(self) -> None:
        pipeline = self._pipeline
        pipeline.lock, self._freeing, self._workers = threading.Lock(), threading.RLock(), None
        pipeline.refusal, pipeline.drops_queued = _FORKED, True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pipeline))  # a runtime's destructor would wait for lost threads


class Lease:
    """Shared by all that a user can hold. Workers never hold it, so its end means that no call can come."""

    def __init__(self, pipeline: Pipeline, workers: Sequence[Workers]) -> None:
        self.pipeline = pipeline
        self.lifetime = Lifetime(pipeline, workers)
        weakref.finalize(self, pipeline.safely, partial(self.lifetime.close, drop_queued=False)).atexit = False


def _after_fork() -> None:
    for lifetime in list(_alive):
        lifetime.after_fork()


after_fork(_after_fork)
