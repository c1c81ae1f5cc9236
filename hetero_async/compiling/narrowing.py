"""Finding the fewest consecutive nodes that show a fault."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..graph.node import Node

_Fault = TypeVar("_Fault")


def narrowest(nodes: Sequence[Node], fault_of: Callable[[Sequence[Node]], _Fault | None]) -> _Fault | None:
    """Bisects for the last node that is needed, and then for the first. None if all of them show no fault."""
    if (fault := fault_of(nodes)) is None:
        return None
    sound, stop = 0, len(nodes)
    while stop - sound > 1:
        if shorter := fault_of(nodes[: (middle := (sound + stop) // 2)]):
            fault, stop = shorter, middle
        else:
            sound = middle
    start, sound = 0, stop
    while sound - start > 1:
        if shorter := fault_of(nodes[(middle := (start + sound) // 2) : stop]):
            fault, start = shorter, middle
        else:
            sound = middle
    return fault


def named(nodes: Sequence[Node]) -> str:
    return f"node {nodes[0]}" if len(nodes) == 1 else f"the nodes from {nodes[0]} to {nodes[-1]}"


def gist(error: Exception) -> str:
    """A runtime's message ends with the cause."""
    return str(error).strip().rpartition("\n")[2][-200:] or type(error).__name__
