"""Candidates that compute with less precision, and how far their answers are from the exact ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from attrs import evolve

from ..compiling.auditing import compile_unchecked
from ..compiling.closeness import relative_error
from ..device import Cancel
from ..errors import InputError
from ..graph.model import Model
from ..graph.node import is_computing
from ..planning.device_list import PRECISION, effective_properties
from ..planning.legs import runs_user_code
from ..planning.plan import Plan, StagePlan
from ..planning.planner import with_legs
from ..quantising import Quantiser
from .examples import Example
from .harness import Harness, RunError
from .ranking import HOPELESS, Ranking
from .replaying import replayable
from .trial import Trial

INT8 = "int8"

_CALIBRATION_ENDS, _SEARCH_ENDS = 0.6, 0.8  # shares of the time budget
_HANDICAP = 1.03
"""In a near tie the exact answer wins."""
_SEARCH_STEPS = 16
"""The share of products that stay in float is found to within one part in this many."""


class Precisions:
    """Every example judges. Only every second one calibrates int8, so that it also meets values that are new."""

    def __init__(self, harness: Harness, ranking: Ranking, examples: Sequence[Example], tolerance: float) -> None:
        self._harness, self._ranking, self._tolerance = harness, ranking, tolerance
        self._calibrating, self._examples = examples[::2] if examples[1:] else (), examples
        self._exact = ranking.within(HOPELESS)
        self._answers: dict[Example, dict[object, Any]] = {}
        self._quantisers: dict[tuple[str, ...], Quantiser] = {}

    def enter_all(self) -> None:
        if self._exact[0].plan.states:
            self._ranking.notes.append("tolerance is not used, since an error in a state grows with every call")
            return
        offers = [(trial, precision) for trial in self._exact for precision in self._offered(trial.plan)]
        if not offers:
            self._ranking.notes.append("tolerance is not used, since no device here is quicker with less precision")
            return
        try:
            self._answers = {example: self._outputs(self._exact[0], example) for example in self._examples}
        except RunError as error:
            if self._harness.spent < 1:
                raise InputError(f"the model fails on example_inputs: {error}") from error.__cause__
            self._ranking.notes.append("tolerance is not used, as measure_seconds did not leave time for it")
            return
        for trial, precision in offers:
            if precision != INT8:
                lower = Trial(
                    f"{trial.label} in {precision}", evolve(trial.plan, precision=precision), self._harness
                )
                self._enter(self._judged(lower))
        quantisable = [trial for trial, precision in offers if precision == INT8]
        if quantisable and not self._calibrating:
            self._ranking.notes.append(
                "int8 was not tried: it needs some examples to calibrate on, and others to be judged on"
            )
        for trial in quantisable if self._calibrating else ():
            try:
                self._search(trial)
            except Exception as error:
                self._ranking.drop(f"{trial.label} in {INT8}", error)

    def _offered(self, plan: Plan) -> Iterator[str]:
        """A precision goes to every device that has the property, so each must offer it and be free to take it."""
        devices, options = self._harness.devices, self._harness.options
        names = {stage.device for stage in plan.stages if not runs_user_code(stage)}
        settable = [name for name in names if PRECISION in devices.properties(name)]

        def takes(name: str, precision: str) -> bool:
            properties = effective_properties(
                name, devices[name], evolve(options, precision=options.precision or precision)
            )
            return precision in devices[name].lower_precisions() and properties[PRECISION] == precision

        for precision in dict.fromkeys(each for name in sorted(names) for each in devices[name].lower_precisions()):
            if precision == INT8 or all(takes(name, precision) for name in settable):
                yield precision

    def _outputs(self, trial: Trial, example: Example) -> dict[object, Any]:
        """The model's own, and what its Python functions would be given."""
        plan, runs = trial.plan, trial.run(example)
        blobs = {
            blob: value
            for stage, run in runs.items()
            for blob, value in zip(stage.writes, run.outputs, strict=True)
        }
        places = [
            ("", plan.sources),
            *((stage.nodes[0], stage.reads) for stage in filter(runs_user_code, plan.stages)),
        ]
        leaving = {source for source in replayable(plan).sources if isinstance(source, str)} & blobs.keys()
        return {
            (reader, position): blobs[blob]
            for reader, read in places
            for position, blob in enumerate(read)
            if isinstance(blob, str) and blob in leaving
        }

    def _judged(self, trial: Trial) -> Trial:
        """Its error is that of the worst output on the worst example. It has none if it fails."""
        try:
            if self._harness.spent >= 1:
                raise InterruptedError
            trial.error = max(
                (
                    relative_error(found, answers[place])
                    for example, answers in self._answers.items()
                    for place, found in self._outputs(trial, example).items()
                    if place in answers
                ),
                default=0.0,
            )
        except Exception as error:
            self._ranking.drop(trial.label, error)
            trial.release()
        return trial

    def _is_within(self, trial: Trial) -> bool:
        return trial.error is not None and trial.error <= self._tolerance

    def _enter(self, trial: Trial) -> None:
        if self._is_within(trial):
            self._ranking.enter(trial, _HANDICAP)
        elif trial.error is not None:
            self._ranking.show_only(trial)

    def _search(self, exact: Trial) -> None:
        """For the fewest products in float that bring the error within the tolerance."""
        if self._harness.spent > _SEARCH_ENDS:
            raise InterruptedError("measure_seconds did not leave time for it")
        quantisers = self._calibrated(exact)
        products = sum(each.products for each in quantisers.values())
        if not products:
            self._ranking.notes.append(
                "int8 was not tried, as the model has no product with weights that could be quantised"
            )
            return
        self._enter(whole := self._judged(self._quantised(exact, quantisers, 0)))
        if whole.error is None or self._is_within(whole):
            return
        too_few, enough, best = 0, products, None
        while enough - too_few > max(1, products // _SEARCH_STEPS) and self._harness.spent < _SEARCH_ENDS:
            middle = (too_few + enough) // 2
            trial = self._judged(self._quantised(exact, quantisers, middle / products))
            if self._is_within(trial):
                enough, best, trial = middle, trial, best or trial
            else:
                too_few = middle
            if trial is not best:
                trial.release()
        if best:
            self._enter(best)

    def _calibrated(self, exact: Trial) -> dict[StagePlan, Quantiser]:
        harness, runs = self._harness, cache(lambda: [exact.run(example) for example in self._calibrating])
        stages = [
            stage
            for stage in exact.plan.stages
            if not runs_user_code(stage) and INT8 in harness.devices[stage.device].lower_precisions()
        ]
        for stage in stages:
            if stage.nodes not in self._quantisers:
                harness.show(f"the ranges of values in stage {stage.index}")
                inputs, compile_piece = (
                    [each[stage].inputs for each in runs()],
                    partial(self._compile, stage.device),
                )
                quantiser = Quantiser(stage.model, inputs, compile_piece, lambda: harness.spent > _CALIBRATION_ENDS)
                self._quantisers[stage.nodes] = quantiser
        return {stage: self._quantisers[stage.nodes] for stage in stages}

    def _compile(self, name: str, model: Model) -> Callable[[Sequence[Any]], Sequence[Any]]:
        variant = compile_unchecked(self._harness.hosts(name), model, self._harness.settings(name, all_cores=True))
        return lambda inputs: variant.call(inputs, Cancel())

    def _quantised(self, exact: Trial, quantisers: dict[StagePlan, Quantiser], share_in_float: float) -> Trial:
        stages, in_float = list(exact.plan.stages), 0
        for stage, quantiser in quantisers.items():
            in_float += (count := round(share_in_float * quantiser.products))
            model = quantiser.quantised(count)
            names = tuple(node.name for node in model.get_ordered_ops() if is_computing(node))
            stages[stage.index] = evolve(stage, model=model, nodes=names)
        plan = with_legs(evolve(exact.plan, stages=tuple(stages)), self._harness.options, self._harness.devices)
        products = sum(each.products for each in quantisers.values())
        label = f"{exact.label} in {INT8}" + f", with {in_float} of {products} products in float" * bool(in_float)
        return Trial(label, evolve(plan, precision=INT8), self._harness)
