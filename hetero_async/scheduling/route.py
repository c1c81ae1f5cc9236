"""How legs feed one another, from a call's inputs to its outputs. Names are resolved to positions once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import evolve

from ..graph.arrays import converted, owned
from ..graph.types import Array
from ..planning.plan import Leg
from .call import DONE, Call
from .queue import Queue

_Feed: TypeAlias = tuple[int, int, int]
"""A position among the values at hand, the leg that wants that value, and its position there."""


class Route:
    """The caller counts as a last leg, which reads the outputs."""

    def __init__(self, legs: Sequence[Leg], inputs: Sequence[str], sources: Sequence[str | Array]) -> None:
        blobs = [source for source in sources if isinstance(source, str)]
        is_alone = len(legs) == 1 and {*legs[0].reads} == {*inputs} and len(blobs) == len(sources)
        self.is_direct = is_alone and sorted(legs[0].writes) == sorted(blobs)
        """One leg takes the inputs as they are and gives the outputs, so a call needs no parts."""
        self.legs = [evolve(legs[0], reads=tuple(inputs), writes=tuple(blobs))] if self.is_direct else legs
        self.queues = [Queue(is_entrance=not index) for index in range(len(legs))]
        self.has_python = self.has_async = False
        self.lone: Route | None = None
        """Taken instead by a call that finds no other under way."""
        self.witness: Callable[[Mapping[str, Any]], object] | None = None
        """Is shown the blobs of each call that succeeds, before its caller goes on."""
        self._inputs = inputs

        wanted: dict[str, list[tuple[int, int]]] = {}
        self._blank: list[list[Any]] = []
        for index, reads in enumerate([*(leg.reads for leg in self.legs), sources]):
            self._blank.append([None if isinstance(blob, str) else blob for blob in reads])
            for position, blob in enumerate(reads):
                if isinstance(blob, str):
                    wanted.setdefault(blob, []).append((index, position))

        def feeds(names: Sequence[str]) -> list[_Feed]:
            return [(index, *target) for index, name in enumerate(names) for target in wanted.get(name, ())]

        self._input_feeds = feeds(inputs)
        self._feeds = {queue: feeds(leg.writes) for queue, leg in zip(self.queues, self.legs, strict=True)}
        self._followers = {
            queue: sorted({feed[1] for feed in each} - {len(legs)}) for queue, each in self._feeds.items()
        }
        self._sources: list[list[int]] = [[] for _ in legs]
        for index, queue in enumerate(self.queues):
            for follower in self._followers[queue]:
                self._sources[follower].append(index)
        self._first_legs = [index for index, each in enumerate(self._sources) if index and not each]
        written = {blob for leg in legs for blob in leg.writes}
        owner = {blob: targets[-1][1] for blob, targets in wanted.items() if blob in written}
        self._borrowed = [i for i, blob in enumerate(sources) if not isinstance(blob, str) or owner.get(blob) != i]

    def enter(self, call: Call, inputs: list[Any]) -> Call | None:
        """Stage a call's inputs, and return the part for its first leg, if it has one."""
        call.staged, call.parts = [type(inputs)(values) for values in self._blank], {}
        for index, leg, position in self._input_feeds:
            call.staged[leg][position] = inputs[index]
        if self.witness:
            call.blobs = dict(zip(self._inputs, inputs, strict=True))
        return self._part(call, 0) if self.legs else None

    def pass_on(self, whole: Call, queue: Queue, outputs: list[Any]) -> None:
        for index, leg, position in self._feeds[queue]:
            whole.staged[leg][position] = outputs[index]
        if whole.blobs is not None:
            whole.blobs.update(zip(self.legs[self.queues.index(queue)].writes, outputs, strict=True))

    def show(self, call: Call) -> None:
        blobs = dict(zip(self._inputs, call.values, strict=True)) if self.is_direct else call.blobs
        if self.is_direct and blobs is not None:
            blobs.update(zip(self.legs[0].writes, call.outputs, strict=True))
        call.blobs = None
        if (witness := self.witness) and blobs is not None:
            witness(blobs)

    def unblocked(self, whole: Call, after: Queue | None) -> list[Call]:
        """New parts for the legs that can start now that this one has ended, or with None, on admission."""
        parts = whole.parts or {}
        return [
            self._part(whole, leg)
            for leg in (self._followers[after] if after else self._first_legs)
            if leg not in parts and all(each in parts and parts[each].state == DONE for each in self._sources[leg])
        ]

    def is_through(self, whole: Call) -> bool:
        parts = whole.parts or {}
        return len(parts) == len(self.legs) and all(part.state == DONE for part in parts.values())

    def outputs(self, whole: Call) -> list[Any]:
        values: list[Any] = list(whole.outputs)
        for position in self._borrowed:  # an input, a constant, or a blob that is another output too
            values[position] = owned(converted(values[position]))
        return values

    def _part(self, whole: Call, leg: int) -> Call:
        assert whole.parts is not None
        part = Call(self, whole.priority)
        part.whole, part.queue, part.values = whole, self.queues[leg], whole.staged[leg]
        whole.parts[leg], whole.staged[leg] = part, None
        return part
