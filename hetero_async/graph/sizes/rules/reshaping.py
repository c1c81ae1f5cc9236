"""Operators that read a shape, make a tensor from one, or change one."""

from collections.abc import Sequence

from ..arithmetic import ceiling, real
from ..expressions import (
    Dim,
    absolute,
    at_most,
    divide,
    divide_up,
    equal,
    exact_quotient,
    highest,
    less,
    lowest,
    maximum,
    product,
    select,
)
from ..facts import Dims, Misfit
from ..site import Site, axis_in, rule


@rule("Shape")
def shape(site: Site) -> Dims | None:
    dims = site[0].dims
    return None if dims is None else (len(dims[site.attribute("start", 0) : site.attribute("end")]),)


@rule("Size")
def size(site: Site) -> Dims:
    return ()


def sizes_at(site: Site, position: int, attribute: str = "") -> Dims:
    """The elements of an input that may not be negative."""
    entries = site.entries(position, attribute) or []
    for entry in entries:
        site.need(at_most(0, entry), "is given the negative size {}", entry)
    return tuple([maximum(entry, 0) for entry in entries])


@rule("BlackmanWindow ConstantOfShape HammingWindow HannWindow")
def filled(site: Site) -> Dims:
    return sizes_at(site, 0)


@rule("Range")
def counting(site: Site) -> Dims:
    start, limit, step = map(site.entry, range(3))
    is_integer = site[0].is_integer
    site.need(less(0, absolute(step) if is_integer else ceiling(real("*", step, step))), "is given a step of 0")
    if is_integer:
        return (maximum(divide_up(limit - start, step), 0),)
    return (maximum(ceiling(real("/", real("+", limit, real("*", start, -1)), step)), 0),)


@rule("Expand")
def expand(site: Site) -> Dims:
    return site.broadcast(site.dims(), sizes_at(site, 1))


@rule("Tile")
def tile(site: Site) -> Dims | None:
    if site.node.opset < 6:
        return None
    repeats = sizes_at(site, 1)
    return tuple([dim * count for dim, count in zip(site.dims(0, len(repeats)), repeats, strict=True)])


@rule("Transpose")
def transpose(site: Site) -> Dims:
    order = site.attribute("perm")
    dims = site.dims(0, len(order) if order else None)
    return tuple([dims[axis_in(axis, len(dims))] for axis in order]) if order else dims[::-1]


@rule("Unsqueeze")
def unsqueeze(site: Site) -> Dims:
    dims = list(site.dims())
    axes = site.axes(1, len(dims) + len(site.entries(1, "axes") or ())) or []
    if len(set(axes)) < len(axes):
        raise Misfit("is given an axis twice")
    for axis in sorted(axes):
        dims.insert(axis, 1)
    return tuple(dims)


@rule("Squeeze")
def squeeze(site: Site) -> Dims:
    dims = site.dims()
    axes = site.axes(1, len(dims)) or [axis for axis, dim in enumerate(dims) if site.number(equal(dim, 1))]
    for axis in axes:
        site.need(equal(dims[axis], 1), f"cannot drop axis {axis}, whose size is {{}}", dims[axis])
    return tuple([dim for axis, dim in enumerate(dims) if axis not in axes])


@rule("Flatten")
def flatten(site: Site) -> Dims:
    dims, axis = site.dims(), site.attribute("axis", 1)
    if abs(axis) > len(dims):
        raise Misfit(f"works along axis {axis} of a tensor of rank {len(dims)}")
    return product(dims[:axis]), product(dims[axis:])


@rule("Reshape")
def reshape(site: Site) -> Dims:
    dims, target = site.dims(), site.entries(1, "shape") or []
    given = target
    if not site.attribute("allowzero"):
        target = [_copied(site, dims, axis, size) for axis, size in enumerate(given)]
    for size in target:
        site.need(at_most(-1, size), "is given the negative size {}", size)
    is_free = [less(size, 0) for size in target]
    count, has_free = product(dims), sum(is_free)
    fixed = product([select(free, 1, size) for size, free in zip(target, is_free, strict=True)])
    site.need(at_most(has_free, 1), "is given -1 for more than one size")
    site.need(select(less(0, has_free), less(0, fixed), 1), "cannot work out the size -1 beside a size of 0")
    rest, over = _quotient(count, fixed, given) if has_free != 0 and fixed != 0 else (0, 0)
    left_over = select(less(0, has_free), over, count - fixed)
    complaint = f"cannot reshape {{}} elements to [{', '.join(['{}'] * len(target))}]"
    site.need(equal(left_over, 0), complaint, count, *target)
    return tuple([maximum(select(free, rest, size), 0) for size, free in zip(target, is_free, strict=True)])


def _quotient(count: Dim, fixed: Dim, given: Sequence[Dim]) -> tuple[Dim, Dim]:
    """The size that -1 stands for, and how many elements are left over."""
    named = [size for size in given if size != -1]
    may_copy = (spelt := product(named)) not in (0, fixed) and all(lowest(size) >= 0 for size in named)
    # If they divide the count, a 0 among them means an empty input, so what it copies makes no difference.
    if may_copy and (quotient := exact_quotient(count, spelt)) is not None:
        return select(equal(spelt, 0), 0, quotient), 0
    return divide(count, fixed), count % fixed


def _copied(site: Site, dims: Dims, axis: int, size: Dim) -> Dim:
    """A size of 0 stands for the input's."""
    if lowest(size) > 0 or highest(size) < 0:
        return size
    if axis < len(dims):
        is_zero_only_with_it = lowest(exact_quotient(size, dims[axis]) or 0) > 0
        return size if is_zero_only_with_it else select(equal(size, 0), dims[axis], size)
    site.need(1 - equal(size, 0), f"is given 0 for axis {axis}, which its input lacks")
    return size
