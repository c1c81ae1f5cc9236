"""Which candidates are tried, in what order, and which one wins."""

import itertools
from collections.abc import Collection
from contextlib import closing

from attrs import evolve

from ...errors import ConfigError, InputError
from ...graph.node import Value
from ...planning.candidates import Candidates
from ...planning.describing import duration
from ...planning.device_list import PYTHON
from ...planning.measured import assign
from ...planning.placement import Placement
from ...planning.plan import Plan
from ...planning.planner import Planner
from ...planning.segments import branch_cuts, segments_of
from .bench import Bench, RunError
from .examples import evenly, read_examples
from .reference import Disagreement, Reference
from .survey import Survey
from .trial import Trial

# Shares of the time budget after which a step is no longer begun.
_SCREENING_ENDS, _MIXING_ENDS, _SURVEY_ENDS = 0.6, 0.7, 0.75

# How many times the best time a candidate may take and stay in: before batching is tried, and after.
_HOPELESS, _CLOSE = 4.0, 1.3
_ROUNDS = 8
_PASS_SECONDS = 0.15
_SEGMENTS_PER_DEVICE, _MOST_SEGMENTS = 6, 256
_LATENCY_WEIGHT = 0.1
"""With no hint throughput decides, but 1% of it is given up for 10% of latency."""
_LATER_HANDICAP, _MIXED_HANDICAP, _REPLICAS_HANDICAP = 1.01, 1.02, 1.08
"""In a near tie the order of the list wins, then fewer stages, then one copy of the weights."""
_SETTLED = 0.99


def measure(planner: Planner) -> Plan:
    candidates = Candidates(planner)
    by_priority = planner.plan(candidates.by_priority)
    examples = read_examples(planner.options.example_inputs, by_priority)
    if not by_priority.stages:
        return by_priority
    with closing(Bench(planner.devices, planner.options)) as bench:
        contest = _Contest(planner, candidates, by_priority, bench, Reference(planner.model, examples, bench))
        winner = contest.run()
        plan = evolve(winner.plan, forecast=winner.forecast()) if winner else by_priority
        return evolve(plan, notes=tuple(dict.fromkeys([*plan.notes, *contest.report(winner)])))


class _Contest:
    def __init__(
        self, planner: Planner, candidates: Candidates, by_priority: Plan, bench: Bench, reference: Reference
    ) -> None:
        self._planner, self._candidates, self._bench, self._reference = planner, candidates, bench, reference
        self._by_priority = by_priority
        self._hint = planner.options.performance_hint
        self._tried: list[Trial] = []
        self._handicaps: dict[Trial, float] = {}
        """For each trial that agrees with the reference and has been timed."""
        self._dropped: dict[str, str] = {}
        self._standard = ""
        self._sound: list[str] = []
        """The listed devices that a mixed placement may use."""

    def run(self) -> Trial | None:
        if not self._set_standard():
            return None
        self._screen()
        if self._hint != "latency":
            for trial in self._within(_HOPELESS):
                self._bench.show(f"batches on {trial.label}")
                trial.try_batches()
            self._replicate()
        self._mix()
        return self._race()

    def _trial(self, label: str, placement: Placement, cuts: Collection[Value] = ()) -> Trial:
        """The earlier one, if this placement has come up before."""
        for trial in self._tried:
            if trial.placement.devices == placement.devices and not cuts:
                return trial
        is_plain = placement.devices == self._candidates.by_priority.devices and not cuts
        plan = self._by_priority if is_plain else self._planner.plan(placement, cuts)
        self._tried.append(Trial(label, placement, plan, self._bench, self._reference))
        return self._tried[-1]

    def _set_standard(self) -> bool:
        """Runs the examples on the reference device or, if it fails at them, as the list would place the model."""
        candidates, failure = self._candidates, None
        has_choice = len(self._planner.devices.names) > 1 and any(map(candidates.is_free, candidates.nodes))
        trusted = candidates.favouring(candidates.reference_device) if has_choice else None
        for placement in filter(None, (trusted, candidates.by_priority)):
            trial = self._trial(self._label(placement), placement)
            self._bench.show(trial.label)
            if (failure := trial.verify()) is None:
                each = trial.first_seconds / len(self._reference.examples)
                self._reference.timed = evenly(self._reference.timed, max(1, int(_PASS_SECONDS / max(each, 1e-6))))
                self._standard = trial.label
                return True
        if isinstance(failure, RunError) and self._bench.spent < 1:
            raise InputError(f"the model fails on example_inputs: {failure}") from failure.__cause__
        self._drop(trial.label, failure)
        return False

    def _label(self, placement: Placement) -> str:
        return " with ".join(name for name in self._candidates.used(placement) if name != PYTHON) or PYTHON

    def _drop(self, label: str, failure: Exception | None) -> None:
        if isinstance(failure, ConfigError):
            raise failure
        if isinstance(failure, Disagreement):
            self._dropped[label] = f"was dropped, as it disagrees with {self._standard}: {failure}"
        elif failure is None or self._bench.spent >= 1:
            self._dropped[label] = "was not measured within measure_seconds"
        else:
            self._dropped[label] = f"was dropped, as it failed: {failure}"

    def _enter(self, trial: Trial, handicap: float = 1.0) -> bool:
        if trial not in self._handicaps:
            self._bench.show(trial.label)
            if failure := trial.verify():
                self._drop(trial.label, failure)
                return False
            self._handicaps[trial] = handicap
            for _ in range(2 if self._bench.spent < 1 else 1):
                trial.sample(crowded=self._hint != "latency")
            trial.rest()
        return True

    def _screen(self) -> None:
        """Each listed device gets as much of the model as it can take."""
        candidates, devices = self._candidates, self._planner.devices
        self._enter(self._trial(self._label(candidates.by_priority), candidates.by_priority))
        for name in devices.names if any(map(candidates.is_free, candidates.nodes)) else ():
            is_known = name == self._standard or [name] == candidates.used(candidates.by_priority)
            if self._bench.spent > _SCREENING_ENDS and self._handicaps and not is_known:
                self._drop(name, None)
            elif devices.get(name) and (placement := candidates.favouring(name)):
                trial = self._trial(self._label(placement), placement)
                if self._enter(trial, _LATER_HANDICAP) or not isinstance(trial.verify(), Disagreement):
                    self._sound.append(name)
        self._keep(self._within(_HOPELESS))

    def _replicate(self) -> None:
        devices = self._planner.devices
        accelerators = [name for name in self._sound if devices[name].streams is not None]
        if len(accelerators) < 2 or self._planner.options.streams is not None:
            return
        # An accelerator's equals are those that did about as well when they had the model to themselves.
        close = self._within(_CLOSE)
        equals = [name for name in accelerators if any(name in self._candidates.used(t.placement) for t in close)]
        for trial in close[:1]:
            for home in (name for name in self._candidates.used(trial.placement) if name in equals):
                if self._bench.spent < 1 and (
                    placement := self._candidates.replicated(trial.placement, home, equals)
                ):
                    self._enter_late(self._trial(self._label(placement), placement), _REPLICAS_HANDICAP)

    def _mix(self) -> None:
        """Times the model in segments, and tries the placement that those times say is best."""
        candidates, devices, bench = self._candidates, self._planner.devices, self._bench
        close = {name for trial in self._within(2.0) for name in candidates.used(trial.placement)}
        on_cores = [name for name in self._sound if devices[name].streams is None]
        quickest = [
            name for t in self._within(float("inf")) for name in candidates.used(t.placement) if name in on_cores
        ]
        names = [name for name in self._sound if name not in on_cores or name in close or name in quickest[:1]]
        # Devices on the same cores gain from a mixture only what is left after its crossings.
        too_small = set(names) <= set(on_cores) and all(
            self._cost(t) < 10 * bench.handover for t in self._within(1)[:1]
        )
        if len(names) < 2 or bench.spent > _MIXING_ENDS or (too_small and self._handicaps):
            return
        count = _SEGMENTS_PER_DEVICE * (len(names) - max(len(set(names) & set(on_cores)) - 1, 0))
        segments = segments_of(candidates.nodes, lambda node: candidates.choices(node, names), count)
        if not 1 < len(segments) <= _MOST_SEGMENTS:
            return
        survey = Survey(self._planner, segments, bench, self._reference)
        pieces = survey.pieces(until=min(_SURVEY_ENDS, bench.spent + 0.3))
        chosen = assign(pieces, survey.sites, for_latency=self._hint == "latency") if pieces else None
        if chosen and bench.spent < 1:
            placement = candidates.moved(
                {n: name for s, name in zip(segments, chosen, strict=True) for n in s.nodes}
            )
            resources = [survey.sites[name].resource for name in chosen]
            cuts = branch_cuts(segments, resources) if self._hint == "latency" else []
            label = f"a split over {self._label(placement).replace(' with ', ' and ')}"
            self._enter_late(self._trial(label, placement, cuts), _MIXED_HANDICAP)

    def _enter_late(self, trial: Trial, handicap: float) -> None:
        if trial not in self._handicaps and self._enter(trial, handicap) and self._hint != "latency":
            trial.try_batches()

    def _race(self) -> Trial | None:
        """In rounds taken in turn, so that a spell of noise cannot favour one."""
        finalists = self._within(_CLOSE)
        self._keep(finalists)
        modes = (False,) if self._hint == "latency" else (True, False)
        complete, quiet_rounds = False, 0
        for _ in range(_ROUNDS if len(finalists) > 1 else 2):
            before = {trial: self._cost(trial) for trial in finalists}
            for trial, crowded in itertools.product(finalists, modes):
                if self._bench.spent < 1:
                    self._bench.show(trial.label)
                    trial.sample(crowded=crowded)
                    trial.rest()
            complete |= self._bench.spent < 1
            quiet_rounds += all(self._cost(trial) > cost * _SETTLED for trial, cost in before.items())
            if quiet_rounds == 2:
                break
        weight = _LATENCY_WEIGHT if self._hint is None and complete else 0.0
        return min(
            finalists, key=lambda trial: self._cost(trial) * trial.forecast().latency ** weight, default=None
        )

    def _seconds(self, trial: Trial) -> float:
        forecast = trial.forecast()
        return forecast.latency if self._hint == "latency" else max(forecast.loads.values())

    def _cost(self, trial: Trial) -> float:
        return self._seconds(trial) * self._handicaps[trial]

    def _within(self, factor: float) -> list[Trial]:
        """Best first."""
        ranked = sorted(self._handicaps, key=self._cost)
        return [trial for trial in ranked if self._cost(trial) <= factor * self._cost(ranked[0])]

    def _keep(self, kept: Collection[Trial]) -> None:
        for trial in self._tried:
            if trial not in kept:
                trial.release()

    def report(self, winner: Trial | None) -> list[str]:
        how = "for a lone request" if self._hint == "latency" else "per request under load"
        ranked = sorted(self._handicaps, key=lambda trial: (trial is not winner, self._seconds(trial)))
        times = ", ".join(f"{trial.label} {duration(self._seconds(trial))}" for trial in ranked)
        headline = (
            f"measured {how}: {times}" if winner else "nothing could be measured, so the list's order decided"
        )
        return [headline, *(f"{label} {why}" for label, why in self._dropped.items())]
