"""A compiled model's statistics since some moment."""

from operator import sub
from time import perf_counter

from ..scheduling.dispatcher import Dispatcher
from ..scheduling.statistics import Statistics


class Recorder:
    """Each counts by itself, so that starting one disturbs no other."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._since, self._counts = perf_counter(), dispatcher.scheduler.counts()
        self._tallies = [meter.new_tally() for meter in dispatcher.meters]

    def statistics(self, *, reset: bool = False) -> Statistics:
        dispatcher, tallies, before, since = self._dispatcher, self._tallies, self._counts, self._since
        counts, now, depths = dispatcher.scheduler.counts(), perf_counter(), [0] * len(tallies)
        if reset:
            self._since, self._counts, self._tallies = now, counts, [each.new_tally() for each in dispatcher.meters]
        for queue, step, calls in dispatcher.scheduler.waiting():
            depths[queue.leg.stages[step].plan.index] += calls
        stages = [
            meter.read(tally, stage.plan.index, stage.plan.device, stage.workers.streams, depth)
            for stage, meter, tally, depth in zip(
                dispatcher.stages, dispatcher.meters, tallies, depths, strict=True
            )
        ]
        completed, failed, cancelled, rejected = map(sub, counts[:4], before[:4])
        return Statistics(completed, failed, cancelled, rejected, *counts[4:], now - since, tuple(stages))
