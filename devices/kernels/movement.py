"""Operators that make, reshape, join and cut tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero_async.plugin import STRING, Array, dtype_from_code

from .namespace import FLOAT32, INT64, Namespace, Tensor, along, axis_of, ints, is_integer, number
from .registry import kernel


@kernel("Identity")
def identity(xp: Namespace, x: Any) -> Any:
    return x


@kernel("Shape")
def shape_of(xp: Namespace, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return xp.asarray(np.array(x.shape[start:end], INT64))


@kernel("Size")
def size_of(xp: Namespace, x: Tensor) -> Tensor:
    return xp.asarray(np.array(math.prod(x.shape), INT64))


@kernel("ConstantOfShape")
def constant_of_shape(xp: Namespace, shape: Tensor, *, value: Array | None = None) -> Tensor:
    return xp.full(ints(shape), 0, FLOAT32) if value is None else xp.full(ints(shape), value.item(), value.dtype)


@kernel("Range")
def range_of(xp: Namespace, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype, first, last, step = xp.dtype(start), number(start), number(limit), number(delta)
    if not step or not math.isfinite(last - first):
        raise ValueError(f"a range from {first} to {last} in steps of {step} has no end")
    count = -((first - last) // step) if is_integer(dtype) else math.ceil((last - first) / step)
    return xp.astype(xp.asarray(first + np.arange(max(count, 0)) * step), dtype)


@kernel("EyeLike")
def eye_like(xp: Namespace, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return xp.astype(xp.asarray(np.eye(rows, columns, k, bool)), dtype_from_code(dtype) if dtype else xp.dtype(x))


@kernel("Reshape")
def reshape(xp: Namespace, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape(reshaped(x.shape, shape, allowzero))


def reshaped(shape: Sequence[int], target: Tensor, allowzero: int) -> list[int]:
    return [size if size or allowzero else shape[axis] for axis, size in enumerate(ints(target))]


@kernel("Flatten")
def flatten(xp: Namespace, x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@kernel("Squeeze")
def squeeze(xp: Namespace, x: Tensor, axes: Any = None) -> Tensor:
    dropped = {axis_of(axis, x.ndim) for axis in ints(() if axes is None else axes)}
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ValueError(f"cannot squeeze axes {sorted(dropped)} of shape {tuple(x.shape)}")
    return x.reshape([size for axis, size in enumerate(x.shape) if (axis not in dropped if dropped else size != 1)])


@kernel("Unsqueeze")
def unsqueeze(xp: Namespace, x: Tensor, axes: Any) -> Tensor:
    shape, added = list(x.shape), ints(axes)
    for axis in sorted([axis_of(axis, x.ndim + len(added)) for axis in added]):
        shape.insert(axis, 1)
    return x.reshape(shape)


@kernel("Transpose")
def transpose(xp: Namespace, x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return xp.transpose(x, perm or tuple(reversed(range(x.ndim))))


@kernel("Expand")
def expand(xp: Namespace, x: Tensor, shape: Tensor) -> Tensor:
    return xp.broadcast_to(x, np.broadcast_shapes(tuple(x.shape), tuple(ints(shape))))


@kernel("Tile")
def tile(xp: Namespace, x: Tensor, repeats: Tensor) -> Tensor:
    return xp.tile(x, ints(repeats))


@kernel("Concat")
def concat(xp: Namespace, *parts: Tensor, axis: int) -> Tensor:
    """Exporters join tensors that add nothing along the axis, whatever their other sizes."""
    axis = axis_of(axis, max(part.ndim for part in parts))
    adding = [part for part in parts if tuple(part.shape) != (0,) and part.shape[axis]]
    return xp.concatenate(adding or [max(parts, key=lambda part: part.ndim)], axis)


@kernel("Split")
def split(xp: Namespace, x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> Any:
    total, count = x.shape[axis], num_outputs or outputs
    sizes = [] if split is None else ints(split)
    part = -(-total // count)
    return tuple(cut(x, axis, sizes or [max(0, min(part, total - index * part)) for index in range(count)]))


def cut(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot cut an axis of {x.shape[axis]} into {list(sizes)}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[along(axis_of(axis, x.ndim), slice(*pair))] for pair in bounds]


@kernel("Slice")
def sliced(xp: Namespace, x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    firsts = ints(starts)
    chosen = range(len(firsts)) if axes is None else [axis_of(axis, x.ndim) for axis in ints(axes)]
    strides = [1] * len(firsts) if steps is None else ints(steps)
    for axis, start, end, step in zip(chosen, firsts, ints(ends), strides, strict=True):
        if not step:
            raise ValueError("a step is 0")
        if step < 0:  # the same walk, forwards over the flipped axis
            x, start, end, step = xp.flip(x, (axis,)), ~max(start, -x.shape[axis]), ~end, -step
        x = x[along(axis, slice(*slice(start, end, min(step, x.shape[axis] + 1)).indices(x.shape[axis])))]
    return x


@kernel("Pad")
def pad(
    xp: Namespace, x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Tensor:
    amounts = ints(pads)
    chosen = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in ints(axes)]
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        widths[axis] = (before, after)
    if mode == "constant":
        given = value is not None and 0 not in getattr(value, "shape", ())
        return pad_or_crop(xp, x, widths, number(value) if given else "" if xp.dtype(x) == STRING else 0)
    x = pad_or_crop(xp, x, [(min(before, 0), min(after, 0)) for before, after in widths], 0)
    for axis, (before, after) in enumerate(widths):
        if before > 0 or after > 0:
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = xp.take(x, xp.asarray(sources), axis)
    return x


def pad_or_crop(xp: Namespace, x: Tensor, widths: Sequence[tuple[int, int]], value: Any) -> Tensor:
    """A negative width crops."""
    if any(max(pair) > 0 for pair in widths):
        x = xp.pad(x, [(max(before, 0), max(after, 0)) for before, after in widths], value)
    kept = [slice(max(-before, 0), after if after < 0 else None) for before, after in widths]
    return x[(*kept, ...)]


@kernel("Trilu")
def trilu(xp: Namespace, x: Tensor, k: Tensor = None, *, upper: int = 1) -> Tensor:
    return (xp.triu if upper else xp.tril)(x, 0 if k is None else number(k))


@kernel("DepthToSpace")
def depth_to_space(xp: Namespace, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = xp.transpose(x.reshape((batch, blocksize, blocksize, channels, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = xp.transpose(x.reshape((batch, channels, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return blocks.reshape((batch, channels, height * blocksize, width * blocksize))


@kernel("SpaceToDepth")
def space_to_depth(xp: Namespace, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    height, width = height // blocksize, width // blocksize
    blocks = x.reshape((batch, channels, height, blocksize, width, blocksize))
    blocks = xp.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape((batch, channels * blocksize**2, height, width))
