"""Timing each segment on each device that may run it, and what it costs to reach those devices.

These times only suggest where to split. The split is then timed whole, like any other candidate.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from ..compiling.auditing import compile_unchecked
from ..device import Cancel
from ..graph.arrays import size_of
from ..graph.model import Model
from ..graph.node import Parameter, Value
from ..graph.python_op import calls_function
from ..graph.types import TensorType
from ..planning.costs import resource_of, weights_of
from ..planning.device_list import PYTHON
from ..planning.measured import CALLER, Piece, Site
from ..planning.memory import memory_limit
from ..planning.planner import Planner
from ..planning.segments import Segment, owners
from ..planning.subgraph import Subgraph
from ..scheduling.costs import HOP_SECONDS
from .examples import Example
from .harness import Harness

_RUNS, _LEAST_SECONDS = 4, 0.002
"""A runner may record a shape, or capture a CUDA graph, when it meets it for the second time."""
_PROBE_BYTES = 1 << 20


class Survey:
    """On one example. A time that there is no budget left for is guessed from the device's other segments."""

    def __init__(self, planner: Planner, segments: Sequence[Segment], harness: Harness, example: Example) -> None:
        self._planner, self._segments, self._harness, self._example = planner, segments, harness, example
        self._owner = owners(segments)
        self._is_crowded = harness.options.performance_hint != "latency"
        self.sites = {name: self._site(name) for name in dict.fromkeys(d for s in segments for d in s.devices)}

    def _timed(self, name: str, model: Model, inputs: Sequence[Any]) -> tuple[float, Sequence[Any]]:
        """The least time of a few runs, which have all the cores that the device would use."""
        harness = self._harness
        variant = compile_unchecked(harness.hosts(name), model, harness.settings(name, all_cores=True))
        affordable = harness.seconds_left / len(self._segments) / 10

        def runs(cancel: Cancel) -> tuple[float, Sequence[Any]]:
            times: list[float] = []
            while len(times) < 2 or (
                sum(times) < affordable and (len(times) < _RUNS or sum(times) < _LEAST_SECONDS)
            ):
                start, outputs = perf_counter(), variant.call(inputs, cancel)
                times.append(perf_counter() - start)
            return min(times) / ((self._is_crowded and harness.devices[name].streams) or 1), outputs

        return harness.run(runs)

    def _site(self, name: str) -> Site:
        """A model that only returns its input shows the cost of a call, and of each byte."""
        devices, call_seconds, byte_seconds = self._harness.devices, 0.0, 0.0
        if name != PYTHON:
            with suppress(Exception):  # not every device takes a model with no nodes
                echo = Parameter(TensorType(np.float32, [None]))
                model, sizes = Model(echo.outputs, [echo]), (1, _PROBE_BYTES // 4)
                call_seconds, large = (self._timed(name, model, [np.ones(n, np.float32)])[0] for n in sizes)
                byte_seconds = max(large - call_seconds, 0.0) / (2 * _PROBE_BYTES)
        resource = resource_of(name, devices[name])
        return Site(resource, call_seconds + HOP_SECONDS, byte_seconds, memory_limit(devices, name))

    def pieces(self, until: float) -> list[Piece]:
        """`until` is the share of the budget after which it only guesses. Empty if some segment runs nowhere."""
        planner, owner = self._planner, self._owner
        values = dict(zip(planner.model.inputs, self._example.values, strict=True))
        returned = {result.source for result in planner.model.results}
        last_read = {v: index for node, index in owner.items() for v in node.inputs if v}
        timings, outlines = [], []
        for index, segment in enumerate(self._segments):
            self._harness.show(f"part {index + 1} of {len(self._segments)}")
            subgraph = Subgraph(
                segment.nodes, planner.constants, lambda value, node, at: f"{node.name}_{at}_parameter"
            )
            made = [value for node in segment.nodes for value in node.outputs]
            leaving = [v for v in made if v in returned or last_read.get(v, index) > index]
            model = subgraph.model({value: f"output_{at}" for at, value in enumerate(leaving)}, "segment")
            weights = sum(dict(w for node in segment.nodes for w in weights_of(node, planner.constants)).values())
            fitting = [name for name in segment.devices if weights <= self.sites[name].memory_limit]
            inputs = [values[value] for value in subgraph.entering]
            seconds, outputs = self._run(segment, fitting, model, inputs, until)
            if outputs is None:
                return []
            values.update(zip(leaving, outputs, strict=True))
            timings.append(seconds)
            returned_bytes = size_of([values[value] for value in leaving if value in returned])
            outlines.append((self._reads(subgraph.entering, values), returned_bytes, weights))
            for value in subgraph.entering:
                if last_read[value] == index:
                    del values[value]
        return [Piece(seconds, *rest) for seconds, rest in zip(self._completed(timings), outlines, strict=True)]

    def _reads(self, entering: Sequence[Value], values: Mapping[Value, Any]) -> dict[int, int]:
        reads: dict[int, int] = defaultdict(int)
        for value in entering:
            reads[self._owner.get(value.node, CALLER)] += size_of([values[value]])
        return reads

    def _run(
        self, segment: Segment, names: Sequence[str], model: Model, inputs: Sequence[Any], until: float
    ) -> tuple[dict[str, float | None], Sequence[Any] | None]:
        """Seconds of work alone by device, and the segment's outputs."""
        if calls_function(segment.nodes[0]):
            call = self._example.user_calls[segment.nodes[0].name]
            return {segment.devices[0]: call.core_seconds if self._is_crowded else call.seconds}, call.outputs
        seconds: dict[str, float | None] = {}
        outputs = None
        for name in names:
            if outputs is not None and self._harness.spent > until:
                seconds[name] = None
            elif self._harness.spent < 1:
                with suppress(Exception):  # then the device is no choice for this segment
                    gross, found = self._timed(name, model, inputs)
                    site, outputs = self.sites[name], found if outputs is None else outputs
                    crossing = site.call_seconds - HOP_SECONDS + size_of([*inputs, *found]) * site.byte_seconds
                    seconds[name] = max(gross - crossing, gross / 100)
        return seconds, outputs

    def _completed(self, timings: Sequence[Mapping[str, float | None]]) -> list[dict[str, float]]:
        rates = {}
        for name in self.sites:
            known = [(t, s.work) for s, each in zip(self._segments, timings, strict=True) if (t := each.get(name))]
            if known:
                rates[name] = sum(seconds for seconds, _ in known) / sum(work for _, work in known)
        return [
            {
                name: rates[name] * segment.work if seconds is None else seconds
                for name, seconds in each.items()
                if seconds is not None or name in rates
            }
            for segment, each in zip(self._segments, timings, strict=True)
        ]
