"""Does what the scheduler says: asks pools for workers, runs cheap batches in place, and wakes callers."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from numbers import Real
from time import perf_counter
from typing import Any

from ..compiling.compiled_plan import CompiledPlan
from ..compiling.stage import CompiledStage, streams_of
from ..config import Options
from ..errors import ClosedError, HeteroError, InputError
from ..graph.types import Array
from ..planning.legs import runs_user_code
from ..planning.packing import length_axes
from ..planning.plan import Leg
from ..threads import start_thread
from .call import DONE, HELD, QUEUED, Batch, Call
from .legs import AsyncLegRunner, HandOver, LegRunner, Observer
from .nesting import HOLDER
from .queue import Queue, Request
from .route import Route
from .scheduler import Actions, Scheduler
from .statistics import Meter
from .wakers import Action, Waker, running_waker

_BORROWED_SECONDS = 1e-3  # how long cheap stages may keep a thread that has other duties
_CALLS_PER_STREAM = 32  # in flight by default, where calls share runs or wait on something other than the cores


class Dispatcher:
    stages: Sequence[CompiledStage]
    """Those that new calls may pass through."""
    route: Route
    slots: int
    """How many calls keep every stage busy, batching aside."""
    is_roomy: bool

    def __init__(self, compiled: CompiledPlan, options: Options) -> None:
        self.options = options
        self.meters: dict[CompiledStage, Meter] = {}
        self.observers: list[Observer] = []
        self.on_closing: Action = bool
        self.on_drained: Action = bool
        self.scheduler = Scheduler(options.max_in_flight, 1, options.max_queued, 1)
        self.resources: frozenset[object] = frozenset([self])
        """What a call of this model may have to wait for."""
        self._alarms: set[Queue] = set()
        self._entrances: list[Queue] = []
        self.serve(compiled)

    def serve(self, compiled: CompiledPlan) -> None:
        """New calls take these stages. Those under way keep their routes."""
        options, plan, is_later = self.options, compiled.plan, bool(self.meters)
        self.meters = self.meters | {stage: Meter(keeps_first=is_later) for stage in compiled.stages}
        self.resources |= {stage.workers.pool for stage in compiled.stages}
        inputs = [port.name for port in plan.inputs]
        route, *others = (
            self.add_route(stages, own.legs, inputs, own.sources) for own, stages in compiled.by_plan()
        )
        self._add_entrances([route, *others])
        route.lone, stages = next(iter(others), None), compiled.stages[: len(plan.stages)]
        self.slots = max(1, streams_of(stages) + (len(stages) > 1))
        waits = any(stage.is_async or stage.workers.most_streams for stage in stages)
        has_length = (any(length_axes(leg, [plan.stages[index] for index in leg.stages])) for leg in plan.legs)
        may_pack = options.max_batch_size != 1 and any(has_length)
        self.is_roomy = waits or may_pack or any(leg.batching for leg in plan.legs)
        per_slot = max(options.max_batch_size or 0, _CALLS_PER_STREAM * (8 if len(plan.legs) == 1 else 1))
        self.scheduler.resize(self.slots * (per_slot if self.is_roomy else 2), self.slots)
        self.stages, self.route = compiled.stages, route

    def serve_beside(self, compiled: CompiledPlan, inputs: Sequence[str]) -> Route:
        """A route that calls take only if they ask for it. It shares the model's limits and counts."""
        self.meters = self.meters | {stage: Meter() for stage in compiled.stages}
        self.resources |= {stage.workers.pool for stage in compiled.stages}
        route = self.add_route(compiled.stages, compiled.plan.legs, inputs, compiled.plan.sources)
        self._add_entrances([route])
        return route

    def _add_entrances(self, routes: Iterable[Route]) -> None:
        self._entrances += [queue for each in routes for queue in each.queues[:1]]
        for queue in self._entrances:
            queue.rivals = [each for each in self._entrances if each is not queue]

    def add_route(
        self,
        stages: Sequence[CompiledStage],
        legs: Sequence[Leg],
        inputs: Sequence[str],
        sources: Sequence[str | Array],
        runner: Callable[[Dispatcher, Sequence[CompiledStage], Leg, Queue], LegRunner] = LegRunner,
    ) -> Route:
        """`stages` are all those of the plan that the legs belong to."""
        self.check_open()
        route = Route(legs, inputs, sources)
        for leg, queue in zip(route.legs, route.queues, strict=True):
            first = stages[leg.stages[0]]
            queue.leg = (AsyncLegRunner if first.is_async else runner)(self, stages, leg, queue)
            route.has_python |= runs_user_code(first.plan)
            route.has_async |= first.is_async
        self.scheduler.add_queues(route.queues)
        return route

    @contextmanager
    def observing(self, observer: Observer) -> Iterator[None]:
        self.observers.append(observer)
        try:
            yield
        finally:
            self.observers.remove(observer)

    def check_open(self) -> None:
        if self.scheduler.refusal:
            raise ClosedError(self.scheduler.refusal)

    # The caller's side. Whoever submits a call must see it delivered or abandoned, whatever is raised meanwhile.

    def new_call(self, route: Route, priority: float) -> Call:
        if type(priority) is not int and not (isinstance(priority, Real) and math.isfinite(priority)):
            raise InputError(f"priority must be a number, not {priority!r}")
        call = Call(route.lone if route.lone and self.scheduler.is_idle else route, priority)
        if route.has_python:
            call.context, call.loop = copy_context(), running_waker()
        if holder := HOLDER.get():
            holder.adopt(call, self)
        return call

    def submit(self, call: Call, inputs: list[Any] | None, bounded: bool = False) -> bool:
        """Accept a call, and queue it unless its inputs come later. True if it must now be started."""
        route = call.route
        if inputs is None or not route.legs:
            self.scheduler.submit(call, None, bounded)
            if inputs is not None:
                self.enqueue(call, inputs)
            return False
        if route.is_direct:
            first, call.queue, call.values = call, route.queues[0], inputs
        else:
            first = route.enter(call, inputs) or call
        first.key, first.costs, first.rows = first.queue.leg.classify(first.values)
        return self.scheduler.submit(call, first, bounded)

    def enqueue(self, call: Call, inputs: list[Any]) -> None:
        """Give an accepted call its inputs. It needs no start."""
        if call.route.is_direct:
            first, call.queue, call.values = call, call.route.queues[0], inputs
        else:
            first = call.route.enter(call, inputs) or call
        self.dispatch(self._enqueued([first]), has_time=False)

    def expects_inline(self, call: Call) -> bool:
        """Whether a queued call is likely to run on the thread that starts it."""
        first = call if call.parts is None else call.parts.get(0, call)
        return first.state == QUEUED and (first.costs.runs_inline or first.queue.inline == "always")

    def start(self, call: Call, *, has_time: bool = True) -> None:
        first = call if call.parts is None else call.parts.get(0, call)
        if first.state == QUEUED:
            self.dispatch([first.queue], has_time=has_time, until=first)

    def deliver(self, call: Call) -> list[Any]:
        """The outputs of a call that has ended, or its error."""
        self.scheduler.deliver(call)
        if call.holder:
            call.holder.pass_on()
        if call.error is not None:
            try:
                raise call.error
            finally:
                call.error = None  # else the traceback would hold the call, and the call the traceback
        if call.route.witness:
            call.route.show(call)
        return call.outputs if call.parts is None else call.route.outputs(call)

    def abandon(self, call: Call, error: BaseException | None = None) -> None:
        """For a caller that has left, or with an error to fail the call."""
        self.act(self.scheduler.cancel(call, error))
        if call.holder:
            call.holder.pass_on()

    def leave(self, call: Call, cause: BaseException) -> None:
        """The caller is passing on an exception. If a signal handler raised it, it may have come from any line."""
        self.abandon(call)
        if not isinstance(cause, HeteroError | asyncio.CancelledError) and type(cause).__module__ != "trio":
            self.recover()

    def recover(self) -> None:
        self._alarms.clear()
        self.act(self.scheduler.recover())

    def borrow(self, call: Call, own_thread: Waker | None = None) -> None:
        """For whoever waits for a nested call. One that blocks offers its thread, and a loop must stay free."""
        if holder := call.holder:
            runs_on = (own_thread or Waker()) if holder.blocks_worker else None
            holder.lend(call, lambda: self.act(self.scheduler.let_pass(call, runs_on)))

    def safely(self, action: Action) -> None:
        """For finalisers and signal handlers, which may have interrupted this thread while it held the lock."""
        if self.scheduler.is_locked:
            start_thread(action, "clean-up")
        else:
            action()

    # Starting batches

    def dispatch(self, queues: list[Queue], *, has_time: bool, until: Call | None = None) -> None:
        """See that the calls in these queues will start: on this thread while that is cheaper, else on workers."""
        deadline = perf_counter() + _BORROWED_SECONDS
        while queues:
            queue = queues.pop()
            found = self.scheduler.dispatch(queue, has_time)
            if type(found) is Batch:
                later = self._run(found)
                # Callers that queued behind this one are about to start their own calls, unless they found no room.
                is_left = until and queue is until.queue and until.state > QUEUED and queue not in later
                if queue.count and not is_left:
                    queues.append(queue)
                until = None if until and until.queue in later else until
                queues += later
                has_time = has_time and (not queues or perf_counter() < deadline)
            elif type(found) is Request:
                self._request(queue, found)
            elif isinstance(found, float) and queue not in self._alarms:
                self._set_alarm(queue, found)

    def _request(self, queue: Queue, request: Request) -> None:
        for _ in range(request.workers):
            queue.leg.pool.submit_ranked(partial(self._serve, queue), self, request.priority, request.seconds)

    def _set_alarm(self, queue: Queue, seconds: float) -> None:
        def ring() -> None:
            self._alarms.discard(queue)
            self.dispatch([queue], has_time=False)

        self._alarms.add(queue)
        timer = threading.Timer(seconds, ring)
        timer.daemon = True
        timer.start()

    def _serve(self, queue: Queue) -> None:
        """A worker takes one batch after another, while nobody else wants it."""
        later: list[Queue] = []
        pool, batch = queue.leg.pool, self.scheduler.next_batch(queue, True)
        while batch:
            if batch.request:
                self._request(queue, batch.request)
            batch.is_crowded = batch.is_crowded or pool.has_others(self)
            later = self._run(batch, pool)
            if not queue.count or pool.is_wanted() or any(each.inline == "always" for each in later):
                break
            if later:
                self.dispatch(later, has_time=False)
            batch = self.scheduler.next_batch(queue, False)
        if is_busy := queue.count > 0:
            self.dispatch([queue], has_time=False)
        self.dispatch(later, has_time=not is_busy)

    def _run(self, batch: Batch, pool: object = None) -> list[Queue]:
        """Run stages until the batch ends or passes to another pool. Returns the queues to dispatch next."""
        if batch.unblocked:
            parts, batch.unblocked = batch.unblocked, ()
            self.dispatch(self._enqueued(parts), has_time=True)
        try:
            outcome = batch.queue.leg.run(batch, pool)
        except HandOver:
            self._hand_over(batch)
            return []
        actions = self.scheduler.finish(batch, outcome)
        del outcome  # an error's traceback holds this frame
        return self._perform(actions)

    def _hand_over(self, batch: Batch) -> None:
        first = batch.calls[0]
        if batch.has_worker:
            self.scheduler.leave_worker(batch)
        if (leg := batch.queue.leg).is_async:
            leg.spawn(batch)
        elif waker := (first.whole or first).runs_on:
            waker.post(partial(self._resume, batch, None))
        else:
            batch.is_waiting, pool = True, leg.pool_of(batch)
            pool.submit_ranked(partial(self._resume, batch, pool), self, first.priority, None)
        batch.thread = None

    def _resume(self, batch: Batch, pool: object) -> None:
        batch.is_waiting, queue = False, batch.queue
        later = self._run(batch, pool)
        self.dispatch([*later, *([queue] if queue.count else [])], has_time=True)

    # Acting

    def act(self, actions: Actions, *, has_time: bool = False) -> None:
        self.dispatch(self._perform(actions), has_time=has_time)

    def _perform(self, actions: Actions) -> list[Queue]:
        for batch in actions.interrupt:
            batch.cancel.request()
        if actions.is_drained:
            self.on_drained()
        if actions.wake:
            _wake(actions.wake, self.abandon)
        for batch in actions.start:
            self._hand_over(batch)
        return [*actions.dispatch, *self._enqueued(actions.unblocked)] if actions.unblocked else [*actions.dispatch]

    def _enqueued(self, calls: Iterable[Call]) -> list[Queue]:
        for call in calls:
            if call.route.legs and call.state == HELD:
                call.key, call.costs, call.rows = call.queue.leg.classify(call.values)
        return self._perform(self.scheduler.enqueue(calls))


def _wake(calls: Sequence[Call], abandon: Callable[[Call], None]) -> None:
    """Each event loop is woken once for all its calls."""
    wakers = {call.waker for call in calls}
    for waker in filter(None, wakers):
        own = calls if len(wakers) == 1 else [call for call in calls if call.waker is waker]
        if not waker.wake(own):  # its loop has ended
            for call in own:
                if call.state >= DONE:
                    abandon(call)
