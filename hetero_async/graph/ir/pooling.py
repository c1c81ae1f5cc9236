"""Pooling.

Runtimes disagree about `ceil_mode`, so it is never used: rounding up is the same as padding the end with one
less than the stride.
"""

from collections.abc import Sequence
from typing import Any, Literal

from ..node import Value, constant_of
from ..types import DType
from .convolution import AutoPad, padding, spans
from .table import Ints, lowers
from .terms import (
    I64,
    cast,
    dim,
    dims,
    dtype,
    filled,
    ints,
    lowest,
    move_axis,
    op,
    ops,
    pad,
    part,
    positions,
    product,
    rank,
    require,
    reshape,
    shape,
    sizes,
    unsqueeze,
    vector,
)

Rounding = Literal["floor", "ceil", "ceil_torch"]


def _overhang(
    x: Value, span: Sequence[int], strides: Ints, before: Value, after: Value, rounding: Rounding, auto_pad: AutoPad
) -> list[int]:
    """How far beyond the padding the last window may reach."""
    leaves_gaps = any(step > window for step, window in zip(strides, span, strict=True))
    if rounding == "floor" or (auto_pad.startswith("same") and not (leaves_gaps and rounding == "ceil")):
        return [0] * len(span)
    reaches = []
    for length, window, step, first, last in zip(
        shape(x)[2:], span, strides, ints(before), ints(after), strict=True
    ):
        reach = (window - length - first - last) % step if isinstance(length, int) else step - 1
        if rounding == "ceil_torch":  # no window starts in the padding
            require(last < window, "padding narrower than the window")
            reach = min(reach, window - 1 - last)
        reaches.append(reach)
    return reaches


def _fit_in(kernel: Ints, before: Value, after: Value) -> list[int] | None:
    """The `pads` attribute, if runtimes take these amounts as one."""
    pads = constant_of(sizes(before, after))
    return pads.tolist() if pads is not None and (pads < kernel * 2).all() else None


@lowers("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel: Ints,
    strides: Ints,
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "explicit",
    index_element_type: DType = I64,
    axis: int = 0,
) -> tuple[Value, Value]:
    """The indices come from a node of their own, which is slow, and is dropped unless they are read."""
    span = spans(kernel, dilations or [1] * len(kernel))
    before, after = padding(x, span, strides, pads_begin, pads_end, auto_pad)
    after = op("Add", after, _overhang(x, span, strides, before, after, rounding_type, auto_pad))
    pads = _fit_in(kernel, before, after)
    padded = x if pads else pad(x, before, after, lowest(dtype(x)))
    window: dict[str, Any] = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations or None,
        "pads": pads,
    }
    indices = ops("MaxPool", 2, padded, **window)[1]
    if not pads:
        places = pad(reshape(positions(product(dims(x))), dims(x)), before, after)
        indices = op("Gather", reshape(places, -1), indices)
    if axis:
        indices = op("Mod", indices, product(dims(x, axis)))
    return op("MaxPool", padded, **window), cast(indices, index_element_type)


@lowers("AvgPool")
def avg_pool(
    x: Value,
    *,
    kernel: Ints,
    strides: Ints,
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    exclude_pad: bool = True,
    rounding_type: Rounding = "floor",
    auto_pad: AutoPad = "explicit",
) -> Value:
    span = spans(kernel, dilations or [1] * len(kernel))
    before, after = padding(x, span, strides, pads_begin, pads_end, auto_pad)
    # OpenVINO counts the overhang as padding, but only where there is some padding.
    exclude_pad |= (stated := constant_of(sizes(before, after))) is not None and not stated.any()
    after = op("Add", after, _overhang(x, span, strides, before, after, rounding_type, auto_pad))
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations if set(dilations) - {1} else None}
    if pads := _fit_in(kernel, before, after):
        return op("AveragePool", x, pads=pads, count_include_pad=not exclude_pad, **window)
    mean = op("AveragePool", pad(x, before, after), **window)
    if not exclude_pad:
        return mean
    share_of_image = op("AveragePool", pad(filled(1, dtype(x), 1, 1, dims(x, 2)), before, after), **window)
    return op("Div", mean, share_of_image)


def _even_windows(x: Value, target: Value) -> list[int] | None:
    lengths, counts = constant_of(dims(x, 2)), constant_of(target)
    return None if lengths is None or counts is None or (lengths % counts).any() else (lengths // counts).tolist()


def _is_global(target: Value) -> bool:
    return (counts := constant_of(target)) is not None and bool((counts == 1).all())


@lowers("AdaptiveAvgPool")
def adaptive_avg_pool(x: Value, target: Value) -> Value:
    target = vector(target)
    if _is_global(target):
        return op("GlobalAveragePool", x)
    if kernel := _even_windows(x, target):
        return op("AveragePool", x, kernel_shape=kernel, strides=kernel)
    for axis in range(2, rank(x)):
        # Element i lies in window j where the intervals [i, i + 1) / length and [j, j + 1) / count overlap.
        length, count = dim(x, axis), part(target, 0, axis - 2, axis - 1)
        offset = op("Sub", unsqueeze(op("Mul", positions(length), count), [1]), op("Mul", positions(count), length))
        inside = cast(op("And", op("Less", offset, length), op("Greater", op("Add", offset, count), 0)), dtype(x))
        weights = op("Div", inside, op("ReduceSum", inside, [0]))
        x = move_axis(op("MatMul", move_axis(x, axis, -1), weights), -1, axis)
    return x


@lowers("AdaptiveMaxPool")
def adaptive_max_pool(x: Value, target: Value, *, index_element_type: DType = I64) -> tuple[Value, Value]:
    target = vector(target)
    if _is_global(target):
        best = op("ArgMax", op("Reshape", x, [0, 0, -1]), axis=2)
        return op("GlobalMaxPool", x), cast(unsqueeze(best, range(3, rank(x))), index_element_type)
    if kernel := tuple(_even_windows(x, target) or ()):
        return max_pool(x, kernel=kernel, strides=kernel, index_element_type=index_element_type, axis=2)
    places = op("Expand", reshape(positions(product(dims(x, 2))), dims(x, 2)), dims(x))
    for axis in range(rank(x) - 1, 1, -1):  # in this order, the first of equal elements wins
        members = _uneven_windows(dim(x, axis), part(target, 0, axis - 2, axis - 1))
        windows, places = (op("Gather", each, members, axis=axis) for each in (x, places))
        x, best = op("ReduceMax", windows, [axis + 1], keepdims=0), op("ArgMax", windows, axis=axis + 1)
        places = op("Squeeze", op("GatherElements", places, best, axis=axis + 1), [axis + 1])
    return x, cast(places, index_element_type)


def _uneven_windows(length: Value, count: Value) -> Value:
    """A row of positions for each window. A narrow window repeats its last one."""
    edges = op("Mul", unsqueeze(positions(count), [1]), length)
    first, last = op("Div", edges, count), op("Div", op("Add", edges, op("Sub", length, 1)), count)
    return op("Min", op("Add", first, positions(op("Add", op("Div", length, count), 2))), last)
