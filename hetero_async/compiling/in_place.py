"""The variant that runs the steps of many streams at once, on caches that grow in place.

A call's values are the model's own inputs and then its state, and its results are the model's own outputs and then
its next state. A state is `Cached`, or a list of arrays if it is not in a slot.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import evolve

from ..device import Cancel, Settings
from ..graph.arrays import converted, owned
from ..graph.traits import traits_of
from ..planning.caching import CachedModel, run_inputs
from .closeness import REDUCED, mismatch
from .context import Context
from .narrowing import gist
from .packed_ports import PackedPorts
from .programs import Build
from .slots import Cached, Slots
from .step_gate import StepGate

_log = logging.getLogger("hetero_async")

_RECORD = "in place"
_MOST_PLACES = 2048
"""A run has as many places for each slot as its longest call needs. Beyond this, long calls run by themselves."""

RunPlain: TypeAlias = Callable[[list[Any]], list[Any]]
"""Runs one call on the model as it is, with arrays for its state."""


class _Step(NamedTuple):
    inputs: list[Any]
    before: Cached
    new: int
    sizes: Sequence[int]

    @property
    def number(self) -> int:
        assert self.before.slot is not None
        return self.before.slot.number


class InPlace:
    def __init__(self, context: Context, model: CachedModel, settings: Settings, run_plain: RunPlain) -> None:
        self._context, self._model, self._run_plain = context, model, run_plain
        host, packed = context.hosts.own, model.packing.model
        self.slots, self._ports = Slots(model.caches, host.device), PackedPorts(model.packing)
        self._gate = StepGate(model, host)
        self._rows = [(port.shape or ())[:1] for port in model.one_stream.inputs[:-1]]
        self.build = Build(host.device, packed, evolve(settings, in_place=len(model.caches)))
        self.build.stock(1)
        nodes = packed.get_ordered_ops()
        quantises = any(traits_of(node).quantises or node.attributes.get("accuracy_level") for node in nodes)
        self._tolerance = REDUCED if quantises else host.tolerance(nodes)
        record = context.records.get(_RECORD) if context.records else {}
        self._verified = set(map(str, record.get("verified", ())))
        self.refusal = str(record.get("refusal", ""))
        """What the self-check has found against it."""

    def new_positions(self, inputs: Sequence[Any]) -> int:
        source = self._model.length
        return source if isinstance(source, int) else int(inputs[source[0]].shape[source[1]])

    def takes(self, inputs: Sequence[Any]) -> bool:
        """Whether a call has one row, and adds something."""
        for rows, given in zip(self._rows, inputs, strict=True):
            if rows and given.shape[:1] != rows:
                return False
        return not self.refusal and self.new_positions(inputs) > 0

    def fits_a_slot(self, arrays: Sequence[Any]) -> bool:
        for (heads, width, rank), array in zip(self._model.caches, arrays, strict=True):
            if array.shape != (*(1, heads)[: rank - 2], arrays[0].shape[-2], width):
                return False
        return True

    def run(self, calls: Sequence[list[Any]], cancel: Cancel) -> list[list[Any]]:
        """For one thread at a time."""
        results: dict[int, list[Any] | None] = {}
        for members in self._runs({index: step for index, step in enumerate(map(self._step, calls)) if step}):
            results |= zip(members, self._checked(list(members.values()), cancel), strict=True)
        return [results.get(index) or self._plain(call) for index, call in enumerate(calls)]

    def _step(self, call: list[Any]) -> _Step | None:
        """None for a call that the model must run as it is, if only to say what is wrong with it."""
        *inputs, state = map(converted, call)
        length = state.length if isinstance(state, Cached) else state[0].shape[-2]
        if self.refusal or (sizes := self._gate.sizes_of(inputs, length)) is None:
            return None
        if not isinstance(state, Cached):
            state = self.slots.holding(state)
        return _Step(inputs, state if state.slot else Cached(self.slots.take()), self.new_positions(inputs), sizes)

    def _runs(self, steps: dict[int, _Step]) -> list[dict[int, _Step]]:
        numbers, longest = [step.number for step in steps.values()], max((s.new for s in steps.values()), default=0)
        if longest <= 1 or (max(numbers) - min(numbers) + 1) * longest <= _MOST_PLACES:
            return [steps] if steps else []
        short = {index: step for index, step in steps.items() if step.new == 1}
        return [*self._runs(short), *({index: step} for index, step in steps.items() if index not in short)]

    def _run(self, steps: Sequence[_Step], cancel: Cancel) -> list[list[Any]]:
        numbers, cached, new = zip(*[(step.number, step.before.length, step.new) for step in steps], strict=True)
        ends = {step.number: step.before.length + step.new for step in steps}
        for number, length in zip(numbers, cached, strict=True):
            self.slots.discard_beyond(number, length)
        self.slots.make_room(ends, max(cached) + max(new))
        span = range(min(numbers), max(numbers) + 1)
        sizes = [step.sizes for step in steps]
        joined = self._ports.join([step.inputs for step in steps], sizes)
        placing = run_inputs([number - span.start for number in numbers], cached, new)
        outputs = self.build.run([*joined, *placing, *self.slots.views(span)], cancel)
        return [
            [*map(owned, own), Cached(step.before.slot, ends[step.number])]
            for step, own in zip(steps, self._ports.part(outputs, sizes), strict=True)
        ]

    def _plain(self, call: Sequence[Any]) -> list[Any]:
        *inputs, state = map(converted, call)
        outputs, count = self._run_plain([*inputs, *self._arrays(state)]), len(self._model.caches)
        return [*outputs[:-count], outputs[-count:]]

    def _arrays(self, state: Cached | list[Any]) -> list[Any]:
        if isinstance(state, Cached):
            return [self.slots.read(state, index) for index in range(len(self._model.caches))]
        return state

    # The self-check

    def _checked(self, steps: Sequence[_Step], cancel: Cancel) -> Sequence[list[Any] | None]:
        """The first call of each kind is also run on the model as it is, which has a self-check of its own."""
        kinds = (f"{'shared' if len(steps) > 1 else step.before.length > 0} {step.new > 1}" for step in steps)
        is_due = self._context.verify_seconds > 0
        due = {kind: index for index, kind in enumerate(kinds) if kind not in self._verified} if is_due else {}
        try:
            results = self._run(steps, cancel)
        except Exception as error:
            if cancel.requested or len(steps) > 1 or isinstance(error, MemoryError):
                raise
            self._plain([*steps[0].inputs, steps[0].before])  # which raises if the call is at fault
            return self._refuse(f"failed ({gist(error)})", 1)
        for kind, index in due.items():
            found, expected = results[index], self._plain([*steps[index].inputs, steps[index].before])
            if detail := mismatch([*found[:-1], self._arrays(found[-1])], expected, self._tolerance):
                return self._refuse(f"differed from the model's own in {detail}", len(steps))
            self._verified.add(kind)
            self._save([])
        return results

    def _refuse(self, what: str, count: int) -> list[list[Any] | None]:
        self.refusal = f"a step in place {what}"
        self._save([note := f"{self._context.label}: {self.refusal}; repaired by copying caches instead"])
        _log.warning("%s", note)
        return [None] * count

    def _save(self, notes: list[str]) -> None:
        if self._context.records:
            self._context.records.put(_RECORD, verified=sorted(self._verified), refusal=self.refusal, notes=notes)
