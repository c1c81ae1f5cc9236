"""Topological order."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from ..errors import ModelError
from .node import Node

_serial = attrgetter("serial")


def reachable(roots: Iterable[Node], newer_than: int = -1) -> list[Node]:
    """The roots and every node that they depend on, oldest first, back to a given serial number."""
    return _search(roots, newer_than)[0]


def _search(roots: Iterable[Node], newer_than: int) -> tuple[list[Node], bool]:
    """Also tells whether every node is newer than its inputs, which holds until the graph is rewired."""
    found = [root for root in dict.fromkeys(roots) if root.serial > newer_than]
    seen, in_order = set(found), True
    for node in found:
        for value in node.inputs:
            if value is not None:
                source = value.node
                if source.serial >= node.serial:
                    in_order = False
                if source not in seen and source.serial > newer_than:
                    seen.add(source)
                    found.append(source)
    found.sort(key=_serial)
    return found, in_order


def check_order(order: Sequence[Node], roots: Iterable[Node]) -> None:
    """For an order that a user's function made."""
    positions = {node: position for position, node in enumerate(order)}
    if len(positions) != len(order) or positions.keys() != set(reachable(roots)):
        raise ModelError("the topological sort must list each of the model's nodes once")
    for node in order:
        if late := [value.node for value in node.inputs if value and positions[value.node] >= positions[node]]:
            raise ModelError(f"the topological sort puts {node} before {late[0]}, which it reads")


def topological_order(roots: Iterable[Node]) -> list[Node]:
    """Producers before readers, and otherwise in order of creation, which for a file is its own order."""
    oldest_first, in_order = _search(roots, -1)
    if in_order:
        return oldest_first
    placed: dict[Node, None] = {}
    for start in oldest_first:
        path = {start: iter(start.inputs)}
        while path:
            node, unvisited = path.popitem()
            for value in unvisited:
                if value is not None and value.node not in placed:
                    path[node] = unvisited
                    if value.node in path:
                        raise ModelError(f"the graph has a cycle through {value.node}")
                    path[value.node] = iter(value.node.inputs)
                    break
            else:
                placed[node] = None
    return list(placed)
