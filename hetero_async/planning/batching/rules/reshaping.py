"""Operators that make a value from a shape, or change its shape."""

from collections.abc import Sequence

from ....graph.sizes.expressions import Dim, equal, exact_quotient, lowest, product, unknown
from ..edits import Edit, Grow, Replace
from ..facts import MIXES, NUMBERS, ROWS, Fact, Refusal, per_row
from ..indices import INDEX_TYPES
from ..reading import rows_in
from ..site import Site, by_sizes, rule
from .lifts import follow_rows, rows_of

_FIXED = "reshapes to sizes that do not follow the number of rows"

by_sizes("Transpose Unsqueeze")
by_sizes("ConstantOfShape", rows_at=(), counts_at=(0,))


@rule("Range", rows_at=(), counts_at=(1,))
def counting(site: Site) -> None:
    if list(map(site.entry, range(3))) != [0, ROWS, 1] or site[0].dtype not in INDEX_TYPES:
        raise Refusal(NUMBERS)


@rule("Expand", counts_at=(1,))
def expand(site: Site) -> None:
    x = site[0]
    if x.axis is not None and x.rows_size != ROWS:
        place = x.axis + len(site.entries(1) or ()) - len(site.dims())
        if place >= 0:
            follow_rows(site, 1, place)


@rule("Tile", counts_at=(1,))
def tile(site: Site) -> None:
    if site[0].axis is not None and not site.is_lost:
        site.outer = site[0].outer * (site.entries(1) or [])[site[0].axis]


@rule("Squeeze")
def squeeze(site: Site) -> None:
    axes = site.axes(1, len(site.dims()))
    if not axes or site[0].axis in axes:
        raise Refusal("drops the batch axis when there is one row")


@rule("Flatten Reshape", counts_at=(1,))
def reshape(site: Site) -> None:
    x = site[0]
    if x.axis is None:
        raise Refusal("deals a shared value out to the rows")
    if site.context.lifting and site.node.op_type == "Reshape" and not (site.get(1) and site[1].counts_rows):
        _lift(site, x.axis)
    target, axis = rows_in(site.output_dims)
    if axis is None:
        raise Refusal(_FIXED)
    if (outer := _outer_at(x, target, axis)) is None:
        raise Refusal(MIXES)
    site.outer = outer


def _outer_at(x: Fact, target: Sequence[Dim], axis: int) -> Dim | None:
    """The factor ahead of the rows, if `axis` of the new shape can have them whole."""
    assert x.axis is not None and x.dims is not None
    # With all elements in one line, each row has so many runs of such a length.
    runs, size = product(x.dims[: x.axis]) * x.outer, per_row(target[axis])
    outer = exact_quotient(runs, product(target[:axis]))
    if outer is not None and exact_quotient(size, outer) is not None:
        return outer
    length = (exact_quotient(per_row(x.rows_size), x.outer) or unknown()) * product(x.dims[x.axis + 1 :])
    block = exact_quotient(length, product(target[axis + 1 :]))
    return None if block is None else exact_quotient(size, block)


def _lift(site: Site, rows_axis: int) -> None:
    """With one row, the new shape does not say which of its axes is the batch's, so that is a guess."""

    def unlikeliness(axis: int) -> tuple[bool, bool, int]:
        # The first axis of size 1, or else the one on which the rows are outermost, but not the features'.
        return target[axis] != 1, axis == len(target) - 1, axis if target[axis] == 1 else -axis

    x = site[0]
    site.inputs[0] = x.with_rows(rows_axis, per_row(x.rows_size))
    site.follow_sizes()
    site.inputs[0], target = x, list(site.output_dims)
    places = [axis for axis in range(len(target)) if _outer_at(x, target, axis) is not None]
    if not places:
        raise Refusal(MIXES)
    axis = sorted(places, key=unlikeliness)[site.context.choose(site.node, len(places))]
    target[axis] *= ROWS
    site.edits = _new_target(site, target, axis, rows_axis)
    site.outputs[0].dims, site.outputs[0].entries = tuple(target), None


def _new_target(site: Site, target: Sequence[Dim], axis: int, rows_axis: int) -> tuple[Edit, ...]:
    """A constant where one will do. The new target must not fit a batch where the old did not fit a call."""
    dims, given, copies = site.dims(), site.entries(1, "shape") or [], not site.attribute("allowzero")
    fits, free = product(target) == product(dims), given.index(-1) if -1 in given else None
    may_copy_rows = copies and any(equal(size, 0) != 0 for size in given[rows_axis : rows_axis + 1])
    misplaces_rows = may_copy_rows and rows_axis != axis
    if not misplaces_rows and ((axis == free and fits) or (may_copy_rows and given[axis] == 0)):
        return ()
    if site.get(1) is None:
        raise Refusal(_FIXED)
    spelt = [
        dim if isinstance(dim, int) else 0 if copies and dims[i : i + 1] == (dim,) else -1
        for i, dim in enumerate(target)
    ]
    left_open = [i for i, size in enumerate(spelt) if size == -1]
    if 0 not in target and (len(left_open) <= 1 if fits else left_open in ([], [free]) and free != axis):
        return (Replace(1, tuple(spelt)),)
    if misplaces_rows or lowest(given[axis]) < int(copies and axis != rows_axis):
        raise Refusal(_FIXED)
    return (Grow(1, len(target), axis, 0, *rows_of(site[0])),)
