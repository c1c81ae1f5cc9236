"""The candidates that have been timed, and which of them is best at each load."""

import math
import statistics
from collections.abc import Sequence

from attrs import evolve

from ..compiling.hosts import REFERENCE
from ..errors import ConfigError
from ..planning.describing import counted, duration
from ..planning.plan import Plan
from .examples import Example
from .harness import Harness
from .reference import Disagreement
from .trial import Trial

Levels = tuple[int, ...]
"""The numbers of callers that make up a load."""

ALONE: Levels = (1,)

HOPELESS, CLOSE = 3.0, 1.3
"""In multiples of the best time. A candidate must be within the first to be timed with many callers, and within
the second to be timed again."""
_FEW, _MANY, _CROWD_SECONDS = 4, 64, 0.2
_ROUNDS = 10
_SECOND_PLAN_GAIN = 1.03
"""A plan of its own for a lone caller takes memory, so it must gain something."""


class Ranking:
    def __init__(self, harness: Harness, examples: Sequence[Example]) -> None:
        self._harness, self._examples = harness, examples
        self._handicaps: dict[Trial, float] = {}
        self._outside: list[Trial] = []
        """Those whose error is beyond the tolerance. They are timed only to be shown."""
        self.notes: list[str] = []
        self._dropped: dict[str, str] = {}
        self._crowd: Levels = ()

    @property
    def main_load(self) -> Levels:
        return self._crowd or ALONE

    @property
    def _loads(self) -> list[Levels]:
        return (
            [ALONE, self._crowd] if self._crowd and not self._harness.options.performance_hint else [self.main_load]
        )

    def __contains__(self, trial: Trial) -> bool:
        return trial in self._handicaps

    def drop(self, label: str, failure: BaseException | None) -> None:
        for error in (failure, failure and failure.__cause__):
            if isinstance(error, ConfigError):
                raise error
        if isinstance(failure, Disagreement):
            self._dropped[label] = f"was dropped, as it disagrees with {REFERENCE}: {failure}"
        elif failure is None or self._harness.spent >= 1:
            self._dropped[label] = "was left out, as measure_seconds did not leave time for it"
        else:
            self._dropped[label] = f"was dropped, as it failed: {failure}"

    def enter(self, trial: Trial, handicap: float) -> bool:
        """False if it is dropped. A GPU that is slow for one call may yet be best for many."""
        self._handicaps[trial] = handicap
        if not self._sample(trial, ALONE):
            return False
        if not self._crowd and self._harness.options.performance_hint != "latency":
            many = min(_MANY, int(_CROWD_SECONDS / trial.seconds(1)))
            self._crowd = (_FEW, many) if many >= 4 * _FEW else (_FEW,)
        on_cores = all(self._harness.devices[name].streams is None for name in trial.plan.used_devices)
        if not on_cores or trial in self.within(HOPELESS, ALONE):
            self._sample(trial, self._crowd)
        trial.rest()
        self._release_beyond(HOPELESS)
        return trial in self

    def show_only(self, trial: Trial) -> None:
        if self.enter(trial, math.inf):
            self._outside.append(trial)
            del self._handicaps[trial]
        trial.release()

    def _sample(self, trial: Trial, load: Levels) -> bool:
        """False if it is dropped: what ran once may yet fail on several streams, or when compiled another way."""
        try:
            for callers in load:
                trial.sample(callers, self._examples)
        except Exception as error:
            if self._harness.spent < 1 or trial.seconds(1) == math.inf:
                self.drop(trial.label, error)
                del self._handicaps[trial]
                trial.release()
        return trial in self

    def seconds(self, trial: Trial, load: Levels) -> float:
        return math.exp(statistics.fmean(math.log(trial.seconds(callers)) for callers in load))

    def _cost(self, trial: Trial, load: Levels) -> float:
        return self.seconds(trial, load) * self._handicaps[trial]

    def within(self, factor: float, load: Levels | None = None) -> list[Trial]:
        """Best first. If there was no time to try many callers, the time of a lone call decides."""
        load = load or self.main_load
        if all(self.seconds(trial, load) == math.inf for trial in self._handicaps):
            load = ALONE
        ranked = sorted(self._handicaps, key=lambda trial: self._cost(trial, load))
        least = min((self.seconds(trial, load) for trial in ranked), default=0.0)
        return [trial for trial in ranked if trial is ranked[0] or self.seconds(trial, load) <= factor * least]

    def _release_beyond(self, factor: float) -> None:
        for trial in self._handicaps.keys() - {each for load in self._loads for each in self.within(factor, load)}:
            trial.release()

    def race(self) -> None:
        """In turns, so that a spell of noise cannot favour one. Each round asks for a closer time."""
        for number in range(_ROUNDS):
            factor = 1 + (CLOSE - 1) * 2 / (number + 1)
            rivals = {load: each for load in self._loads if len(each := self.within(factor, load)) > 1}
            for load, trials in rivals.items():
                for trial in trials:
                    if self._harness.spent < 1 and trial in self and self._sample(trial, load):
                        trial.rest()

    def best_plan(self, fallback: Plan) -> Plan:
        """With a second plan for lone calls, if another candidate is better at those."""
        plan = fallback
        if self._handicaps:
            main, lone = self.within(1)[0], self.within(1, self._loads[0])[0]
            is_apart = self._cost(lone, ALONE) * _SECOND_PLAN_GAIN < self._cost(main, ALONE)
            if (
                is_apart
                and self._cost(lone, self.main_load) <= self._cost(main, self.main_load) * _SECOND_PLAN_GAIN
            ):
                main = lone
            plan = evolve(main.plan, forecast=main.forecast(self.main_load[-1]))
            if is_apart and lone is not main and main.can_have_company and lone.can_have_company:
                plan = evolve(plan, lone=evolve(lone.plan, forecast=lone.forecast(1), notes=(), options=None))
        return evolve(plan, notes=tuple(dict.fromkeys([*plan.notes, *self._report()])))

    def _report(self) -> list[str]:
        timed = sorted([*self._handicaps, *self._outside], key=lambda trial: self.seconds(trial, self.main_load))
        lines = [f"measured {trial.label}: {self._figures(trial)}" for trial in timed]
        lines = lines if self._handicaps else ["nothing could be measured, so the list's order decided"]
        return [*lines, *(f"{label} {why}" for label, why in self._dropped.items()), *self.notes]

    def _figures(self, trial: Trial) -> str:
        levels = [callers for callers in (*ALONE, *self._crowd) if trial.seconds(callers) < math.inf]
        text = ", ".join(f"{duration(trial.seconds(n))} a call with {counted(n, 'caller')}" for n in levels)
        if trial.error is not None:
            text += f"; error {trial.error:.2g}{', which is beyond the tolerance' * (trial in self._outside)}"
        return text
