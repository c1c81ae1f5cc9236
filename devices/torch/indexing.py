"""Operators that read at positions which come with the request, so that each position is checked."""

from typing import Any

from ..kernels import indexing
from ..kernels.namespace import Tensor, axis_of
from .registry import kernel


@kernel("GatherElements")
def gather_elements(xp: Any, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if any(wanted > x.shape[each] for each, wanted in enumerate(indices.shape) if each != axis):
        raise IndexError(f"indices of shape {tuple(indices.shape)} reach beyond data of shape {tuple(x.shape)}")
    return x.gather(axis, xp.inside(indices, x.shape[axis]))


@kernel("GatherND")
def gather_nd(xp: Any, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [indexing.positions(xp, x.shape[axis], axis, indices.ndim - 1) for axis in range(batch_dims)]
    index = [*batch, *indices.unbind(-1)]
    rows, places = xp.rows_at(x, index)
    return rows.index_select(0, places.reshape(-1)).reshape((*places.shape, *x.shape[len(index) :]))
