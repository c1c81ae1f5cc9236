"""Operators on values laid out as batch, channels and space."""

import numpy as np

from ..facts import MIXES, Entry, Fact, Impossible, Refusal
from ..site import Site, axis_in, matched, rows_first, rule
from ..sizes import Dim, has_rows, per_row, quotient, times
from .lifts import grown


def _windows(site: Site, kernel: tuple[Entry, ...]) -> list[Entry]:
    """The spatial sizes of the output."""
    spatial = site[0].dims[2:]
    count, padding = len(spatial), site.attribute("auto_pad", "NOTSET")
    strides, dilations = (site.attribute(name) or (1,) * count for name in ("strides", "dilations"))
    pads = (padding == "NOTSET" and site.attribute("pads")) or (0,) * (2 * count)
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == count:
        raise Impossible("has a window whose rank is not that of its input")

    def places(axis: int) -> Entry:
        dim, size, stride = spatial[axis], kernel[axis], strides[axis]
        if not isinstance(size, int):
            return None
        lost = 0 if "SAME" in padding else (size - 1) * dilations[axis] - pads[axis] - pads[axis + count]
        if stride == 1 and not lost:
            return dim
        if isinstance(dim, int) and dim > lost and stride > 0 and not site.attribute("ceil_mode"):
            return int((dim - lost - 1) // stride + 1)
        return None

    return list(map(places, range(count)))


@rule("Conv ConvInteger QLinearConv")
def convolution(site: Site) -> Fact:
    x, weight = site[0], site[3 if site.node.op_type == "QLinearConv" else 1]
    rows_first(x, 3)
    spatial = _windows(site, weight.dims[2:])
    return site.result((x.dims[0], weight.dims[0], *spatial))


@rule("AveragePool LpPool MaxPool")
def pool(site: Site) -> Fact:
    x = site[0]
    rows_first(x, 3)
    if len(site.node.outputs) > 1:
        raise Refusal("counts its indices through the whole batch")
    return site.result((*x.dims[:2], *_windows(site, site.attribute("kernel_shape", ()))))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(site: Site) -> Fact:
    dims = site[0].dims
    return site.result(dims[:2] + (1,) * (len(dims) - 2))


@rule("ConvTranspose")
def transposed_convolution(site: Site) -> Fact:
    x, weight = site[0], site[1]
    if len(weight.dims) != len(x.dims) or len(x.dims) < 3:
        raise Impossible("has a window whose rank is not that of its input")
    rows_first(x, 3)
    return site.result((x.dims[0], times(weight.dims[1], site.attribute("group", 1)), *[None] * (len(x.dims) - 2)))


@rule("DepthToSpace SpaceToDepth")
def blocks(site: Site) -> Fact:
    rows_first(site[0], 4)
    (rows, channels, *spatial), block = site[0].dims, site.attribute("blocksize", 1)
    if site.node.op_type == "DepthToSpace":
        return site.result((rows, quotient(channels, block * block), *(times(dim, block) for dim in spatial)))
    return site.result((rows, times(channels, block * block), *(quotient(dim, block) for dim in spatial)))


@rule(
    """BatchNormalization GroupNormalization InstanceNormalization LRN
    ai.onnx.ml::Imputer ai.onnx.ml::Normalizer ai.onnx.ml::Scaler"""
)
def per_sample(site: Site) -> Fact:
    rows_first(site[0], 2)
    if site.attribute("training_mode") or len(site.node.outputs) > 1:
        raise Refusal("takes its statistics from the whole batch")
    return site.result(site[0].dims)


@rule("Resize Upsample", counts_at=(3,))
def resize(site: Site) -> Fact:
    x, dims = site[0], list[Entry](site[0].dims)
    axes = [axis_in(axis, len(dims)) for axis in site.attribute("axes") or range(len(dims))]
    sizes = site.entries(3)
    wanted = sizes or _scaled(site, [x.dims[axis] for axis in axes])
    if len(wanted) != len(axes):
        raise Refusal("is not given one size or scale for each axis")
    stretches = site.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    for place, (axis, size) in enumerate(zip(axes, wanted, strict=True)):
        if axis == x.axis:
            _check_rows_stay(site)
            is_fixed = bool(sizes) and site.context.lifting and size == per_row(x.dims[axis])
            if not stretches or not (is_fixed or size == x.dims[axis]):
                raise Refusal(MIXES)
            site.edits = (grown(site, 3, len(axes), place),) if is_fixed else ()
        elif has_rows(size):
            raise Refusal(MIXES)
        else:
            dims[axis] = size if stretches else None
    return site.result(dims)


def _scaled(site: Site, dims: list[Dim]) -> list[Entry]:
    given = site.get(2 if site.node.op_type == "Resize" and site.node.opset >= 11 else 1)
    scales = site.attribute("scales") if given is None else given.contents
    if scales is None or np.size(scales) != len(dims) or _crops(site):
        return [None] * len(dims)
    factors = np.ravel(scales).tolist()
    return [times(dim, int(by)) if by in (1, 2, 4, 8) else None for dim, by in zip(dims, factors, strict=True)]


def _crops(site: Site) -> bool:
    return str(site.attribute("coordinate_transformation_mode")).startswith("tf_")


def _check_rows_stay(site: Site) -> None:
    """Interpolation weighs the next row by zero, which lets its NaNs through, but spares the images' own axis."""
    interpolates = site.attribute("mode", "nearest") != "nearest"
    if _crops(site) or (interpolates and (site[0].axis or len(site[0].dims) < 3)):
        raise Refusal(MIXES)


@rule("GridSample", rows_at=(0, 1))
def grid_sample(site: Site) -> Fact:
    x, grid = site[0], site[1]
    rows_first(x, 3)
    if grid.axis != x.axis:
        raise Refusal(MIXES)
    return site.result((matched(x.dims[0], grid.dims[0]), x.dims[1], *grid.dims[1:-1]))
