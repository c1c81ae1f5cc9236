"""Choosing between two ways to serve calls by trying both on real traffic."""

import math

_FIRST_REVIEW, _LAST_REVIEW = 8, 512  # in lengths of a trial


class Trial:
    """It tries the other way now and then, less often each time, in case noise or a change of traffic decided."""

    def __init__(self, runs: int, *, is_on: bool, margin: float = 1.0) -> None:
        """A trial lasts so many `runs`. To stay on, that way's cost times `margin` must not exceed the other's."""
        self.is_on = self._pays = is_on
        self.costs: dict[bool, float] = {}
        """For each unit of work, when it was last on and when it was last off."""
        self._runs = self._runs_left = runs
        self._margin, self._wait = margin, _FIRST_REVIEW
        self._cost, self._work = 0.0, 0

    def observe(self, cost: float, work: int) -> None:
        self._cost, self._work, self._runs_left = self._cost + cost, self._work + work, self._runs_left - 1
        if self._runs_left > 0:
            return
        self.costs[self.is_on] = self._cost / self._work if self._work else math.inf
        self._cost, self._work = 0.0, 0
        if self.is_on == self._pays:
            self.is_on, self._runs_left = not self._pays, self._runs
            return
        pays = self.costs[True] * self._margin <= self.costs[False]
        self._wait = min(2 * self._wait, _LAST_REVIEW) if pays == self._pays else _FIRST_REVIEW
        self.is_on = self._pays = pays
        self._runs_left = self._wait * self._runs
