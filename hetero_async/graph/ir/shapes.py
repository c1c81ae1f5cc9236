"""Operators that read or change a tensor's shape, join and split tensors, or make new ones."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

from ..node import Value, constant_of
from ..types import DType
from . import terms
from .elementwise import select
from .table import lowers
from .terms import (
    END,
    F32,
    I64,
    along,
    cast,
    dim,
    dims,
    dtype,
    filled,
    flip,
    from_start,
    ints,
    op,
    ops,
    part,
    positions,
    rank,
    require,
    scalar,
    shape,
    size,
    sizes,
    vector,
    wrapped,
)


@lowers("ShapeOf")
def shape_of(x: Value, *, output_type: DType = I64) -> Value:
    return cast(dims(x), output_type)


@lowers("Reshape")
def reshape(x: Value, target: Value, *, special_zero: bool) -> Value:
    return op("Reshape", x, vector(target)) if special_zero else terms.reshape(x, vector(target))


@lowers("Squeeze")
def squeeze(x: Value, axes: Value | None = None, *, allow_axis_skip: bool = False) -> Value:
    if axes is None or axes.shape == (0,):
        return op("Squeeze", x)
    if constant_of(axes) is None or x.shape is None:
        require(not allow_axis_skip, "to know which axes go")
        return op("Squeeze", x, vector(axes))
    wanted = sorted({from_start(axis, max(rank(x), 1)) for axis in ints(axes)})
    lengths = {axis: shape(x)[axis] for axis in wanted if axis < rank(x)}
    require(not allow_axis_skip or all(isinstance(n, int) for n in lengths.values()), "to know which axes go")
    ones = [axis for axis, length in lengths.items() if length == 1 or not isinstance(length, int)]
    return op("Squeeze", x, ones) if ones else x


@lowers("Unsqueeze")
def unsqueeze(x: Value, axes: Value) -> Value:
    if constant_of(axes) is None:
        return op("Unsqueeze", x, vector(axes))
    return terms.unsqueeze(x, list(dict.fromkeys(ints(axes))))


@lowers("Transpose")
def transpose(x: Value, order: Value) -> Value:
    return terms.transpose(x, ints(order) or range(rank(x))[::-1])


@lowers("Concat")
def concat(*parts: Value, axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op("Concat", *parts, axis=axis)


@lowers("Split")
def split(x: Value, axis: Value, *, num_splits: int) -> Sequence[Value]:
    if _is_known_vector(x) and size(x, 0) % num_splits == 0:
        return _pieces(x, [size(x, 0) // num_splits] * num_splits)
    return ops("Split", num_splits, x, axis=ints(axis)[0], num_outputs=num_splits)


@lowers("VariadicSplit")
def variadic_split(x: Value, axis: Value, lengths: Value) -> Sequence[Value]:
    (across,), lengths = ints(axis), vector(lengths)
    if (fixed := constant_of(lengths)) is None:
        rest = op("Sub", dim(x, across), op("Add", op("ReduceSum", lengths), 1))
        lengths = op("Where", op("Equal", lengths, -1), rest, lengths)
    elif -1 in fixed:
        rest = op("Sub", dim(x, across), int(fixed.sum()) + 1)
        lengths = sizes(*(rest if length == -1 else length for length in fixed.tolist()))
    if _is_known_vector(x) and constant_of(lengths) is not None and sum(ints(lengths)) == size(x, 0):
        return _pieces(x, ints(lengths))
    return ops("Split", size(lengths, 0), x, lengths, axis=across)


def _is_known_vector(x: Value) -> bool:
    return x.known is not None and x.known.ndim == 1


def _pieces(x: Value, lengths: list[int]) -> list[Value]:
    """Converters take shapes apart with a split. Inference can follow their contents through a Slice."""
    return [part(x, 0, start, end) for start, end in pairwise(accumulate(lengths, initial=0))]


@lowers("Broadcast")
def broadcast(
    x: Value,
    target: Value,
    axes: Value | None = None,
    *,
    mode: Literal["numpy", "bidirectional", "explicit", "none"] = "numpy",
) -> Value:
    target = vector(target)
    if mode in ("explicit", "none") and axes is not None and rank(x):
        x = terms.unsqueeze(x, sorted(set(range(size(target, 0))) - set(ints(axes))))
    return op("Expand", x, target)


@lowers("Tile")
def tile(x: Value, repeats: Value) -> Value:
    repeats = vector(repeats)
    missing = size(repeats, 0) - rank(x)
    return op("Tile", terms.unsqueeze(x, range(missing)), sizes([1] * -missing, repeats))


@lowers("Pad")
def pad(
    x: Value,
    before: Value,
    after: Value,
    fill: Value | None = None,
    *,
    pad_mode: Literal["constant", "edge", "reflect", "symmetric"],
) -> Value:
    before, after = vector(before), vector(after)
    if pad_mode == "constant":
        return op("Pad", x, sizes(before, after), fill and scalar(fill))
    fixed = constant_of(amounts := sizes(before, after))
    if pad_mode != "symmetric" and fixed is not None and (fixed >= 0).all():
        return op("Pad", x, amounts, mode=pad_mode)
    if pad_mode != "symmetric":  # OpenVINO crops after it pads, and ONNX Runtime before
        return op("Pad", op("Pad", x, op("Max", amounts, 0), mode=pad_mode), op("Min", amounts, 0))
    for axis, (first, last) in enumerate(zip(ints(before), ints(after), strict=True)):
        left = [flip(part(x, axis, 0, first), [axis])] if first > 0 else []
        right = [flip(part(x, axis, -last, END), [axis])] if last > 0 else []
        x = concat(*left, x, *right, axis=axis)
    return terms.pad(x, op("Min", before, 0), op("Min", after, 0))


@lowers("Range")
def range_1(start: Value, stop: Value, step: Value) -> Value:
    return range_(start, stop, step, output_type=dtype(start))


@lowers("Range", since=4)
def range_(start: Value, stop: Value, step: Value, *, output_type: DType) -> Value:
    working = (
        output_type
        if output_type.itemsize >= 4 and output_type.kind in "if"
        else I64
        if output_type.kind in "iu"
        else F32
    )
    return cast(op("Range", *(cast(scalar(value), working) for value in (start, stop, step))), output_type)


@lowers("RandomUniform")
def random_uniform(
    lengths: Value, low: Value, high: Value, *, output_type: DType, global_seed: int = 0, op_seed: int = 0
) -> Value:
    require(not global_seed and not op_seed and output_type.kind == "f", "floats, from a generator of its own")
    unit = op("RandomUniformLike", filled(0, output_type, vector(lengths)))
    return op("Add", op("Mul", unit, op("Sub", scalar(high), scalar(low))), scalar(low))


@lowers("Eye")
def eye(rows: Value, columns: Value, diagonal: Value, batch: Value | None = None, *, output_type: DType) -> Value:
    shifted = op("Add", positions(vector(rows)), vector(diagonal))
    matrix = cast(op("Equal", terms.unsqueeze(shifted, [1]), positions(vector(columns))), output_type)
    return matrix if batch is None else op("Expand", matrix, sizes(vector(batch), 1, 1))


@lowers("OneHot")
def one_hot(
    indices: Value,
    depth: Value,
    on: Value,
    off: Value,
    *,
    axis: int,
    negative_indices_mode: Literal["ignore_negative", "normalize"] = "ignore_negative",
) -> Value:
    indices, depth, count = cast(indices, I64), scalar(cast(depth, I64)), rank(indices) + 1
    if negative_indices_mode == "normalize":
        indices = wrapped(indices, depth)
    classes = along(positions(vector(depth)), from_start(axis, count), count)
    return select(op("Equal", terms.unsqueeze(indices, [axis]), classes), on, off)
