"""Operators that read at positions which come with the request, so that each position is checked."""

from typing import Any

from ..kernels import indexing
from ..kernels.namespace import Tensor, axis_of
from .registry import kernel


@kernel("GatherElements")
def gather_elements(xp: Any, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis_of(axis, x.ndim), xp.inside(indices, x.shape[axis]))


@kernel("GatherND")
def gather_nd(xp: Any, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [indexing.positions(xp, x.shape[axis], axis, indices.ndim - 1) for axis in range(batch_dims)]
    index = [*batch, *indices.unbind(-1)]
    rows, places = xp.rows_at(x, index)
    return rows.index_select(0, places.reshape(-1)).reshape((*places.shape, *x.shape[len(index) :]))


@kernel("ReverseSequence")
def reverse_sequence(xp: Any, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    longest = x.shape[time_axis]
    possible = lengths.clamp(0, longest)
    xp.require(possible == lengths, f"a length is not between 0 and {longest}")
    return indexing.reverse_sequence(xp, x, possible, batch_axis=batch_axis, time_axis=time_axis)
