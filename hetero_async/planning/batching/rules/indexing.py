"""Operators that pick, join, part or resample elements."""

from functools import reduce

import numpy as np

from ..edits import Offset
from ..facts import MIXES, Entry, Fact, Impossible, Refusal
from ..indices import NUMBERS, index_of, stays_in_row
from ..site import ANY, Site, matched, rule, spare_rows
from ..sizes import ROWS, Dim, Size, derived, has_rows, per_row, plus
from .lifts import repeat_for_rows, rows_of

_PICKS = "picks rows by their place in the batch"
_NO_END = (1 << 31) - 1


def _repeat_shared(site: Site) -> None:
    """If one input has rows, all must have them on the same axis."""
    for position, fact in enumerate(site.inputs):
        if fact is not None and fact.axis is not None:
            repeat_for_rows(site, dict.fromkeys(range(len(site.inputs)), fact.axis), position)
            return


@rule("Concat", rows_at=ANY)
def concat(site: Site) -> Fact:
    axis, rank = site.axis(0), len(site[0].dims)
    if any(len(part.dims) != rank for part in site.given):
        raise Impossible("joins values of different ranks")
    _repeat_shared(site)
    spare_rows(site[0], [axis])
    columns = zip(*(part.dims for part in site.given), strict=True)
    return site.result([reduce(plus if i == axis else matched, sizes) for i, sizes in enumerate(columns)])


@rule("Split")
def split(site: Site) -> list[Fact]:
    dims, axis, count = site[0].dims, site.axis(0), len(site.node.outputs)
    given = site.entries(1, "split") if count <= 64 else None
    sizes = given if given and len(given) == count else [None] * count
    spare_rows(site[0], [axis])
    return [site.result((*dims[:axis], size, *dims[axis + 1 :]), index) for index, size in enumerate(sizes)]


@rule("Slice", counts_at=(2,))
def slice_(site: Site) -> Fact:
    dims: list[Entry] = list(site[0].dims)
    starts, ends = site.entries(1, "starts") or [], site.entries(2, "ends") or []
    axes, steps = site.axes(3, len(dims)) or range(len(starts)), site.entries(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) <= len(dims):
        raise Refusal("is not given one start and one end for each axis")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        dims[axis] = _sliced(site[0].dims[axis], start, end, step)
    return site.result(dims)


def _sliced(dim: Dim, start: Entry, end: Entry, step: Entry) -> Entry:
    if start == 0 and step == 1 and (end == dim or (isinstance(end, int) and end >= _NO_END)):
        return dim
    if has_rows(dim) or has_rows(end):
        raise Refusal(_PICKS)
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int) and step == 1:
        return len(range(dim)[start:end])
    return None if None in (start, end, step) or not isinstance(end, Size) else derived(":", dim, start, end, step)


@rule("Gather", rows_at=(0, 1))
def gather(site: Site) -> Fact:
    x, indices, axis = site[0], site[1], site.axis(0)
    if x.axis == axis:
        indices = _own_rows(site, x.dims[axis])
    elif indices.numbers_rows:
        raise Refusal(NUMBERS)
    return site.result(x.dims[:axis] + indices.dims + x.dims[axis + 1 :])


def _own_rows(site: Site, rows: Dim) -> Fact:
    """The indices of a Gather along the batch axis, if each row's stay within that row."""
    indices, length = site[1], per_row(rows)
    index = index_of(indices)
    if index is None or index.is_leading or site[0].outer != 1 or not stays_in_row(index, length):
        raise Refusal(_PICKS)
    if index.stride == length:
        return indices
    if index.stride:
        raise Refusal(_PICKS)
    return _offset(site)


def _offset(site: Site, depth: int = 1) -> Fact:
    """The indices, which were written for one row, once each row has been given its own."""
    indices, value = site[1], site.node.inputs[1]
    axis, one_row = indices.axis or 0, 1 if indices.axis is None else ROWS
    can_offset = site.context.lifting and site.node.opset >= 11 and value and value.dtype == np.int64
    if not can_offset or indices.dims[axis : axis + 1] != (one_row,):
        raise Refusal(_PICKS)
    site.edits = (Offset(1, len(indices.dims), axis, 0, *rows_of(site[0]), depth),)
    return Fact((*indices.dims[:axis], ROWS, *indices.dims[axis + 1 :]), axis)


def _in_step(site: Site, axes: range | list[int]) -> None:
    """Refuse unless all inputs have the very same rows, on one of these axes."""
    first = site[0]
    if all(fact.axis is None for fact in site.given):
        return
    for fact in site.given:
        if first.axis is None or first.axis not in axes or fact.axis != first.axis:
            raise Refusal(MIXES)
        if fact.dims[first.axis] != first.dims[first.axis]:
            raise Refusal(MIXES)


@rule("GatherElements ScatterElements Scatter", rows_at=ANY)
def by_element(site: Site) -> Fact:
    axis = site.axis(0)
    _repeat_shared(site)
    _in_step(site, [each for each in range(len(site[0].dims)) if each != axis])
    return site.result(site[1 if site.node.op_type == "GatherElements" else 0].dims)


@rule("GatherND", rows_at=(0, 1))
def gather_nd(site: Site) -> Fact:
    x, indices, leading = site[0], site[1], site.attribute("batch_dims", 0)
    depth = indices.dims[-1] if indices.dims else None
    if not isinstance(depth, int):
        raise Refusal(MIXES)
    if indices.index is not None and indices.numbers_rows:
        if not indices.index.is_leading or leading or x.dims[:1] != (ROWS,):
            raise Refusal(NUMBERS)
    elif x.dims[:1] == (ROWS,) and not leading and len(indices.dims) > 1 and _all_in_first_row(indices):
        indices = _offset(site, depth)
    elif x.axis is not None and indices.axis is not None:
        _in_step(site, range(leading))
    else:
        spare_rows(indices, range(leading))
        spare_rows(x, range(leading + depth))
    return site.result(indices.dims[:-1] + x.dims[leading + depth :])


def _all_in_first_row(coordinates: Fact) -> bool:
    known = coordinates.contents
    return known is not None and known.size > 0 and bool(np.all(known[..., 0] == 0))


@rule("ScatterND", rows_at=(0, 2))
def scatter_nd(site: Site) -> Fact:
    x, indices, updates = site[0], site[1], site[2]
    if x.axis is not None or updates.axis is not None:
        depth = indices.dims[-1] if indices.dims else None
        if not isinstance(depth, int) or x.axis is None or x.axis < depth:
            raise Refusal(_PICKS)
        if updates.axis != x.axis - depth + len(indices.dims) - 1:
            raise Refusal(MIXES)
        matched(x.dims[x.axis], updates.dims[updates.axis])
    return site.result(x.dims)


@rule("OneHot")
def one_hot(site: Site) -> Fact:
    dims = site[0].dims
    axis = site.axis(-1, len(dims) + 1)
    return site.result((*dims[:axis], None, *dims[axis:]))


@rule("Pad")
def pad(site: Site) -> Fact:
    dims: list[Entry] = list(site[0].dims)
    pads, axes = site.entries(1, "pads") or [], site.axes(3, len(dims)) or range(len(dims))
    if len(pads) != 2 * len(axes):
        raise Refusal("is not given two widths for each axis")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        dim = site[0].dims[axis]
        if isinstance(dim, int) and isinstance(before, int) and isinstance(after, int):
            dims[axis] = dim + before + after
        elif before != 0 or after != 0:
            dims[axis] = None
    return site.result(dims)
