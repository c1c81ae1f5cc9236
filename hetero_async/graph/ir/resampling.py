"""Reading an image between its pixels."""

from functools import partial
from typing import Any, Literal

import numpy as np

from ..build.nodes import constant
from ..node import Value, constant_of
from ..types import DType
from .table import Ints, lowers
from .terms import (
    END,
    F32,
    I64,
    cast,
    dim,
    dims,
    dtype,
    from_start,
    ints,
    is_integer,
    move_axis,
    op,
    pad,
    part,
    product,
    rank,
    require,
    reshape,
    shape,
    sizes,
    transpose,
    vector,
)

Mode = Literal["nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"]
Coordinates = Literal["half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn", "align_corners"]
Nearest = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"]


_SLACK = 1e-6
"""What OpenVINO adds to a scale before it rounds a size down, so that 10 * 0.7 is 7."""


@lowers("Interpolate")
def interpolate_1(
    x: Value,
    target: Value,
    *,
    axes: Ints,
    mode: Literal["nearest", "linear", "cubic"],
    align_corners: bool = True,
    antialias: bool = False,
    pads_begin: Ints = (),
    pads_end: Ints = (),
) -> Value:
    return interpolate(
        x,
        target,
        sizes(sorted(axes)),
        mode="linear_onnx" if mode == "linear" and rank(x) < 5 else mode,
        shape_calculation_mode="sizes",
        coordinate_transformation_mode="align_corners" if align_corners else "asymmetric",
        nearest_mode="simple",
        antialias=antialias,
        pads_begin=pads_begin,
        pads_end=pads_end,
    )


@lowers("Interpolate", since=4)
def interpolate(
    x: Value,
    *operands: Value,
    mode: Mode,
    shape_calculation_mode: Literal["sizes", "scales"],
    coordinate_transformation_mode: Coordinates = "half_pixel",
    nearest_mode: Nearest = "round_prefer_floor",
    antialias: bool = False,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    cube_coeff: float = -0.75,
) -> Value:
    """Until opset 11 the operands are sizes, scales and optional axes. Since then only one of the first two is."""
    by_scales, element = shape_calculation_mode == "scales", dtype(x)
    has_both = len(operands) > 1 and not is_integer(operands[1])
    target, given_axes = operands[has_both and by_scales], operands[1 + has_both :]
    axes = [from_start(axis, rank(x)) for axis in ints(given_axes[0])] if given_axes else list(range(rank(x)))
    before, after = ([*pads, *[0] * rank(x)][: rank(x)] for pads in (pads_begin, pads_end))
    x = pad(x, before, after)
    target = cast(target, F32) if by_scales else vector(target)
    if by_scales and mode.endswith("pillow"):  # these modes work out the scales again from the sizes
        target, by_scales = _scaled(op("Gather", dims(x), axes), target), False
    ratios = _ratios(x, axes, target, by_scales)
    resized = {axis for axis, ratio in ratios.items() if ratio != 1}

    how: dict[str, Any] = {"coordinate_transformation_mode": coordinate_transformation_mode}
    if mode == "nearest":
        how |= _nearest(coordinate_transformation_mode, nearest_mode, [ratios[axis] for axis in resized])
        return _resize(x, axes, target, by_scales, how)
    is_pillow = mode.endswith("pillow")
    require(coordinate_transformation_mode != "tf_half_pixel_for_nn", "another grid")
    how |= {"mode": "cubic", "cubic_coeff_a": cube_coeff} if "cubic" in mode else {"mode": "linear"}
    if is_pillow:
        how |= {"coordinate_transformation_mode": "half_pixel", "antialias": 1, "exclude_outside": 1}
    elif mode == "linear" and antialias:
        require(all(ratio is not None and ratio >= 1 for ratio in ratios.values()), "its own antialiasing")
    if is_integer(x):
        require(element.itemsize == 1 and not is_pillow, "pixels that are rounded once")
        x = cast(x, F32)
    if mode == "linear_onnx" and len(resized) > 2 and rank(x) in (3, 4, 5):
        resized -= {axis for axis in (0, 1) if ratios.get(axis) is None}  # OpenVINO resizes neither in this mode
    if resized - {2, 3, 4} or rank(x) not in ((4,) if "cubic" in mode or is_pillow else (3, 4, 5)):
        return _rounded(_as_image(x, axes, target, by_scales, resized, how), element)
    return _rounded(_resize(x, axes, target, by_scales, how), element)


def _rounded(x: Value, to: DType) -> Value:
    if dtype(x) == to:
        return x
    return cast(op("Round", op("Clip", x, np.iinfo(to).min, np.iinfo(to).max)), to)


def _scaled(lengths: Value, scales: Value) -> Value:
    if (fixed := constant_of(lengths)) is not None and (given := constant_of(scales)) is not None:
        return constant(fixed * (given + _SLACK), I64)
    return cast(op("Mul", cast(lengths, F32), op("Add", scales, _SLACK)), I64)


def _ratios(x: Value, axes: list[int], target: Value, by_scales: bool) -> dict[int, float | None]:
    """How many times longer each axis becomes, where that is known."""
    wanted = [None] * len(axes) if target.known is None else target.known.tolist()
    if by_scales:
        return dict(zip(axes, wanted, strict=True))
    pairs = {axis: (new, shape(x)[axis]) for axis, new in zip(axes, wanted, strict=True)}
    return {
        axis: new / old if isinstance(new, int) and isinstance(old, int) and old else None
        for axis, (new, old) in pairs.items()
    }


def _nearest(coordinates: Coordinates, rounding: Nearest, ratios: list[float | None]) -> dict[str, str]:
    if rounding == "simple":
        shrinks = {ratio and ratio < 1 for ratio in ratios}
        require(None not in shrinks and len(shrinks) < 2, "one way of rounding for all axes")
        rounding = "ceil" if True in shrinks else "floor"
    if coordinates != "tf_half_pixel_for_nn":
        return {"nearest_mode": rounding}
    require(rounding == "floor", "another grid")
    return {"coordinate_transformation_mode": "half_pixel", "nearest_mode": "round_prefer_ceil"}


def _resize(x: Value, axes: list[int], target: Value, by_scales: bool, how: dict[str, Any]) -> Value:
    """Every axis is listed: ONNX Runtime overlooks `axes` when it moves a Transpose past a Resize."""
    if not by_scales:
        y = op("Resize", x, None, None, _spread(target, axes, [dim(x, axis) for axis in range(rank(x))]), **how)
        y.type = op("Resize", x, None, None, target, axes=axes, **how).type  # which keeps the sizes of other axes
        return y
    if (given := constant_of(target)) is None:
        return op("Resize", x, None, _spread(target, axes, [constant([1], F32)] * rank(x)), **how)
    scales = np.ones(rank(x), F32)
    scales[axes] = given
    for axis, (length, scale) in enumerate(zip(shape(x), scales.tolist(), strict=True)):
        if isinstance(length, int) and (wanted := int(length * (scale + _SLACK))) != int(length * scale):
            x, scales[axis] = _resize(x, [axis], sizes(wanted), False, how), 1
    return op("Resize", x, None, scales, **how) if (scales != 1).any() else x


def _spread(target: Value, axes: list[int], others: list[Value]) -> Value:
    """A vector with the target's entries at `axes`, and those of `others` elsewhere."""
    given = {axis: part(target, 0, index, index + 1) for index, axis in enumerate(axes)}
    return op("Concat", *(given.get(axis, other) for axis, other in enumerate(others)), axis=0)


def _as_image(
    x: Value, axes: list[int], target: Value, by_scales: bool, resized: set[int], how: dict[str, Any]
) -> Value:
    """Runtimes blend only along the last two of four axes, so the resized ones are moved there."""
    require(len(resized) <= 2, "at most two axes to blend")
    if not resized:
        return x
    order = [*(axis for axis in range(rank(x)) if axis not in resized), *sorted(resized)]
    moved, count = transpose(x, order), len(resized)
    image = reshape(moved, 1, product(dims(moved, 0, -count)), [1] * (2 - count), dims(moved, -count))
    places, given = [axes.index(axis) for axis in order[-count:]], constant_of(target)
    target = op("Gather", target, places) if given is None else constant(given[places])
    y = _resize(image, [2, 3][-count:], target, by_scales, how)
    return transpose(
        reshape(y, dims(moved, 0, -count), dims(y, -count)), [order.index(axis) for axis in range(rank(x))]
    )


@lowers("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: bool = False,
    mode: Literal["bilinear", "bicubic", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    return op(
        "GridSample", x, grid, align_corners=align_corners, mode=mode.removeprefix("bi"), padding_mode=padding_mode
    )


@lowers("ROIAlign")
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    pooled_h: int,
    pooled_w: int,
    sampling_ratio: int,
    spatial_scale: float,
    mode: Literal["avg"],
    aligned_mode: Literal["asymmetric", "half_pixel_for_nn", "half_pixel"] = "asymmetric",
) -> Value:
    return op(
        "RoiAlign",
        x,
        op("Add", boxes, 0.5) if aligned_mode == "half_pixel" else boxes,
        cast(images, I64),
        output_height=pooled_h,
        output_width=pooled_w,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
        coordinate_transformation_mode="output_half_pixel" if aligned_mode == "asymmetric" else "half_pixel",
    )


@lowers("ROIPooling")
def roi_pooling(
    x: Value, boxes: Value, *, pooled_h: int, pooled_w: int, spatial_scale: float, method: Literal["max"] = "max"
) -> Value:
    return op("MaxRoiPool", x, boxes, pooled_shape=[pooled_h, pooled_w], spatial_scale=spatial_scale)


_FROM_YUV = np.array([[1.164, 1.164, 1.164], [0, -0.391, 2.018], [1.596, -0.813, 0]], F32)


def convert_colour(interleaved: bool, order: int, *planes: Value) -> Value:
    luma, *chroma = (cast(plane, F32) for plane in planes)
    if not chroma:  # the colours, at half the resolution, fill the last third of the rows
        batch, half = dim(luma, 0), op("Div", dims(luma, 1, 3), [3, 2])
        height = op("Mul", part(half, 0, 0, 1), 2)
        luma, rest = part(luma, 1, 0, height), part(luma, 1, height, END)
        chroma = [reshape(rest, batch, half, 2) if interleaved else move_axis(reshape(rest, batch, 2, half), 1, -1)]
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    colours = _resize(op("Concat", *chroma, axis=3), [1, 2], constant([2, 2], F32), True, how)
    centred = op("Sub", op("Concat", luma, colours, axis=3), np.array([16, 128, 128], F32))
    y = op("Clip", op("MatMul", centred, _FROM_YUV[:, ::order]), 0, 255)
    return cast(op("Floor", op("Add", y, 0.5)) if is_integer(planes[0]) else y, dtype(planes[0]))


for _source in ("NV12", "I420"):
    lowers(f"{_source}toRGB")(partial(convert_colour, _source == "NV12", 1))
    lowers(f"{_source}toBGR")(partial(convert_colour, _source == "NV12", -1))
