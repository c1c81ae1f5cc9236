"""What an operator's rule is given, and the table of rules."""

from collections.abc import Callable, Container, Sequence
from typing import Protocol, TypeAlias, TypeVar

from attrs import frozen

from ...graph.model import Model
from ...graph.node import Node
from ...graph.sizes import site as sized
from ...graph.sizes.analysis import Analysis
from ...graph.sizes.expressions import Dim
from ...graph.sizes.facts import Dims
from .edits import Edit
from .facts import MIXES, UNKNOWN, Fact, Refusal


class Context(Protocol):
    """The walk that a rule is part of."""

    analysis: Analysis
    lifting: bool
    """Every call has exactly one row, so a node that relies on that may be edited."""

    def through(self, body: Model, inputs: Sequence[Fact], *, repeated: bool = False) -> list[Fact]: ...

    def branch_taken(self, node: Node) -> int | None: ...

    def fork(self, node: Node) -> Exception: ...

    def choose(self, node: Node, options: int) -> int: ...


class Site(sized.Site):
    """A node as the size analysis sees it, with inputs that know where their rows are."""

    __slots__ = ("context", "edits", "outer")
    inputs: list[Fact | None]

    def __init__(self, context: Context, node: Node, inputs: list[Fact | None]) -> None:
        super().__init__(context.analysis, node, inputs)
        self.context = context
        self.edits: tuple[Edit, ...] = ()
        """Set by a rule whose result holds only once the node is edited."""
        self.outer: Dim | None = None
        """Set by a rule that changes what lies ahead of the rows on their axis."""

    def get(self, position: int) -> Fact | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def __getitem__(self, position: int) -> Fact:
        if (fact := self.get(position)) is None:
            raise Refusal(f"lacks input {position}")
        return fact

    @property
    def output_dims(self) -> Dims:
        if self.is_lost or (dims := self.outputs[0].dims) is None:
            raise Refusal(UNKNOWN)
        return dims

    @property
    def keeps_rows_whole(self) -> bool:
        """Whether the axis that has the rows of input 0 is as long in the output."""
        return self[0].axis is not None and self.output_dims[self[0].axis] == self[0].rows_size

    def follow_sizes(self) -> None:
        """Fills in `needs` and `outputs`."""
        found = self.analysis.follow(self.node, self.inputs)
        self.needs, self.outputs, self.is_lost = found.needs, found.outputs, found.is_lost

    def edit(self, edit: Edit, fact: Fact) -> None:
        """`fact` is about the input that the edit makes."""
        self.edits += (edit,)
        self.inputs[edit.position] = fact
        self.follow_sizes()

    def spare_rows(self, axes: Container[int], position: int = 0) -> None:
        """Refuse an operator that works along these axes of an input, if the rows are on one."""
        if (axis := self[position].axis) is not None and axis in axes:
            raise Refusal(MIXES)

    def rows_first(self, least_rank: int) -> None:
        """Refuse an operator that keeps apart only what lies along axis 0, if the rows are elsewhere."""
        if self[0].axis or len(self.dims()) < least_rank:
            raise Refusal(MIXES)


Check: TypeAlias = Callable[[Site], Sequence[Fact] | None]
"""Refuses what the sizes do not give away. The facts about the outputs follow from those, unless it gives them."""

_Check = TypeVar("_Check", bound=Check)


@frozen
class Rule:
    check: Check | None
    rows_at: Container[int]
    """The inputs that may have rows."""
    counts_at: Container[int]
    """The inputs that may count rows."""


RULES: dict[str, Rule] = {}


def rule(names: str, rows_at: Container[int] = (0,), counts_at: Container[int] = ()) -> Callable[[_Check], _Check]:
    def register(check: _Check) -> _Check:
        RULES.update(dict.fromkeys(names.split(), Rule(check, rows_at, counts_at)))
        return check

    return register


def by_sizes(names: str, rows_at: Container[int] = (0,), counts_at: Container[int] = ()) -> None:
    """For operators that cannot mix rows without that showing in the sizes of their outputs or in their needs."""
    RULES.update(dict.fromkeys(names.split(), Rule(None, rows_at, counts_at)))
