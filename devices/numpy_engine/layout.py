"""Layouts. A tensor always has its ONNX shape; its layout is only the order of its strides."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from hetero_async.plugin import DType

from ..kernels.namespace import Tensor

_FEW_CHANNELS = 4
_SMALL = 1 << 14


def to_last(x: Tensor) -> Tensor:
    """A view with axis 1 moved to the end."""
    return x.transpose(0, *range(2, x.ndim), 1)


def from_last(x: Tensor) -> Tensor:
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))


def scratch(like: Tensor, shape: Sequence[int], dtype: DType | None = None) -> Tensor:
    """Uninitialised and contiguous. Made from `like`, so that a trace can place it in the arena."""
    return np.empty_like(like, dtype, "C", shape=shape)


def copy(target: Tensor, source: Tensor) -> None:
    """NumPy's inner loop runs along the target's last axis, and is slow if that is short."""
    if target.size > _SMALL and target.shape[-1] <= _FEW_CHANNELS and not source.flags.c_contiguous:
        for index in range(target.shape[-1]):
            np.copyto(target[..., index], source[..., index])
    else:
        np.copyto(target, source)


def contiguous(x: Tensor) -> Tensor:
    if x.flags.c_contiguous:
        return x
    copy(y := scratch(x, x.shape), x)
    return y


def channels_last(x: Tensor) -> Tensor:
    return from_last(contiguous(to_last(x))) if x.ndim > 2 else x


def memory_order(x: Tensor) -> list[int]:
    """The axes from the slowest to the fastest."""
    if not x.flags.c_contiguous:
        order = sorted(range(x.ndim), key=lambda axis: -x.strides[axis])
        if x.transpose(order).flags.c_contiguous:
            return order
    return list(range(x.ndim))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def padded(x: Tensor, widths: Sequence[tuple[int, int]], value: Any) -> Tensor:
    """In the layout that `x` has."""
    if not any(map(any, widths)):
        return x
    shape = [before + size + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    order = memory_order(x)
    y = scratch(x, [shape[axis] for axis in order]).transpose(inverse(order))
    inner = [slice(before, before + size) for size, (before, _) in zip(x.shape, widths, strict=True)]
    if math.prod(shape) <= 4 * _SMALL:
        y[...] = value
    else:
        for axis, middle in enumerate(inner):
            for border in (slice(middle.start), slice(middle.stop, None)):
                if (part := y[(*inner[:axis], border)]).size:
                    part[...] = value
    y[tuple(inner)] = x
    return y


def bands(shape: Sequence[int], rows: int) -> Iterator[tuple[Any, ...]]:
    """Indexes that cut positions of this shape into even, contiguous parts of about `rows`."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= rows)
    parts = max(1, round(math.prod(shape[axis:]) / rows))
    step = -(-shape[axis] // parts)
    for outer in product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield (*outer, slice(start, start + step))
