"""What an operator's rule is given, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ..node import Node
from .expressions import Dim, Size, all_of, any_of, at_most, broadcast, equal, implies, is_known, less, members_of
from .facts import Dims, Fact, Misfit, Need, Span, Unknown

if TYPE_CHECKING:
    from .analysis import Analysis


class Site:
    """A node, the facts about its inputs and, once its rule has run, its needs and the facts about its outputs."""

    __slots__ = ("analysis", "inputs", "is_lost", "needs", "node", "outputs")

    def __init__(self, analysis: Analysis, node: Node, inputs: Sequence[Fact | None]) -> None:
        self.analysis, self.node, self.inputs = analysis, node, inputs
        self.needs: list[Need] = []
        self.outputs: list[Fact] = []
        self.is_lost = False
        """No rule could say what some output is, so the fact about it comes from its type."""

    # Reading

    def get(self, position: int) -> Fact | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def __getitem__(self, position: int) -> Fact:
        if (fact := self.get(position)) is None:
            raise Misfit(f"lacks input {position}")
        return fact

    @property
    def given(self) -> list[int]:
        """The positions of the inputs that are not left out."""
        return [position for position, fact in enumerate(self.inputs) if fact is not None]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def dims(self, position: int = 0, rank: int | range | None = None) -> Dims:
        if (dims := self[position].dims) is None:
            raise Unknown
        if rank is not None and (len(dims) != rank if isinstance(rank, int) else len(dims) not in rank):
            raise Misfit(f"cannot take a tensor of rank {len(dims)} as input {position}")
        return dims

    def entries(self, position: int, attribute: str = "") -> list[Dim] | None:
        """The elements of an input or, in older opsets, of an attribute. None if there is neither."""
        if (fact := self.get(position)) is None:
            found = self.attribute(attribute)
            return None if found is None else list(found) if isinstance(found, tuple | list) else [found]
        if (elements := fact.elements()) is not None:
            return list(elements.flat)
        if fact.constant is None:
            raise Unknown
        return list(fact.constant.ravel().tolist())

    def entry(self, position: int, attribute: str = "", default: Dim | None = None) -> Dim:
        entries = self.entries(position, attribute)
        if entries is None and default is not None:
            return default
        if entries is None or len(entries) != 1:
            raise Misfit(f"needs one number as input {position}")
        return entries[0]

    def number(self, dim: Dim) -> int:
        """For what decides a rank or an axis. The analysis then holds only while it has this value."""
        return self.analysis.settle(dim)

    def axis(self, default: int, rank: int | None = None) -> int:
        return axis_in(self.attribute("axis", default), len(self.dims()) if rank is None else rank)

    def axes(self, position: int, rank: int, attribute: str = "axes") -> list[int] | None:
        entries = self.entries(position, attribute)
        return None if entries is None else [axis_in(self.number(entry), rank) for entry in entries]

    # Stating needs

    def need(self, holds: Dim, complaint: str, *shown: Dim) -> None:
        if holds != 1:
            self.needs.append(Need(holds, self.node, complaint, shown))

    def doubt(self, holds: Dim) -> None:
        """A call that breaks this may be valid, but runtimes refuse it or disagree on its result."""
        if holds != 1:
            self.needs.append(Need(holds, self.node))

    def same(self, first: Dim, second: Dim, what: str = "sizes") -> Dim:
        """Two that must be equal, as whichever says more."""
        if first == second:
            return first
        self.need(equal(first, second), f"needs equal {what}, not {{}} and {{}}", first, second)
        return min(first, second, key=lambda dim: (isinstance(dim, Size), not is_known(dim)))

    def same_dims(self, first: Sequence[Dim], second: Sequence[Dim]) -> Dims:
        if len(first) != len(second):
            raise Misfit(f"needs equal ranks, not {len(first)} and {len(second)}")
        return tuple(map(self.same, first, second))

    def broadcast(self, *shapes: Sequence[Dim]) -> Dims:
        return reduce(self._broadcast_two, map(tuple, shapes))

    def _broadcast_two(self, first: Dims, second: Dims) -> Dims:
        if len(first) < len(second):
            first, second = second, first
        extra = len(first) - len(second)
        return first[:extra] + tuple(map(self._broadcast_sizes, first[extra:], second))

    def _broadcast_sizes(self, first: Dim, second: Dim) -> Dim:
        if first == second or second == 1:
            return first
        a, b = set(members_of(first, "broadcast")), set(members_of(second, "broadcast"))
        if not (a <= b or b <= a):  # else that has been asked already
            fits = any_of([equal(first, second), equal(first, 1), equal(second, 1)])
            self.need(fits, "cannot broadcast sizes {} and {}", first, second)
        return broadcast(first, second)

    def stretch(self, dims: Sequence[Dim], target: Sequence[Dim]) -> None:
        """A shape that must broadcast to another without changing it."""
        if len(dims) > len(target):
            raise Misfit(f"cannot broadcast a tensor of rank {len(dims)} to rank {len(target)}")
        for size, wanted in zip(dims[::-1], target[::-1], strict=False):
            self.need(any_of([equal(size, wanted), equal(size, 1)]), "cannot broadcast {} to {}", size, wanted)

    def indexes(self, indices: Fact, length: Dim) -> None:
        self.lies_between(indices, -length, length - 1, "an index")

    def lies_between(self, fact: Fact, low: Dim, high: Dim, what: str) -> None:
        """Every element of an integer tensor."""
        span, is_filled = fact.span, less(0, fact.count)
        self.need(implies(is_filled, at_most(low, high)), f"is given {what} for an axis that is empty")
        if span.lies_within(Span(low, high)):
            return
        holds = implies(is_filled, all_of([at_most(low, span.low), at_most(span.high, high)]))
        if not span.is_tight:
            self.needs.append(Need(holds, self.node, is_on_contents=True, is_estimate=True))
        elif holds != 1:
            complaint = f"is given {what} out of range: they run from {{}} to {{}}, and must lie from {{}} to {{}}"
            self.needs.append(Need(holds, self.node, complaint, (span.low, span.high, low, high), True))


def rank_from(least: int) -> range:
    return range(least, 1 << 31)


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Misfit(f"works along axis {axis} of a tensor of rank {rank}")
    return axis % rank


def replaced(dims: Dims, axis: int, *sizes: Dim) -> Dims:
    return (*dims[:axis], *sizes, *dims[axis + 1 :])


Outcome: TypeAlias = Dims | Fact | None
Rule: TypeAlias = Callable[[Site], Outcome | list[Outcome]]
"""States a node's needs, and gives the sizes of its output or a list of those. None leaves one to its type."""

RULES: dict[str, Rule] = {}


_Rule = TypeVar("_Rule", bound=Rule)


def rule(names: str, domain: str = "") -> Callable[[_Rule], _Rule]:
    def register(follow: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(qualified(names, domain), follow))
        return follow

    return register


def qualified(names: str, domain: str) -> Iterable[str]:
    return (f"{domain}::{name}" if domain else name for name in names.split())
