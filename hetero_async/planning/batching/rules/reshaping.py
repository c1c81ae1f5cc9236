"""Operators that read a shape, make a value from one, or change one."""

from collections.abc import Sequence

import numpy as np

from ..edits import Edit, Replace
from ..facts import MIXES, Fact, Refusal, holding, is_size, vector
from ..indices import INDEX_TYPES, NUMBERS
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
    if site[1].counts_rows and not (is_plain and limit == [ROWS] and site.node.outputs[0].dtype in INDEX_TYPES):
        raise Refusal(NUMBERS)
    return site.result(limit if is_plain else [None])


@rule("Expand", counts_at=(1,))
def expand(site: Site) -> Fact:
    x, target = site[0], _sizes(site, 1)
    if site.context.lifting and x.axis is not None:
        axis = x.axis + len(target) - len(x.dims)
        if axis >= 0 and target[axis] != 1 and target[axis] == per_row(x.dims[x.axis]):
            site.edits = (grown(site, 1, len(target), axis),)
            target[axis] = x.dims[x.axis]
    return site.result(broadcast_dims(x.dims, target))


@rule("Tile", counts_at=(1,))
def tile(site: Site) -> Fact:
    x, repeats = site[0], _sizes(site, 1)
    if len(repeats) != len(x.dims):
        raise Refusal("is not given one count for each axis")
    outer = 1 if x.axis is None else times(x.outer, repeats[x.axis])
    return site.result(map(times, x.dims, repeats), outer=outer)


@rule("Transpose")
def transpose(site: Site) -> Fact:
    dims = site[0].dims
    order = site.attribute("perm") or range(len(dims))[::-1]
    if len(order) != len(dims):
        raise Refusal("is not given one place for each axis")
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
        if x.axis is not None and any(_may_be_zero(x, dim) for dim in target[x.axis : x.axis + 1]):
            raise Refusal("is given a size that may be 0, which would stand for the number of rows")
    if any(isinstance(dim, int) and dim < -1 for dim in target) or target.count(-1) > 1:
        raise Refusal("is given a negative size")
    if x.axis is None and site[1].counts_rows:
        raise Refusal("deals a shared value out to the rows")
    free = target.index(-1) if -1 in target else None
    if free is not None:
        rest = quotient(product(x.dims), product(target[:free] + target[free + 1 :]))
        target[free] = unknown() if rest is None else rest
    if site.context.lifting and x.axis is not None and not site[1].counts_rows:
        return _lifted_reshape(site, [per_row(dim) for dim in target], free)
    return _regrouped(site, target)


def _may_be_zero(x: Fact, dim: Dim) -> bool:
    """Whether the size could be 0 while the value is not empty."""
    return not isinstance(dim, int) and not has_rows(dim) and quotient(product(x.dims), dim) is None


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


def _lifted_reshape(site: Site, target: list[Dim], free: int | None) -> Fact:
    """With one row, the new shape does not say which of its axes is the batch's, so that is a guess."""

    def unlikeliness(axis: int) -> tuple[bool, bool, int]:
        # The first axis of size 1, or else the one on which the rows are outermost, but not the features'.
        return target[axis] != 1, axis == len(target) - 1, axis if target[axis] == 1 else -axis

    places = [axis for axis in range(len(target)) if _outer_at(site[0], target, axis) is not None]
    if not places:
        raise Refusal(MIXES)
    axis = sorted(places, key=unlikeliness)[site.context.choose(site.node, len(places))]
    target[axis] = times(target[axis], ROWS)
    site.edits = _new_target(site, target, axis, free)
    return _regrouped(site, target)


def _new_target(site: Site, target: Sequence[Dim], axis: int, free: int | None) -> tuple[Edit, ...]:
    """A constant where one will do. The new target must not fit a batch where the old did not fit a call."""
    x, given, copies = site[0], site.entries(1) or [], not site.attribute("allowzero")
    assert x.axis is not None
    fits = product(target) == product(x.dims)
    misplaces_rows = copies and x.axis != axis and given[x.axis : x.axis + 1] == [0]
    if not misplaces_rows and ((axis == free and fits) or (copies and given[axis] == 0 and axis == x.axis)):
        return ()
    spelt = [
        dim if isinstance(dim, int) else 0 if copies and x.dims[i : i + 1] == (dim,) else -1
        for i, dim in enumerate(target)
    ]
    left_open = [i for i, size in enumerate(spelt) if size == -1]
    if 0 not in target and (len(left_open) <= 1 if fits else left_open in ([], [free]) and free != axis):
        return (Replace(1, tuple(spelt)),)
    if misplaces_rows or given[axis] in (-1, 0, None):
        raise Refusal("reshapes to sizes that do not follow the number of rows")
    return (grown(site, 1, len(target), axis),)
