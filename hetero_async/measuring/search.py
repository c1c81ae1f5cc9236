"""Which placements are tried, and in what order."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from functools import partial

from attrs import evolve

from ..compiling.devices import HostedDevices
from ..errors import InputError
from ..graph.node import Value
from ..planning.candidates import Candidates
from ..planning.costs import resource_of
from ..planning.device_list import PYTHON
from ..planning.measured import assign
from ..planning.placement import Placement
from ..planning.plan import Forecast, Plan
from ..planning.planner import Planner
from ..planning.segments import branch_cuts, segments_of
from ..scheduling.costs import HOP_SECONDS
from .examples import MOST_TIMED, Example, evenly
from .harness import FunctionError, Harness, RunError
from .ranking import ALONE, CLOSE, Ranking
from .reference import Disagreement, Reference
from .survey import Survey
from .trial import Trial

# Shares of the time budget after which a step is no longer begun.
_EXAMPLES_END, _OUTSIDERS_END, _SCREENING_ENDS, _MIXING_ENDS, _SURVEY_ENDS = 0.3, 0.4, 0.7, 0.7, 0.8
_SURVEY_SHARE = 0.3

_PASS_SECONDS = 0.15
_SEGMENTS_PER_RESOURCE, _MOST_SEGMENTS = 6, 256
_TINY = 10 * HOP_SECONDS
"""A model that takes no longer gains nothing from a second device on the same cores."""
_LATER_HANDICAP, _SWITCH_HANDICAP, _REPLICAS_HANDICAP = 1.01, 1.05, 1.08
_STAGE_HANDICAP, _HANDICAPPED_STAGES = 0.015, 6
"""In a near tie the order of the list wins, then fewer stages, then one copy of the weights."""
_STAGE_TOLLS = (0.1, 0.01)
"""A search with free stages would follow the noise in the segments' times, so a frugal one is tried first."""


def measure(
    planner: Planner,
    devices: HostedDevices,
    examples_for: Callable[[Plan], Sequence[Example]],
    is_stopped: Callable[[], bool] | None = None,
) -> Plan:
    """`is_stopped` is given for a model that is serving already, by the order of the list."""
    candidates = Candidates(planner)
    by_priority = planner.plan(candidates.by_priority)
    examples = examples_for(by_priority)
    if not by_priority.stages:
        return by_priority
    with closing(Harness(devices, planner.options, is_stopped)) as harness:
        handicap = _SWITCH_HANDICAP if is_stopped else _LATER_HANDICAP
        ranking = _Search(planner, candidates, by_priority, harness, examples, handicap).run()
        if planner.options.tolerance and ranking.within(1):
            from .precisions import Precisions

            Precisions(harness, ranking, examples, planner.options.tolerance).enter_all()
        ranking.race()
        return ranking.best_plan(by_priority)


class _Search:
    def __init__(
        self,
        planner: Planner,
        candidates: Candidates,
        by_priority: Plan,
        harness: Harness,
        examples: Sequence[Example],
        handicap: float,
    ) -> None:
        self._planner, self._candidates, self._harness = planner, candidates, harness
        self._by_priority, self._handicap, self._hint = by_priority, handicap, planner.options.performance_hint
        self._examples, self._timed = evenly(examples, MOST_TIMED), list[Example]()
        self._reference, self._ranking = Reference(harness), Ranking(harness, self._timed)
        self._trials: dict[Hashable, Trial] = {}
        self._placements: dict[Trial, Placement] = {}
        self._failures: dict[Trial, Exception | None] = {}
        self._standard = ""
        self._sound: list[str] = []
        """The listed devices that a mixed placement may use."""

    def run(self) -> Ranking:
        if self._set_standard():
            self._screen()
            if self._hint != "latency":
                self._replicate()
                self._narrow()
            self._mix()
        return self._ranking

    def _trial(self, placement: Placement, cuts: Collection[Value] = ()) -> Trial:
        """The earlier one, if this placement has come up before."""
        if (key := (tuple(placement.devices.values()), frozenset(cuts))) not in self._trials:
            is_plain = placement.devices == self._candidates.by_priority.devices and not cuts
            plan = self._by_priority if is_plain else self._planner.plan(placement, cuts)
            used = [name for name in self._candidates.used(placement) if name != PYTHON] or [PYTHON]
            label = used[0] if len(used) == 1 else f"{' and '.join(used)} in {len(plan.stages)} stages"
            trial = self._trials[key] = Trial(label, plan, self._harness)
            self._placements[trial] = placement
        return self._trials[key]

    def _failure(self, trial: Trial) -> Exception | None:
        """What is wrong with it, unless each stage agrees with the reference."""
        if trial not in self._failures:
            try:
                runs = {}
                for example in self._examples.copy():
                    runs[example] = trial.run(example)
                    if not self._standard and self._harness.spent > _EXAMPLES_END:
                        del self._examples[len(runs) :]
                        break
                for stage in next(iter(runs.values())):
                    self._reference.check(stage, {example: each[stage] for example, each in runs.items()})
                self._failures[trial] = None
            except Exception as error:
                self._failures[trial] = error
                trial.release()
        return self._failures[trial]

    def _set_standard(self) -> bool:
        """Runs the examples on a trusted device or, if it fails at them, as the list would place the model."""
        candidates, failure = self._candidates, None
        has_choice = len(self._planner.devices.names) > 1 and any(map(candidates.is_free, candidates.nodes))
        trusted = candidates.favouring(candidates.reference_device) if has_choice else None
        for placement in filter(None, (trusted, candidates.by_priority)):
            trial = self._trial(placement)
            if isinstance(failure := self._failure(trial), Disagreement | None):  # a wrong one is dropped later
                affordable = int(len(self._examples) * _PASS_SECONDS / max(trial.first_seconds, 1e-6))
                self._timed += evenly(self._examples, max(1, affordable))
                self._standard = trial.label
                if candidates.reference_device not in self._planner.devices.names and placement is trusted:
                    trial.release()
                return True
            if isinstance(failure, FunctionError):
                break
        if isinstance(failure, RunError) and self._harness.spent < 1:
            raise InputError(f"the model fails on example_inputs: {failure}") from failure.__cause__
        self._ranking.drop(trial.label, failure)
        return False

    def _enter(self, trial: Trial, handicap: float) -> None:
        if failure := self._failure(trial):
            self._ranking.drop(trial.label, failure)
        elif trial not in self._ranking:
            self._ranking.enter(trial, handicap)

    def _screen(self) -> None:
        """Each listed device gets as much of the model as it can take."""
        candidates, devices = self._candidates, self._planner.devices
        self._enter(first := self._trial(candidates.by_priority), 1.0)
        for name in devices.names if any(map(candidates.is_free, candidates.nodes)) else ():
            is_known = name == self._standard or [name] == candidates.used(candidates.by_priority)
            # The list is in order of promise, so the first two devices on the cores deserve most of the time.
            is_outsider = sum(not self._is_accelerator(each) for each in self._sound) >= 2
            is_late = self._harness.spent > (_OUTSIDERS_END if is_outsider else _SCREENING_ENDS)
            if (is_late and self._ranking.within(1) and not is_known) or (
                self._harness.spent >= 1 and not is_known
            ):
                self._ranking.drop(name, None)
            elif devices.get(name) and (placement := candidates.favouring(name)):
                if (trial := self._trial(placement)) is not first:
                    self._enter(trial, self._handicap)
                if not isinstance(self._failures[trial], Disagreement):
                    self._sound.append(name)

    def _devices_within(self, factor: float) -> list[str]:
        """The sound devices that such candidates use, those of the best first."""
        placements = (self._placements[trial] for trial in self._ranking.within(factor))
        used = (name for placement in placements for name in self._candidates.used(placement))
        return [name for name in dict.fromkeys(used) if name in self._sound]

    def _is_accelerator(self, name: str) -> bool:
        return self._planner.devices[name].streams is not None

    def _replicate(self) -> None:
        """An accelerator's equals are those that did about as well when they had the model to themselves."""
        equals = list(filter(self._is_accelerator, self._devices_within(CLOSE)))
        if len(equals) < 2 or self._planner.options.streams is not None or self._harness.spent > _MIXING_ENDS:
            return
        best = self._placements[self._ranking.within(1)[0]]
        if placement := self._candidates.replicated(best, equals[0], equals):
            self._enter(self._trial(placement), self._handicap * _REPLICAS_HANDICAP)

    def _narrow(self) -> None:
        """Try one stream if many callers are served no quicker than one, as when their runs outgrow the cache."""
        ranking = self._ranking
        for trial in ranking.within(CLOSE) if self._planner.options.streams is None else ():
            on_cores = [
                name for name in trial.plan.used_devices if name != PYTHON and not self._is_accelerator(name)
            ]
            is_slower = ranking.seconds(trial, ranking.main_load) > ranking.seconds(trial, ALONE) * _SWITCH_HANDICAP
            if on_cores and is_slower and self._harness.spent < _MIXING_ENDS:
                plan = evolve(trial.plan, forecast=Forecast((), (), 0.0, {}, dict.fromkeys(on_cores, 1)))
                narrow = Trial(f"{trial.label} on one stream", plan, self._harness)
                self._placements[narrow] = self._placements[trial]
                ranking.enter(narrow, _SWITCH_HANDICAP)

    def _worth_mixing(self) -> list[str]:
        """Every accelerator, the best device on the cores, and others there if they come near the best plan."""
        accelerators = list(filter(self._is_accelerator, self._sound))
        on_cores = [name for name in self._devices_within(math.inf) if name not in accelerators]
        is_tiny = all(trial.seconds(1) < _TINY for trial in self._ranking.within(1))
        rivals = [] if is_tiny or self._planner.options.tolerance else self._devices_within(CLOSE)
        return [name for name in self._sound if name in (*accelerators, *on_cores[:1], *rivals)]

    def _mix(self) -> None:
        """Times the model in segments, and tries the placement that those times say is best."""
        candidates, harness, names = self._candidates, self._harness, self._worth_mixing()
        if len(names) < 2 or harness.spent > _MIXING_ENDS:
            return
        resources = {name: resource_of(name, harness.devices[name]) for name in names}
        choices = partial(candidates.choices, among=names)
        segments = segments_of(candidates.nodes, choices, _SEGMENTS_PER_RESOURCE * len({*resources.values()}))
        if not 1 < len(segments) <= _MOST_SEGMENTS:
            return
        survey = Survey(self._planner, segments, harness, self._timed[len(self._timed) // 2])
        pieces, for_latency = (
            survey.pieces(until=min(_SURVEY_ENDS, harness.spent + _SURVEY_SHARE)),
            self._hint == "latency",
        )
        for toll in _STAGE_TOLLS if pieces else ():
            if harness.spent < 1 and (chosen := assign(pieces, survey.sites, for_latency=for_latency, toll=toll)):
                moves = {node: name for part, name in zip(segments, chosen, strict=True) for node in part.nodes}
                cuts = (
                    branch_cuts(segments, [survey.sites[name].resource for name in chosen]) if for_latency else []
                )
                trial = self._trial(candidates.moved(moves), cuts)
                stages = min(len(trial.plan.stages), _HANDICAPPED_STAGES)
                self._enter(trial, self._handicap + _STAGE_HANDICAP * stages)
