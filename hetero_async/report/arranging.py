"""Where things go in a picture: overlapping spans on tracks, and round numbers on an axis."""

import heapq
import math
from collections.abc import Sequence


def tracks(spans: Sequence[tuple[float, float]]) -> list[int]:
    """For each span, the lowest track on which it overlaps no earlier one."""
    chosen = [0] * len(spans)
    taken: list[tuple[float, int]] = []
    free: list[int] = []
    for index in sorted(range(len(spans)), key=spans.__getitem__):
        start, end = spans[index]
        while taken and taken[0][0] <= start:
            heapq.heappush(free, heapq.heappop(taken)[1])
        chosen[index] = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (end, chosen[index]))
    return chosen


def ticks(highest: float) -> list[float]:
    """Round numbers from 0 to the first that is not below `highest`."""
    rough = (highest or 1) / 8
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * index for index in range(max(1, math.ceil(highest / step)) + 1)]
