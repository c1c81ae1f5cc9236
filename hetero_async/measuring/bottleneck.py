"""Naming what limited a measurement."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TypeVar

from ..planning.describing import counted, duration
from ..scheduling.statistics import StageStatistics

_Key = TypeVar("_Key", bound=Hashable)

_SATURATED = 0.75
_HELD_UP_SECONDS = 0.002  # an idle loop's timers are up to a millisecond late


def name_bottleneck(
    stages: Sequence[StageStatistics], pools: Sequence[Hashable | None], loop_share: float, lag: float
) -> str:
    """`pools` says which stages share workers. It has None for an `async def` stage, which occupies none."""
    if not any(stage.runs for stage in stages):
        return "No stage ran, so there is no bottleneck to name."
    busiest = max(sharing_workers(stages, pools).values(), key=utilisation, default=[])
    if (load := utilisation(busiest)) >= _SATURATED:
        heaviest = max(busiest, key=lambda stage: stage.utilisation)
        if len(busiest) == 1:
            return f"The bottleneck is {_name(heaviest)}, which was busy {load:.0%} of the time."
        return (
            f"The bottleneck is {_name(heaviest)}: the workers that it shares with "
            f"{counted(len(busiest) - 1, 'other stage')} were busy {min(load, 1):.0%} of the time, "
            f"and it took {heaviest.utilisation / load:.0%} of that."
        )
    slowest = max(stages, key=lambda stage: stage.run.mean)
    longest = f"{_name(slowest)}, at {duration(slowest.run.mean)} a run"
    if loop_share >= _SATURATED:
        return (
            f"The bottleneck is the event loop's thread, which was busy {min(loop_share, 1):.0%} of the time with "
            f"callers and with stages too cheap to hand over; the slowest is {longest}."
        )
    if lag > max(_HELD_UP_SECONDS, slowest.run.mean):
        return (
            f"The bottleneck is the event loop, which other threads or processes held up: it ran {duration(lag)} "
            f"late while computing only {loop_share:.0%} of the time. The slowest stage is {longest}."
        )
    return f"No stage's workers were saturated, so the bottleneck for each call is the slowest: {longest}."


def sharing_workers(
    stages: Sequence[StageStatistics], pools: Sequence[_Key | None]
) -> dict[_Key, list[StageStatistics]]:
    groups: defaultdict[_Key, list[StageStatistics]] = defaultdict(list)
    for stage, pool in zip(stages, pools, strict=True):
        if pool is not None:
            groups[pool].append(stage)
    return groups


def utilisation(stages: Sequence[StageStatistics]) -> float:
    return sum(stage.utilisation for stage in stages)


def _name(stage: StageStatistics) -> str:
    return f"stage {stage.index} on {stage.device}"
