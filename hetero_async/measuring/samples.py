"""Durations gathered over a run of any length, in bounded memory."""

import math
from array import array

import numpy as np
from attrs import field, frozen

from ..errors import ConfigError
from ..graph.types import Array

_MOST_KEPT = 1 << 20


@frozen
class Durations:
    """In seconds. All are 0 if nothing was measured."""

    mean: float = 0.0
    min: float = 0.0
    max: float = 0.0
    _sorted: Array = field(factory=lambda: np.zeros(1), repr=False, eq=False)

    def percentile(self, percent: float) -> float:
        """The smallest duration that this share of all did not exceed."""
        if not 0 < percent <= 100:
            raise ConfigError(f"a percentile must be above 0 and at most 100, not {percent!r}")
        return self.max if percent == 100 else float(self._sorted[math.ceil(len(self._sorted) * percent / 100) - 1])

    @property
    def p50(self) -> float:
        return self.percentile(50)

    @property
    def p95(self) -> float:
        return self.percentile(95)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    def to_dict(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("mean", "min", "p50", "p95", "p99", "max")}

    def __repr__(self) -> str:
        return f"Durations({', '.join(f'{name}={value:.3g}' for name, value in self.to_dict().items())})"


class Samples:
    """The count, mean and extremes are exact. Past `most`, percentiles come from a uniform sample."""

    def __init__(self, most: int = _MOST_KEPT) -> None:
        self.count = 0
        self._most = most
        self._total, self._min, self._max = 0.0, math.inf, 0.0
        self._kept = array("d")
        self._random = np.random.default_rng(0).random

    def add(self, seconds: float) -> None:
        self.count += 1
        self._total += seconds
        if seconds < self._min:
            self._min = seconds
        if seconds > self._max:
            self._max = seconds
        if self.count <= self._most:
            self._kept.append(seconds)
        elif (place := int(self._random() * self.count)) < self._most:
            self._kept[place] = seconds

    def summary(self) -> Durations:
        if not self.count:
            return Durations()
        return Durations(self._total / self.count, self._min, self._max, np.sort(self._kept))
