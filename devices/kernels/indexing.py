"""Operators that read or write elements by position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .namespace import FLOAT64, INT64, Namespace, Tensor, along, axis_of, is_integer, number
from .registry import kernel


def positions(xp: Namespace, size: int, axis: int, rank: int) -> Tensor:
    """0 to `size` along one axis of `rank`."""
    return xp.asarray(np.arange(size).reshape([size if each == axis else 1 for each in range(rank)]))


def _element_index(xp: Namespace, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    axis, rank = axis_of(axis, indices.ndim), indices.ndim
    return tuple(
        xp.astype(indices, INT64) if each == axis else positions(xp, size, each, rank)
        for each, size in enumerate(indices.shape)
    )


def _columns(indices: Tensor) -> list[Tensor]:
    return [indices[..., column] for column in range(indices.shape[-1])]


def _check_updates(updates: Tensor, shape: Sequence[int]) -> None:
    if tuple(updates.shape) != tuple(shape):
        raise ValueError(f"the updates have shape {tuple(updates.shape)}, and the indices need {tuple(shape)}")


def _scattered(xp: Namespace, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction != "mean":
        return xp.scatter(x, index, updates, reduction)
    wide = INT64 if is_integer(xp.dtype(x)) else FLOAT64
    sums = xp.scatter(xp.astype(x, wide), index, xp.astype(updates, wide), "add")
    counts = xp.scatter(xp.full(x.shape, 1, wide), index, xp.full(updates.shape, 1, wide), "add")
    return xp.astype(sums // counts if wide == INT64 else sums / counts, xp.dtype(x))


@kernel("Gather")
def gather(xp: Namespace, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return xp.take(x, indices, axis_of(axis, x.ndim))


@kernel("GatherElements")
def gather_elements(xp: Namespace, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x[_element_index(xp, indices, axis)]


@kernel("GatherND")
def gather_nd(xp: Namespace, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not indices.shape[-1]:
        raise ValueError("its indices have no coordinates")
    batch = [positions(xp, x.shape[axis], axis, indices.ndim - 1) for axis in range(batch_dims)]
    return x[(*batch, *_columns(indices), ...)]


@kernel("Scatter", "ScatterElements")
def scatter_elements(
    xp: Namespace, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    _check_updates(updates, indices.shape)
    return _scattered(xp, x, _element_index(xp, indices, axis), updates, reduction)


@kernel("ScatterND")
def scatter_nd(xp: Namespace, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    _check_updates(updates, (*indices.shape[:-1], *x.shape[indices.shape[-1] :]))
    return _scattered(xp, x, tuple(_columns(indices)), updates, reduction)


@kernel("OneHot")
def one_hot(xp: Namespace, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, rank = int(number(depth)), indices.ndim + 1
    axis = axis_of(axis, rank)
    chosen = xp.astype(indices, INT64)[along(axis, None)]
    is_hot = xp.where(chosen < 0, chosen + count, chosen) == positions(xp, count, axis, rank)
    return xp.where(is_hot, values[1, ...], values[0, ...])


@kernel("NonZero")
def non_zero(xp: Namespace, x: Tensor) -> Tensor:
    return xp.asarray(np.ascontiguousarray(np.argwhere(xp.host(x)).T, INT64))


@kernel("Compress")
def compress(xp: Namespace, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = xp.asarray(np.flatnonzero(xp.host(condition)))
    return xp.take(x.reshape(-1), kept, 0) if axis is None else gather(xp, x, kept, axis=axis)


@kernel("TopK")
def top_k(xp: Namespace, x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    axis, count = axis_of(axis, x.ndim), number(k)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"cannot take {count} of {x.shape[axis]} elements")
    if largest:  # flipped both ways, so that the first of equal elements still comes first
        order = x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, (axis,)), axis), (axis,))
    else:
        order = xp.argsort(x, axis)
    indices = order[along(axis, slice(count))]
    return gather_elements(xp, x, indices, axis=axis), indices


@kernel("ReverseSequence")
def reverse_sequence(
    xp: Namespace, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    longest = x.shape[time_axis]
    possible = xp.clip(lengths, 0, longest)
    xp.require(possible == lengths, f"a length is not between 0 and {longest}")
    times, rows = positions(xp, x.shape[time_axis], time_axis, 2), positions(xp, x.shape[batch_axis], batch_axis, 2)
    ends = xp.astype(possible, INT64).reshape(rows.shape)
    sources = xp.where(times < ends, ends - 1 - times, times)
    return x[rows, sources] if time_axis else x[sources, rows]
