"""What a lane has measured for calls of one shape: how long a run takes, and how many rows to batch."""

import math
from collections import deque

MOST_ROWS = 256

_TRIALS = 2  # the first run at a new size pays for allocation
_MEMORY = 4
_REACH = 2  # doublings to try beyond the best size so far
_PATIENCE = 16  # runs for which to hope for enough callers to try the furthest
_WORTHWHILE = 0.97  # a larger batch delays its callers, so it must gain something
_RUN_OVERHEAD = 30e-6  # what scheduling adds to each run, whatever its size
_FIRST_REVIEW, _LAST_REVIEW = 32, 2048


class Costs:
    """Sizes are grouped in levels: 1, 2, 3-4, 5-8 and so on. Noise only adds time, so the least time counts."""

    def __init__(self, most_rows: int, *, learns: bool) -> None:
        self.limit = 1 if learns else most_rows
        """How many rows the next batch may have."""
        self.least = math.inf
        """The shortest run seen, of any size."""
        self._levels = _level(most_rows) + 1
        self._learns = learns and most_rows > 1
        self._least_seconds: dict[int, float] = {}
        self._per_row: dict[int, deque[float]] = {}
        self._best = 0
        self._wait = self._until_review = _FIRST_REVIEW
        self._review_upward = True
        self._patience = _PATIENCE

    def seconds(self, rows: int) -> float:
        """An estimate that errs on the slow side: infinite until a run has been seen."""
        if rows in self._least_seconds:
            return self._least_seconds[rows]
        seen = self._least_seconds.items()
        return min((seconds * max(1, rows / other) for other, seconds in seen), default=math.inf)

    def observe(self, rows: int, seconds: float, *, under_load: bool, idle_seconds: float = 0.0) -> None:
        """`idle_seconds` is how long a batch of this size leaves its stream without work afterwards."""
        if seconds < self._least_seconds.get(rows, math.inf) and len(self._least_seconds) <= MOST_ROWS:
            self._least_seconds[rows] = seconds
            self.least = min(self.least, seconds)
        if not (self._learns and under_load and rows <= MOST_ROWS):
            return
        level = _level(rows)
        recent = self._per_row.get(level) or self._per_row.setdefault(level, deque(maxlen=_MEMORY))
        recent.append((seconds + idle_seconds + _RUN_OVERHEAD) / rows)
        self._until_review -= 1
        self._patience -= 1
        if len(recent) <= _TRIALS or self._until_review <= 0 or not self._patience:
            self._choose()

    def _choose(self) -> None:
        costs = {level: min(recent) for level, recent in sorted(self._per_row.items()) if len(recent) >= _TRIALS}
        best = min(costs, default=0)
        for level, cost in costs.items():
            if cost < costs[best] * _WORTHWHILE:
                best = level
        if best != self._best:
            self._best, self._wait, self._patience = best, _FIRST_REVIEW, _PATIENCE
        if self._until_review <= 0:
            self._review(best)
        reach = _REACH if self._patience > 0 else 1
        nearby = range(max(best - 1, 0), min(best + reach + 1, self._levels))
        untried = [level for level in nearby if len(self._per_row.get(level, ())) < _TRIALS]
        # A smaller batch may be impossible, when each call brings several rows; then go on upward.
        wanted = [level for level in untried if level > best or not costs or level in self._per_row]
        self.limit = 1 << (wanted[0] if wanted else best)

    def _review(self, best: int) -> None:
        """Forget a neighbour now and then, less often each time, in case noise decided against it."""
        self._review_upward = not self._review_upward
        neighbour = best + 1 if self._review_upward or not best else best - 1
        if recent := self._per_row.get(neighbour):
            kept = recent[-1]
            recent.clear()
            recent.append(kept)
        self._patience = _PATIENCE
        self._until_review = self._wait = min(self._wait * 2, _LAST_REVIEW)


def _level(rows: int) -> int:
    return (rows - 1).bit_length()
