"""A model's sizes in terms of those of its inputs, and each value's division into positions and features."""

from collections.abc import Iterable
from typing import NamedTuple

from ...graph.model import Model
from ...graph.node import Value
from ...graph.sizes.analysis import Analysis
from ...graph.sizes.dependence import deciding_values
from ...graph.sizes.expressions import Dim, Size, atom_of, equal, is_known, members_of, product
from ...graph.sizes.facts import Dims, Fact, Need
from ...graph.sizes.inputs import entering, outline_of


class Form(NamedTuple):
    """The features are the axes after the last one that varies. Each index into the others is a *position*."""

    leading: Dims
    features: tuple[int, ...]

    @property
    def positions(self) -> Dim:
        return product(self.leading)

    @property
    def axis(self) -> int:
        """Where the packed value has the positions of all calls. It keeps its rank, so axes keep their numbers."""
        return max(len(self.leading) - 1, 0)

    def packed(self, positions: int) -> tuple[int, ...]:
        return (*[1] * self.axis, positions, *self.features)


def form_of(fact: Fact) -> Form | None:
    """None unless the sizes can be worked out before a run."""
    if fact.dims is None or fact.dtype is None or not all(map(is_known, fact.dims)) or 0 in fact.dims:
        return None
    count = max((axis + 1 for axis, dim in enumerate(fact.dims) if isinstance(dim, Size)), default=0)
    return Form(fact.dims[:count], fact.dims[count:])  # type: ignore[arg-type]


def holds_sizes(fact: Fact) -> bool:
    """Whether it is a small integer tensor whose elements can be worked out before a run."""
    return fact.is_integer and fact.entries is not None and all(map(is_known, fact.entries.flat))


def follow_sizes(model: Model) -> tuple[dict[Value, Fact], list[Dim]]:
    """The facts about all values, and the conditions under which they hold.

    Sizes that vary and are broadcast together are taken to be equal, or little would cancel in a Reshape.
    """
    deciding = deciding_values(model)
    facts = {
        value: entering(value, position, outline_of(value), decides=value in deciding)
        for position, value in enumerate(model.inputs)
    }
    sites = Analysis().walk(model.get_ordered_ops(), dict(facts))
    same = _equal_symbols(need for site in sites for need in site.needs)
    conditions = [equal(*pair) for pair in same.items()]

    def settled(dim: Dim) -> Dim:
        first, *others = sorted(members_of(dim, "broadcast"), key=lambda each: not _is_input_size(each))
        if not is_known(dim):
            return dim
        conditions.extend(equal(first, other) for other in others)
        return same.get(first, first)

    def settle(found: Iterable[Fact]) -> None:
        for fact in found:
            fact.dims = fact.dims and tuple(map(settled, fact.dims))

    settle(facts.values())
    for site in Analysis().walk(model.get_ordered_ops(), facts):
        settle(site.outputs)
    return facts, conditions


def _equal_symbols(needs: Iterable[Need]) -> dict[Dim, Dim]:
    """For each input size that is taken to equal another, the one that stands for both."""
    groups: dict[Dim, list[Dim]] = {}
    for need in needs:
        if len(need.shown) == 2 and equal(*need.shown) in members_of(need.holds, "max"):
            sizes = [each for dim in need.shown for each in members_of(dim, "broadcast") if _is_input_size(each)]
            group = list(dict.fromkeys(each for size in sizes for each in groups.get(size, [size])))
            groups |= dict.fromkeys(group, group)
    return {size: group[0] for size, group in groups.items() if size != group[0]}


def _is_input_size(dim: Dim) -> bool:
    atom = atom_of(dim)
    return atom is not None and isinstance(atom.source, tuple) and atom.source[0] == "size"
