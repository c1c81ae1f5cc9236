"""Topological order."""

from collections.abc import Iterable
from operator import attrgetter

from ..errors import ModelError
from .node import Node


def reachable(roots: Iterable[Node], newer_than: int = -1) -> list[Node]:
    """The roots and every node that they depend on, oldest first, back to a given serial number."""
    found = [root for root in dict.fromkeys(roots) if root.serial > newer_than]
    seen = set(found)
    for node in found:
        for value in node.inputs:
            if value is not None and value.node not in seen and value.node.serial > newer_than:
                seen.add(value.node)
                found.append(value.node)
    return sorted(found, key=attrgetter("serial"))


def topological_order(roots: Iterable[Node]) -> list[Node]:
    """Producers before readers, and otherwise in order of creation, which for a file is its own order."""
    placed: dict[Node, None] = {}
    for start in reachable(roots):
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
