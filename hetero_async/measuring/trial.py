"""One candidate plan: compiled as it would be for serving, and timed through its scheduler."""

import inspect
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import anyio
from attrs import evolve

from ..api.assemble import compile_plan, model_of
from ..api.compiled import CompiledModel
from ..compiling.stage import CompiledStage
from ..device import Cancel
from ..planning.caching import has_caches
from ..planning.costs import CORES, resource_of
from ..planning.legs import runs_user_code
from ..planning.memory import memory_limit
from ..planning.plan import Forecast, Plan, StagePlan
from ..scheduling.statistics import StageStatistics
from .bottleneck import sharing_workers, utilisation
from .examples import Example, UserCall
from .harness import FunctionError, Harness, RunError, until_cancelled
from .load import Load, Traffic
from .reference import Run
from .replaying import replayable, replayed_inputs

SAMPLE_SECONDS = 0.1
_CALLS_EACH, _CALLS_MORE = 2, 4
"""The least of a sample, so that filling and draining the stages weigh little."""


class Sample(NamedTuple):
    seconds: float
    """For each call."""
    stages: Sequence[StageStatistics]


class Trial:
    def __init__(self, label: str, plan: Plan, harness: Harness) -> None:
        self.label, self.plan, self._harness = label, plan, harness
        self.error: float | None = None
        """How far it is from the exact answers, if it computes with less precision."""
        self.first_seconds = 0.0
        """How long its stages have taken on the examples."""
        self._samples: dict[int, list[Sample]] = defaultdict(list)
        """By the number of callers."""
        self._compiled: CompiledModel | None = None
        self._warm_for: set[int] = set()
        self._timed: Sequence[Example] = ()
        harness.stack.callback(self.release)

    def _model(self) -> CompiledModel:
        """It is compared with the reference separately, and the winner gets the self-check like any other plan."""
        if self._compiled is None:
            options = evolve(self._harness.options, verify=False, max_queued=None, profiling=False, dump_dir=None)
            compiled = compile_plan(self.plan, self._harness.devices, options)
            self._compiled = model_of(evolve(compiled, plan=replayable(self.plan)), options)
        return self._compiled

    def run(self, example: Example) -> dict[StagePlan, Run]:
        """Each stage in turn. Only here is a user's function called."""
        self._harness.show(self.label)
        stages, runs = self._model().parts.dispatcher.stages, {}
        blobs = {port.name: value for port, value in zip(self.plan.inputs, example.values, strict=True)}
        for stage in stages:
            inputs, is_theirs = [blobs[blob] for blob in stage.plan.reads], runs_user_code(stage.plan)
            call = example.user_calls.get(stage.plan.nodes[0]) if is_theirs else None
            try:
                call = call or self._harness.run(partial(_call, stage, inputs))
            except RunError as error:
                raise (FunctionError if is_theirs else RunError)(*error.args) from error.__cause__
            blobs.update(zip(stage.plan.writes, call.outputs, strict=True))
            if is_theirs:
                example.user_calls[stage.plan.nodes[0]] = call
            else:
                runs[stage.plan] = Run(inputs, call.outputs)
                self.first_seconds += call.seconds
        return runs

    def sample(self, callers: int, examples: Sequence[Example]) -> None:
        self._harness.show(self.label)
        self._timed = examples
        inputs = [replayed_inputs(self.plan, example) for example in examples]
        self._samples[callers].append(
            self._harness.run_async(partial(self._sample, self._model(), callers, inputs))
        )

    async def _sample(self, compiled: CompiledModel, level: int, inputs: Sequence[Any]) -> Sample:
        callers = level if level == 1 else max(level, 2 * compiled.optimal_number_of_infer_requests)

        async def traffic(calls: float) -> float:
            """Whole passes over the examples, since they may differ in size."""
            load = Load(callers=callers, iterations=math.ceil(calls / len(inputs)) * len(inputs))
            await (sent := Traffic.on(compiled, inputs, load)).run()
            return sent.seconds / sent.latencies.count

        if level in self._warm_for:
            expected = self.seconds(level)
        else:
            if level > 1 and not self._warm_for - {1}:
                await compiled.warm_up(inputs[0])
            # The scheduler learns batch sizes from its traffic, and a runner may record a shape when it recurs.
            expected, until = await traffic(callers), perf_counter() + SAMPLE_SECONDS / 2
            while (left := until - perf_counter()) > 0:
                expected = await traffic(max(callers, left / expected))
            self._warm_for.add(level)
        recorder = compiled.recorder()
        seconds = await traffic(max(_CALLS_EACH * callers + _CALLS_MORE * (callers > 1), SAMPLE_SECONDS / expected))
        return Sample(seconds, recorder.statistics().stages)

    def seconds(self, callers: int) -> float:
        """For each call. Noise only adds time, so the quicker half of the samples counts."""
        times = sorted(sample.seconds for sample in self._samples[callers])
        return statistics.fmean(times[: (len(times) + 1) // 2]) if times else math.inf

    def forecast(self, crowd: int) -> Forecast:
        """Python functions count with the times that they took on the examples."""
        harness, plan = self._harness, self.plan
        alone, crowded = (min(self._samples[n] or self._samples[1], key=lambda s: s.seconds) for n in (1, crowd))
        theirs = {
            stage.index: [example.user_calls[stage.nodes[0]] for example in self._timed]
            for stage in filter(runs_user_code, plan.stages)
        }
        waits = {index: statistics.median(call.seconds for call in calls) for index, calls in theirs.items()}
        resources = [
            None if s.index in theirs else resource_of(s.device, harness.devices[s.device]) for s in plan.stages
        ]
        busy = {name: utilisation(stages) for name, stages in sharing_workers(crowded.stages, resources).items()}
        loads = {name: self.seconds(crowd) * share / (max(busy.values()) or 1) for name, share in busy.items()}
        for calls in theirs.values():
            loads[CORES] = loads.get(CORES, 0.0) + statistics.median(call.core_seconds for call in calls)
        return Forecast(
            tuple(waits.get(stage.index, stage.run.mean) for stage in alone.stages),
            tuple(max(1, round(stage.mean_batch_size)) for stage in crowded.stages),
            self.seconds(1) + sum(waits.values()),
            loads if crowd > 1 and self._samples[crowd] else {},
            self.streams,
        )

    @property
    def streams(self) -> Mapping[str, int]:
        return self.plan.forecast.streams if self.plan.forecast else {}

    @property
    def is_short_of_memory(self) -> bool:
        """A device with a memory limit may have no room for two candidates at once."""
        return any(memory_limit(self._harness.devices, name) < math.inf for name in self.plan.used_devices)

    @property
    def can_have_company(self) -> bool:
        """Whether another plan may serve beside it. A delay waits for calls that would take the other plan, and
        a function with workers of its own would run twice as many calls at once as `streams` allows."""
        harness, theirs = self._harness, filter(runs_user_code, self.plan.stages)
        is_shared = all(harness.devices.host(stage.device, stage.index)[0].shares_workers for stage in theirs)
        return is_shared and not (
            self.is_short_of_memory or has_caches(self.plan.states) or harness.options.max_batch_delay
        )

    def rest(self) -> None:
        if self.is_short_of_memory:
            self.release()

    def release(self) -> None:
        """Frees the devices' memory. What has been measured stays."""
        if self._compiled:
            self._compiled.close()
        self._compiled, self._warm_for = None, set()


def _call(stage: CompiledStage, inputs: Sequence[Any], cancel: Cancel) -> UserCall:
    start, core_start = perf_counter(), thread_time()
    outputs = stage.choose(False, False)[1].call(inputs, cancel)
    if inspect.isawaitable(pending := outputs):
        outputs = anyio.run(until_cancelled, lambda: pending, cancel)
    if cancel.requested:
        raise InterruptedError("the time was up")
    on_host = list(map(stage.device.to_host, outputs))
    return UserCall(on_host, perf_counter() - start, thread_time() - core_start)
