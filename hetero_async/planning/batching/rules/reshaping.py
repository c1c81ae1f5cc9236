"""Operators that read a shape, make a value from one, or change one."""

from collections.abc import Sequence

import numpy as np

from ..edits import Edit, Replace
from ..facts import MIXES, Entry, Fact, Impossible, Refusal, holding, is_size, vector
from ..indices import NUMBERS
from ..site import Site, axis_in, broadcast_dims, rule
from ..sizes import ROWS, Dim, has_rows, per_row, product, quotient, times, unknown
from .lifts import grown


@rule("Shape", counts_at=(0,))
def shape(site: Site) -> Fact:
    return holding(vector(site[0].dims[site.attribute("start", 0) : site.attribute("end")]))


@rule("Size", counts_at=(0,))
def size(site: Site) -> Fact:
    return holding(np.asarray(product(site[0].dims), object))


def _sizes(site: Site, position: int) -> list[Dim]:
    return [unknown() if entry is None else entry for entry in site.entries(position) or ()]


@rule("ConstantOfShape", rows_at=(), counts_at=(0,))
def filled(site: Site) -> Fact:
    return site.result(_sizes(site, 0))


@rule("Range", rows_at=(), counts_at=(1,))
def counting(site: Site) -> Fact:
    limit = site.entries(1) or [None]
    is_plain = site.entries(0) == [0] and site.entries(2) == [1] and is_size(limit[0])
    if site[1].counts_rows and not (is_plain and limit == [ROWS] and site.node.outputs[0].dtype == np.int64):
        raise Refusal(NUMBERS)
    return site.result(limit if is_plain else [None])


@rule("Expand", counts_at=(1,))
def expand(site: Site) -> Fact:
    x, target = site[0], _sizes(site, 1)
    if site.context.lifting and x.axis is not None:
        axis = x.axis + len(target) - len(x.dims)
        is_fixed = axis >= 0 and target[axis] != 1 and target[axis] == per_row(x.dims[x.axis])
        site.context.edit(site.node, (grown(site, 1, len(target), axis),) if is_fixed else ())
        if is_fixed:
            target[axis] = x.dims[x.axis]
    return site.result(broadcast_dims(x.dims, target))


@rule("Tile", counts_at=(1,))
def tile(site: Site) -> Fact:
    x, repeats = site[0], _sizes(site, 1)
    if len(repeats) != len(x.dims):
        raise Impossible("is not given one count for each axis")
    outer = 1 if x.axis is None else times(x.outer, repeats[x.axis])
    return site.result(map(times, x.dims, repeats), outer=outer)


@rule("Transpose")
def transpose(site: Site) -> Fact:
    dims = site[0].dims
    order = site.attribute("perm") or range(len(dims))[::-1]
    if len(order) != len(dims):
        raise Impossible("is not given one place for each axis")
    return site.result([dims[axis_in(axis, len(dims))] for axis in order])


@rule("Unsqueeze")
def unsqueeze(site: Site) -> Fact:
    dims = list(site[0].dims)
    rank = len(dims) + len(site.entries(1, "axes") or ())
    for axis in sorted(site.axes(1, rank) or ()):
        dims.insert(axis, 1)
    return site.result(dims)


@rule("Squeeze")
def squeeze(site: Site) -> Fact:
    x = site[0]
    axes = site.axes(1, len(x.dims))
    if not axes or x.axis in axes:
        raise Refusal("drops the batch axis when there is one row")
    return site.result([dim for axis, dim in enumerate(x.dims) if axis not in axes])


@rule("Flatten")
def flatten(site: Site) -> Fact:
    x, axis = site[0], site.attribute("axis", 1)
    return _regrouped(site, [product(x.dims[:axis]), product(x.dims[axis:])])


@rule("Reshape", counts_at=(1,))
def reshape(site: Site) -> Fact:
    x, target = site[0], _sizes(site, 1)
    if not site.attribute("allowzero"):
        target = [x.dims[axis_in(i, len(x.dims))] if dim == 0 else dim for i, dim in enumerate(target)]
    if any(isinstance(dim, int) and dim < -1 for dim in target) or target.count(-1) > 1:
        raise Impossible("is given a negative size")
    if x.axis is None and site[1].counts_rows:
        raise Refusal("deals a shared value out to the rows")
    free = target.index(-1) if -1 in target else None
    if free is not None:
        rest = quotient(product(x.dims), product(target[:free] + target[free + 1 :]))
        target[free] = unknown() if rest is None else rest
    if site.context.lifting and x.axis is not None:
        if not site[1].counts_rows and not (any(map(has_rows, target)) and _is_natural(x, target)):
            return _lifted_reshape(site, [per_row(dim) for dim in target], free)
        site.context.edit(site.node, ())
    return _regrouped(site, target)


def _around_rows(x: Fact) -> tuple[Dim, Dim]:
    """With all elements in one line: how many runs each row has, and how long each run is."""
    assert x.axis is not None
    block = quotient(per_row(x.dims[x.axis]), x.outer)
    runs = times(product(x.dims[: x.axis]), x.outer)
    return runs, times(unknown() if block is None else block, product(x.dims[x.axis + 1 :]))


def _outer_at(x: Fact, target: Sequence[Dim], axis: int) -> Dim | None:
    """The factor ahead of the rows, if `axis` of the new shape can have them whole."""
    runs, length = _around_rows(x)
    size = per_row(target[axis])
    outer = quotient(runs, product(target[:axis]))
    if outer is not None and quotient(size, outer) is not None:
        return outer
    block = quotient(length, product(target[axis + 1 :]))
    return None if block is None else quotient(size, block)


def _regrouped(site: Site, target: Sequence[Dim]) -> Fact:
    x = site[0]
    if x.axis is None:
        return site.result(target)
    axis = next((axis for axis, dim in enumerate(target) if has_rows(dim)), None)
    if axis is None:
        raise Refusal("reshapes to sizes that do not follow the number of rows")
    if (outer := _outer_at(x, target, axis)) is None:
        raise Refusal(MIXES)
    return site.result(target, outer=outer)


def _places(x: Fact, target: Sequence[Dim]) -> list[int]:
    """The axes that could take the rows, the likeliest first: one of their own, then any but the features'."""
    possible = [axis for axis in range(len(target)) if _outer_at(x, target, axis) is not None]
    return sorted(
        possible, key=lambda axis: (target[axis] != 1, axis == len(target) - 1, axis * _order(target[axis]))
    )


def _order(dim: Dim) -> int:
    """Of single axes the first is the likeliest. Of others, the last has the rows outermost."""
    return 1 if dim == 1 else -1


def _is_natural(x: Fact, target: Sequence[Dim]) -> bool:
    """Whether the rows already go to the one place where they could."""
    alone = [per_row(dim) for dim in target]
    return _places(x, alone) == [axis for axis, dim in enumerate(target) if has_rows(dim)]


def _lifted_reshape(site: Site, target: list[Dim], free: int | None) -> Fact:
    x = site[0]
    if not (places := _places(x, target)):
        raise Refusal(MIXES)
    axis = places[site.context.choose(site.node, len(places))]
    target[axis] = times(target[axis], ROWS)
    site.context.edit(site.node, _new_target(site, target, axis, free))
    return _regrouped(site, target)


def _new_target(site: Site, target: Sequence[Dim], axis: int, free: int | None) -> tuple[Edit, ...]:
    x, given = site[0], site.entries(1) or []
    copies = not site.attribute("allowzero")
    if copies and any(entry == 0 and i == x.axis != axis for i, entry in enumerate(given)):
        free = axis = -1  # the old target would copy the rows to where they do not belong
    elif axis == free or (copies and given[axis] == 0 and axis == x.axis):
        return ()
    spelt: list[Entry] = [
        dim if isinstance(dim, int) else 0 if copies and x.dims[i : i + 1] == (dim,) else -1
        for i, dim in enumerate(target)
    ]
    if spelt.count(-1) <= 1 and 0 not in target:
        return (Replace(1, tuple(spelt)),)  # type: ignore[arg-type]
    if axis < 0 or given[axis] in (0, None):
        raise Refusal("reshapes to sizes that do not follow the number of rows")
    return (grown(site, 1, len(target), axis),)
