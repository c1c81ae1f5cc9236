"""Moves that rearrange, index, or compute with sizes."""

import numpy as np

from tests.fuzz.moves import ALL, FLOATS, NUMBERS, either_order, move
from tests.fuzz.operators import need


@move(ALL, 3)
def transpose(b, x):
    first = int(b.coin(0.7))
    need(b.rank(x) > first + 1)
    return b.op("Transpose", x, perm=[0] * first + either_order(b, *range(first, b.rank(x))))


@move(ALL, 2)
def change_rank(b, x):
    op_type = b.pick("Unsqueeze", "Squeeze", "Squeeze", "Flatten")
    if op_type == "Flatten":
        return b.op("Flatten", x, axis=b.axis(x))
    return b.op(op_type, x, b.ints(b.axis(x, op_type == "Unsqueeze")))


@move(ALL, 2)
def reshape(b, x):
    kept = b.rng.randrange(b.rank(x))
    rest = b.pick([-1], [-1, 2], [2, -1], [1, -1], [-1, b.shapes(x)[0][-1]])
    if kept and b.coin():
        sizes = [b.size(x, axis) for axis in range(kept)]
        return b.op("Reshape", x, b.op("Concat", *sizes, b.ints(*rest), axis=0))
    if b.is_static and b.coin():
        return b.op("Reshape", x, b.ints(*b.dims(x)[:kept], *rest))
    return b.op("Reshape", x, b.ints(*[0] * kept, *rest))


@move(ALL, 2)
def tile(b, x):
    need(b.rank(x))
    for _ in range(b.pick(1, 1, 2)):
        x = b.op("Tile", x, b.ints(b.pick(1, 1, 1, 2), *[b.pick(1, 2) for _ in range(b.rank(x) - 1)]))
    return x


@move(ALL)
def expand(b, x):
    if b.coin():
        return b.op("Expand", x, b.op("Shape", b.pick(*b.pool)))
    return b.op("Expand", x, b.ints(*[2] * b.coin(0.3), *[b.pick(1, 3) if dim == 1 else 1 for dim in b.dims(x)]))


@move(NUMBERS, 2)
def pad(b, x):
    mode, pads = b.pick("constant", "constant", "edge", "reflect"), np.zeros((2, b.rank(x)), int)
    for _ in range(b.pick(1, 2)):
        pads[:, b.axis(x)] = b.pick(0, 1, 2), b.pick(0, 1, -1 if mode == "constant" else 1)
    value = [b.constant(b.pick(0, 2), b.dtype(x))] if mode == "constant" and b.coin() else []
    return b.op("Pad", x, b.ints(*pads.ravel()), *value, mode=mode)


@move(ALL, 2)
def slice_(b, x):
    axis = b.axis(x)
    start, end, step = b.pick(
        (0, 1, 1), (1, 2**62, 1), (0, -1, 1), (0, 99, 2), (-2, 99, 1), (-1, -99, -1), (1, 3, 1)
    )
    end = b.op("Sub", b.size(x, axis), b.ints(1)) if step > 0 and b.coin(0.2) else b.ints(end)
    step = b.input([1], np.int64, span=(1, 2), odd_values=(0, 2)) if step > 0 and b.coin(0.1) else b.ints(step)
    return b.op("Slice", x, b.ints(start), end, b.ints(axis), step)


@move(ALL, 2)
def concat(b, x):
    axis, dims = b.axis(x), b.dims(x)
    dims[axis] = b.pick(dims[axis], 1, 2)
    other = (
        b.input(dims, b.dtype(x)) if b.coin(0.7) else b.pick(*[t for t in [x, *b.pool] if b.dtype(t) == b.dtype(x)])
    )
    return b.op("Concat", *either_order(b, x, other), axis=axis)


@move(NUMBERS)
def split(b, x):
    axis = b.axis(x)
    size = b.fixed(x, axis)
    first, second = b.op("Split", x, b.ints(size // 2, size - size // 2), outputs=2, axis=axis)
    return b.pick(first, second) if b.coin() else b.op("Mul", first, second)


@move(FLOATS)
def triangle(b, x):
    need(b.rank(x) >= 2)
    return b.op("Trilu", x, b.constant(b.pick(-1, 0, 1), np.int64), upper=b.pick(0, 1))


def indices(b, dims, size):
    """Constant, given by the caller, or computed from what the caller gives."""
    if all(isinstance(dim, int) for dim in dims) and b.coin():
        return b.constant(b.generator.integers(-size, size, dims), np.int64)
    shift = b.pick(0, 0, 1)
    odd_values = (size + 7, size - shift, -size - 1 - shift, 2**32)
    given = b.input(dims, np.int64, span=(-size * b.coin(0.3), size - shift), odd_values=odd_values)
    return b.op("Add", given, b.constant(shift, np.int64)) if shift else given


@move(ALL, 2)
def gather(b, x):
    axis = b.axis(x)
    return b.op("Gather", x, indices(b, b.pick([], [], [2], [1, 2]), b.shapes(x)[0][axis]), axis=axis)


@move(FLOATS)
def look_up(b, x):
    rows = indices(b, b.dims(x)[:-1], 6) if b.coin() else b.op("ArgMax", x, axis=-1, keepdims=0)
    return b.op("Add", x, b.op("Gather", b.weights(6, b.fixed(x, -1)), rows, axis=0))


@move(NUMBERS, 2)
def by_elements(b, x):
    axis, dims = b.axis(x), b.dims(x)
    dims[axis] = b.pick(1, 1, 2)
    places = indices(b, dims, b.shapes(x)[0][axis]) if b.coin(0.7) else b.op("ArgMax", x, axis=axis, keepdims=1)
    if b.coin():
        return b.op("GatherElements", x, places, axis=axis)
    updates = b.input(b.dims(places), b.dtype(x))
    return b.op("ScatterElements", x, places, updates, axis=axis, reduction=b.pick("none", "add"))


@move(NUMBERS)
def by_coordinates(b, x):
    depth = b.rng.randint(1, min(2, b.rank(x)))
    places = indices(b, [2, depth], min(b.shapes(x)[0][:depth]))
    if b.coin():
        return b.op("GatherND", x, places)
    updates = b.input([2, *b.dims(x)[depth:]], b.dtype(x))
    return b.op("ScatterND", x, places, updates, reduction=b.pick("none", "add"))


def count_along(b, x, axis):
    size = b.op("Squeeze", b.size(x, axis), b.ints(0))
    step = b.input([], np.int64, span=(1, 2), odd_values=(0, 2, -1)) if b.coin(0.2) else b.constant(1, np.int64)
    return b.op("Range", b.constant(0, np.int64), size, step)


@move(FLOATS)
def column_by_row_number(b, x):
    """`x[arange(len(x)), column]`, as exporters write it."""
    need(b.rank(x) == 2)
    starts = b.op("Mul", count_along(b, x, 0), b.size(x, 1))
    places = b.op("Add", starts, b.ints(b.pick(0, 1, 2)))
    return b.op("Gather", b.op("Reshape", x, b.ints(-1)), places, axis=0)


@move(FLOATS)
def with_sizes(b, x):
    if b.coin(0.2):
        return b.op("Add", x, b.op("ConstantOfShape", b.op("Shape", b.pick(*b.pool))))
    number = count_along(b, x, -1) if b.coin() else b.size(x, b.axis(x))
    return b.op(b.pick("Add", "Mul"), x, b.cast(number, np.float32))


@move(FLOATS)
def selected_by_value(b, x):
    if b.coin(0.4):
        need(b.rank(x))
        places = b.op("NonZero", b.op("Greater", x, b.constant(0)))
        return places if b.coin() else b.op("GatherND", x, b.op("Transpose", places, perm=[1, 0]))
    axis = b.axis(x)
    return b.op("Compress", x, b.input([b.dims(x)[axis]], np.bool_), axis=axis)
