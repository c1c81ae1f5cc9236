"""Which number each of an activation's codes stands for.

An integer kernel takes one step for a whole tensor, so a few wide channels would leave the others a few codes each.
A wide channel can be divided by a scale, by which its weights are multiplied. Or it can be read several times, each
copy holding the next 255 steps of its range, with the same weights.
"""

from __future__ import annotations

import numpy as np
from attrs import frozen

from ..graph.types import Array
from .calibration import Observed

TOP_CODE = 255
_FEW_ROWS = 256


@frozen(eq=False)
class Grid:
    """A code stands for `(code - zero) * step * scale`. The arrays go by channel."""

    step: np.float32
    zero: int
    scale: Array
    below: Array
    """How many copies extend the range downwards."""
    above: Array

    @classmethod
    def spanning(cls, tensor: Observed, scale: Array, ceiling: float = np.inf) -> Grid:
        """It holds all that the tensor has held, without copies. No code stands for more than `ceiling`."""
        low = -_end(-tensor.low / scale, -tensor.usual_low / scale, tensor.count)
        high = _end(tensor.high / scale, tensor.usual_high / scale, tensor.count)
        step = min(high - low, ceiling / scale.max()) / TOP_CODE
        none = np.zeros(len(scale), int)
        return cls(np.float32(step), round(TOP_CODE * float(-low / (high - low))), scale, none, none)

    @classmethod
    def with_copies(cls, low: float, high: float, lows: Array, highs: Array) -> Grid:
        """From `low` to `high`, and copies take each channel on to its own ends."""
        step = (high - low) / TOP_CODE
        below, above = (
            np.ceil(each / (high - low)).clip(0, None).astype(int) for each in (low - lows, highs - high)
        )
        return cls(np.float32(step), round(-low / step), np.ones(len(lows), np.float32), below, above)

    def copies(self) -> tuple[Array, Array]:
        """The channel of each, and by how many steps its range is moved."""
        wide = np.flatnonzero(self.below + self.above)
        pairs = [(at, turn) for at in wide for turn in range(-self.below[at], self.above[at] + 1) if turn]
        channels, turns = np.array(pairs, np.int64).reshape(-1, 2).T
        return channels, turns * TOP_CODE

    def clipped(self, rows: Array) -> Array:
        ends = -TOP_CODE * self.below - self.zero, TOP_CODE * (1 + self.above) - self.zero
        low, high = (end.astype(np.float32) * self.step * self.scale for end in ends)
        return rows.clip(low, high)

    def rounded(self, rows: Array) -> Array:
        steps = self.step * self.scale
        rounded: Array = np.rint(self.clipped(rows) / steps) * steps
        return rounded


def _end(extremes: Array, usual: Array, rows: int) -> float:
    """Among few rows, a record that stands far above what is usual is likely to be broken."""
    record = float(extremes.max(initial=0))
    return record * (min(1.5, (record / max(float(usual.max()), 1e-30)) ** 0.5) if rows < _FEW_ROWS else 1)
