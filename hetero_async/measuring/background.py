"""Measuring on a model's first real calls while it serves, and then switching to the best plan."""

import logging
import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import anyio
from attrs import evolve

from ..api.assemble import compile_plan, model_of
from ..api.compiled import CompiledModel
from ..compiling.compiled_plan import CompiledPlan
from ..compiling.devices import HostedDevices
from ..errors import ClosedError
from ..graph.arrays import converted, owned
from ..planning.caching import has_caches
from ..planning.legs import runs_user_code
from ..planning.memory import memory_limit
from ..planning.plan import Plan
from ..planning.planner import Planner
from ..threads import abort_at_exit, start_thread
from .examples import MOST_TIMED, Example, UserCall
from .replaying import replayable, replayed_inputs
from .search import measure

_log = logging.getLogger("hetero_async")

_PATIENCE_SECONDS = 1.0
"""After the first call, for more to come."""
_POLL_SECONDS = 0.02


def measure_later(
    compiled: CompiledModel, planner: Planner, devices: HostedDevices, on_end: Callable[[CompiledModel], object]
) -> None:
    parts, plan = compiled.parts, compiled.parts.plan
    is_short_of_memory = any(memory_limit(devices, name) < math.inf for name in plan.used_devices)
    if is_short_of_memory or has_caches(plan.states):
        why = "memory_limit leaves no room for a candidate" if is_short_of_memory else "open caches could not move"
        parts.annotate(evolve(plan, notes=(*plan.notes, f"it is not measured, as {why}")))
        on_end(compiled)
        return
    parts.dispatcher.route.witness = _Measurement(compiled, planner, devices, on_end).witness
    note = "it is placed by the list's order until its first calls have been measured"
    parts.annotate(evolve(plan, notes=(*plan.notes, note)))


class _Measurement:
    """It holds its model weakly, so that dropping the model still closes it."""

    def __init__(
        self,
        compiled: CompiledModel,
        planner: Planner,
        devices: HostedDevices,
        on_end: Callable[[CompiledModel], object],
    ) -> None:
        self._compiled, self._dispatcher = weakref.ref(compiled), compiled.parts.dispatcher
        self._serving, self._plan, self._on_end = compiled.parts.compiled, compiled.parts.plan, on_end
        self._planner, self._devices, self._lifetime = planner, devices, compiled.parts.handle.lifetime
        self._examples: list[Example] = []
        self._first, self._enough = threading.Lock(), threading.Event()
        self._is_aborted = False
        abort_at_exit(self)

    def abort(self) -> None:
        self._is_aborted = True

    def _is_stopped(self) -> bool:
        return self._is_aborted or bool(self._dispatcher.scheduler.refusal) or self._compiled() is None

    def witness(self, blobs: Mapping[str, Any]) -> None:
        """A call has been answered. What the user's functions returned is kept, so that they need not run again."""
        if self._enough.is_set():
            return

        def copied(names: Sequence[str]) -> list[Any]:
            return [owned(converted(blobs.get(name))) for name in names]

        theirs = {s.nodes[0]: UserCall(copied(s.writes)) for s in self._plan.stages if runs_user_code(s)}
        self._examples.append(Example(copied([port.name for port in self._plan.inputs]), theirs))
        if len(self._examples) >= MOST_TIMED:
            self._enough.set()
        if self._first.acquire(blocking=False):
            self._lifetime.helpers.append(start_thread(self._run, "measuring"))

    def _run(self) -> None:
        give_up = monotonic() + _PATIENCE_SECONDS
        while not (self._enough.wait(_POLL_SECONDS) or monotonic() > give_up or self._is_stopped()):
            pass
        self._dispatcher.route.witness, examples, new = None, self._examples.copy(), None
        if self._is_stopped():
            return
        try:
            plan = measure(self._planner, self._devices, lambda _: examples, self._is_stopped)
            if not (self._is_stopped() or _are_alike(plan, self._plan)):
                with self._lifetime.lending():
                    new = self._warmed(plan, examples)
        except Exception as error:
            if not self._is_stopped():
                _log.warning("measuring failed, so the model stays as it is", exc_info=True)
            plan = evolve(self._plan, notes=(*self._plan.notes, f"measuring failed: {error}"))
        if (compiled := self._compiled()) is None or self._is_stopped():
            if new:
                new.close()
            return
        with suppress(ClosedError):
            if new:
                compiled.parts.switch(new)
                compiled.set_property({})  # profiling may have been switched while these stages were compiled
            else:
                compiled.parts.annotate(evolve(self._plan, forecast=plan.forecast, notes=plan.notes))
            if plan.forecast:  # else the cache would keep a later start from trying again
                self._on_end(compiled)

    def _warmed(self, plan: Plan, examples: Sequence[Example]) -> CompiledPlan:
        """Checked and warm, so that no real call waits for either."""
        options = self._dispatcher.options
        new = compile_plan(plan, self._devices, options, lent_workers=self._serving.workers)
        try:
            for own, stages in new.by_plan():
                borrowed = CompiledPlan(replayable(own), stages, {}, new.findings)
                with model_of(borrowed, options, owns=False) as rehearsal:
                    anyio.run(partial(rehearsal.warm_up, replayed_inputs(own, examples[0])))
        except BaseException:
            new.close()
            raise
        return new


def _are_alike(measured: Plan, serving: Plan) -> bool:
    outlines = ([(stage.device, stage.nodes) for stage in plan.stages] for plan in (measured, serving))
    return next(outlines) == next(outlines) and not (
        measured.lone or (measured.forecast and measured.forecast.streams)
    )
