"""Slicing, gathering and scattering."""

from typing import Literal

from ..node import Value, constant_of
from .elementwise import divide
from .table import Ints, lowers
from .terms import (
    END,
    I64,
    along,
    cast,
    dim,
    dims,
    dtype,
    filled,
    from_start,
    indices_of,
    ints,
    lowest,
    move_axis,
    op,
    part,
    positions,
    product,
    rank,
    require,
    reshape,
    scalar,
    size,
    sizes,
    transpose,
    unsqueeze,
    vector,
)

_REDUCTIONS = {"none": None, "copy": None, "sum": "add", "prod": "mul", "min": "min", "max": "max"}


@lowers("Slice")
def slice_(x: Value, start: Value, stop: Value, step: Value, axes: Value | None = None) -> Value:
    stop, step = vector(stop), vector(step)
    if (steps := constant_of(step)) is None or (steps < 0).any():
        stop = op("Min", stop, 2**31 - 2)  # ONNX Runtime takes the largest integers for "to the far end"
    axes = vector(axes) if axes else sizes(range(size(step, 0)))
    return op("Slice", x, vector(start), stop, axes, step)


@lowers("StridedSlice")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value | None = None,
    *,
    begin_mask: Ints = (),
    end_mask: Ints = (),
    new_axis_mask: Ints = (),
    shrink_axis_mask: Ints = (),
    ellipsis_mask: Ints = (),
) -> Value:
    begin, end = vector(begin), vector(end)
    count = size(begin, 0)
    steps = ints(strides) if strides else [1] * count
    from_edge, to_edge, is_new, shrinks, is_ellipsis = (
        {index for index, bit in enumerate(mask[:count]) if bit}
        for mask in (begin_mask, end_mask, new_axis_mask, shrink_axis_mask, ellipsis_mask)
    )
    is_new -= is_ellipsis
    bounds: list[tuple[Value | int, Value | int, int, int]] = []
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for index, step in enumerate(steps):
        start, stop = part(begin, 0, index, index + 1), part(end, 0, index, index + 1)
        if index in is_ellipsis:
            axis += rank(x) - (count - len(is_new) - 1)
            continue
        if index in is_new:
            added.append(axis - len(dropped) + len(added))
            continue
        if index in shrinks:
            start = sizes(0) if index in from_edge else start
            stop = op("Where", op("Equal", start, -1), sizes(END), op("Add", start, 1))
            bounds.append((start, stop, step := 1, axis))
            dropped.append(axis)
        elif not (index in from_edge and index in to_edge and step == 1):
            first, last = (0, END) if step > 0 else (-1, -END)
            bounds.append((first if index in from_edge else start, last if index in to_edge else stop, step, axis))
        axis += 1
    if bounds:
        x = slice_(x, *(sizes(*column) for column in zip(*bounds, strict=True)))
    return unsqueeze(op("Squeeze", x, dropped) if dropped else x, added)


@lowers("SliceScatter")
def slice_scatter(
    x: Value, updates: Value, start: Value, stop: Value, step: Value, axes: Value | None = None
) -> Value:
    places = slice_(reshape(positions(product(dims(x))), dims(x)), start, stop, step, axes)
    return reshape(op("ScatterElements", reshape(x, -1), reshape(places, -1), reshape(updates, -1)), dims(x))


@lowers("Gather")
def gather(x: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    (across,) = ints(axis)
    batch_dims += rank(indices) if batch_dims < 0 else 0
    if (fixed := constant_of(indices)) is not None and x.shape and isinstance(length := x.shape[across], int):
        require(((-length <= fixed) & (fixed < length)).all(), "indices in range, where OpenVINO gives zeros")
    if not batch_dims:
        return op("Gather", x, indices_of(indices), axis=across)
    across = from_start(across, rank(x))
    y = op("GatherND", move_axis(x, across, batch_dims), unsqueeze(cast(indices, I64), [-1]), batch_dims=batch_dims)
    between = range(rank(indices), rank(indices) + across - batch_dims)
    return transpose(
        y, [*range(batch_dims), *between, *range(batch_dims, between.start), *range(between.stop, rank(y))]
    )


@lowers("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    return op("GatherElements", x, indices_of(indices), axis=axis)


@lowers("GatherND", since=8)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return op("GatherND", x, cast(indices, I64), batch_dims=batch_dims)


@lowers("GatherND")
def gather_nd_5(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    y = gather_nd(x, indices, batch_dims=batch_dims)
    return reshape(y, product(dims(y, 0, batch_dims)), dims(y, batch_dims)) if batch_dims > 1 else y


@lowers("ScatterUpdate")
def scatter_update(x: Value, indices: Value, updates: Value, axis: Value) -> Value:
    across = from_start(ints(axis)[0], rank(x))
    indices = vector(indices)
    if rank(x) == 1 and constant_of(indices) is not None and x.type.is_static and dtype(x).kind == "i":
        return _edited_sizes(x, ints(indices), reshape(updates, -1))
    updates = reshape(updates, dims(x, 0, across), dim(indices, 0), dims(x, across + 1))
    y = op("ScatterND", move_axis(x, across, 0), unsqueeze(indices, [1]), move_axis(updates, across, 0))
    return move_axis(y, 0, across)


def _edited_sizes(x: Value, indices: list[int], updates: Value) -> Value:
    """Converters edit shapes this way. Inference can follow their contents through a Gather."""
    sources = list(range(size(x, 0)))
    for position, index in enumerate(indices, start=len(sources)):
        sources[index] = position
    return op("Gather", op("Concat", x, updates, axis=0), sources)


@lowers("ScatterNDUpdate")
def scatter_nd_update(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: Literal["none", "copy", "sum", "sub", "prod", "min", "max"] = "none",
) -> Value:
    if reduction == "sub":
        updates, reduction = op("Sub", 0, updates), "sum"
    if rank(indices) == 1 and x.shape is not None and size(indices, 0) == rank(x):
        updates = scalar(updates)  # OpenVINO takes a vector of one too
    return op("ScatterND", x, cast(indices, I64), updates, reduction=_REDUCTIONS[reduction])


@lowers("ScatterElementsUpdate")
def scatter_elements_update(
    x: Value,
    indices: Value,
    updates: Value,
    axis: Value,
    *,
    reduction: Literal["none", "copy", "sum", "prod", "min", "max", "mean"] = "none",
    use_init_val: bool = True,
) -> Value:
    def scatter(data: Value, values: Value, how: str | None) -> Value:
        return op("ScatterElements", data, indices_of(indices), values, axis=ints(axis)[0], reduction=how)

    element, how = dtype(x), _REDUCTIONS["sum" if reduction == "mean" else reduction]
    if how and not use_init_val:
        neutral = updates if how in ("min", "max") else filled(how == "mul", element, dims(updates))
        x = scatter(x, neutral, None)
    y = scatter(x, updates, how)
    if reduction != "mean":
        return y
    counts = scatter(filled(use_init_val, element, dims(x)), filled(1, element, dims(updates)), "add")
    return divide(y, op("Max", counts, 1))


@lowers("EmbeddingBagPacked", "EmbeddingBagPackedSum")
def embedding_bag_packed(
    table: Value, indices: Value, weights: Value | None = None, *, reduction: Literal["sum", "mean"] = "sum"
) -> Value:
    return op(f"Reduce{reduction.title()}", _embedded(table, indices, weights), [1], keepdims=0)


@lowers("EmbeddingBagOffsets", "EmbeddingBagOffsetsSum")
def embedding_bag_offsets(
    table: Value,
    indices: Value,
    offsets: Value,
    default: Value | None = None,
    weights: Value | None = None,
    *,
    reduction: Literal["sum", "mean"] = "sum",
) -> Value:
    # Each offset starts a bag. What lies before the first goes to an extra one, which is then dropped.
    offsets, length = vector(offsets), dim(indices, 0)
    starts = op(
        "ScatterElements",
        filled(0, I64, op("Add", length, 1)),
        offsets,
        filled(1, I64, dims(offsets)),
        reduction="add",
    )
    bags = part(op("CumSum", starts, 0), 0, 0, -1)
    count = op("Add", dims(offsets), 1)
    return part(_bagged(table, indices, bags, count, default, weights, mean=reduction == "mean"), 0, 1, END)


@lowers("EmbeddingSegmentsSum")
def embedding_segments_sum(
    table: Value,
    indices: Value,
    segments: Value,
    count: Value,
    default: Value | None = None,
    weights: Value | None = None,
) -> Value:
    return _bagged(table, indices, vector(segments), vector(count), default, weights, mean=False)


@lowers("SegmentMax")
def segment_max(
    x: Value, segments: Value, count: Value | None = None, *, fill_mode: Literal["zero", "lowest"]
) -> Value:
    segments = vector(segments)
    count = vector(count) if count else op("Add", op("ReduceMax", segments), 1)
    rows = unsqueeze(op("Min", segments, count), [1])  # those beyond the count go to an extra row
    empty = filled(lowest(dtype(x)) if fill_mode == "lowest" else 0, dtype(x), op("Add", count, 1), dims(x, 1))
    return part(op("ScatterND", op("ScatterND", empty, rows, x), rows, x, reduction="max"), 0, 0, -1)


def _embedded(table: Value, indices: Value, weights: Value | None) -> Value:
    rows = op("Gather", table, indices)
    return rows if weights is None else op("Mul", rows, unsqueeze(weights, range(rank(weights), rank(rows))))


def _bagged(
    table: Value,
    indices: Value,
    bags: Value,
    count: Value,
    default: Value | None,
    weights: Value | None,
    *,
    mean: bool,
) -> Value:
    element = dtype(table)
    empty = filled(0, element, count, dims(table, 1))
    sums = op("ScatterND", empty, unsqueeze(bags, [1]), _embedded(table, indices, weights), reduction="add")
    members = op("ScatterElements", filled(0, I64, count), bags, filled(1, I64, dims(bags)), reduction="add")
    members = along(members, 0, rank(table))
    y = op("Div", sums, cast(op("Max", members, 1), element)) if mean else sums
    if default is None:
        return y
    takes_default = op("And", op("Equal", members, 0), op("GreaterOrEqual", default, 0))
    return op("Where", takes_default, op("Gather", table, default), y)
