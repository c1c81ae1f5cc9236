"""Running a batch through the stages of one leg."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from functools import cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio
from attrs import frozen

from ..compiling.gate import Shapes
from ..compiling.stage import CompiledStage, streams_of
from ..device import Cancel
from ..errors import DeviceError, RequestError
from ..executor import Pool
from ..graph.arrays import converted
from ..graph.python_op import is_rowwise
from ..graph.sizes.data_dependence import is_steady
from ..planning.legs import runs_user_code
from ..planning.plan import Leg, StagePlan
from .call import DONE, Batch, Call
from .interrupts import interrupt_in, reraise_interrupt
from .joining import Joiner
from .nesting import Holder
from .queue import Queue
from .sharing import RunLeg, Sharing
from .statistics import Meter

if TYPE_CHECKING:
    from .dispatcher import Dispatcher

Observer: TypeAlias = Callable[[StagePlan, Batch, float, float], object]
"""Called on the thread that ran a stage, with the run's start and end."""


class HandOver(Exception):
    """The batch's next stage must run on another thread."""


@frozen
class _Step:
    """One stage, with its blobs resolved to positions in a batch's values."""

    stage: CompiledStage
    meter: Meter
    reads: list[int]
    end: int
    """How many values there are once it has added its own."""
    drops: list[int]
    """Values that no later step reads."""


class LegRunner:
    is_async = False

    def __init__(self, dispatcher: Dispatcher, all_stages: Sequence[CompiledStage], leg: Leg, queue: Queue) -> None:
        options, stages = dispatcher.options, [all_stages[index] for index in leg.stages]
        self.stages, self.pool = stages, stages[0].workers.pool
        self._dispatcher, self._leg, self._queue = dispatcher, leg, queue
        self._has_python = runs_user_code(stages[0].plan)
        self._is_rowwise = (
            any(map(is_rowwise, stages[0].plan.model.get_ordered_ops())) if self._has_python else False
        )
        self._lay_out(dispatcher.meters)

        first, inline = stages[0].workers, {stage.workers.inline for stage in stages}
        self.sharing = Sharing(leg, stages, queue, options, self._admits, self._runner_apart, self._prime)
        self.classify = self.sharing.stacked.joiner.classify
        queue.streams, queue.most_workers = streams_of(stages), first.most_streams or first.streams
        queue.can_merge = len(all_stages) == 1 and bool(first.lone_threads and leg.batching) and not queue.delay
        queue.keeps_order = first.strict_order
        may_be_cheap = "never" not in inline and not self._has_python
        queue.inline = "always" if first.inline == "always" else "cheap" if may_be_cheap else "never"
        if inline != {"always"}:  # twice the streams, so that jitter stalls no stage
            queue.most_batches = 2 * max(queue.streams, queue.most_workers)
        queue.is_steady = self._is_steady = cache(partial(_are_steady, [stage.plan for stage in stages]))
        # An immediate stage may run on any of the model's workers.
        self._held = dispatcher.resources if first.inline == "always" else frozenset([dispatcher, self.pool])

    def _lay_out(self, meters: Mapping[CompiledStage, Meter]) -> None:
        position = {blob: index for index, blob in enumerate(self._leg.reads)}
        last_reader = {blob: stage for stage in self.stages for blob in stage.plan.reads}
        self._steps, leaving = list[_Step](), set(self._leg.writes)
        for stage in self.stages:
            reads, writes = stage.plan.reads, stage.plan.writes
            position |= {blob: len(position) + index for index, blob in enumerate(writes)}
            spent = [b for b in (*reads, *writes) if last_reader.get(b, stage) is stage and b not in leaving]
            places = [position[blob] for blob in reads], len(position), [position[blob] for blob in spent]
            self._steps.append(_Step(stage, meters[stage], *places))
        self._leaving = [position[blob] for blob in self._leg.writes]

    def _admits(self, shapes: Shapes) -> bool:
        return self.stages[0].admits(tuple([shapes[position] for position in self._steps[0].reads]))

    def pool_of(self, batch: Batch) -> Pool:
        return self.stages[batch.step].workers.pool

    def run(self, batch: Batch, pool: object) -> list[list[Any]] | BaseException | None:
        """An outcome for `Scheduler.finish`. `pool` is the one whose worker this is, if any. May raise HandOver."""
        calls, cancel = batch.calls, batch.cancel
        is_lent = (calls[0].whole or calls[0]).runs_on is not None
        is_shared, is_borrowed = len(calls) > 1, pool is None and self._queue.inline == "cheap" and not is_lent
        way = self.sharing.packed if batch.is_packed else self.sharing.stacked
        is_checked = is_shared and (way.check.is_due or way.check.refusal)
        if is_checked and is_borrowed:
            raise HandOver
        stage = self.stages[batch.step]
        try:
            if not batch.step:
                self._begin(batch, way.joiner)
            while not cancel.requested:
                step = self._steps[batch.step]
                stage, workers = step.stage, step.stage.workers
                if not (is_borrowed or is_lent or workers.pool is pool or workers.inline == "always"):
                    raise HandOver
                self._run_step(step, batch, is_borrowed)
                if batch.step == len(self._steps):
                    outputs = [batch.values[position] for position in self._leaving]
                    results = way.joiner.part(outputs, calls, batch.rows) if is_shared else [outputs]
                    return None if is_checked and not self.sharing.passes(way, calls, results) else results
        except HandOver:
            raise
        except BaseException as error:
            return self._failure(error, stage, is_shared)
        return None

    def _failure(self, error: BaseException, stage: CompiledStage, is_shared: bool) -> BaseException | None:
        reraise_interrupt(error, from_user_code=self._has_python)
        _clear_own_frames(error)
        # A batch is run again in halves, until each error has one owner. A lost device is no caller's fault.
        return None if is_shared and not isinstance(error, DeviceError) else stage.error("failed", error)

    def _begin(self, batch: Batch, joiner: Joiner) -> None:
        calls = batch.calls
        if batch.could_grow or batch.could_pack:
            self.sharing.prepare(batch)
        if len(calls) == 1:
            values, batch.ready_at = calls[0].values, [calls[0].queued_at]
            batch.values = values.copy() if type(values) is list else list(map(converted, values))
        else:
            batch.values, batch.ready_at = joiner.join(calls), [call.queued_at for call in calls]

    def _run_step(self, step: _Step, batch: Batch, is_borrowed: bool) -> None:
        values, cancel = batch.values, batch.cancel
        name, variant = step.stage.choose(cancel.callers > 1, batch.is_crowded, not is_borrowed, batch.is_packed)
        inputs = [values[position] for position in step.reads]
        start = perf_counter()
        try:
            if self._has_python:
                with Holder(self._held, has_worker=True) as holder:
                    outputs = holder.context(self._context_of(batch)).run(variant.call, inputs, cancel)
            else:
                outputs = variant.run(inputs, cancel)
        except Exception as error:
            if self._has_python:
                raise
            reraise_interrupt(error, from_user_code=False)
            if is_borrowed:
                raise HandOver from None
            outputs, name = variant.run_carefully(inputs, cancel, error), ""
        batch.variant = name if batch.variant or not batch.step else ""
        self._end_step(step, batch, inputs, outputs, start)

    def _end_step(self, step: _Step, batch: Batch, inputs: list[Any], outputs: Any, start: float) -> None:
        values = batch.values
        values += outputs
        if len(values) != step.end:
            raise ValueError(f"it returned {len(outputs)} outputs, not {len(step.stage.plan.writes)}")
        for position in step.drops:
            values[position] = None
        self._record(step, batch, inputs, outputs, start)

    def _record(self, step: _Step, batch: Batch, inputs: list[Any], outputs: Any, start: float) -> None:
        end = perf_counter()
        step.meter.record(batch.ready_at, start, end, inputs, outputs)
        for observer in self._dispatcher.observers and self._dispatcher.observers.copy():
            observer(step.stage.plan, batch, start, end)
        batch.seconds += end - start
        batch.step += 1
        if batch.step < len(self._steps):
            batch.ready_at = [end] * len(batch.ready_at)

    def _context_of(self, batch: Batch) -> Context:
        """A row-wise function may run for several callers at once, so it sees the variables of none."""
        first = batch.calls[0].whole or batch.calls[0]
        return Holder.bare(first.context) if self._is_rowwise else first.context.copy()

    def run_alone(self, values: list[Any]) -> list[Any]:
        return self._runner_apart()(values, 1, False)

    def _prime(self, values: list[Any], callers: int) -> None:
        """Have every stream of every stage rehearse one batch."""
        for step in self._steps:
            variant, inputs = step.stage.choose(True, True)[1], [values[position] for position in step.reads]
            values = values + list(variant.call(inputs, Cancel(callers)))
            variant.prime(inputs, step.stage.workers.pool)

    def _runner_apart(self) -> RunLeg:
        """It runs on its caller's thread, is counted nowhere, and keeps to the variants that it chose first."""
        choose = cache(CompiledStage.choose)

        def run(values: list[Any], callers: int, is_packed: bool) -> list[Any]:
            for step in self._steps:
                variant = choose(step.stage, callers > 1, callers > 1, True, is_packed)[1]
                values = values + list(variant.call([values[position] for position in step.reads], Cancel(callers)))
            return [values[position] for position in self._leaving]

        return run


def _clear_own_frames(error: BaseException) -> None:
    """Those that passed the error on hold it, and the cycle would keep the call's arrays."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").startswith("hetero_async.compiling"):
            frame.clear()


def _are_steady(stages: Sequence[StagePlan]) -> bool:
    return all(is_steady(stage.model) for stage in stages)


class AsyncLegRunner(LegRunner):
    """An `async def` stage. Each call is a task on its caller's loop, and occupies no worker."""

    is_async = True

    def __init__(self, dispatcher: Dispatcher, all_stages: Sequence[CompiledStage], leg: Leg, queue: Queue) -> None:
        super().__init__(dispatcher, all_stages, Leg(leg.stages, leg.reads, leg.writes), queue)
        queue.inline, queue.most_batches, self._is_rowwise = "always", math.inf, False

    def run(self, batch: Batch, pool: object) -> None:
        raise HandOver

    def spawn(self, batch: Batch) -> None:
        loop = (batch.calls[0].whole or batch.calls[0]).loop
        # The loop may never run again, so a cancelled call must not need it to give its slot back.
        batch.cancel.interrupt = partial(self._finish, batch, None)
        if batch.cancel.requested:
            self._finish(batch, None)
        elif loop is None or not loop.post(
            partial(self._start_task, batch, batch.calls[0].whole or batch.calls[0])
        ):
            self._finish(batch, RequestError("the model has an async stage, but the call's event loop has ended"))

    def _start_task(self, batch: Batch, whole: Call) -> None:
        if whole.state >= DONE or (loop := whole.loop) is None:
            return
        ended, holder = anyio.Event(), Holder(frozenset([self._dispatcher]), has_worker=False)

        def end() -> None:
            ended.set()
            holder.close()
            if batch.calls:
                self._finish(batch, self.stages[0].error("failed", InterruptedError("its task was cancelled")))

        def interrupt() -> None:
            loop.post(cancel_task)
            self._finish(batch, None)

        try:
            context = holder.context(whole.context.copy())
            cancel_task = loop.spawn(partial(self._await, batch, whole, holder), context, end)
            whole.async_stages += (ended,)
            batch.cancel.interrupt = interrupt
        except BaseException:
            end()
            raise
        if batch.cancel.requested:
            cancel_task()

    async def _await(self, batch: Batch, whole: Call, holder: Holder) -> None:
        step, start = self._steps[0], perf_counter()
        try:
            with holder:
                self._begin(batch, self.sharing.stacked.joiner)
                inputs = [batch.values[position] for position in step.reads]
                outputs = await step.stage.choose(False, False)[1].call(inputs, batch.cancel)
            self._end_step(step, batch, inputs, outputs, start)
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:
            # Nobody awaits this task, so a signal handler's exception is raised in the caller's if that waits.
            interrupt = interrupt_in(error, from_user_code=True)
            if interrupt and not (whole.waker is whole.loop and whole.state < DONE):
                raise interrupt from None
            self._finish(batch, interrupt or step.stage.error("failed", error))
        else:
            self._finish(batch, [[batch.values[position] for position in self._leaving]])

    def _finish(self, batch: Batch, outcome: Any) -> None:
        batch.cancel.interrupt = None
        try:
            self._dispatcher.act(self._dispatcher.scheduler.finish(batch, outcome), has_time=True)
        except BaseException:
            self._dispatcher.recover()
            raise
