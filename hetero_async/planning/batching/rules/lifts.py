"""What rules share to let a node that was written for one row take several."""

from collections.abc import Container, Mapping

from ....graph.sizes.facts import vector
from ..edits import Grow, Repeat, Replace
from ..facts import ROWS, Fact, Refusal, per_row
from ..site import Site


def rows_of(fact: Fact) -> tuple[int, int]:
    """The axis that has the rows, and its size for one row."""
    if fact.axis is None or not isinstance(size := per_row(fact.rows_size), int) or size < 1:
        raise Refusal("is written for one row")
    return fact.axis, size


def follow_rows(site: Site, position: int, place: int) -> None:
    """If this entry of a shape is the size that input 0's rows have in a call, make it follow them."""
    sizes = site.entries(position) or []
    if site.context.lifting and place < len(sizes) and sizes[place] == per_row(site[0].rows_size):
        sizes[place] *= ROWS
        grown = Fact((len(sizes),), site[position].dtype, vector(sizes), counts_rows=True)
        site.edit(Grow(position, len(sizes), place, 0, *rows_of(site[0])), grown)


def repeat_for_rows(site: Site, axes: Mapping[int, int], source: int, zero_if_absent: Container[int] = ()) -> None:
    """Those of these inputs that are shared, and fit one row of input `source` on the given axis, are repeated."""
    rows = site[source]
    if not site.context.lifting or rows.outer != 1:
        return
    for position, axis in axes.items():
        fact = site.get(position)
        if fact and fact.is_shared and site.dims(position)[axis : axis + 1] == (per_row(rows.rows_size),):
            is_zero = position in zero_if_absent and fact.constant is not None and not fact.constant.any()
            rank = len(site.dims(position))
            edit = Replace(position, None) if is_zero else Repeat(position, rank, axis, source, *rows_of(rows))
            site.edit(edit, fact.with_rows(axis, rows.rows_size))
