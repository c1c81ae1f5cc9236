"""What rules share to let a node that was written for one row take several."""

from collections.abc import Iterable, Mapping

from ..edits import Edit, Grow, Repeat, Replace
from ..facts import Fact, Refusal
from ..site import Site
from ..sizes import per_row


def rows_of(fact: Fact) -> tuple[int, int]:
    """The axis that has the rows, and its size for one row."""
    if fact.axis is None or not isinstance(size := per_row(fact.dims[fact.axis]), int) or size < 1:
        raise Refusal("is written for one row")
    return fact.axis, size


def grown(site: Site, position: int, rank: int, axis: int) -> Grow:
    """The edit that makes one entry of a shape follow the rows of input 0."""
    return Grow(position, rank, axis, 0, *rows_of(site[0]))


def repeat_for_rows(site: Site, axes: Mapping[int, int], source: int, zero_if_absent: Iterable[int] = ()) -> None:
    """Each of these inputs must have the rows of input `source` on the given axis. A shared one is repeated."""
    rows, edits = site[source], list[Edit]()
    assert rows.axis is not None
    for position, axis in axes.items():
        fact = site.get(position)
        if fact is None or fact.axis == axis:
            continue
        fits = fact.axis is None and fact.dims[axis : axis + 1] == (per_row(rows.dims[rows.axis]),)
        if not (site.context.lifting and fits and rows.outer == 1):
            raise Refusal("combines the rows with a value whose size does not follow theirs")
        if position in zero_if_absent and fact.contents is not None and not fact.contents.any():
            edits.append(Replace(position, None))
        else:
            edits.append(Repeat(position, len(fact.dims), axis, source, *rows_of(rows)))
        site.inputs[position] = Fact((*fact.dims[:axis], rows.dims[rows.axis], *fact.dims[axis + 1 :]), axis)
    site.edits = tuple(edits)
