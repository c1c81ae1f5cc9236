"""What a grid would cost the products that read a tensor, estimated without running them."""

from collections.abc import Sequence

import numpy as np

from ..graph.types import Array
from .calibration import Observed
from .compensating import LARGEST_CODE
from .grids import Grid
from .products import Product

_MOST_ROWS = 512
_UNCOMPENSATED = 0.5
"""The share of the weights' rounding noise that is usually left once they have made up for each other."""


class Noise:
    def __init__(self, tensor: Observed, readers: Sequence[Product]) -> None:
        self.tensor = tensor
        self._rows = rows = tensor.rows[:: 1 + len(tensor.rows) // _MOST_ROWS]
        self._variance = rows.var(0, dtype=float) + 1e-6 * np.square(rows, dtype=float).mean() + 1e-30
        self._rounded = 0.1 + 0.9 * (rows != 0).mean(0)  # zero has a code of its own
        self._gain = np.zeros_like(self._variance)
        self._largest: list[tuple[Array, float]] = []
        for weights in (reader.grouped for reader in readers):
            gain = np.einsum("goct,goct->gc", weights, weights).ravel()
            signal = gain @ self._variance + 1e-60
            self._gain += gain / signal
            self._largest.append((np.abs(weights).max(3), weights.shape[3] / signal))

    def of(self, grid: Grid, from_fewer: Grid) -> float:
        """The variance that it adds to their outputs, as a share of their own.

        `from_fewer` is the grid that the usual examples alone would have given. What the others lose to its ends
        shows what new inputs will lose to those of `grid`.
        """
        noise = self._gain @ (self._rounded * np.square(grid.step * grid.scale, dtype=float) / 12)
        for largest, weight in self._largest:
            steps = (largest * grid.scale.reshape(len(largest), 1, -1)).max(2) / LARGEST_CODE
            inputs = (self._variance / np.square(grid.scale)).reshape(len(largest), -1).sum(1)
            noise += _UNCOMPENSATED * weight * np.square(steps, dtype=float).sum(1) @ inputs / 12
        extremes = np.stack([self.tensor.low, self.tensor.high])
        in_rows = np.square(self._rows - from_fewer.clipped(self._rows)).mean(0)
        in_extremes = np.square(extremes - from_fewer.clipped(extremes)).sum(0) / self.tensor.count
        return float(noise + self._gain @ np.maximum(in_rows, in_extremes))
