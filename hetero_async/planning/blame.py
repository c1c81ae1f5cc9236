"""Finding the nodes that make a stage fail to compile, though its device claimed them."""

from collections import deque
from collections.abc import Callable, Sequence

from ..graph.node import Node

_MOST_TRIALS = 64


def nodes_at_fault(nodes: Sequence[Node], failure: Callable[[Sequence[Node]], str | None]) -> dict[Node, str]:
    """Each with the reason. A whole span is at fault if its halves compile, or if the trials run out."""
    found: dict[Node, str] = {}
    failing = deque([(nodes, why)] if (why := failure(nodes)) else [])
    trials = 0
    while failing:
        span, why = failing.pop()
        halves = [span[: len(span) // 2], span[len(span) // 2 :]] if len(span) > 1 and trials < _MOST_TRIALS else []
        trials += len(halves)
        narrower = [(half, reason) for half in halves if (reason := failure(half))]
        failing += narrower
        if not narrower:
            found |= dict.fromkeys(span, why)
    return found
