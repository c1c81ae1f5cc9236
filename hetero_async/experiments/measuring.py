"""The one procedure under `benchmark`, `sweep` and the command: compile, warm up, apply load, and sum up."""

import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from attrs import evolve

from ..api.awaiting import in_thread
from ..api.compiled import CompiledModel
from ..config import Options
from ..core import Core
from ..errors import ConfigError, HeteroError, InputError
from ..graph.model import Model
from ..inventing import blaming_invention, invent_for, listed
from ..measuring.bottleneck import name_bottleneck
from ..measuring.load import Load, Progress, Traffic
from ..planning.plan import Plan
from ..scheduling.statistics import Statistics
from .results import LOAD_AXES, BenchmarkResult, Failure, SweepResult

_log = logging.getLogger("hetero_async")

_LISTS_OF_NAMES = ("cuts", "device_priorities")


class Experiment:
    """What it has measured stays in `results`, even if it is cancelled."""

    def __init__(self, samples: Sequence[Any], load: Load, progress: Progress | None = None) -> None:
        self.results: list[BenchmarkResult] = []
        self.failures: list[Failure] = []
        self.compile_seconds = 0.0
        self._samples, self._load, self._progress = samples, load, progress
        self._steps = 1
        self._invented: dict[str, Any] = {}

    async def measure(self, compiled: CompiledModel, settings: Mapping[str, Any]) -> BenchmarkResult:
        if self._samples[0] is None:
            self._invented = await in_thread(partial(invent_for, compiled.parts.plan))
            self._samples = [self._invented]
        with blaming_invention(self._invented, "inputs= or samples="):
            return await self._measure(compiled, settings)

    async def _measure(self, compiled: CompiledModel, settings: Mapping[str, Any]) -> BenchmarkResult:
        load = evolve(self._load, **{axis: settings[axis] for axis in LOAD_AXES if axis in settings})
        samples = [_ready(compiled, sample) for sample in self._samples]
        if load.warmup:
            await compiled.warm_up(samples[0])
            await Traffic.on(compiled, samples, evolve(load, duration=load.warmup, iterations=None)).run()
        traffic = Traffic.on(compiled, samples, load)
        recorder = compiled.recorder()

        def outcome() -> BenchmarkResult:
            return evolve(
                _result(compiled, recorder.statistics(), traffic, load, settings), invented=listed(self._invented)
            )

        try:
            await traffic.run(self._report)
        except BaseException as error:
            if traffic.latencies.count and not isinstance(error, Exception):
                self.results.append(evolve(outcome(), unserved=0))
            raise
        self.results.append(result := outcome())
        _log.info("measured %.1f requests/s with %s", result.throughput, settings)
        return result

    def _report(self, share: float, calls: int) -> None:
        if self._progress:
            self._progress((len(self.results) + len(self.failures) + share) / self._steps, calls)

    async def sweep(
        self,
        core: Core,
        model: Model | Plan,
        settings: Mapping[str, Any],
        inspect: Callable[[CompiledModel], object] = lambda compiled: None,
    ) -> SweepResult:
        """Every combination of the settings that are lists. `inspect` sees each model after its measurements."""
        axes = {name: values for name, value in settings.items() if (values := axis_of(name, value)) is not None}
        fixed = {name: value for name, value in settings.items() if name not in axes}
        self._load = evolve(self._load, **{axis: fixed.pop(axis) for axis in LOAD_AXES if axis in fixed})
        loads = list(_combinations({name: axes.pop(name) for name in LOAD_AXES if name in axes}))
        builds = list(_combinations(axes))
        self._steps = len(builds) * len(loads)
        for build, load in itertools.product(builds, loads):  # a mistake should not show only after minutes
            Options().updated({name: value for name, value in (fixed | build).items() if name != "devices"})
            evolve(self._load, **load)
        for build in builds:
            remaining = [build | load for load in loads]
            options, start = fixed | build, perf_counter()
            try:
                with await core.compile_model_async(model, options.pop("devices", None), options) as compiled:
                    self.compile_seconds += perf_counter() - start
                    while remaining:
                        await self.measure(compiled, remaining[0])
                        del remaining[0]
                    inspect(compiled)
            except HeteroError as error:
                if isinstance(error, InputError) or not remaining:
                    raise
                self.failures += [Failure(each, error) for each in remaining]
        if not self.results:
            raise self.failures[0].error
        return SweepResult(self.results, self.failures)


def axis_of(name: str, value: Any) -> list[Any] | None:
    """The values to sweep, if a setting has several."""
    if name == "example_inputs" or not isinstance(value, list | tuple | range | np.ndarray):
        return None
    values = value.tolist() if isinstance(value, np.ndarray) else list(value)
    if name in _LISTS_OF_NAMES and all(isinstance(each, str) for each in values):
        return None
    if not values:
        raise ConfigError(f"{name} is an empty list, which leaves nothing to measure")
    return list(values)


def _combinations(axes: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _ready(compiled: CompiledModel, inputs: Any) -> dict[str, Any]:
    """Checked and converted once, so that neither is timed."""
    values = compiled.parts.reader.read(inputs)
    return {port.name: value for port, value in zip(compiled.inputs, values, strict=True)}


def _result(
    compiled: CompiledModel, statistics: Statistics, traffic: Traffic, load: Load, settings: Mapping[str, Any]
) -> BenchmarkResult:
    stages = statistics.stages
    pools = [None if stage.is_async else stage.workers.pool for stage in compiled.parts.dispatcher.stages]
    lag = traffic.lags.summary()
    return BenchmarkResult(
        model=compiled.plan.name,
        callers=traffic.callers,
        rate=load.rate and float(load.rate),
        count=traffic.latencies.count,
        seconds=traffic.seconds,
        rejected=traffic.rejected,
        unserved=traffic.unserved,
        latency=traffic.latencies.summary(),
        loop_lag=lag,
        stages=stages,
        bottleneck=name_bottleneck(
            stages, pools, traffic.loop_seconds / traffic.seconds, 0 if load.blocking else lag.p50
        ),
        settings=settings,
    )
