"""Operators that gather a whole axis into one answer, or order it."""

from functools import partial
from typing import Literal

import numpy as np

from ..node import Value, constant_of
from ..types import DType
from .table import lowers
from .terms import (
    BOOL,
    I32,
    I64,
    cast,
    dim,
    dtype,
    from_start,
    ints,
    is_integer,
    op,
    ops,
    rank,
    scalar,
    unsqueeze,
    vector,
)


def reduce(onnx_type: str, x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    axes = vector(axes)
    if axes.shape == (0,):
        return op("Abs", x) if onnx_type in ("ReduceL1", "ReduceL2") else x
    may_be_empty = None if axes.type.is_static else 1
    return op(onnx_type, x, axes, keepdims=keep_dims, noop_with_empty_axes=may_be_empty)


for _kind in ("L1", "L2", "Max", "Min", "Prod", "Sum"):
    lowers(f"Reduce{_kind}")(partial(reduce, f"Reduce{_kind}"))


@lowers("ReduceMean")
def reduce_mean(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    is_image = x.shape is not None and rank(x) == 4 and not is_integer(x)
    if is_image and constant_of(axes) is not None and {from_start(axis, 4) for axis in ints(axes)} == {2, 3}:
        pooled = op("GlobalAveragePool", x)  # runtimes keep this in the layout of the convolutions around it
        return pooled if keep_dims else op("Flatten", pooled)
    return reduce("ReduceMean", x, axes, keep_dims=keep_dims)


@lowers("ReduceLogicalOr")
def reduce_or(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return cast(reduce("ReduceSum", cast(x, I32), axes, keep_dims=keep_dims), BOOL)


@lowers("ReduceLogicalAnd")
def reduce_and(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
    return op("Not", reduce_or(op("Not", x), axes, keep_dims=keep_dims))


@lowers("CumSum")
def cum_sum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return op("CumSum", x, scalar(cast(axis, I64)), exclusive=exclusive, reverse=reverse)


@lowers("TopK")
def top_k(
    x: Value,
    k: Value,
    *,
    axis: int,
    mode: Literal["max", "min"],
    sort: Literal["value", "index", "none"],
    index_element_type: DType = I32,
) -> tuple[Value, Value]:
    length = constant_of(dim(x, axis))
    count = vector(k) if length is None else op("Min", vector(k), length)
    values, indices = ops("TopK", 2, x, count, axis=axis, largest=mode == "max")
    if sort == "index":
        indices = ops("TopK", 2, indices, count, axis=axis, largest=0)[0]
        values = op("GatherElements", x, indices, axis=axis)
    return values, cast(indices, index_element_type)


@lowers("NonZero")
def non_zero(x: Value, *, output_type: DType = I64) -> Value:
    return cast(op("NonZero", x if rank(x) else unsqueeze(x, [0])), output_type)


@lowers("Unique")
def unique(
    x: Value,
    axis: Value | None = None,
    *,
    sorted: bool = True,
    index_element_type: DType = I64,
    count_element_type: DType = I64,
) -> tuple[Value, ...]:
    values, firsts, inverse, counts = ops("Unique", 4, x, axis=axis and ints(axis)[0], sorted=sorted)
    return (
        values,
        cast(firsts, index_element_type),
        cast(inverse, index_element_type),
        cast(counts, count_element_type),
    )


@lowers("Bucketize")
def bucketize(x: Value, bounds: Value, *, output_type: DType = I64, with_right_bound: bool = True) -> Value:
    if dtype(x) != dtype(bounds):
        x, bounds = (cast(value, np.promote_types(dtype(x), dtype(bounds))) for value in (x, bounds))
    return search_sorted(bounds, x, right_mode=not with_right_bound, output_type=output_type)


@lowers("SearchSorted")
def search_sorted(sequence: Value, x: Value, *, right_mode: bool = False, output_type: DType = I64) -> Value:
    sequence = sequence if rank(sequence) == 1 else unsqueeze(sequence, [-2])
    is_before = op("LessOrEqual" if right_mode else "Less", sequence, unsqueeze(x, [-1]))
    return op("ReduceSum", cast(is_before, output_type), [-1], keepdims=0)
