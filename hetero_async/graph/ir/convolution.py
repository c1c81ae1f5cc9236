"""Convolutions, and where a window that slides over an image starts and ends."""

from collections.abc import Sequence
from functools import partial
from itertools import product as combinations
from typing import Any, Literal

from ..node import Value, constant_of
from .table import Ints, lowers
from .terms import END, dim, dims, ints, op, pad, rank, require, reshape, size, sizes, vector

AutoPad = Literal["explicit", "notset", "valid", "same_upper", "same_lower", "auto"]


def spans(kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(length - 1) * dilation + 1 for length, dilation in zip(kernel, dilations, strict=True)]


def padding(
    x: Value, span: Sequence[int], strides: Ints, before: Ints, after: Ints, auto_pad: AutoPad
) -> tuple[Value, Value]:
    """How much goes before and after each spatial axis. Only `same_*` with a stride depends on the image."""
    if auto_pad not in ("same_upper", "same_lower", "auto"):
        none = [0] * len(span)
        return (sizes(none), sizes(none)) if auto_pad == "valid" else (sizes(before or none), sizes(after or none))
    last_start = [op("Mod", op("Sub", dim(x, 2 + i), 1), step) if step > 1 else 0 for i, step in enumerate(strides)]
    total = op("Max", op("Sub", [length - 1 for length in span], sizes(*last_start)), 0)
    return _halves(total, auto_pad)


def _halves(total: Value, auto_pad: AutoPad) -> tuple[Value, Value]:
    smaller = op("Div", total, 2)
    larger = op("Sub", total, smaller)
    return (smaller, larger) if auto_pad == "same_upper" else (larger, smaller)


def _kernel(weights: Value) -> list[int]:
    return [size(weights, axis) for axis in range(2, rank(weights))]


def _ungrouped(weights: Value) -> Value:
    """IR gives the groups an axis of their own."""
    return reshape(weights, op("Mul", dim(weights, 0), dim(weights, 1)), dims(weights, 2))


def convolution(
    grouped: bool,
    x: Value,
    weights: Value,
    *,
    strides: Ints,
    dilations: Ints,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    auto_pad: AutoPad = "explicit",
) -> Value:
    group, weights = (size(weights, 0), _ungrouped(weights)) if grouped else (1, weights)
    kernel = _kernel(weights)
    before, after = padding(x, spans(kernel, dilations), strides, pads_begin, pads_end, auto_pad)
    pads = constant_of(sizes(before, after))
    edges: dict[str, Any] = {}
    if pads is not None and (pads >= 0).all():
        edges["pads"] = pads.tolist()
    elif pads is None and set(dilations) == {1}:
        edges["auto_pad"] = "SAME_UPPER" if auto_pad == "same_upper" else "SAME_LOWER"
    else:
        x = pad(x, before, after)
    return op("Conv", x, weights, kernel_shape=kernel, strides=strides, dilations=dilations, group=group, **edges)


def transposed_convolution(
    grouped: bool,
    x: Value,
    weights: Value,
    output_shape: Value | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    output_padding: Ints = (),
    auto_pad: AutoPad = "explicit",
) -> Value:
    group, weights = (size(weights, 0), _ungrouped(weights)) if grouped else (1, weights)
    kernel = _kernel(weights)
    span, none = spans(kernel, dilations), (0,) * len(kernel)
    is_explicit = auto_pad in ("explicit", "notset")
    before, after = (sizes((is_explicit and pads) or none) for pads in (pads_begin, pads_end))
    after = op("Sub", after, output_padding or none)
    if output_shape is not None:
        surplus = op("Sub", op("Add", op("Mul", op("Sub", dims(x, 2), 1), strides), span), vector(output_shape))
        if not is_explicit and auto_pad != "valid":
            _, before = _halves(op("Max", op("Add", surplus, output_padding or none), 0), auto_pad)
        after = op("Sub", surplus, before)
    convolve = partial(
        op, "ConvTranspose", x, weights, kernel_shape=kernel, strides=strides, dilations=dilations, group=group
    )
    first, last = constant_of(before), constant_of(after)
    if first is None or last is None or (first < 0).any() or (-last >= strides).any():
        return pad(convolve(), op("Sub", 0, before), op("Sub", 0, after))
    return convolve(pads=[*first.tolist(), *last.clip(0).tolist()], output_padding=(-last).clip(0).tolist())


for _prefix in ("", "Group"):
    lowers(f"{_prefix}Convolution")(partial(convolution, bool(_prefix)))
    lowers(f"{_prefix}ConvolutionBackpropData")(partial(transposed_convolution, bool(_prefix)))


@lowers("DeformableConvolution", since=8)
def deformable_convolution(
    x: Value,
    offsets: Value,
    weights: Value,
    mask: Value | None = None,
    *,
    strides: Ints,
    dilations: Ints,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    auto_pad: AutoPad = "explicit",
    group: int = 1,
    deformable_group: int = 1,
    bilinear_interpolation_pad: bool = False,
) -> Value:
    require(bilinear_interpolation_pad, "zeros beyond the edge")
    pads = sizes(*padding(x, spans(_kernel(weights), dilations), strides, pads_begin, pads_end, auto_pad))
    geometry = {"strides": strides, "dilations": dilations, "pads": ints(pads)}
    return op("DeformConv", x, weights, offsets, None, mask, group=group, offset_group=deformable_group, **geometry)


@lowers("ExtractImagePatches")
def extract_image_patches(x: Value, *, sizes: Ints, strides: Ints, rates: Ints, auto_pad: AutoPad) -> Value:
    span = spans(sizes, rates)
    x = pad(x, *padding(x, span, strides, (), (), auto_pad))
    patches = []
    for starts in combinations(*(range(0, length, rate) for length, rate in zip(span, rates, strict=True))):
        ends = [start + 1 - length or END for start, length in zip(starts, span, strict=True)]
        patches.append(op("Slice", x, starts, ends, [2, 3], strides))
    return op("Concat", *patches, axis=1)


@lowers("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    kernel: Value,
    *,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    pads_begin: Ints = (0, 0),
    pads_end: Ints = (0, 0),
) -> Value:
    geometry = {"strides": strides, "dilations": dilations, "pads": pads_begin + pads_end}
    y = op(
        "Col2Im", x if rank(x) == 3 else op("Unsqueeze", x, [0]), vector(image_shape), vector(kernel), **geometry
    )
    return y if rank(x) == 3 else op("Squeeze", y, [0])
