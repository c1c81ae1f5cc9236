"""What a leg has measured for calls of different lengths: how large a packed run should be, and whether it pays."""

import math

from .costs import HOP_SECONDS, MOST_ROWS
from .trials import Trial

_AMORTISED = 40  # a run is large enough once what every run costs is so small a part of it
_LEAST_GROWTH = 8
_TRIAL_RUNS = 16


class PackingCosts:
    """A run takes a fixed time, mostly to read the weights, and then so much for each position."""

    def __init__(self, fixed_rows: int | None = None) -> None:
        """With `fixed_rows`, the user has chosen the size of a run, and nothing is learnt."""
        self.most_rows = fixed_rows or MOST_ROWS
        self.limit = 1 << 62 if fixed_rows else 0
        """How many positions the next run may have."""
        self.is_on = False
        self._learns, self._is_allowed = not fixed_rows, False
        self._least: dict[int, tuple[float, int]] = {}
        """For runs of 1, 2, 3-4, 5-8 and more positions, the least time per position, and that run's size."""
        self._trial = Trial(_TRIAL_RUNS, is_on=True)
        """Of the time per position while different lengths wait."""

    def allow(self, is_allowed: bool) -> None:
        self._is_allowed, self.is_on = is_allowed, is_allowed and self._trial.is_on

    def seconds(self, positions: int) -> float:
        """For a run of as many of these as the limit allows."""
        rate = self._trial.costs.get(True) or min(self._least.values(), default=(math.inf,))[0]
        return rate * min(positions, self.limit or positions)

    def observe(self, positions: int, seconds: float, had_choice: bool) -> None:
        """A packed run that failed did no positions."""
        if not self._learns:
            return
        seconds += HOP_SECONDS
        if (
            positions
            and seconds / positions < self._least.get(level := (positions - 1).bit_length(), (math.inf,))[0]
        ):
            self._least[level] = seconds / positions, positions
            self._set_limit()
        if had_choice and self._is_allowed:
            self._trial.observe(seconds, positions)
            self.is_on = self._trial.is_on

    def _set_limit(self) -> None:
        """The quickest run shows the fixed time best, and is the least likely to have been disturbed."""
        slope, (rate, positions) = min(self._least.values())[0], min(self._least.values(), key=math.prod)
        self.limit = round(positions * max(_LEAST_GROWTH, _AMORTISED * (rate - slope) / slope))
