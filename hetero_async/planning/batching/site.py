"""What an operator's rule is given, and the table of rules."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

from attrs import define, frozen

from ...graph.model import Model
from ...graph.node import Node
from .edits import Edit
from .facts import MIXES, Entry, Fact, Refusal
from .sizes import Dim, broadcast, unknown


class Context(Protocol):
    """The walk that a rule is part of."""

    lifting: bool
    """Every call has exactly one row, so a node that relies on that may be edited."""

    def through(self, body: Model, inputs: Sequence[Fact], *, repeated: bool = False) -> list[Fact]: ...

    def branch_taken(self, node: Node) -> int | None: ...

    def fork(self, node: Node) -> Exception: ...

    def choose(self, node: Node, options: int) -> int: ...


@define
class Site:
    """A node, and the facts about its inputs."""

    context: Context
    node: Node
    inputs: list[Fact | None]
    edits: tuple[Edit, ...] = ()
    """Set by a rule whose result holds only once the node is edited."""

    def __getitem__(self, position: int) -> Fact:
        if (fact := self.get(position)) is None:
            raise Refusal(f"lacks input {position}")
        return fact

    def get(self, position: int) -> Fact | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def given(self) -> list[Fact]:
        return [fact for fact in self.inputs if fact is not None]

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def entries(self, position: int, attribute: str = "") -> list[Entry] | None:
        """The elements of an input or, in older opsets, of an attribute. None if there is neither."""
        if (fact := self.get(position)) is None:
            found = self.attribute(attribute)
            return None if found is None else [found] if isinstance(found, int) else list(found)
        if (entries := fact.entries) is None:
            raise Refusal(f"has an input {position} whose length is not known beforehand")
        return list(entries.flat)

    def axes(self, position: int, rank: int, attribute: str = "axes") -> list[int] | None:
        entries = self.entries(position, attribute)
        return None if entries is None else [axis_in(entry, rank) for entry in entries]

    def axis(self, default: int, rank: int | None = None) -> int:
        return axis_in(self.attribute("axis", default), len(self[0].dims) if rank is None else rank)

    def result(self, dims: Iterable[Entry], index: int = 0, outer: Dim | None = None) -> Fact:
        """The fact about an output. The inputs' rows must all end up on one axis. None stands for any size."""
        sizes, axis = list(dims), None
        for position, dim in enumerate(sizes):
            if dim is None:
                sizes[position] = self._inferred(index, position, len(sizes))
            elif isinstance(dim, int):
                if dim < 0:
                    raise Refusal("is given a negative size")
            elif dim.rows:
                if axis is not None or dim.rows > 1:
                    raise Refusal("pairs each row of a batch with every other")
                axis = position
        outers = [fact.outer for fact in self.inputs if fact is not None and fact.axis is not None]
        if outers and (axis is None or outers.count(outers[0]) < len(outers)):
            raise Refusal(MIXES)
        if outer is None:
            outer = outers[0] if outers else 1
        return Fact(tuple(sizes), axis, outer)  # type: ignore[arg-type]

    def _inferred(self, index: int, position: int, rank: int) -> Dim:
        shape = self.node.outputs[index].shape if index < len(self.node.outputs) else None
        dim = shape[position] if shape is not None and len(shape) == rank else None
        return dim if isinstance(dim, int) else unknown()


def axis_in(axis: Entry, rank: int) -> int:
    if not isinstance(axis, int):
        raise Refusal("works along an axis that is not known beforehand")
    if not -rank <= axis < rank:
        raise Refusal(f"works along axis {axis} of a value of rank {rank}")
    return axis % rank


def spare_rows(fact: Fact, axes: Container[int]) -> None:
    """Refuse an operator that works along these axes, if the rows are on one."""
    if fact.axis is not None and fact.axis in axes:
        raise Refusal(MIXES)


def rows_first(fact: Fact, least_rank: int) -> None:
    """Refuse an operator that keeps apart only what lies along axis 0, if the rows are elsewhere."""
    if fact.axis or len(fact.dims) < least_rank:
        raise Refusal(MIXES)


def matched(first: Dim, second: Dim) -> Dim:
    if (dim := broadcast(first, second)) is None:
        raise Refusal("combines the rows with a value whose size does not follow theirs")
    return dim


def broadcast_dims(first: Sequence[Dim], second: Sequence[Dim]) -> tuple[Dim, ...]:
    if len(first) < len(second):
        first, second = second, first
    extra = len(first) - len(second)
    return (*first[:extra], *map(matched, first[extra:], second))


Follow: TypeAlias = Callable[[Site], Fact | Sequence[Fact]]

ANY = range(1 << 31)


@frozen
class Rule:
    follow: Follow
    rows_at: Container[int]
    """The inputs that may have rows."""
    counts_at: Container[int]
    """The inputs that may count rows."""


RULES: dict[str, Rule] = {}


def rule(names: str, rows_at: Container[int] = (0,), counts_at: Container[int] = ()) -> Callable[[Follow], Follow]:
    def register(follow: Follow) -> Follow:
        RULES.update(dict.fromkeys(names.split(), Rule(follow, rows_at, counts_at)))
        return follow

    return register
