"""Operators that pick, join, part or pad elements."""

from attrs import evolve

from ..arithmetic import rounded
from ..expressions import (
    LARGEST_SIZE,
    Dim,
    at_most,
    divide_up,
    equal,
    highest,
    implies,
    less,
    lowest,
    maximum,
    minimum,
    product,
    select,
    unknown,
)
from ..facts import Dims, Fact, Misfit, Span, holding
from ..site import Outcome, Site, rank_from, replaced, rule
from .reshaping import sizes_at

_RANKED = rank_from(1)


@rule("Concat")
def concat(site: Site) -> Dims:
    return concatenated(site, list(map(site.dims, site.given)))


def concatenated(site: Site, parts: list[Dims]) -> Dims:
    # Old exporters add an empty vector to tensors of any rank, which every runtime passes over.
    parts = [dims for dims in parts if dims != (0,)] or parts
    axis, joined = site.axis(1, len(parts[0])), list(parts[0])
    for dims in parts[1:]:
        if len(dims) != len(joined):
            raise Misfit(f"cannot join tensors of ranks {len(joined)} and {len(dims)}")
        for index, dim in enumerate(dims):
            if index == axis:
                joined[index] += dim
            elif dim != joined[index]:
                joined[index] = site.same(joined[index], dim, f"sizes on axis {index}")
    return tuple(joined)


@rule("Split")
def split(site: Site) -> list[Outcome]:
    dims, axis, count = site.dims(), site.axis(0), len(site.node.outputs)
    length, sizes = dims[axis], list(sizes_at(site, 1, "split"))
    if sizes:
        if len(sizes) != count:
            raise Misfit(f"is given {len(sizes)} sizes for {count} outputs")
        site.need(equal(sum(sizes), length), "is given parts that add up to {}, not {}", sum(sizes), length)
    elif site.attribute("num_outputs"):
        part = divide_up(length, count)
        site.need(at_most(part * (count - 1), length), f"cannot split {{}} into {count} parts", length)
        sizes = [part] * (count - 1) + [maximum(length - part * (count - 1), 0)]
    else:
        site.need(equal(length % count, 0), f"cannot split {{}} into {count} equal parts", length)
        sizes = [length // count] * count
    return [replaced(dims, axis, size) for size in sizes]


@rule("Slice")
def slice_(site: Site) -> Dims:
    dims = list(site.dims())
    starts, ends = site.entries(1, "starts") or [], site.entries(2, "ends") or []
    axes, steps = site.axes(3, len(dims)) or range(len(starts)), site.entries(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(set(axes)) == len(axes) == len(steps) <= len(dims):
        raise Misfit("is not given one start, end and step for each axis")
    site.doubt(less(0, site[4].count) if starts and site.get(4) else 1)  # some take no steps for steps of 1
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        site.need(1 - equal(step, 0), "is given a step of 0")
        dims[axis] = _sliced(dims[axis], start, end, step)
    return tuple(dims)


def _sliced(length: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    def place(index: Dim, low: Dim, high: Dim) -> Dim:
        if lowest(index) >= LARGEST_SIZE:  # how exporters say "to the end"
            return high
        return minimum(maximum(select(less(index, 0), index + length, index), low), high)

    forward: Dim = 0
    backward: Dim = 0
    if highest(step) > 0:
        forward = divide_up(place(end, 0, length) - place(start, 0, length), maximum(step, 1))
    if lowest(step) < 0:
        backward = divide_up(place(start, 0, length - 1) - place(end, -1, length - 1), maximum(-step, 1))
    return maximum(select(less(0, step), forward, backward), 0)


@rule("Gather")
def gather(site: Site) -> Dims:
    dims, axis = site.dims(), site.axis(0)
    site.indexes(site[1], dims[axis])
    return replaced(dims, axis, *site.dims(1))


@rule("GatherElements Scatter ScatterElements")
def by_element(site: Site) -> Dims:
    dims, axis = site.dims(), site.axis(0)
    indices = site.dims(1, len(dims))
    for other, (size, most) in enumerate(zip(indices, dims, strict=True)):
        if other != axis:
            complaint = f"has {{}} indices along axis {other}, where its data has {{}}"
            site.need(at_most(size, most), complaint, size, most)
    site.indexes(site[1], dims[axis])
    if site.node.op_type == "GatherElements":
        return indices
    site.same_dims(indices, site.dims(2))
    return dims


def _coordinates(site: Site, lengths: Dims) -> int:
    """Checks the indices of a GatherND or ScatterND, and returns how many axes they pick along."""
    indices = site[1]
    depth = site.number(site.dims(1, _RANKED)[-1])
    if depth > len(lengths):
        raise Misfit(f"has {depth} coordinates for {len(lengths)} axes")
    for column, length in enumerate(lengths[:depth]):
        site.indexes(_column(site, indices, column) if depth > 1 else indices, length)
    return depth


def _column(site: Site, indices: Fact, column: int) -> Fact:
    if indices.constant is not None:
        return holding(indices.constant[..., column])
    if indices.columns is not None:
        return evolve(indices, entries=None, known_span=indices.columns(column))
    if indices.entries is not None:
        return evolve(indices, entries=indices.entries[..., column : column + 1], known_span=None)
    return evolve(indices, known_span=Span(*indices.span[:2]))


@rule("GatherND")
def gather_nd(site: Site) -> Dims:
    dims, indices, leading = site.dims(), site.dims(1, _RANKED), site.attribute("batch_dims", 0)
    site.need(at_most(1, indices[-1]), "is given indices with no coordinates")
    shared = site.same_dims(indices[:leading], dims[:leading])
    return shared + indices[leading:-1] + dims[leading + _coordinates(site, dims[leading:]) :]


@rule("ScatterND")
def scatter_nd(site: Site) -> Dims:
    dims = site.dims()
    site.same_dims(site.dims(2), site.dims(1)[:-1] + dims[_coordinates(site, dims) :])
    return dims


@rule("TensorScatter")
def scatter_along(site: Site) -> Dims:
    dims, axis = site.dims(), site.axis(-2)
    update = site.dims(1, len(dims))
    site.same_dims(replaced(dims, axis), replaced(update, axis))
    site.need(at_most(update[axis], dims[axis]), "cannot write {} positions into {}", update[axis], dims[axis])
    if site.get(2):
        site.same_dims(site.dims(2), dims[:1])
        if site.attribute("mode", "linear") == "linear":
            site.lies_between(site[2], 0, dims[axis] - update[axis], "an index")
    return dims


@rule("OneHot")
def one_hot(site: Site) -> Dims:
    dims, depth = site.dims(), site.entry(1) if site[1].is_integer else rounded("int", site.entry(1))
    site.need(less(0, depth), "is given a depth of {}", depth)
    site.same(site[2].count, 2, "numbers of values")
    axis = site.axis(-1, len(dims) + 1)
    return (*dims[:axis], maximum(depth, 0), *dims[axis:])


@rule("Pad")
def pad(site: Site) -> Dims:
    dims = list(site.dims())
    widths = site.entries(1, "pads" if site.node.opset > 1 else "paddings") or []
    axes = site.axes(3, len(dims)) or range(len(dims))
    if len(widths) != 2 * len(axes):
        raise Misfit("is not given two widths for each axis")
    for axis, before, after in zip(axes, widths, widths[len(axes) :], strict=False):
        padded = dims[axis] + before + after
        site.need(at_most(0, padded), f"would crop axis {axis} from {{}} to {{}}", dims[axis], padded)
        if site.attribute("mode", "constant") != "constant":
            kept = dims[axis] + minimum(before, 0) + minimum(after, 0)
            grows = less(0, maximum(before, after))
            site.need(implies(grows, less(0, kept)), f"has nothing to pad axis {axis} with")
        dims[axis] = maximum(padded, 0)
    return tuple(dims)


@rule("ReverseSequence")
def reverse_sequence(site: Site) -> Dims:
    dims = site.dims(0, rank_from(2))
    site.same(site.dims(1, 1)[0], dims[site.attribute("batch_axis", 1)], "numbers of rows and lengths")
    site.lies_between(site[1], 0, dims[site.attribute("time_axis", 0)], "a length")
    return dims


def _up_to(most: Dim) -> Dim:
    """A count that only the data can tell."""
    return 0 if most == 0 else unknown(0, highest(most))


@rule("NonZero")
def non_zero(site: Site) -> Outcome:
    dims = site[0].dims
    return (len(dims), _up_to(product(dims))) if dims else None


@rule("Compress")
def compress(site: Site) -> Dims:
    dims, (flags,) = site.dims(), site.dims(1, 1)
    dims, axis = ((product(dims),), 0) if site.attribute("axis") is None else (dims, site.axis(0))
    site.doubt(at_most(flags, dims[axis]))  # it is valid if the flags past the end are false
    return replaced(dims, axis, _up_to(minimum(flags, dims[axis])))


@rule("Unique")
def unique(site: Site) -> list[Outcome]:
    dims = site.dims()
    dims, axis = ((product(dims),), 0) if site.attribute("axis") is None else (dims, site.axis(0))
    count = unknown(1, highest(dims[axis])) if lowest(dims[axis]) > 0 else _up_to(dims[axis])
    return [replaced(dims, axis, count), (count,), (dims[axis],), (count,)]


@rule("NonMaxSuppression")
def suppression(site: Site) -> Dims:
    boxes, scores = site.dims(0, 3), site.dims(1, 3)
    site.same_dims(boxes, (scores[0], scores[2], 4))
    return _up_to(product(scores)), 3
