"""The two ways in which a leg's calls share runs, stacked and packed: getting each ready, and having it checked."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..compiling.builder import Job, builder
from ..compiling.gate import Shapes
from ..compiling.segment import LARGE_BATCH
from ..compiling.sharing import Calls, SharingCheck
from ..compiling.stage import CompiledStage
from ..compiling.variant import PACKED, BadCall, RunsAlone
from ..config import Options
from ..graph.arrays import converted
from ..planning.packing import hints_by_stage, length_axes, refusal_of
from ..planning.plan import Leg
from .call import Batch, Call
from .joining import Filler, Joinable, Joiner, Packer, Stacker, filled_sizes
from .packing_costs import PackingCosts
from .queue import Queue

_DELAYED_ROWS = 32  # what a delay waits for, if no batch size is given

RunLeg = Callable[[list[Any], int, bool], list[Any]]
"""Takes joined values, the number of their calls, and whether they are packed."""


class Way(NamedTuple):
    joiner: Joiner
    check: SharingCheck
    is_packed: bool


class Sharing:
    def __init__(
        self,
        leg: Leg,
        stages: Sequence[CompiledStage],
        queue: Queue,
        options: Options,
        admits: Callable[[Shapes], bool],
        runner: Callable[[], RunLeg],
        prime: Callable[[list[Any], int], object],
    ) -> None:
        self._leg, self._stages, self._queue, self._runner = leg, stages, queue, runner
        self._prime = prime if any(stage.device.captures for stage in stages) else None
        self._plans = [stage.plan for stage in stages]
        # A leg with neither a proof nor a refusal is a stage that the user calls by itself.
        may_pack = (leg.batching or leg.refusal) and options.max_batch_size != 1
        self._length_axes = length_axes(leg, self._plans) if may_pack else []
        fixed_rows = options.max_batch_size or (_DELAYED_ROWS if options.max_batch_delay else None)
        stacker = Stacker(leg.batching, leg.reads, leg.writes, fixed_rows, admits, self._length_axes)
        check = partial(SharingCheck, [stage.context for stage in stages], [plan.model for plan in self._plans])
        self.stacked = Way(Filler(stacker, fixed_rows) if self._prime else stacker, check(), is_packed=False)
        self.packed = Way(Packer(stacker, len(leg.reads)), check(packs=True), is_packed=True)
        self._ordering = threading.Lock()
        self._packing: Job | None = None
        self._is_packable, self._build_refusal = False, ""
        queue.can_stack, queue.packing = leg.batching is not None, PackingCosts(fixed_rows)
        if fixed_rows:  # batches were asked for, so have them at once
            self._order_lifting(wait=True)
            self._order_packing(wait=True)
        self._update()
        queue.delay = options.max_batch_delay if leg.batching or queue.packing.is_on else 0.0

    @property
    def refusals(self) -> tuple[str, str]:
        """What has been found against stacking, and against packing."""
        return self.stacked.check.refusal, self.packed.check.refusal or self._build_refusal

    def prepare(self, batch: Batch) -> None:
        """Start to build what would have let this batch take more calls."""
        if batch.could_grow:
            self._order_lifting()
        if batch.could_pack and not self._packing:
            self._order_packing()

    def _order_lifting(self, *, wait: bool = False) -> None:
        for stage in self._stages if self._leg.batching and not self.stacked.check.refusal else ():
            stage.order("lifted")
            if wait:
                stage.await_orders()
        self._update()

    def _order_packing(self, *, wait: bool = False) -> None:
        if any(self._length_axes):
            with self._ordering:
                job = self._packing = self._packing or self._stages[0].in_background(self._build_packing)
            if wait:
                builder.wait(job)

    def _build_packing(self) -> None:
        if self.packed.check.refusal or refusal_of(self._leg, self._plans):
            return
        self._order_lifting(wait=True)
        for stage, hints in zip(self._stages, hints_by_stage(self._leg, self._plans), strict=True):
            stage.size_hints = hints
            stage.order(PACKED)
            stage.await_orders()
        variants = [stage.built(PACKED) for stage in self._stages]
        self._is_packable = all(variants) and any(each and each.shares_work for each in variants)
        self._build_refusal = "" if self._is_packable else "no packed variant could be compiled for it"
        self._update()

    def _update(self) -> None:
        queue, stages = self._queue, self._stages
        queue.can_batch = not self.stacked.check.refusal and all(stage.takes_batches for stage in stages)
        queue.packing.allow(self._is_packable and queue.can_batch and not self.packed.check.refusal)

    # Checking

    def passes(self, way: Way, calls: Sequence[Call], results: Calls) -> bool:
        return self._passes(way, [list(map(converted, call.values)) for call in calls], results)

    def _passes(self, way: Way, calls: Calls, results: Calls) -> bool:
        passes = way.check.passes(partial(_run, self._runner(), way), calls, results, way.joiner.own_inputs)
        self._update()
        return passes

    def rehearse(self, values: list[Any]) -> None:
        """Build what shared runs need, and have them checked, on copies of one call and of one like it."""
        key, costs, rows = self.stacked.joiner.classify(list(values))
        self._order_packing(wait=True)
        if 2 * rows <= costs.most_rows:
            self._order_lifting(wait=True)
        if self._prime and self._queue.can_batch:
            with suppress(Exception):  # as when a size is too large for the device's memory
                for count in filled_sizes(rows, costs.most_rows):
                    self._prime(self.stacked.joiner.join([Joinable(values, key, rows)] * count), count)
        if not self.stacked.check.is_wanted:
            return
        for count in (2, LARGE_BATCH):
            if self._queue.can_batch and count * rows <= costs.most_rows:
                self._rehearse(self.stacked, [values] * count)
            if self._queue.packing.is_on and costs.length:
                other = list(map(_of_other_length, values, self._length_axes))
                if self.stacked.joiner.classify(list(other))[1].length:
                    self._rehearse(self.packed, [values, other] * (count // 2))

    def _rehearse(self, way: Way, calls: Calls) -> None:
        # The call of another length is our own invention, so it is no fault of the model if that fails.
        with suppress(Exception) if way.is_packed else suppress(RunsAlone, BadCall):
            self._passes(way, calls, _run(self._runner(), way, calls))


def _run(run_leg: RunLeg, way: Way, calls: Calls) -> Calls:
    if len(calls) == 1:
        return [run_leg(calls[0], 1, False)]
    classes = [way.joiner.classify(list(values)) for values in calls]
    joinable = [Joinable(values, key, rows) for values, (key, _, rows) in zip(calls, classes, strict=True)]
    outputs = run_leg(way.joiner.join(joinable), len(calls), way.is_packed)
    return way.joiner.part(outputs, joinable, sum(each.rows for each in joinable))


def _of_other_length(value: Any, axes: Sequence[int]) -> Any:
    for axis in axes if isinstance(value, np.ndarray) else ():
        value = value.take(range(value.shape[axis] - 1) if value.shape[axis] > 1 else [0, 0], axis)
    return value
