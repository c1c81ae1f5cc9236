"""What a leg has measured for calls of different lengths: how large a packed run should be, and whether it pays."""

import math

from .costs import HOP_SECONDS, MOST_ROWS

_AMORTISED = 40  # a run is large enough once what every run costs is so small a part of it
_LEAST_GROWTH = 8
_TRIAL_RUNS, _FIRST_REVIEW, _LAST_REVIEW = 16, 128, 8192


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
        self._rates: dict[bool, float] = {}
        """Time per position while different lengths waited: with packing, and without."""
        self._pays, self._wait, self._runs_left = True, _FIRST_REVIEW, _TRIAL_RUNS
        self._seconds, self._positions = 0.0, 0

    def allow(self, is_allowed: bool) -> None:
        if is_allowed != self._is_allowed:
            self.is_on = self._is_allowed = is_allowed

    def seconds(self, positions: int) -> float:
        """For a run of as many of these as the limit allows."""
        rate = self._rates.get(True) or min(self._least.values(), default=(math.inf,))[0]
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
            self._seconds, self._positions = self._seconds + seconds, self._positions + positions
            self._runs_left -= 1
            if not self._runs_left:
                self._review()

    def _set_limit(self) -> None:
        """The quickest run shows the fixed time best, and is the least likely to have been disturbed."""
        slope, (rate, positions) = min(self._least.values())[0], min(self._least.values(), key=math.prod)
        self.limit = round(positions * max(_LEAST_GROWTH, _AMORTISED * (rate - slope) / slope))

    def _review(self) -> None:
        """Try the other way now and then, less often each time, in case noise or a change of traffic decided."""
        self._rates[self.is_on] = self._seconds / self._positions if self._positions else math.inf
        self._seconds, self._positions = 0.0, 0
        if self.is_on == self._pays:
            self.is_on, self._runs_left = not self._pays, _TRIAL_RUNS
            return
        pays = self._rates[True] <= self._rates[False]
        self._wait = min(2 * self._wait, _LAST_REVIEW) if pays == self._pays else _FIRST_REVIEW
        self.is_on = self._pays = pays
        self._runs_left = self._wait
