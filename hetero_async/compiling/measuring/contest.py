"""Which candidates are tried, in what order, and which one wins."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from attrs import evolve

from ...errors import ConfigError, InputError
from ...graph.node import Value
from ...planning.candidates import Candidates
from ...planning.costs import resource_of
from ...planning.describing import duration
from ...planning.device_list import PYTHON
from ...planning.measured import assign
from ...planning.placement import Placement
from ...planning.plan import Plan
from ...planning.planner import Planner
from ...planning.segments import Segment, branch_cuts, segments_of
from ..hosts import REFERENCE, Host
from .bench import Bench, RunError
from .reference import Disagreement, Reference
from .survey import Survey
from .trial import Trial

# Shares of the time budget after which a step is no longer begun.
_OUTSIDERS_END, _SCREENING_ENDS, _MIXING_ENDS, _SURVEY_ENDS = 0.4, 0.7, 0.7, 0.8
_SURVEY_SHARE = 0.3

# How many times the best time a candidate may take, and still get batches, a second look and a place in the race.
_HOPELESS, _RIVAL, _CLOSE = 3.0, 1.8, 1.3
_ROUNDS = 8
_PASS_SECONDS = 0.15
_SEGMENTS_PER_RESOURCE, _MOST_SEGMENTS = 6, 256
_TINY = 10
"""A model that takes no longer than this many hand-overs gains nothing from a second device on the same cores."""
_LATENCY_WEIGHT = 0.1
"""With no hint throughput decides, but 1% of it is given up for 10% of latency."""
_LATER_HANDICAP, _REPLICAS_HANDICAP = 1.01, 1.08
_STAGE_HANDICAP, _HANDICAPPED_STAGES = 0.015, 6
"""In a near tie the order of the list wins, then fewer stages, then one copy of the weights."""
_STAGE_TOLLS = (0.1, 0.01)
"""A search with free stages would follow the noise in the segments' times, so a frugal one is tried first."""
_SETTLED = 0.99


def measure(
    planner: Planner, examples_for: Callable[[Plan], list[list[Any]]], local: Callable[[str], Host | None]
) -> Plan:
    """`local` starts a device in this process."""
    candidates = Candidates(planner)
    by_priority = planner.plan(candidates.by_priority)
    examples = examples_for(by_priority)
    if not by_priority.stages:
        return by_priority
    with closing(Bench(planner.devices, planner.options, local)) as bench:
        contest = _Contest(planner, candidates, by_priority, bench, Reference(examples, bench))
        winner = contest.run()
        plan = evolve(winner.plan, forecast=winner.forecast()) if winner else by_priority
        return evolve(plan, notes=tuple(dict.fromkeys([*plan.notes, *contest.report(winner)])))


def evenly(items: list[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


class _Contest:
    def __init__(
        self, planner: Planner, candidates: Candidates, by_priority: Plan, bench: Bench, reference: Reference
    ) -> None:
        self._planner, self._candidates, self._bench, self._reference = planner, candidates, bench, reference
        self._by_priority = by_priority
        self._hint = planner.options.performance_hint
        self._tried: dict[Hashable, Trial] = {}
        self._handicaps: dict[Trial, float] = {}
        """For each trial that agrees with the reference and has been timed."""
        self._dropped: dict[str, str] = {}
        self._standard = ""
        self._best_unbatched = math.inf
        self._sound: list[str] = []
        """The listed devices that a mixed placement may use."""

    def run(self) -> Trial | None:
        if not self._set_standard():
            return None
        self._screen()
        if self._hint != "latency":
            self._replicate()
        self._mix()
        return self._race()

    def _trial(self, placement: Placement, cuts: Collection[Value] = ()) -> Trial:
        """The earlier one, if this placement has come up before."""
        key = tuple(placement.devices.values()), frozenset(cuts)
        if key in self._tried:
            return self._tried[key]
        is_plain = placement.devices == self._candidates.by_priority.devices and not cuts
        plan = self._by_priority if is_plain else self._planner.plan(placement, cuts)
        used = [name for name in self._candidates.used(placement) if name != PYTHON] or [PYTHON]
        label = used[0] if len(used) == 1 else f"{' and '.join(used)} in {len(plan.stages)} stages"
        return self._tried.setdefault(key, Trial(label, placement, plan, self._bench, self._reference))

    def _set_standard(self) -> bool:
        """Runs the examples on a trusted device or, if it fails at them, as the list would place the model."""
        candidates, failure = self._candidates, None
        has_choice = len(self._planner.devices.names) > 1 and any(map(candidates.is_free, candidates.nodes))
        trusted = candidates.favouring(candidates.reference_device) if has_choice else None
        for placement in filter(None, (trusted, candidates.by_priority)):
            trial = self._trial(placement)
            self._bench.show(trial.label)
            if isinstance(failure := trial.verify(), Disagreement | None):  # one that is wrong is dropped later
                count = len(self._reference.examples)
                affordable = int(count * _PASS_SECONDS / max(trial.first_seconds, 1e-6))
                self._reference.timed = evenly(list(range(count)), max(1, affordable))
                self._standard = trial.label
                if candidates.reference_device not in self._planner.devices.names and placement is trusted:
                    trial.release()
                return True
        if isinstance(failure, RunError) and self._bench.spent < 1:
            raise InputError(f"the model fails on example_inputs: {failure}") from failure.__cause__
        self._drop(trial.label, failure)
        return False

    def _drop(self, label: str, failure: Exception | None) -> None:
        if isinstance(failure, ConfigError):
            raise failure
        if isinstance(failure, Disagreement):
            self._dropped[label] = f"was dropped, as it disagrees with {REFERENCE}: {failure}"
        elif failure is None or self._bench.spent >= 1:
            self._dropped[label] = "was left out, as measure_seconds did not leave time for it"
        else:
            self._dropped[label] = f"was dropped, as it failed: {failure}"

    def _enter(self, trial: Trial, handicap: float = 1.0) -> bool:
        """Checks and times it, in batches too unless it is far behind. False if it is dropped."""
        if trial in self._handicaps:
            return True
        self._bench.show(trial.label)
        if failure := trial.verify():
            self._drop(trial.label, failure)
            return False
        self._handicaps[trial], crowded = handicap, self._hint != "latency"
        if not self._sample(trial, crowded):
            return False
        is_hopeful = self._bench.spent < 1 and self._seconds(trial) < _HOPELESS * self._best_unbatched
        if is_hopeful and not self._sample(trial, crowded):
            return False
        self._best_unbatched = min(self._best_unbatched, self._seconds(trial))
        if crowded and self._seconds(trial) <= _HOPELESS * self._best_unbatched:
            trial.try_batches()
        trial.rest()
        self._release_beyond(_HOPELESS)
        return True

    def _sample(self, trial: Trial, crowded: bool) -> bool:
        """False if it is dropped: what ran once may yet fail on several streams, or when compiled another way."""
        self._bench.show(trial.label)
        try:
            trial.sample(crowded=crowded)
        except Exception as error:
            self._drop(trial.label, error)
            del self._handicaps[trial]
            trial.reject(error)
        return trial in self._handicaps

    def _screen(self) -> None:
        """Each listed device gets as much of the model as it can take."""
        candidates, devices = self._candidates, self._planner.devices
        self._enter(self._trial(candidates.by_priority))
        for name in devices.names if any(map(candidates.is_free, candidates.nodes)) else ():
            is_known = name == self._standard or [name] == candidates.used(candidates.by_priority)
            # The list is in order of promise, so the first two devices on the cores deserve most of the time.
            is_outsider = sum(not self._is_accelerator(each) for each in self._sound) >= 2
            is_late = self._bench.spent > (_OUTSIDERS_END if is_outsider else _SCREENING_ENDS)
            if is_late and self._handicaps and not is_known:
                self._drop(name, None)
            elif devices.get(name) and (placement := candidates.favouring(name)):
                trial = self._trial(placement)
                if self._enter(trial, _LATER_HANDICAP) or not isinstance(trial.verify(), Disagreement):
                    self._sound.append(name)

    def _devices_within(self, factor: float) -> list[str]:
        """The sound devices that such candidates use, those of the best first."""
        used = (name for trial in self._within(factor) for name in self._candidates.used(trial.placement))
        return [name for name in dict.fromkeys(used) if name in self._sound]

    def _is_accelerator(self, name: str) -> bool:
        return self._planner.devices[name].streams is not None

    def _replicate(self) -> None:
        """An accelerator's equals are those that did about as well when they had the model to themselves."""
        equals = list(filter(self._is_accelerator, self._devices_within(_CLOSE)))
        if len(equals) < 2 or self._planner.options.streams is not None or self._bench.spent > _MIXING_ENDS:
            return
        if placement := self._candidates.replicated(self._within(1)[0].placement, equals[0], equals):
            self._enter(self._trial(placement), _REPLICAS_HANDICAP)

    def _worth_mixing(self) -> list[str]:
        """Every accelerator, the best device on the cores, and others there if they come near the best plan."""
        accelerators = list(filter(self._is_accelerator, self._sound))
        on_cores = [name for name in self._devices_within(math.inf) if name not in accelerators]
        is_tiny = all(self._seconds(trial) < _TINY * self._bench.handover for trial in self._within(1))
        rivals = [] if is_tiny else self._devices_within(_CLOSE)
        return [name for name in self._sound if name in (*accelerators, *on_cores[:1], *rivals)]

    def _mix(self) -> None:
        """Times the model in segments, and tries the placement that those times say is best."""
        candidates, bench, names = self._candidates, self._bench, self._worth_mixing()
        if len(names) < 2 or bench.spent > _MIXING_ENDS:
            return
        resources = {resource_of(name, bench.devices[name]) for name in names}
        choices = partial(candidates.choices, among=names)
        segments = segments_of(candidates.nodes, choices, _SEGMENTS_PER_RESOURCE * len(resources))
        if not 1 < len(segments) <= _MOST_SEGMENTS:
            return
        survey, for_latency = Survey(self._planner, segments, bench, self._reference), self._hint == "latency"
        pieces = survey.pieces(until=min(_SURVEY_ENDS, bench.spent + _SURVEY_SHARE))
        for toll in _STAGE_TOLLS if pieces else ():
            chosen = assign(pieces, survey.sites, for_latency=for_latency, toll=toll) if bench.spent < 1 else None
            if chosen:
                self._enter_split(segments, chosen)

    def _enter_split(self, segments: Sequence[Segment], chosen: Sequence[str]) -> None:
        moves = {node: name for segment, name in zip(segments, chosen, strict=True) for node in segment.nodes}
        placement, devices = self._candidates.moved(moves), self._planner.devices
        resources = [resource_of(name, devices[name]) for name in chosen]
        cuts = branch_cuts(segments, resources) if self._hint == "latency" else []
        trial = self._trial(placement, cuts)
        self._enter(trial, 1 + _STAGE_HANDICAP * min(len(trial.plan.stages), _HANDICAPPED_STAGES))

    def _race(self) -> Trial | None:
        """In rounds taken in turn, so that a spell of noise cannot favour one."""
        if len(rivals := self._within(_RIVAL)) > 1:  # so far each has been timed at another moment
            self._round(rivals, [self._hint != "latency"])
        finalists = self._within(_CLOSE)
        self._release_beyond(_CLOSE)
        complete, quiet_rounds = False, 0
        for _ in range(_ROUNDS if len(finalists) > 1 else 2):
            before = {trial: self._cost(trial) for trial in finalists}
            self._round(finalists, [False] if self._hint == "latency" else [True, False])
            finalists = [trial for trial in finalists if trial in self._handicaps] or self._within(1)
            complete |= self._bench.spent < 1
            quiet_rounds += all(self._cost(trial) > before.get(trial, 0) * _SETTLED for trial in finalists)
            if quiet_rounds == 2:
                break
        weight = _LATENCY_WEIGHT if self._hint is None and complete else 0.0
        return min(
            finalists, key=lambda trial: self._cost(trial) * trial.forecast().latency ** weight, default=None
        )

    def _round(self, trials: Sequence[Trial], modes: Sequence[bool]) -> None:
        for trial, crowded in itertools.product(trials, modes):
            if self._bench.spent < 1 and trial in self._handicaps and self._sample(trial, crowded):
                trial.rest()

    def _seconds(self, trial: Trial) -> float:
        forecast = trial.forecast()
        return forecast.latency if self._hint == "latency" else max(forecast.loads.values())

    def _cost(self, trial: Trial) -> float:
        return self._seconds(trial) * self._handicaps[trial]

    def _within(self, factor: float) -> list[Trial]:
        """Best first."""
        ranked = sorted(self._handicaps, key=self._cost)
        return [trial for trial in ranked if self._cost(trial) <= factor * self._cost(ranked[0])]

    def _release_beyond(self, factor: float) -> None:
        for trial in self._handicaps.keys() - self._within(factor):
            trial.release()

    def report(self, winner: Trial | None) -> list[str]:
        how = "for a lone request" if self._hint == "latency" else "per request under load"
        ranked = sorted(self._handicaps, key=lambda trial: (trial is not winner, self._seconds(trial)))
        times = "; ".join(f"{trial.label}: {duration(self._seconds(trial))}" for trial in ranked)
        headline = (
            f"measured {how}, {times}" if winner else "nothing could be measured, so the list's order decided"
        )
        return [headline, *(f"{label} {why}" for label, why in self._dropped.items())]
