"""Which waiting calls start next, how many together, and on whose thread. The pipeline's lock covers all of it."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..compiling.gate import Shapes
from ..compiling.sharing import SharingCheck
from ..executor import Pool
from ..graph.arrays import size_of
from ..graph.sizes.dependence import is_steady
from ..planning.legs import runs_user_code
from ..planning.plan import Leg
from .batches import Batcher
from .call import Call
from .costs import Costs
from .flight import Flight
from .station import Station, streams_of
from .waiting import Entry, Group, Waiting

if TYPE_CHECKING:
    from .pipeline import Pipeline

# What handing work to other threads costs: the trip there and back, the GIL's changes of hands for each run,
# and waking each caller.
_HOP_SECONDS = 60e-6
_RUN_SECONDS = 40e-6
_WAKE_SECONDS = 4e-6

_RETURN_SECONDS = 15e-6  # for a caller to take its outputs and call again
_PARKED_BYTES = 4 << 20
_DELAYED_ROWS = 32  # what a delay waits for, if no batch size is given

_flights_by_pool: WeakKeyDictionary[Pool, set[Flight]] = WeakKeyDictionary()
"""Of every model, so that one does not take all the cores while another is using them."""


class Boarding:
    """Workers are summoned with tickets. A batch is formed only when one arrives, from whoever waits by then."""

    is_async = False

    def __init__(self, pipeline: Pipeline, leg: Leg, stations: Sequence[Station], *, is_door: bool) -> None:
        options, first = pipeline.options, stations[0].workers
        self.pipeline = pipeline
        self.stations = stations
        self.is_door = is_door
        """Calls are admitted as they board here."""
        self.pool = first.pool
        self.waiting = Waiting()
        self.flights: set[Flight] = set()
        self._on_pool = _flights_by_pool.setdefault(self.pool, set())
        self.runs_user_code = any(runs_user_code(station.plan) for station in stations)
        self._delay = options.max_batch_delay if leg.batching else 0.0
        fixed_rows = options.max_batch_size or (_DELAYED_ROWS if self._delay else None)
        self.batcher = Batcher(leg.batching, leg.reads, leg.writes, fixed_rows, self._admits)
        self.reads = leg.reads
        self.sharing = SharingCheck([each.context for each in stations], [each.plan.model for each in stations])
        self.needs_lifting = bool(leg.batching and leg.batching.lifted)
        self._alarm: threading.Timer | None = None

        inline = {station.workers.inline for station in stations}
        self.always_here = first.inline == "always"
        self._may_be_cheap = "never" not in inline and not self.runs_user_code
        self._streams = streams_of(stations)
        # Twice the streams, so that jitter stalls no stage.
        self._most_flights = math.inf if inline == {"always"} else 2 * self._streams
        self._first = first
        self._wastes_tickets = False
        self._enough_tickets = math.inf if first.strict_order or self._delay else first.streams
        self._summoned = 0
        self.serving = 0

    @cached_property
    def _is_steady(self) -> bool:
        return all(is_steady(station.plan.model) for station in self.stations)

    def _admits(self, shapes: Shapes) -> bool:
        first, by_blob = self.stations[0], dict(zip(self.reads, shapes, strict=True))
        return first.lone.admits(tuple([by_blob[blob] for blob in first.plan.reads]))

    def _is_cheap(self, group: Group) -> bool:
        """Whether running the whole group here takes less than handing it over would."""
        calls, rows_each, costs = len(group), group[0][2], group.costs
        together = min(calls, costs.limit // rows_each or 1)
        beyond_hop = (costs.seconds(together * rows_each) - _RUN_SECONDS) * calls / together
        return beyond_hop < _HOP_SECONDS + _WAKE_SECONDS * calls and self._is_steady

    def offer(self, call: Call, values: list[Any]) -> None:
        key, costs, rows = self.batcher.classify(values)
        self.waiting.add(key, costs, (call, values, rows, perf_counter()))
        if not self.is_door:
            return
        if self._summoned + self.serving < self._enough_tickets:
            is_quick = self._may_be_cheap and costs.least < _HOP_SECONDS + _RUN_SECONDS and self._is_steady
            call.runs_here = self.always_here or is_quick
        else:
            call.is_expected = True

    def board_here(self, *, has_time: bool) -> Flight | None:
        """A flight for the thread that asks, if that is right for the calls whose turn it is."""
        if not (self.always_here or (has_time and self._may_be_cheap)) or (group := self._due()) is None:
            return None
        if not (self.always_here or self._is_cheap(group)):
            return None
        flight = self._board(group, len(group))
        flight.stays = not self.always_here
        return flight

    def summon(self) -> int:
        """How many more tickets to give to the pool."""
        # In a strict queue each call holds a place even while there is no room, until that proves to be in vain.
        holds_places = self._first.strict_order and not self._wastes_tickets
        count = self.waiting.count
        wanted = (count if holds_places else min(count, self._first.streams - self.serving)) - self._summoned
        if wanted <= 0 or not (holds_places or self._due()):
            return 0
        self._summoned += wanted
        return wanted

    def forget_tickets(self) -> None:
        """If some may never have reached the pool. Those that did are merely extra."""
        self._summoned = 0

    def board_worker(self) -> Flight | None:
        self._summoned = max(0, self._summoned - 1)
        group = self._due()
        self._wastes_tickets = self.waiting.count > 1 and (group is None or self._wastes_tickets)
        if group is None:
            return None
        # One batch of everything would leave the other streams idle.
        share = len(group) if self._delay else -(-self.pipeline.demand // self._streams)
        flight = self._board(group, share)
        flight.pool, flight.ticketed = self.pool, True
        if 4 * len(flight.entries) > 3 * share:  # hardly anyone is left to wait, so the next batch needs these back
            flight.idle_seconds = _RETURN_SECONDS * self.pipeline.demand
        self.serving += 1
        return flight

    def _due(self) -> Group | None:
        group, pipeline = self.waiting.first(), self.pipeline
        if group is None:
            return None
        if len(self.flights) >= self._most_flights or (self.is_door and self._must_keep_out(group[0][0])):
            pipeline.stalled.add(self)
            return None
        return None if self._delay and self._should_linger(group) else group

    def _must_keep_out(self, call: Call) -> bool:
        if self.pipeline.flying >= self.pipeline.max_in_flight:
            return True
        later = call.route.lanes[1:]
        return (
            bool(later) and not self.pipeline.options.max_in_flight and any(lane.is_backed_up() for lane in later)
        )

    def is_backed_up(self) -> bool:
        """More calls wait than its streams will soon take, and they hold enough memory to matter."""
        group, count = self.waiting.first(), self.waiting.count
        if group is None or count < 2 * self._streams * group.costs.limit:
            return False
        return count * size_of(group[0][1]) > _PARKED_BYTES

    def _should_linger(self, group: Group) -> bool:
        left = group[0][3] + self._delay - perf_counter()
        if left <= 0 or len(group) * group[0][2] >= group.costs.limit or self.pipeline.refusal:
            return False
        if self._alarm is None:
            self._alarm = threading.Timer(left, self._ring_alarm)
            self._alarm.daemon = True
            self._alarm.start()
        return True

    def _ring_alarm(self) -> None:
        self._alarm = None
        self.pipeline.drive([self], here=False)

    def _board(self, group: Group, most_calls: int) -> Flight:
        pipeline, costs = self.pipeline, group.costs
        crowded = 2 * max(pipeline.demand, len(self._on_pool) + 1) > self._streams
        if self.is_door:
            most_calls = min(most_calls, pipeline.max_in_flight - pipeline.flying)
        if self.needs_lifting and most_calls > 1 and costs.limit > 1 and not self._has_lifted():
            most_calls = 1
        if self.sharing.refusal:
            most_calls = 1
        entries, rows = self.waiting.take(group, most_calls, costs.limit)
        flight = self.launch(entries, rows, costs)
        flight.crowded = crowded
        if self.is_door:
            pipeline.admit(entries)
        return flight

    def _has_lifted(self) -> bool:
        for station in self.stations:
            station.order("lifted")
        self.needs_lifting = not all(station.lifted for station in self.stations)
        return not self.needs_lifting

    def remove(self, flight: Flight) -> None:
        self.flights.remove(flight)
        self._on_pool.discard(flight)

    def count_waiting(self, depths: list[int]) -> None:
        """Add the calls that wait for each stage to its entry, by stage index."""
        depths[self.stations[0].plan.index] += sum(1 for _ in self.waiting.calls())
        for flight in self.flights:
            if flight.handed_over:
                depths[self.stations[flight.step].plan.index] += flight.waiters

    def launch(self, entries: list[Entry], rows: int, costs: Costs) -> Flight:
        flight = Flight(entries, rows, costs)
        self.flights.add(flight)
        self._on_pool.add(flight)
        alone = (flight,)
        for entry in entries:
            entry[0].flights += alone
        return flight
