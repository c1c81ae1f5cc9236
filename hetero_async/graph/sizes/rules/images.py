"""Operators on tensors laid out as batch, channels and space."""

from collections.abc import Sequence

from ..arithmetic import ceiling, real, rounded
from ..expressions import Dim, Size, all_of, at_most, divide_up, equal, implies, less, maximum, product, unknown
from ..facts import Dims, Misfit
from ..site import Outcome, Site, axis_in, rank_from, rule
from .reshaping import sizes_at

_SPATIAL = rank_from(3)


def _geometry(site: Site, count: int) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    """The strides, the dilations and the widths of padding."""
    strides, dilations = (site.attribute(name) or (1,) * count for name in ("strides", "dilations"))
    pads = (site.attribute("auto_pad", "NOTSET") in ("NOTSET", "") and site.attribute("pads")) or (0,) * (2 * count)
    if not len(strides) == len(dilations) == len(pads) / 2 == count or min(strides, default=1) < 1:
        raise Misfit("has a window that does not suit the rank of its input")
    return strides, dilations, pads


def windows(site: Site, spatial: Dims, kernel: Sequence[Dim]) -> Dims:
    """How many places the window takes along each axis."""
    strides, dilations, pads = _geometry(site, len(spatial))
    if len(kernel) != len(spatial):
        raise Misfit("has a window that does not suit the rank of its input")
    places = []
    for axis, (length, size, stride) in enumerate(zip(spatial, kernel, strides, strict=True)):
        reach, before = (size - 1) * dilations[axis] + 1, pads[axis]
        padded = length + before + pads[axis + len(spatial)]
        if site.attribute("auto_pad", "").startswith("SAME"):
            count = divide_up(length, stride)
        elif site.attribute("ceil_mode"):
            count = divide_up(padded - reach, stride) + 1
            count -= at_most(length + before, (count - 1) * stride)  # no window starts in the padding at the end
        else:
            count = (padded - reach) // stride + 1
        complaint = f"has a window of {{}} that does not fit a size of {{}} on axis {axis + 2}"
        site.need(less(0, count), complaint, reach, padded)
        places.append(maximum(count, 1))
    return tuple(places)


def _channels(site: Site, given: Dim, wanted: Dim) -> None:
    site.need(equal(given, wanted), "is given {} channels, and its weights take {}", given, wanted)


@rule("Conv ConvInteger DeformConv QLinearConv")
def convolution(site: Site) -> Dims:
    name, dims = site.node.op_type, site.dims(0, _SPATIAL)
    weight = site.dims(3 if name == "QLinearConv" else 1, len(dims))
    _channels(site, dims[1], weight[1] * site.attribute("group", 1))
    if bias := site.get({"QLinearConv": 8, "DeformConv": 3}.get(name, 2)) if name != "ConvInteger" else None:
        site.same(bias.count, weight[0], "numbers of biases and filters")
    site.same_dims(weight[2:], site.attribute("kernel_shape") or weight[2:])
    if name == "QLinearConv":
        for position in (4, 5):
            site.stretch([site[position].count], weight[:1])
    spatial = windows(site, dims[2:], weight[2:])
    if name == "DeformConv":
        taps = site.attribute("offset_group", 1) * product(weight[2:])
        site.same_dims(site.dims(2), (dims[0], taps * len(spatial), *spatial))
        if site.get(4):
            site.same_dims(site.dims(4), (dims[0], taps, *spatial))
    return (dims[0], weight[0], *spatial)


@rule("ConvTranspose")
def transposed_convolution(site: Site) -> Dims:
    dims = site.dims(0, _SPATIAL)
    weight, count = site.dims(1, len(dims)), len(dims) - 2
    _channels(site, dims[1], weight[0])
    strides, dilations, pads = _geometry(site, count)
    extra, spatial = site.attribute("output_padding") or (0,) * count, []
    for axis, (length, size) in enumerate(zip(dims[2:], weight[2:], strict=True)):
        unpadded = (length - 1) * strides[axis] + (size - 1) * dilations[axis] + 1 + extra[axis]
        if wanted := site.attribute("output_shape"):
            size = wanted[axis - count]
            site.doubt(less(size, unpadded + strides[axis]))
        elif site.attribute("auto_pad", "").startswith("SAME"):
            size = length * strides[axis]
            site.doubt(at_most(size, unpadded))  # ONNX Runtime stops where the windows do
        else:
            size = unpadded - pads[axis] - pads[axis + count]
        has_result = all_of([less(0, length), less(0, size)])
        site.need(has_result, f"has no result for a size of {{}} on axis {axis + 2}", length)
        spatial.append(maximum(size, 1))
    site.same_dims(weight[2:], site.attribute("kernel_shape") or weight[2:])
    return (dims[0], weight[1] * site.attribute("group", 1), *spatial)


@rule("AveragePool LpPool MaxPool")
def pool(site: Site) -> list[Outcome]:
    dims = site.dims(0, _SPATIAL)
    for axis, length in enumerate(dims[2:], start=2):
        site.need(less(0, length), f"has nothing to pool: axis {axis} is empty")
    return [(*dims[:2], *windows(site, dims[2:], site.attribute("kernel_shape", ())))] * 2


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(site: Site) -> Dims:
    dims = site.dims(0, rank_from(2))
    return dims[:2] + (1,) * (len(dims) - 2)


@rule("MaxUnpool")
def unpool(site: Site) -> Dims:
    dims, kernel = site.same_dims(site.dims(0, _SPATIAL), site.dims(1)), site.attribute("kernel_shape", ())
    strides, _, pads = _geometry(site, len(kernel))
    sides = zip(site.dims(0, len(kernel) + 2)[2:], kernel, strides, pads, pads[len(kernel) :], strict=False)
    spatial = [(length - 1) * stride + size - before - after for length, size, stride, before, after in sides]
    result = sizes_at(site, 2) or (*dims[:2], *spatial)
    site.lies_between(site[1], 0, product(result) - 1, "an index")
    return result


@rule("DepthToSpace SpaceToDepth")
def blocks(site: Site) -> Dims:
    (rows, channels, *spatial), block = site.dims(0, 4), site.attribute("blocksize", 1)
    spreads = site.node.op_type == "DepthToSpace"
    for size, by in [(channels, block * block)] if spreads else [(size, block) for size in spatial]:
        site.need(equal(size % by, 0), f"needs a multiple of {by}, not {{}}", size)
    if spreads:
        return (rows, channels // (block * block), *(size * block for size in spatial))
    return (rows, channels * block * block, *(size // block for size in spatial))


@rule("BatchNormalization GroupNormalization InstanceNormalization")
def by_channel(site: Site) -> list[Outcome]:
    dims = site.dims(0, rank_from(1))
    channels, groups = dims[1] if len(dims) > 1 else 1, site.attribute("num_groups")
    if groups:
        site.need(equal(channels % groups, 0), f"cannot put {{}} channels into {groups} groups", channels)
    if site.attribute("spatial", 1) and not (groups and site.node.opset < 21):
        for position in site.given[1:]:
            _channels(site, channels, site[position].count)
    return [dims, *[(channels,)] * 4]


def resized_axes(site: Site) -> list[int]:
    rank = len(site.dims())
    return [axis_in(axis, rank) for axis in site.attribute("axes") or range(rank)]


def scales_of(site: Site) -> list[Dim]:
    """Of a Resize, as floats. Empty if it is given sizes."""
    return site.entries(2 if site.node.op_type == "Resize" and site.node.opset >= 11 else 1, "scales") or []


@rule("Resize Upsample")
def resize(site: Site) -> Outcome:
    if site.node.opset < 7:
        return None
    dims, axes = list(site.dims()), resized_axes(site)
    given = (site.get(3) and sizes_at(site, 3)) or scales_of(site)
    if len(given) != len(axes):
        raise Misfit("is not given one size or scale for each axis")
    is_scaled = not (site.get(3) and site[3].count != 0)
    for axis, wanted in zip(axes, given, strict=True):
        size = _scaled(site, dims[axis], wanted) if is_scaled else wanted
        site.need(implies(less(0, size), less(0, dims[axis])), f"cannot enlarge axis {axis}, which is empty")
        dims[axis] = size
    crops = is_scaled and site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        return tuple([unknown() if axis in axes else dim for axis, dim in enumerate(dims)])
    return tuple(dims)


def _scaled(site: Site, length: Dim, scale: Dim) -> Dim:
    site.need(less(0, ceiling(scale)), "is given the scale {}", scale)
    if not isinstance(scale, Size) and scale == int(scale):
        return length * int(scale)
    return maximum(rounded("floor", rounded("float32", real("*", length, scale))), 0)


@rule("GridSample")
def grid_sample(site: Site) -> Dims:
    dims = site.dims(0, _SPATIAL)
    grid = site.dims(1, len(dims))
    site.same(grid[-1], len(dims) - 2, "numbers of coordinates and axes")
    return (site.same(dims[0], grid[0], "numbers of rows"), dims[1], *grid[1:-1])


@rule("AffineGrid")
def affine_grid(site: Site) -> Dims:
    sizes = sizes_at(site, 1)
    site.same_dims(site.dims(), (*sizes[:1], len(sizes) - 2, len(sizes) - 1))
    return (sizes[0], *sizes[2:], len(sizes) - 2)


@rule("RoiAlign")
def regions(site: Site) -> Dims:
    dims, (count, corners) = site.dims(0, 4), site.dims(1, 2)
    site.same(corners, 4, "numbers of coordinates")
    site.same(site.dims(2, 1)[0], count, "numbers of regions and indices")
    site.lies_between(site[2], 0, dims[0] - 1, "an index")
    return (count, dims[1], site.attribute("output_height", 1), site.attribute("output_width", 1))


@rule("CenterCropPad")
def crop_or_pad(site: Site) -> Dims:
    sizes, axes = sizes_at(site, 1), resized_axes(site)
    if len(sizes) != len(axes):
        raise Misfit("is not given one size for each axis")
    return tuple([sizes[axes.index(axis)] if axis in axes else dim for axis, dim in enumerate(site.dims())])


@rule("Col2Im")
def columns(site: Site) -> Dims:
    (rows, depth, count), image, block = site.dims(0, 3), sizes_at(site, 1), sizes_at(site, 2)
    site.same(count, product(windows(site, image, block)), "numbers of blocks")
    area = maximum(product(block), 1)
    site.need(all_of([less(0, product(block)), equal(depth % area, 0)]), "cannot cut {} into blocks", depth)
    return (rows, depth // area, *image)
