"""The leg on which streams' steps share runs, with their caches in place."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ..compiling.in_place import InPlace
from ..compiling.slots import Cached
from ..compiling.stage import CompiledStage
from ..device import Cancel
from ..planning.plan import Leg
from .call import DONE, Batch
from .costs import MOST_ROWS, Costs
from .legs import HandOver, LegRunner
from .queue import Queue

if TYPE_CHECKING:
    from .dispatcher import Dispatcher


class StepRunner(LegRunner):
    """One run at a time, on every core: all streams then share one reading of the weights."""

    def __init__(
        self, variant: InPlace, dispatcher: Dispatcher, stages: Sequence[CompiledStage], leg: Leg, queue: Queue
    ) -> None:
        (stage,) = stages
        super().__init__(dispatcher, stages, Leg(leg.stages, stage.plan.reads, stage.plan.writes), queue)
        self.variant, self.classify = variant, self._classify
        self._lock = threading.Lock()
        most = dispatcher.options.max_batch_size or MOST_ROWS
        self._costs = [Costs(most, learns=False) for _ in ("steps", "pieces of prompts")]
        queue.delay = dispatcher.options.max_batch_delay
        queue.streams = queue.most_workers = queue.most_batches = 1
        queue.has_steps, queue.inline = True, "always" if queue.inline == "always" else "never"

    def _classify(self, values: list[Any]) -> tuple[Hashable, Costs, int]:
        """Its rows are the positions that it adds."""
        new = self.variant.new_positions(values)
        return self._costs[new > 1], self._costs[new > 1], new

    def rehearse(self, inputs: list[Any]) -> None:
        """Have a first call checked, alone and beside another."""
        for count in (1, 2) if self.variant.takes(inputs) else ():
            with self._lock:
                self.variant.run([[*inputs, Cached()]] * count, Cancel(count))

    def run(self, batch: Batch, pool: object) -> list[list[Any]] | BaseException | None:
        calls, step = batch.calls, self._steps[0]
        if not (pool is self.pool or self._queue.inline == "always" or calls[0].runs_on):
            raise HandOver
        try:
            with self._lock:
                # A step that was cancelled must not write after the one that has taken its place.
                inputs, start = {call: call.values for call in calls if call.state < DONE}, perf_counter()
                results = dict(zip(inputs, self.variant.run(list(inputs.values()), batch.cancel), strict=True))
        except BaseException as error:
            return self._failure(error, step.stage, is_shared=len(calls) > 1)
        batch.ready_at, batch.variant = [call.queued_at for call in calls], "in place"
        self._record(step, batch, list(inputs.values()), results.values(), start)
        return [results.get(call, []) for call in calls]
