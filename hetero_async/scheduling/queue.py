"""The calls that wait for one leg: higher priority first, then in order of arrival, with like calls together."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from time import perf_counter
from typing import Any, Literal, NamedTuple

from attrs import define, field

from .call import QUEUED, Batch, Call
from .costs import Costs
from .packing_costs import PackingCosts
from .trials import Trial


class Group(deque[Call]):
    """Calls of one priority that may share a run."""

    __slots__ = ("costs", "key")

    key: Hashable
    costs: Costs


class Request(NamedTuple):
    """Asks a pool for workers. Each takes the next batch when it comes, from whoever waits by then."""

    workers: int
    priority: float
    seconds: float | None
    """How long a run is likely to take, if that is known."""


@define(eq=False)
class Queue:
    """A call that has ended stays in it until it is met or swept, so that leaving costs nothing."""

    leg: Any = None
    """What runs its batches. The scheduler never looks at it."""
    is_entrance: bool = True
    """Calls are admitted as they leave it."""
    rivals: Sequence[Queue] = ()
    """The entrances of the model's other plans, if it has had any."""
    streams: int = 1
    """How many batches all its stages usually run at once."""
    most_workers: int = 1
    """How many may be in its first stage."""
    most_batches: float = math.inf
    inline: Literal["never", "cheap", "always"] = "never"
    keeps_order: bool = False
    """Each call takes its own place in the pool's queue."""
    delay: float = 0.0
    can_batch: bool = True
    can_stack: bool = True
    """False if the leg has no proof for that, so that even calls of one shape share a run only when packed."""
    packing: PackingCosts = field(factory=PackingCosts)
    can_merge: bool = False
    """Its lone variant uses every core, so that its streams could be merged into one."""
    has_steps: bool = False
    """Its calls are steps of streams, whose callers mostly come straight back."""
    is_steady: Callable[[], bool] = bool
    """Whether a run's time follows from its shapes. It is asked only once runs have been timed."""

    # All that follows is the scheduler's.
    count: int = 0
    batches: set[Batch] = field(factory=set)
    workers: int = 0
    requested: list[float] = field(factory=list)
    """The priority at which each worker that has not come yet was asked for, in rising order."""
    wastes_requests: bool = False
    """The last worker that came could start nothing."""
    busy_streak: int = 0
    """How many batches in a row have found other calls about."""
    merging: dict[int, Trial] = field(factory=dict)
    """By the level of demand, whether its calls wait less with the streams merged."""
    finished_at: float = 0.0
    expected: int = 0
    expected_by: float = 0.0
    """How many calls to wait for after a run of steps, and until when."""
    _groups: dict[Hashable, Group] = field(factory=dict)
    _heap: list[tuple[float, float, int, Group]] = field(factory=list)

    def add(self, call: Call) -> bool:
        """True unless a worker is on its way, or about to come free."""
        if call.state != QUEUED:
            call.queued_at, call.state = perf_counter(), QUEUED
        key = (call.key, call.priority) if call.priority else call.key
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = Group()
            group.key, group.costs = key, call.costs
            heapq.heappush(self._heap, (-call.priority, call.queued_at, id(group), group))
        group.append(call)
        self.count += 1
        if self.requested and not (self.keeps_order or self.delay or self.has_steps):
            return call.priority > self.requested[-1]
        return self.workers < self.most_workers or self.keeps_order

    def first(self) -> Group | None:
        """The group of the call whose turn it is."""
        while self._heap:
            group = self._heap[0][3]
            if group[0].state == QUEUED:
                return group
            self.take(group, 0, 0)
        return None

    def take(self, group: Group, most_calls: int, most_rows: int) -> tuple[list[Call], int]:
        """Calls from the front of a group, and how many rows they have. One call may exceed `most_rows`."""
        calls: list[Call] = []
        before, rows = len(group), 0
        while group:
            call = group[0]
            if call.state == QUEUED:
                if not most_calls or (rows + call.rows > most_rows and calls):
                    break
                most_calls -= 1
                calls.append(call)
                rows += call.rows
            group.popleft()
        self.count -= before - len(group)
        if self._heap[0][3] is group:
            urgency = heapq.heappop(self._heap)[0]
        else:
            urgency = self._heap.pop([entry[3] is group for entry in self._heap].index(True))[0]
            heapq.heapify(self._heap)
        if group:
            heapq.heappush(self._heap, (urgency, group[0].queued_at, id(group), group))
        else:
            del self._groups[group.key]
        return calls, rows

    def groups(self) -> list[Group]:
        """In their turn."""
        return [entry[3] for entry in sorted(self._heap)]

    def calls(self) -> Iterator[Call]:
        return (call for group in self._groups.values() for call in group if call.state == QUEUED)

    def refill(self, calls: list[Call]) -> None:
        self._groups, self._heap, self.count = {}, [], 0
        for call in sorted(calls, key=lambda call: call.queued_at):
            self.add(call)
