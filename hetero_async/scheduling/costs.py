"""What a leg has measured for calls of one shape: how long a run takes, and how many rows to batch."""

import math
from collections import deque

MOST_ROWS = 256

# What handing work to other threads costs. One call pays for the trip there and back. Several also pay for the
# GIL's switches between the workers and the loop, and for waking each caller.
HOP_SECONDS, _CROWD_HOP_SECONDS, _WAKE_SECONDS = 150e-6, 400e-6, 4e-6
_RUN_SECONDS = 40e-6  # our own work around each run

_TRIALS = 2  # the first run at a new size pays for allocation
_MEMORY = 4
_WORTHWHILE = 0.97  # a larger batch delays its callers, so it must gain something
_SLOW_RUN = 20e-3  # from here on, a trial costs too much to try a size beyond one that gained nothing
_PATIENCE = 16  # runs to wait for enough callers to try the furthest size
_FIRST_REVIEW, _LAST_REVIEW = 32, 2048


class Costs:
    """Rows are grouped in levels: 1, 2, 3-4, 5-8 and so on. Noise only adds time, so the least time counts."""

    def __init__(self, most_rows: int, *, learns: bool, length: int = 0) -> None:
        self.most_rows = most_rows
        self.length = length
        """How many positions a row has. 0 if such calls cannot be packed with others."""
        self.limit = 1 if learns else most_rows
        """How many rows the next batch may have."""
        self.runs_inline = False
        """The last batch was cheaper to run in place than to hand over."""
        self._learns = learns and most_rows > 1
        self._least: tuple[dict[int, float], dict[int, float]] = {}, {}
        """Times by rows: alone, when a run may use every core, and under load."""
        self._per_row: dict[tuple[int, str], deque[float]] = {}
        """Recent times under load, by level and variant."""
        self._best, self._patience = 0, _PATIENCE
        self._wait = self._until_review = _FIRST_REVIEW
        self._reviews_upward = False

    def seconds(self, rows: int, under_load: bool) -> float:
        """An estimate that errs on the slow side: infinite until a run has been seen."""
        least = self._least[under_load] or self._least[not under_load]
        if rows in least:
            return least[rows]
        estimate = math.inf
        for other, seconds in least.items():
            scaled = seconds if other > rows else seconds * rows / other
            estimate = scaled if scaled < estimate else estimate
        return estimate

    def is_cheap(self, calls: int, rows_each: int, can_merge: bool = False) -> bool:
        """Whether running so many calls in place takes less than handing them over would."""
        if calls == 1:
            return self.seconds(rows_each, False) < HOP_SECONDS
        hop = _CROWD_HOP_SECONDS + _WAKE_SECONDS * calls
        if can_merge and self.seconds(calls * rows_each, False) - _RUN_SECONDS < hop:
            return True
        together = calls if calls * rows_each <= self.limit else self.limit // rows_each or 1
        return (self.seconds(together * rows_each, True) - _RUN_SECONDS) * calls / together < hop

    def are_cheap_apart(self, calls: int, rows_each: int) -> bool:
        """The same for calls like these that cannot share a run."""
        return (self.seconds(rows_each, True) - _RUN_SECONDS) * calls < _CROWD_HOP_SECONDS + _WAKE_SECONDS * calls

    def observe(self, variant: str, rows: int, seconds: float, under_load: bool) -> None:
        least = self._least[under_load]
        if seconds < least.get(rows, math.inf) and len(least) <= MOST_ROWS:
            least[rows] = seconds
        if not (self._learns and under_load and rows <= MOST_ROWS):
            return
        key = (rows - 1).bit_length(), variant
        recent = self._per_row.get(key) or self._per_row.setdefault(key, deque(maxlen=_MEMORY))
        recent.append((seconds + HOP_SECONDS) / rows)
        self._until_review -= 1
        self._patience -= 1
        if len(recent) <= _TRIALS or self._until_review <= 0 or not self._patience:
            self._choose()

    def _choose(self) -> None:
        costs: dict[int, float] = {}
        for (level, _), recent in sorted(self._per_row.items()):
            if len(recent) >= _TRIALS:
                costs[level] = min(*recent, costs.get(level, math.inf))
        best = min(costs, default=0)
        for level, cost in costs.items():
            best = level if cost < costs[best] * _WORTHWHILE else best
        if best != self._best:
            self._best, self._wait, self._patience = best, _FIRST_REVIEW, _PATIENCE
        if self._until_review <= 0:
            costs.pop(self._review(best), None)
        reach = 2 if self._patience > 0 and self.seconds(1 << best, True) < _SLOW_RUN else 1
        nearby = range(max(best - 1, 0), min(best + reach, (self.most_rows - 1).bit_length()) + 1)
        # A smaller batch may be impossible, when each call brings several rows; then go on upward.
        tried = {level for level, _ in self._per_row}
        wanted = [level for level in nearby if level not in costs and (level > best or not costs or level in tried)]
        self.limit = 1 << (wanted[0] if wanted else best)

    def _review(self, best: int) -> int:
        """Forget a neighbour now and then, less often each time, in case noise decided against it."""
        self._reviews_upward = not self._reviews_upward
        neighbour = best + 1 if self._reviews_upward or not best else best - 1
        for (level, _), recent in self._per_row.items():
            while level == neighbour and len(recent) > 1:
                recent.popleft()
        self._patience = _PATIENCE
        self._until_review = self._wait = min(self._wait * 2, _LAST_REVIEW)
        return neighbour
