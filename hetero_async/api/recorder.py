"""A compiled model's statistics since some moment."""

from collections import Counter
from operator import sub
from time import perf_counter

from ..compiling.stage import CompiledStage
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.scheduler import Counts
from ..scheduling.statistics import Statistics


class Recorder:
    """Each counts by itself, so that starting one disturbs no other."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._restart(dispatcher.scheduler.counts(), perf_counter())

    def _restart(self, counts: Counts, now: float) -> None:
        self._since, self._counts = now, counts
        self._tallies = {stage: meter.new_tally() for stage, meter in self._dispatcher.meters.items()}

    def statistics(self, *, reset: bool = False) -> Statistics:
        dispatcher, tallies, before, since = self._dispatcher, self._tallies, self._counts, self._since
        counts, now, depths = dispatcher.scheduler.counts(), perf_counter(), Counter[CompiledStage]()
        if reset:
            self._restart(counts, now)
        for queue, step, calls in dispatcher.scheduler.waiting():
            depths[queue.leg.stages[step]] += calls
        stages = []
        for stage in dispatcher.stages:
            meter = dispatcher.meters[stage]
            tally = tallies.get(stage) or meter.first
            assert tally is not None
            stages.append(
                meter.read(tally, stage.plan.index, stage.plan.device, stage.workers.streams, depths[stage])
            )
        completed, failed, cancelled, rejected = map(sub, counts[:4], before[:4])
        return Statistics(completed, failed, cancelled, rejected, *counts[4:], now - since, tuple(stages))
