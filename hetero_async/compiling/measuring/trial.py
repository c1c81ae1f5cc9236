"""One candidate plan, compiled, checked and timed stage by stage."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ...planning.costs import CORES, StageCost, latency, loads, resource_of
from ...planning.legs import runs_user_code
from ...planning.memory import memory_limit
from ...planning.placement import Placement
from ...planning.plan import Forecast, Leg, Plan, StagePlan
from ..variant import Variant
from .bench import Arrangement, Bench, Job
from .reference import Reference, Run

_SAMPLE_SECONDS = 0.04
_BATCH_SIZES = (4, 16, 64)
_LONGEST_BATCH = 0.5
_WORTHWHILE = 0.95


class Trial:
    def __init__(self, label: str, placement: Placement, plan: Plan, bench: Bench, reference: Reference) -> None:
        self.label, self.placement, self.plan = label, placement, plan
        self._bench, self._reference = bench, reference
        self._stages = [stage for stage in plan.stages if not runs_user_code(stage)]
        self._legs = {index: leg for leg in plan.legs for index in leg.stages}
        self._builds: dict[tuple[int, int, bool], Variant] = {}
        self._feeds: dict[tuple[int, int], dict[int, list[Any]]] = defaultdict(dict)
        """By stage and batch size, then by example."""
        self._batch = [1] * len(plan.stages)
        self._least: dict[tuple[int, Arrangement, int], float] = {}
        """By stage, arrangement and batch size. Noise only adds time, so the quickest sample counts."""
        self._is_crowded = bench.options.performance_hint != "latency"
        self._is_verified = False
        self._failure: Exception | None = None
        self.first_seconds = 0.0
        """How long the first runs took together."""

    def verify(self) -> Exception | None:
        """Compiles it, once. Returns what is wrong, unless each stage agrees with the reference."""
        if not self._is_verified:
            self._is_verified = True
            try:
                self._run_examples()
            except Exception as error:
                self.reject(error)
        return self._failure

    def reject(self, failure: Exception) -> None:
        self._failure = failure
        self.release()

    def _run_examples(self) -> None:
        plan, reference = self.plan, self._reference
        runs: dict[StagePlan, dict[int, Run]] = defaultdict(dict)
        for example, values in enumerate(reference.examples):
            blobs = {port.name: value for port, value in zip(plan.inputs, values, strict=True)}
            for stage in plan.stages:
                inputs = [blobs[blob] for blob in stage.reads]
                if runs_user_code(stage):
                    blobs.update(zip(stage.writes, reference.call_user(stage, example, inputs), strict=True))
                else:
                    self._step(stage, self._build(stage, self._is_crowded), blobs, example, 1)
                    runs[stage][example] = Run(inputs, [blobs[blob] for blob in stage.writes])
            reference.has_run(example)
        for stage, by_example in runs.items():
            reference.check(stage, by_example)

    def _step(self, stage: StagePlan, build: Variant, blobs: dict[str, Any], example: int, batch: int) -> None:
        inputs, start = [blobs[blob] for blob in stage.reads], perf_counter()
        self._feeds[stage.index, batch][example] = inputs
        blobs.update(zip(stage.writes, self._bench.first_run(partial(build.call, inputs), batch), strict=True))
        self.first_seconds += perf_counter() - start

    def _build(self, stage: StagePlan, crowded: bool, batch: int = 1) -> Variant:
        leg = self._legs[stage.index]
        lifted = leg.batching.lifted if leg.batching and batch > 1 else None
        threads = self._bench.arrangement(stage.device, crowded=crowded).threads
        key = stage.index, threads, lifted is not None
        if key not in self._builds:
            model = lifted[leg.stages.index(stage.index)] if lifted else stage.model
            self._builds[key] = self._bench.build(stage.device, model, threads)
        return self._builds[key]

    def _time(self, batches: Mapping[StagePlan, int], crowded: bool) -> None:
        """The stages that share a resource are sampled together, and a sample counts whole or not at all."""
        bench, groups = self._bench, defaultdict(list)
        for stage in batches:
            resource = resource_of(stage.device, bench.devices[stage.device])
            groups[resource, bench.arrangement(stage.device, crowded=crowded)].append(stage)
        for (_, arrangement), stages in groups.items():
            jobs = [self._job(stage, crowded, batches[stage]) for stage in stages]
            keys = [(stage.index, arrangement, batches[stage]) for stage in stages]
            warm_for = 0.0 if keys[0] in self._least else bench.warm_up_seconds(stages[0].device)
            sample = bench.seconds(jobs, arrangement.streams, _SAMPLE_SECONDS / len(groups), warm_for)
            if sum(sample) < sum(self._least.get(key, math.inf) for key in keys):
                self._least.update(zip(keys, sample, strict=True))

    def _job(self, stage: StagePlan, crowded: bool, batch: int) -> Job:
        feeds = self._feeds[stage.index, batch]
        return Job(self._build(stage, crowded, batch), [feeds[example] for example in self._reference.timed], batch)

    def sample(self, *, crowded: bool) -> None:
        self._time({stage: self._batch[stage.index] if crowded else 1 for stage in self._stages}, crowded)

    def try_batches(self) -> None:
        """Ever larger ones, for as long as they pay. The runtime will do the same with real traffic."""
        most = self._bench.options.max_batch_size
        for leg in self.plan.legs:
            stages = [self.plan.stages[index] for index in leg.stages]
            if leg.batching is None or runs_user_code(stages[0]):
                continue
            for batch in sorted({min(size, most or size) for size in _BATCH_SIZES}):
                current = self._batch[leg.stages[0]]
                streams = self._bench.arrangement(stages[0].device, crowded=True).streams
                expected = self._total(stages, current) * batch * streams * len(self._reference.timed)
                if expected > min(_LONGEST_BATCH, self._bench.seconds_left / 10) or not self._pays(leg, batch):
                    break
                for index in leg.stages:
                    self._batch[index] = batch
        self.rest()

    def _total(self, stages: Sequence[StagePlan], batch: int) -> float:
        return sum(self._crowded(stage, batch) for stage in stages)

    def _pays(self, leg: Leg, batch: int) -> bool:
        """Also False if a device fails at it, as one that takes only fixed shapes does."""
        stages = [self.plan.stages[index] for index in leg.stages]
        axes = leg.batching.axes if leg.batching else {}
        try:
            for example in self._reference.timed:
                blobs = {
                    blob: value if axes[blob] is None else np.concatenate([value] * batch, axes[blob])
                    for stage in stages
                    for blob, value in zip(stage.reads, self._feeds[stage.index, 1][example], strict=True)
                    if blob in leg.reads
                }
                for stage in stages:
                    self._step(stage, self._build(stage, True, batch), blobs, example, batch)
            current, start = self._batch[leg.stages[0]], perf_counter()
            self._time(dict.fromkeys(stages, batch), True)
            if perf_counter() - start < self._bench.seconds_left / 30:  # in turns, in case it met a spell of noise
                for size in (current, batch):
                    self._time(dict.fromkeys(stages, size), True)
        except Exception:
            return False
        return self._total(stages, batch) < self._total(stages, current) * _WORTHWHILE

    def _seconds(self, stage: StagePlan, crowded: bool, batch: int) -> float | None:
        return self._least.get((stage.index, self._bench.arrangement(stage.device, crowded=crowded), batch))

    def _crowded(self, stage: StagePlan, batch: int) -> float:
        return (self._seconds(stage, True, batch) or 0.0) + self._handover(batch)

    def _handover(self, batch: int) -> float:
        """Per request. The callers are spread over the stages, so a long plan seldom fills its batches."""
        return self._bench.handover / max(1, min(batch, _BATCH_SIZES[-1] / len(self.plan.stages)))

    def _costs(self) -> list[StageCost]:
        costs, bench, narrowed = [], self._bench, self._better_on_one_stream()
        for stage in self.plan.stages:
            if runs_user_code(stage):
                calls = [self._reference.user_calls[stage.nodes[0], example] for example in self._reference.timed]
                wall = statistics.median(call.seconds for call in calls) + bench.handover
                costs.append(StageCost(CORES, wall, statistics.median(call.core_seconds for call in calls)))
                continue
            crowded = self._crowded(stage, self._batch[stage.index])
            streams = bench.arrangement(stage.device, crowded=True).streams
            alone = self._seconds(stage, False, 1) or (self._seconds(stage, True, 1) or 0.0) * streams
            alone += bench.handover
            resource = resource_of(stage.device, bench.devices[stage.device])
            on_host = 0.0 if resource == CORES else self._handover(self._batch[stage.index])
            costs.append(StageCost(resource, alone, alone if stage.device in narrowed else crowded, on_host))
        return costs

    def _better_on_one_stream(self) -> set[str]:
        """Devices on the cores that serve a crowd quicker one call at a time, as when several outgrow the cache."""
        gains: dict[str, float] = defaultdict(float)
        for stage in self._stages if self._is_crowded and self._bench.options.streams is None else ():
            if self._bench.devices[stage.device].streams is None:
                alone = (self._seconds(stage, False, 1) or math.inf) + self._bench.handover
                gains[stage.device] += self._crowded(stage, self._batch[stage.index]) * _WORTHWHILE**2 - alone
        return {device for device, gain in gains.items() if gain > 0}

    def forecast(self) -> Forecast:
        costs = self._costs()
        return Forecast(
            tuple(cost.alone for cost in costs),
            tuple(self._batch),
            latency(self.plan, costs),
            loads(costs) if self._is_crowded else {},
            dict.fromkeys(sorted(self._better_on_one_stream()), 1),
        )

    def rest(self) -> None:
        """A device with a memory limit may have no room for two candidates at once."""
        if any(memory_limit(self._bench.devices, name) < math.inf for name in self.plan.used_devices):
            self.release()

    def release(self) -> None:
        """Frees the devices' memory. What has been measured stays."""
        self._builds.clear()
