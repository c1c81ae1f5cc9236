"""Operators that pick, join, part or pad elements."""

import numpy as np

from ....graph.traits import EVERY
from ..edits import Offset
from ..facts import MIXES, NUMBERS, PICKS, ROWS, Fact, Refusal, per_row
from ..indices import numbering_of, stays_in_row
from ..site import Site, by_sizes, rule
from .lifts import repeat_for_rows, rows_of

by_sizes("OneHot")


def _repeat_shared(site: Site) -> None:
    """If one input has rows, all must have them on the same axis."""
    for position in site.given:
        if (axis := site[position].axis) is not None:
            repeat_for_rows(site, dict.fromkeys(site.given, axis), position)
            break


@rule("Concat", rows_at=EVERY)
def concat(site: Site) -> None:
    _repeat_shared(site)
    for position in site.given:
        if site[position].axis is not None:
            site.spare_rows([site.axis(1, len(site.dims(position)))], position)


@rule("Split")
def split(site: Site) -> None:
    site.spare_rows([site.axis(0)])


@rule("Slice", counts_at=(2,))
def slice_(site: Site) -> None:
    count = len(site.entries(1, "starts") or ())
    steps = dict(zip(site.axes(3, len(site.dims())) or range(count), site.entries(4) or (), strict=False))
    if site[0].axis is None or steps.get(site[0].axis, 1) != 1 or not site.keeps_rows_whole:
        raise Refusal(PICKS)


@rule("Pad")
def pad(site: Site) -> None:
    widths = site.entries(1, "pads" if site.node.opset > 1 else "paddings") or []
    axes = site.axes(3, len(site.dims())) or range(len(site.dims()))
    site.spare_rows([axis for axis, width in zip([*axes, *axes], widths, strict=True) if width != 0])


@rule("Gather", rows_at=(0, 1))
def gather(site: Site) -> None:
    x, indices = site[0], site[1]
    if x.axis != site.axis(0):
        if indices.numbers_rows:
            raise Refusal(NUMBERS)
        return
    length, stride = per_row(x.rows_size), numbering_of(indices).stride
    if x.outer != 1 or stride not in (0, length) or not stays_in_row(indices, length):
        raise Refusal(PICKS)
    if stride == 0:
        _offset(site)


def _offset(site: Site, depth: int = 1) -> None:
    """Gives each row its own indices, where they were written for one row."""
    indices, dims = site[1], site.dims(1)
    axis, one_row = indices.axis or 0, 1 if indices.axis is None else ROWS
    can_offset = site.context.lifting and site.node.opset >= 11 and indices.dtype == np.int64
    if not can_offset or dims[axis : axis + 1] != (one_row,):
        raise Refusal(PICKS)
    site.edit(Offset(1, len(dims), axis, 0, *rows_of(site[0]), depth), indices.with_rows(axis, ROWS))


@rule("GatherElements Scatter ScatterElements", rows_at=EVERY)
def by_element(site: Site) -> None:
    """Indices may be fewer than the data along any axis, so the needs do not ask for the same rows."""
    _repeat_shared(site)
    site.spare_rows([site.axis(0)])
    facts = [site[position] for position in site.given]
    if len({fact.axis for fact in facts}) > 1 or len({fact.rows_size for fact in facts}) > 1:
        raise Refusal(MIXES)


@rule("GatherND", rows_at=(0, 1))
def gather_nd(site: Site) -> None:
    indices, leading, depth = site[1], site.attribute("batch_dims", 0), site.number(site.dims(1)[-1])
    picks_rows = site.dims()[0] == ROWS and not leading
    if indices.numbers_rows:
        if not (picks_rows and numbering_of(indices).is_leading):
            raise Refusal(NUMBERS)
    elif picks_rows and len(site.dims(1)) > 1 and _all_in_first_row(indices):
        _offset(site, depth)
    else:
        site.spare_rows(range(leading, leading + depth))


def _all_in_first_row(coordinates: Fact) -> bool:
    known = coordinates.entries if coordinates.constant is None else coordinates.constant
    return known is not None and known.size > 0 and bool(np.all(known[..., 0] == 0))


@rule("ScatterND", rows_at=(0, 2))
def scatter_nd(site: Site) -> None:
    if site[0].axis in range(site.number(site.dims(1)[-1])):
        raise Refusal(PICKS)
