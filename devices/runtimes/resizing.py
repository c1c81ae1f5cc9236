"""Other ways to say the kinds of Resize that ONNX Runtime and OpenVINO both get wrong."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from hetero_async.plugin import Node, Substitute, Value, constant, constant_of, dtype_code, make
from hetero_async.plugin.rewriting import operand
from hetero_async.plugin.sizes import (
    Dim,
    Site,
    Unknown,
    any_of,
    at_most,
    less,
    maximum,
    real,
    resized_axes,
    rounded,
    scales_of,
    unknown,
)

from .rules import Inputs

_Op: TypeAlias = Callable[..., Value]

_FLOAT, _INT = dtype_code(np.dtype(np.float32)), dtype_code(np.dtype(np.int64))
_HALF_PIXEL = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_SIZE_FREE = ("asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
"""The coordinates that do not depend on an axis's length."""
_SHORT = 256
_MOST_GROWTH = 4
"""An axis is lengthened to at most `_SHORT`, or by at most this factor."""


def resize_substitute(node: Node) -> Substitute | None:
    if node.qualified_type not in ("Resize", "Upsample") or not _axes(node):
        return None
    if _sizes(node) is not None:
        return _as_gathers if _may_miss_pixels(node) else None
    return _lengthened if _can_lengthen(node) and _slight_axes(node) else None


def resize_fault(node: Node) -> str | None:
    """The faults that no substitute avoids, where sizes and scales show it beforehand."""
    scales, shape = constant_of(_scales(node)), _data(node).shape
    if _sizes(node) is not None or scales is None or shape is None or _coordinates(node) == "align_corners":
        return None
    for axis, scale in zip(_axes(node), scales.ravel().tolist(), strict=False):
        if isinstance(size := shape[axis], int) and _is_slight(size, scale):
            is_mended = _can_lengthen(node) and 1 / (scale - 1) + 2 <= max(_SHORT, _MOST_GROWTH * size)
            if not is_mended:
                return "ignores a scale that leaves a size as it is"
    return None


def resize_limits(site: Site, *, is_rewritten: bool) -> Iterator[Dim]:
    """The same, where only a call shows the sizes or the scales."""
    node, before, after = site.node, site[0].dims, site.outputs[0].dims
    if _sizes(node) is not None or _coordinates(node) == "align_corners" or not (before and after):
        return
    try:
        scales = scales_of(site)
    except Unknown:
        yield unknown(0, 1)
        return
    mended = [axis for _, axis in _slight_axes(node)] if is_rewritten and _can_lengthen(node) else []
    for axis, scale in zip(resized_axes(site), scales, strict=False):
        excess = real("+", scale, -1)
        ways = [
            at_most(before[axis], 1),
            less(before[axis], after[axis]),
            at_most(0, rounded("floor", real("*", excess, -1))),
        ]
        if axis in mended:
            ways.append(
                less(rounded("floor", real("/", 1, excess)) + 2, maximum(_SHORT, _MOST_GROWTH * before[axis]))
            )
        yield any_of(ways)


def nearest_by_scales(node: Node) -> str | None:
    """Its kind of coordinates, if it is such a Resize."""
    is_nearest = node.attributes.get("mode", "nearest") == "nearest"
    return _coordinates(node) if is_nearest and _sizes(node) is None else None


def _data(node: Node) -> Value:
    return next(filter(None, node.inputs))


def _operand(node: Node, index: int) -> Value | None:
    value = operand(node, index)
    return None if value is None or value.shape == (0,) else value


def _scales_index(node: Node) -> int:
    return 1 if node.opset < 11 or node.op_type == "Upsample" else 2


def _scales(node: Node) -> Value | None:
    return _operand(node, _scales_index(node))


def _sizes(node: Node) -> Value | None:
    return _operand(node, 3)


def _axes(node: Node) -> list[int]:
    """Empty if the rank is unknown."""
    rank = len(_data(node).shape or ())
    return [axis % rank for axis in node.attributes.get("axes", range(rank))] if rank else []


def _coordinates(node: Node) -> str:
    default = "asymmetric" if _scales_index(node) == 1 else "half_pixel"
    return str(node.attributes.get("coordinate_transformation_mode", default))


def _builder(node: Node) -> _Op:
    """Makes nodes in which a plain number stands for an int64 constant."""

    def op(op_type: str, *inputs: Value | int | list[int], **attributes: object) -> Value:
        values = (each if isinstance(each, Value) else constant(each, np.int64) for each in inputs)
        return make(op_type, *values, opset=max(node.opset, 11), **attributes)

    return op


def _typed_as(node: Node, value: Value) -> Sequence[Value]:
    value.type = node.outputs[0].type
    return [value]


# Both runtimes leave an axis as it is when its scale is too slight to change its length.


def _is_slight(size: int, scale: float) -> bool:
    return size > 1 and scale > 1 and int(np.float32(size) * np.float32(scale)) == size


def _can_lengthen(node: Node) -> bool:
    is_clamped = not (node.attributes.get("exclude_outside") or node.attributes.get("antialias"))
    return is_clamped and _coordinates(node) in _SIZE_FREE and _scales(node) is not None


def _slight_axes(node: Node) -> list[tuple[int, int]]:
    """The axes on which that may happen, each with its place among the scales."""
    scales, shape, found = constant_of(_scales(node)), _data(node).shape or (), []
    for place, axis in enumerate(_axes(node)):
        size = shape[axis]
        if scales is None:
            is_possible = axis >= 2 or len(shape) < 4  # the runtimes blend no images of a batch
        else:
            is_possible = place < scales.size and _is_slight(
                size if isinstance(size, int) else 2, scales.flat[place]
            )
        if is_possible:
            found.append((place, axis))
    return found


def _lengthened(node: Node, inputs: Inputs) -> Sequence[Value]:
    """Repeats the last pixel until the scale changes the length, and cuts off what that adds."""
    op, x, scales, ends = _builder(node), inputs[0], inputs[_scales_index(node)], {}
    assert x is not None and scales is not None
    one = constant(1, np.float32)
    for place, axis in _slight_axes(node):
        size, scale = op("Gather", op("Shape", x), axis), op("Gather", scales, place)
        length = op("Cast", size, to=_FLOAT)
        new_length = op("Floor", op("Mul", length, scale))
        enough = op("Add", op("Div", one, op("Sub", scale, one)), constant(2, np.float32))
        most = op("Max", op("Mul", length, constant(_MOST_GROWTH, np.float32)), constant(_SHORT, np.float32))
        is_slight = op("And", op("Greater", scale, one), op("Equal", new_length, length))
        is_mended = op("And", is_slight, op("Not", op("Greater", enough, most)))
        at = op("Range", 0, op("Cast", op("Where", is_mended, enough, length), to=_INT), 1)
        x = op("Gather", x, op("Where", op("Less", at, size), at, op("Sub", size, 1)), axis=axis)
        ends[axis] = op("Reshape", op("Cast", new_length, to=_INT), [1])
    y = make(node.op_type, x, *inputs[1:], opset=node.opset, **node.attributes)
    return _typed_as(node, op("Slice", y, [0] * len(ends), op("Concat", *ends.values(), axis=0), list(ends)))


# Both work out coordinates in float32, and so pick the wrong pixel where a coordinate lies on a boundary.


def _changed_axes(node: Node) -> list[tuple[int, int, int | None, int | None]]:
    """For each axis whose length may change: its place among the sizes, itself, and both lengths if known."""
    sizes, shape, axes = _sizes(node), _data(node).shape or (), _axes(node)
    known = [] if sizes is None or sizes.known is None else sizes.known.ravel().tolist()
    changed = []
    for place, (axis, new) in enumerate(
        zip(axes, known if len(known) == len(axes) else [None] * len(axes), strict=True)
    ):
        old = shape[axis]
        if not isinstance(old, int) or old != new:  # equal names prove nothing, since exporters reuse them
            changed.append(
                (place, axis, old if isinstance(old, int) else None, new if isinstance(new, int) else None)
            )
    return changed


def _may_miss_pixels(node: Node) -> bool:
    given, coordinates = node.attributes.get, _coordinates(node)
    if given("mode", "nearest") != "nearest" or given("keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    if coordinates == "tf_crop_and_resize":
        return False
    is_exact = (old and new and new % old == 0 for _, _, old, new in _changed_axes(node))
    return bool(_changed_axes(node)) and (coordinates == "align_corners" or not all(is_exact))


def _as_gathers(node: Node, inputs: Inputs) -> Sequence[Value]:
    op, x, sizes = _builder(node), inputs[0], inputs[3]
    assert x is not None and sizes is not None
    shape = op("Shape", x)
    for place, axis, old, new in reversed(_changed_axes(node)):  # the slow last axis while the tensor is small
        before = op("Gather", shape, axis) if old is None else constant(old, np.int64)
        after = op("Gather", sizes, place) if new is None else constant(new, np.int64)
        x = op("Gather", x, _nearest_pixels(node, op, before, after), axis=axis)
    return _typed_as(node, x)


def _nearest_pixels(node: Node, op: _Op, old: Value, new: Value) -> Value:
    """Each coordinate is `top` over twice `half`, in whole numbers."""
    at, coordinates = op("Range", 0, op("Mul", new, 2), 2), _coordinates(node)
    is_single = op("Less", new, 2)
    if coordinates == "align_corners":
        top, half = op("Mul", at, op("Sub", old, 1)), op("Where", is_single, 1, op("Sub", new, 1))
    else:
        top, half = op("Mul", at if coordinates == "asymmetric" else op("Add", at, 1), old), new
    if coordinates in _HALF_PIXEL:
        top = op("Sub", top, half)
    if coordinates == "pytorch_half_pixel":
        top = op("Where", is_single, 0, top)
    whole = op("Mul", half, 2)
    match node.attributes.get("nearest_mode", "round_prefer_floor"):
        case "round_prefer_floor":
            top = op("Add", top, op("Sub", half, 1))
        case "round_prefer_ceil":
            top = op("Add", top, half)
        case "ceil":
            top = op("Add", top, op("Sub", whole, 1))
    pixels = _quotient(op, op("Where", op("Less", top, 0), 0, top), whole)
    return op("Where", op("Less", pixels, old), pixels, op("Sub", old, 1))


def _quotient(op: _Op, top: Value, bottom: Value) -> Value:
    """OpenVINO divides integers in float32, so its quotient may be one off."""
    guess = op("Div", top, bottom)
    rest = op("Sub", top, op("Mul", guess, bottom))
    count = partial(op, "Cast", to=_INT)
    return op("Sub", op("Add", guess, 1), op("Add", count(op("Less", rest, bottom)), count(op("Less", rest, 0))))
