"""Operators that pick, join, part or resample elements."""

from functools import reduce

import numpy as np

from ..facts import MIXES, Entry, Fact, Impossible, Refusal
from ..site import ANY, Site, matched, rows_first, rule, spare_rows
from ..sizes import Dim, Size, derived, has_rows, per_row, plus
from .lifts import grown, repeat_for_rows

_NO_END = (1 << 31) - 1


@rule("Concat", rows_at=ANY)
def concat(site: Site) -> Fact:
    axis, rank = site.axis(0), len(site[0].dims)
    if any(len(part.dims) != rank for part in site.given):
        raise Impossible("joins values of different ranks")
    for position, part in enumerate(site.inputs):
        if part is not None and part.axis is not None:
            spare_rows(part, [axis])
            repeat_for_rows(site, dict.fromkeys(range(len(site.inputs)), part.axis), position)
            break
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
        raise Impossible("is not given one start and one end for each axis")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        dims[axis] = _sliced(site[0].dims[axis], start, end, step)
    return site.result(dims)


def _sliced(dim: Dim, start: Entry, end: Entry, step: Entry) -> Entry:
    if start == 0 and step == 1 and (end == dim or (isinstance(end, int) and end >= _NO_END)):
        return dim
    if has_rows(dim) or has_rows(end):
        raise Refusal("picks rows by their place in the batch")
    if isinstance(dim, int) and isinstance(start, int) and isinstance(end, int) and step == 1:
        return len(range(dim)[start:end])
    return None if None in (start, end, step) or not isinstance(end, Size) else derived(":", dim, start, end, step)


@rule("Gather", rows_at=(0, 1))
def gather(site: Site) -> Fact:
    x, indices, axis = site[0], site[1], site.axis(0)
    if x.axis == axis:
        raise Refusal("picks rows by their place in the batch")
    return site.result(x.dims[:axis] + indices.dims + x.dims[axis + 1 :])


def _in_step(site: Site, axes: range | list[int]) -> None:
    """Refuse unless all inputs have the very same rows, on one of these axes."""
    first = site[0]
    for fact in site.given:
        if first.axis is None or first.axis not in axes or fact.axis != first.axis:
            raise Refusal(MIXES)
        if fact.dims[first.axis] != first.dims[first.axis]:
            raise Refusal(MIXES)


@rule("GatherElements ScatterElements Scatter", rows_at=ANY)
def by_element(site: Site) -> Fact:
    axis = site.axis(0)
    _in_step(site, [each for each in range(len(site[0].dims)) if each != axis])
    return site.result(site[1 if site.node.op_type == "GatherElements" else 0].dims)


@rule("GatherND", rows_at=(0, 1))
def gather_nd(site: Site) -> Fact:
    x, indices, leading = site[0], site[1], site.attribute("batch_dims", 0)
    depth = indices.dims[-1] if indices.dims else None
    if not isinstance(depth, int):
        raise Refusal(MIXES)
    if x.axis is not None and indices.axis is not None:
        _in_step(site, range(leading))
    else:
        spare_rows(indices, range(leading))
        spare_rows(x, range(leading + depth))
    return site.result(indices.dims[:-1] + x.dims[leading + depth :])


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
        raise Impossible("is not given two widths for each axis")
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        if before != 0 or after != 0:
            dims[axis] = None
    return site.result(dims)


@rule("Resize Upsample", counts_at=(3,))
def resize(site: Site) -> Fact:
    x = site[0]
    axes = [axis % len(x.dims) for axis in site.attribute("axes") or range(len(x.dims))]
    dims: list[Entry] = [None if axis in axes else dim for axis, dim in enumerate(x.dims)]
    sizes = site.entries(3) or []
    if x.axis is not None and x.axis in axes:
        _check_rows_unscaled(site, axes.index(x.axis), x.dims[x.axis], sizes)
        dims[x.axis] = x.dims[x.axis]
    if any(has_rows(size) and axis != x.axis for axis, size in zip(axes, sizes, strict=False)):
        raise Refusal(MIXES)
    return site.result(dims)


def _check_rows_unscaled(site: Site, place: int, rows: Dim, sizes: list[Entry]) -> None:
    mode = site.attribute("coordinate_transformation_mode", "")
    if mode.startswith("tf_") or site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal(MIXES)
    # Interpolation would weigh a neighbouring row by zero, which keeps out all but its NaNs and infinities.
    # Runtimes leave out the first axis of an image, and of a volume.
    if site.attribute("mode", "nearest") != "nearest" and (site[0].axis or len(site[0].dims) < 3):
        raise Refusal(MIXES)
    if sizes:
        is_fixed = site.context.lifting and sizes[place : place + 1] == [per_row(rows)]
        if not is_fixed and sizes[place : place + 1] != [rows]:
            raise Refusal(MIXES)
        site.context.edit(site.node, (grown(site, 3, len(sizes), place),) if is_fixed else ())
        return
    given = site.get(2 if site.node.op_type == "Resize" and site.node.opset >= 11 else 1)
    scales = site.attribute("scales") if given is None else given.contents
    if scales is None or np.ravel(scales)[place : place + 1].tolist() != [1]:
        raise Refusal(MIXES)


@rule("GridSample", rows_at=(0, 1))
def grid_sample(site: Site) -> Fact:
    rows_first(site[0], 3)
    _in_step(site, [0])
    return site.result(site[0].dims[:2] + site[1].dims[1:-1])
