"""The queue before a lane: higher priority first, then first come first served, with like calls kept together."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, TypeAlias

from .call import Call
from .costs import Costs

Entry: TypeAlias = tuple[Call, list[Any], int, float]
"""A call, its values for the lane, its rows, and when it began to wait."""


class Group(deque[Entry]):
    """Calls of one priority that may share a run."""

    __slots__ = ("costs", "key")

    key: Hashable
    costs: Costs


class Waiting:
    """A call that is done stays until it is met or swept, so that leaving costs nothing."""

    def __init__(self) -> None:
        self.count = 0
        self._groups: dict[Hashable, Group] = {}
        self._heap: list[tuple[float, int, Group]] = []

    def add(self, key: Hashable, costs: Costs, entry: Entry) -> None:
        call = entry[0]
        if call.priority:
            key = key, call.priority
        group = self._groups.get(key)
        if group is None:
            group = self._groups[key] = Group()
            group.key, group.costs = key, costs
            heapq.heappush(self._heap, (-call.priority, call.number, group))
        group.append(entry)
        self.count += 1

    def first(self) -> Group | None:
        """The group of the call whose turn it is."""
        while self._heap:
            group = self._heap[0][2]
            if not group[0][0].done:
                return group
            while group and group[0][0].done:
                group.popleft()
                self.count -= 1
            self._reorder(group)
        return None

    def take(self, group: Group, most_calls: int, most_rows: int) -> tuple[list[Entry], int]:
        """Entries from the front of the first group, at least one, and how many rows they have."""
        before = len(group)
        entries = [group.popleft()]
        rows = entries[0][2]
        while group and len(entries) < most_calls and rows + group[0][2] <= most_rows:
            entry = group.popleft()
            if not entry[0].done:
                entries.append(entry)
                rows += entry[2]
        self.count -= before - len(group)
        self._reorder(group)
        return entries, rows

    def _reorder(self, first: Group) -> None:
        if first:
            heapq.heapreplace(self._heap, (self._heap[0][0], first[0][0].number, first))
        else:
            heapq.heappop(self._heap)
            del self._groups[first.key]

    def calls(self) -> Iterator[Call]:
        return (entry[0] for group in self._groups.values() for entry in group if not entry[0].done)

    def sweep(self) -> None:
        for group in self._groups.values():
            kept = [entry for entry in group if not entry[0].done]
            group.clear()
            group.extend(kept)
        self._groups = {key: group for key, group in self._groups.items() if group}
        self._heap = sorted((-group[0][0].priority, group[0][0].number, group) for group in self._groups.values())
        self.count = sum(map(len, self._groups.values()))
