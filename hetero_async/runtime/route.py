"""How lanes feed one another, from a call's inputs to its outputs. Names are resolved to positions once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import evolve

from ..graph.arrays import owned
from ..graph.types import Array
from ..planning.plan import Leg
from .call import Call
from .lane import Lane, LoopLane

if TYPE_CHECKING:
    from .pipeline import Pipeline

_Feed: TypeAlias = tuple[int, int, int]
"""A position among the values at hand, the stop that wants that value, and its position there."""


class Route:
    """Its stops are the lanes, and last the caller. The first lane is the door."""

    def __init__(
        self, pipeline: Pipeline, legs: Sequence[Leg], inputs: Sequence[str], sources: Sequence[str | Array]
    ) -> None:
        blobs = [source for source in sources if isinstance(source, str)]
        self.is_direct = (
            len(legs) == 1 and {*legs[0].reads} == {*inputs} and len(blobs) == len(sources)
        ) and sorted(legs[0].writes) == sorted(blobs)
        """One lane takes the inputs as they are and gives the outputs, so nothing need be staged."""
        if self.is_direct:
            legs = [evolve(legs[0], reads=tuple(inputs), writes=tuple(blobs))]
        self.lanes = [_lane(pipeline, leg, is_door=not index) for index, leg in enumerate(legs)]
        self.door = self.lanes[0] if legs else None
        self.runs_user_code = any(lane.runs_user_code for lane in self.lanes)
        self.needs_loop = any(lane.is_async for lane in self.lanes)
        self.resources = frozenset([pipeline, *(s.workers.pool for lane in self.lanes for s in lane.stations)])

        stops: list[Sequence[str | Array]] = [*(leg.reads for leg in legs), sources]
        wanted: dict[str, list[tuple[int, int]]] = {}
        for stop, reads in enumerate(stops):
            for position, blob in enumerate(reads):
                if isinstance(blob, str):
                    wanted.setdefault(blob, []).append((stop, position))

        def feeds(names: Sequence[str]) -> list[_Feed]:
            return [(index, *target) for index, name in enumerate(names) for target in wanted.get(name, ())]

        self._blank = [[None if isinstance(blob, str) else blob for blob in reads] for reads in stops]
        self._input_feeds = feeds(inputs)
        self._feeds = {lane: feeds(leg.writes) for lane, leg in zip(self.lanes, legs, strict=True)}
        self._followers = {
            lane: sorted({feed[1] for feed in each} | {len(legs)}) for lane, each in self._feeds.items()
        }
        self._unmet = [0] * len(stops)
        for stop in (stop for followers in self._followers.values() for stop in followers):
            self._unmet[stop] += 1
        self.side_doors = [stop for stop in range(1, len(legs)) if not self._unmet[stop]]
        """Other lanes that wait for no lane. They get a call once the door has admitted it."""
        if self.door:
            self.door.side_doors = [self.lanes[stop] for stop in self.side_doors]
        written = {blob for leg in legs for blob in leg.writes}
        owner = {blob: stop_positions[-1][1] for blob, stop_positions in wanted.items() if blob in written}
        self._borrowed = [i for i, blob in enumerate(sources) if not isinstance(blob, str) or owner.get(blob) != i]

    def enter(self, call: Call, inputs: list[Any]) -> list[Any]:
        """The values for the first stop."""
        call.staged, call.unmet = [values.copy() for values in self._blank], self._unmet.copy()
        for index, stop, position in self._input_feeds:
            call.staged[stop][position] = inputs[index]
        return self.leave(call, 0)

    def advance(self, call: Call, lane: Lane, outputs: list[Any]) -> list[int]:
        """Pass a lane's outputs on, and return the stops that now have all that they need."""
        staged, unmet, ready = call.staged, call.unmet, []
        for index, stop, position in self._feeds[lane]:
            staged[stop][position] = outputs[index]
        for stop in self._followers[lane]:
            unmet[stop] -= 1
            if not unmet[stop]:
                ready.append(stop)
        return ready

    def leave(self, call: Call, stop: int) -> list[Any]:
        values: list[Any] = call.staged[stop]
        call.staged[stop] = None
        if stop == len(self.lanes):
            for position in self._borrowed:  # an input, a constant, or a blob that is another output too
                values[position] = owned(values[position])
        return values


def _lane(pipeline: Pipeline, leg: Leg, *, is_door: bool) -> Lane:
    stations = [pipeline.stations[index] for index in leg.stages]
    return (LoopLane if stations[0].lone.is_async else Lane)(pipeline, leg, stations, is_door=is_door)
