"""Operators that move elements about in a fixed pattern."""

from itertools import chain
from typing import Literal

from ..node import Value
from .table import Ints, lowers
from .terms import (
    END,
    I64,
    cast,
    contents,
    dim,
    dims,
    flip,
    from_start,
    ints,
    move_axis,
    op,
    pad,
    part,
    product,
    rank,
    require,
    reshape,
    size,
    sizes,
    transpose,
    vector,
)

BlockOrder = Literal["blocks_first", "depth_first"]


@lowers("Reverse")
def reverse(x: Value, axes: Value, *, mode: Literal["index", "mask"]) -> Value:
    chosen = ints(axes) if mode == "index" else contents(axes).nonzero()[0].tolist()
    return flip(x, sorted({from_start(axis, rank(x)) for axis in chosen}))


@lowers("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 0, seq_axis: int = 1) -> Value:
    leading = [from_start(batch_axis, rank(x)), from_start(seq_axis, rank(x))]
    order = [*leading, *(axis for axis in range(rank(x)) if axis not in leading)]
    y = op("ReverseSequence", transpose(x, order), op("Max", cast(lengths, I64), 1), batch_axis=0, time_axis=1)
    return transpose(y, [order.index(axis) for axis in range(rank(x))])


@lowers("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    shifts = vector(shifts)
    for index, axis in enumerate(ints(axes)):
        shift = shifts if size(shifts, 0) == 1 else part(shifts, 0, index, index + 1)
        cut = op("Mod", op("Sub", 0, shift), op("Max", dim(x, axis), 1))
        rolled = op("Concat", part(x, axis, cut, END), part(x, axis, 0, cut), axis=axis)
        x = _shaped_like(rolled, x)
    return x


def _shaped_like(y: Value, x: Value) -> Value:
    """Tells inference what it cannot work out."""
    y.type = x.type
    return y


@lowers("ShuffleChannels")
def shuffle_channels(x: Value, *, axis: int = 1, group: int = 1) -> Value:
    axis = from_start(axis, rank(x))
    grouped = reshape(x, dims(x, 0, axis), group, op("Div", dim(x, axis), group), dims(x, axis + 1))
    return reshape(move_axis(grouped, axis, axis + 1), dims(x))


@lowers("DepthToSpace")
def depth_to_space(x: Value, *, mode: BlockOrder, block_size: int = 1) -> Value:
    count = rank(x) - 2
    if count == 2:
        return op("DepthToSpace", x, blocksize=block_size, mode="DCR" if mode == "blocks_first" else "CRD")
    depth, blocks = op("Div", dim(x, 1), block_size**count), [block_size] * count
    first_block, depth_axis = (1, count + 1) if mode == "blocks_first" else (2, 1)
    y = reshape(x, dim(x, 0), *((blocks, depth) if mode == "blocks_first" else (depth, blocks)), dims(x, 2))
    y = transpose(y, [0, depth_axis, *chain(*((count + 2 + i, first_block + i) for i in range(count)))])
    return reshape(y, dim(x, 0), depth, op("Mul", dims(x, 2), block_size))


@lowers("SpaceToDepth")
def space_to_depth(x: Value, *, mode: BlockOrder, block_size: int = 1) -> Value:
    count = rank(x) - 2
    if count == 2 and mode == "blocks_first":
        return op("SpaceToDepth", x, blocksize=block_size)
    coarse = op("Div", dims(x, 2), block_size)
    y = reshape(x, dims(x, 0, 2), *_interleaved(coarse, sizes([block_size] * count)))
    blocks, places = range(3, rank(y), 2), range(2, rank(y), 2)
    y = transpose(y, [0, *blocks, 1, *places] if mode == "blocks_first" else [0, 1, *blocks, *places])
    return reshape(y, dim(x, 0), op("Mul", dim(x, 1), block_size**count), coarse)


@lowers("SpaceToBatch")
def space_to_batch(x: Value, blocks: Value, before: Value, after: Value) -> Value:
    x, blocks = pad(x, vector(before), vector(after)), part(vector(blocks), 0, 1, END)
    coarse = op("Div", dims(x, 1), blocks)
    y = reshape(x, dim(x, 0), *_interleaved(coarse, blocks))
    y = transpose(y, [*range(2, rank(y), 2), 0, *range(1, rank(y), 2)])
    return reshape(y, op("Mul", dim(x, 0), product(blocks)), coarse)


@lowers("BatchToSpace")
def batch_to_space(x: Value, blocks: Value, before: Value, after: Value) -> Value:
    count, blocks = rank(x) - 1, part(vector(blocks), 0, 1, END)
    batch = op("Div", dim(x, 0), product(blocks))
    y = reshape(x, blocks, batch, dims(x, 1))
    y = transpose(y, [count, *chain(*((count + 1 + i, i) for i in range(count)))])
    y = reshape(y, batch, op("Mul", dims(x, 1), blocks))
    return pad(y, op("Sub", 0, vector(before)), op("Sub", 0, vector(after)))


def _interleaved(first: Value, second: Value) -> list[Value]:
    return [part(each, 0, index, index + 1) for index in range(size(first, 0)) for each in (first, second)]


@lowers("ReorgYolo")
def reorg_yolo(x: Value, *, stride: Ints) -> Value:
    """Darknet takes the input for one with fewer, larger planes, and the result for one with more."""
    step = stride[0]
    channels, height, width = (size(x, axis) for axis in (1, 2, 3))
    require(channels % step**2 == height % step == width % step == 0, "whole blocks")
    planes = reshape(x, dim(x, 0), channels // step**2, height * step, width * step)
    return reshape(
        op("SpaceToDepth", planes, blocksize=step), dim(x, 0), channels * step**2, height // step, width // step
    )
