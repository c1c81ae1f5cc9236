"""What the proof knows of a value: how it stands, in a batch, to what each call would have computed alone."""

from functools import lru_cache

from attrs import define, evolve, field, frozen

from ...graph.node import Node
from ...graph.sizes import facts as sized
from ...graph.sizes.expressions import LARGEST_SIZE, Dim, Size, atom_of, exact_quotient, symbol, symbols_in

ROWS = symbol("rows", 1, LARGEST_SIZE)
"""The number of rows. What the size analysis says in terms of it holds for a batch and for each call alone."""


def has_rows(dim: Dim) -> bool:
    return isinstance(dim, Size) and _has_rows(dim)


@lru_cache(maxsize=1024)
def _has_rows(size: Size) -> bool:
    return atom_of(ROWS) in symbols_in([size])


@lru_cache(maxsize=1024)
def per_row(dim: Dim) -> Dim:
    """The size for one row. It still has rows if the size is not in proportion to them."""
    quotient = exact_quotient(dim, ROWS)
    return dim if quotient is None else quotient


@frozen
class Numbering:
    """Each element of an integer tensor is `stride` times the number of its row in the batch, plus an offset."""

    stride: Dim = 0
    is_uniform: bool = True
    """The offsets are the same in every row."""
    is_leading: bool = False
    """This holds only for the first element along the last axis. The others have no stride."""


@define
class Fact(sized.Fact):
    """A value has rows, or counts them, or else is shared: the same for a batch as for each of its calls."""

    axis: int | None = None
    """The one axis that has the rows. Its size is `outer`, times the rows, times the size of a row's block."""
    outer: Dim = 1
    counts_rows: bool = False
    """Some entries grow with the number of rows, as in the shape of a value that has rows."""
    numbering: Numbering | None = None
    kind: object = field(default=None, init=False)
    """One object for all facts that no rule can tell apart. See `Memo`."""

    @property
    def is_shared(self) -> bool:
        return self.axis is None and not self.counts_rows

    @property
    def numbers_rows(self) -> bool:
        return self.numbering is not None and self.numbering.stride != 0

    @property
    def is_partable(self) -> bool:
        """Whether each call's own value can be cut out of the batch's."""
        return self.outer == 1 and not self.counts_rows and not self.numbers_rows

    @property
    def rows_size(self) -> Dim:
        """The size of the axis that has the rows."""
        assert self.dims is not None and self.axis is not None
        return self.dims[self.axis]

    def with_rows(self, axis: int, size: Dim) -> "Fact":
        """A value of this kind, with rows of this size in place of what `axis` has."""
        assert self.dims is not None
        dims = (*self.dims[:axis], size, *self.dims[axis + 1 :])
        return evolve(self, dims=dims, axis=axis, entries=None, constant=None, repeated=None)


def placed(fact: sized.Fact, axis: int | None = None, outer: Dim = 1) -> Fact:
    """The size analysis's fact, with the place of the rows. Without one it is shared."""
    contents = fact.entries, fact.known_span, fact.constant, fact.repeated, fact.columns
    return Fact(fact.dims, fact.dtype, *contents, axis, outer)


class Refusal(Exception):
    """The proof fails. The reason reads on from the node's name."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        self.reason, self.node = reason, node
        self.owner = node
        """The node itself or, if that is in a body, the outermost node that owns it."""

    @property
    def culprit(self) -> str:
        """The node as the user's file names it."""
        origin = self.node and self.node.rt_info.get("origin")
        return repr(origin) if self.node and origin not in (None, self.node.name) else str(self.node)

    def __str__(self) -> str:
        return f"{self.culprit} {self.reason}" if self.node else self.reason


class Impossible(Refusal):
    """A need of the node is false for any sizes, so the gate lets no run get here, lone or joined."""


class Fork(Exception):
    """The branches of an If yield values of different kinds, so what follows needs a proof for each."""

    def __init__(self, node: Node) -> None:
        self.node = node


MIXES = "mixes the rows of a batch"
COUNTS = "computes with the number of rows"
NUMBERS = "uses the place of a row in the batch as a value"
PICKS = "picks rows by their place in the batch"
MISMATCHES = "combines the rows with a value whose size does not follow theirs"
UNKNOWN = "works with a rank, an axis or a list of sizes that is not known beforehand"
