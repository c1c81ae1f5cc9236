"""Pools. Each runs along one spatial axis at a time, and keeps its input's layout."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from ..kernels.geometry import Window, sliding_window
from ..kernels.namespace import INT64, Namespace, Tensor, along
from ..kernels.reduction import extreme
from .layout import padded
from .registry import kernel


def _combined(combine: np.ufunc, x: Tensor, window: Window, identity: Any) -> Tensor:
    x = padded(x, [(0, 0), (0, 0), *window.reach], identity)
    for axis, size in enumerate(window.kernel):
        if window.output[axis] == 1 and window.dilations[axis] == 1:
            x = combine.reduce(x[along(2 + axis, slice(size))], 2 + axis, keepdims=True)
            continue
        x, *others = [x[along(2 + axis, window.tap(axis, offset))] for offset in range(size)]
        for index, other in enumerate(others):
            x = combine(x, other, out=x if index else None)
    return x


@kernel("MaxPool", widens=True)
def max_pool(
    xp: Namespace, x: Tensor, *, kernel_shape: Sequence[int], storage_order: int = 0, outputs: int, **geometry: Any
) -> Any:
    window, lowest = sliding_window(x.shape[2:], kernel_shape, **geometry), extreme(x.dtype, lowest=True)
    y = _combined(np.maximum, x, window, lowest)
    if outputs == 1:
        return y
    places = np.arange(x.size, dtype=INT64)
    if storage_order:  # only the spatial axes are numbered column first
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(x.ndim - 1, 1, -1))
    widths = [(0, 0), (0, 0), *window.reach]
    x, places, indices = padded(x, widths, lowest), padded(places.reshape(x.shape), widths, -1), np.array(-1)
    for tap in product(*map(range, kernel_shape)):
        at = (..., *[window.tap(axis, offset) for axis, offset in enumerate(tap)])
        indices = np.where((indices < 0) & ((x[at] == y) | (x[at] != x[at])), places[at], indices)
    return y, indices


@kernel("AveragePool", widens=True)
def average_pool(
    xp: Namespace, x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    window = sliding_window(x.shape[2:], kernel_shape, **geometry)
    counts = window.counts(x.shape[2:], with_pads=bool(count_include_pad)).astype(x.dtype)
    is_even = counts.size and counts.min() == counts.max()
    return _combined(np.add, x, window, 0) / (counts.flat[0] if is_even else counts)


@kernel("LpPool", widens=True)
def lp_pool(xp: Namespace, x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **geometry: Any) -> Tensor:
    return _combined(np.add, np.abs(x) ** p, sliding_window(x.shape[2:], kernel_shape, **geometry), 0) ** (1 / p)
