"""What the proof knows of a value: how it stands, in a batch, to what each call would have computed alone."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from attrs import define, frozen

from ...graph.node import KNOWN_SIZE_LIMIT, Node, Value, constant_of
from ...graph.types import Array
from .sizes import Dim, Size, has_rows, unknown

Entry: TypeAlias = Dim | None
"""An element of a small integer tensor. None is unknown, but does not depend on the rows."""


@frozen
class Index:
    """Each element is `stride` times the number of its row in the batch, plus from 0 up to, not with, `limit`."""

    limit: Dim
    stride: Dim = 0
    is_uniform: bool = True
    """What is added is the same in every row."""
    is_leading: bool = False
    """This holds only for the first element along the last axis. The others have no stride."""


@define
class Fact:
    """A value has rows, or counts them, or else is shared: the same for a batch as for each of its calls."""

    dims: tuple[Dim, ...]
    axis: int | None = None
    """The one axis that has the rows. Its size is `outer`, times the rows, times the size of a row's block."""
    outer: Dim = 1
    contents: Array | None = None
    """A constant, or an object array of entries."""
    counts_rows: bool = False
    """Some entries grow with the number of rows, as in the shape of a value that has rows."""
    ranked: bool = True
    """False for a shared value whose rank is unknown, and whose `dims` then mean nothing."""
    index: Index | None = None

    @property
    def is_shared(self) -> bool:
        return self.axis is None and not self.counts_rows

    @property
    def numbers_rows(self) -> bool:
        return self.index is not None and self.index.stride != 0

    @property
    def is_partable(self) -> bool:
        """Whether each call's own value can be cut out of the batch's."""
        return self.outer == 1 and not self.counts_rows and not self.numbers_rows

    @property
    def entries(self) -> Array | None:
        """An object array, if the value is small and has no rows. Elements that are no integers are unknown."""
        contents = self.contents
        if contents is not None and contents.size <= KNOWN_SIZE_LIMIT and contents.dtype.kind in "Oiub":
            return contents if contents.dtype.kind == "O" else contents.astype(object)
        sizes = [dim for dim in self.dims if isinstance(dim, int)]
        is_small = self.ranked and len(sizes) == len(self.dims) and math.prod(sizes) <= KNOWN_SIZE_LIMIT
        return np.full(sizes, None, object) if is_small else None


def is_size(entry: Entry) -> bool:
    """Whether the entry is known not to be negative."""
    return isinstance(entry, Size) or (entry is not None and entry >= 0)


def holding(entries: Array) -> Fact:
    return Fact(entries.shape, contents=entries, counts_rows=any(map(has_rows, entries.flat)))


def vector(entries: Sequence[Entry]) -> Array:
    return np.fromiter(entries, object, len(entries))


def shared(value: Value) -> Fact:
    """All that type inference says of a shared value."""
    if (contents := constant_of(value)) is not None and contents.dtype.kind != "O":
        return Fact(contents.shape, contents=contents)
    if (shape := value.shape) is None:
        return Fact((), ranked=False)
    return Fact(tuple([dim if isinstance(dim, int) else unknown() for dim in shape]))


class Refusal(Exception):
    """The proof fails. The reason reads on from the node's name."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        self.reason, self.node = reason, node
        self.owner = node
        """The node itself or, if that is in a body, the outermost node that owns it."""

    def __str__(self) -> str:
        if self.node is None:
            return self.reason
        origin = self.node.rt_info.get("origin")
        return f"{self.node if origin in (None, self.node.name) else repr(origin)} {self.reason}"


class Impossible(Refusal):
    """A call that gets here fails, alone or in a batch."""


class Fork(Exception):
    """The branches of an If yield values of different kinds, so what follows needs a proof for each."""

    def __init__(self, node: Node) -> None:
        self.node = node


MIXES = "mixes the rows of a batch"
