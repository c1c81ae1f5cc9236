"""Ordering nodes into groups, each of which reads only from earlier ones. Cycles cannot form."""

import heapq
from collections.abc import Collection, Container, Hashable, Sequence

from ..graph.node import Node, Value


def split(
    nodes: Sequence[Node], keys: Sequence[Hashable], cuts: Collection[Value], ignored: Container[Value]
) -> list[list[Node]]:
    """Drain all that is ready under one key into a group, then switch. `nodes` are in topological order.

    No group holds both the producer and a reader of a value in `cuts`. Values in `ignored` link nothing.
    The key with the most switches still ahead goes next, which for two keys gives the fewest groups possible.
    """
    position = {node: index for index, node in enumerate(nodes)}
    readers: list[list[int]] = [[] for _ in nodes]
    unmet = [0] * len(nodes)
    severed: set[tuple[int, int]] = set()
    for index, node in enumerate(nodes):
        for value in node.inputs:
            if value is not None and value.node in position and value not in ignored:
                readers[position[value.node]].append(index)
                unmet[index] += 1
                if value in cuts:
                    severed.add((position[value.node], index))

    switches = [0] * len(nodes)
    for index in reversed(range(len(nodes))):
        for reader in readers[index]:
            ahead = switches[reader] + (keys[reader] != keys[index] or (index, reader) in severed)
            switches[index] = max(switches[index], ahead)

    ready: dict[Hashable, list[int]] = {}
    urgent: list[tuple[int, int]] = []
    placed = [False] * len(nodes)

    def put_aside(index: int) -> None:
        ready.setdefault(keys[index], []).append(index)
        heapq.heappush(urgent, (-switches[index], index))

    for index in (index for index, count in enumerate(unmet) if not count):
        put_aside(index)
    groups = []
    while urgent:
        first = heapq.heappop(urgent)[1]
        if placed[first]:
            continue
        key = keys[first]
        group, barred = ready.pop(key), set()
        for index in group:  # grows as it is walked
            placed[index] = True
            for reader in readers[index]:
                unmet[reader] -= 1
                if severed and (index, reader) in severed:
                    barred.add(reader)
                if not unmet[reader] and keys[reader] == key and reader not in barred:
                    group.append(reader)
                elif not unmet[reader]:
                    put_aside(reader)
        groups.append([nodes[index] for index in sorted(group)])
    return groups
