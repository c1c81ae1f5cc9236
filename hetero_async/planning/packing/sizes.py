"""A model's sizes in terms of those of its inputs, and each value's division into positions and features."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...graph.model import Model
from ...graph.node import Value
from ...graph.sizes.analysis import Analysis
from ...graph.sizes.data_dependence import deciding_values
from ...graph.sizes.expressions import Dim, Size, atom_of, equal, is_known, members_of, product
from ...graph.sizes.facts import Dims, Fact, Need, vector
from ...graph.sizes.inputs import entering, outline_of
from ...graph.sizes.site import Site


class Form(NamedTuple):
    """A value's axes in three runs. Each index into the middle run, which has all that vary, is a *position*."""

    ahead: tuple[int, ...]
    """Empty unless just one axis varies, since only then do the positions lie along one axis as they are."""
    varying: Dims
    features: tuple[int, ...]

    @property
    def positions(self) -> Dim:
        return product(self.varying)

    @property
    def dims(self) -> Dims:
        return *self.ahead, *self.varying, *self.features

    @property
    def axis(self) -> int:
        """Where the packed value has the positions of all calls. It keeps its rank, so axes keep their numbers."""
        return len(self.ahead) + max(len(self.varying) - 1, 0)

    def packed(self, positions: int) -> tuple[int, ...]:
        return *self.ahead, *[1] * (self.axis - len(self.ahead)), positions, *self.features


def form_of(fact: Fact) -> Form | None:
    """None unless the sizes can be worked out before a run. A fixed shape that starts with 1 has one position."""
    if (dims := fact.dims) is None or fact.dtype is None or not all(map(is_known, dims)) or 0 in dims:
        return None
    axes = [axis for axis, dim in enumerate(dims) if isinstance(dim, Size)]
    start, stop = axes[0] if len(axes) == 1 else 0, axes[-1] + 1 if axes else int(dims[:1] == (1,))
    return Form(dims[:start], dims[start:stop], dims[stop:])  # type: ignore[arg-type]


def holds_sizes(fact: Fact) -> bool:
    """Whether it is a small integer tensor whose elements can be worked out before a run."""
    return fact.is_integer and fact.entries is not None and all(map(is_known, fact.entries.flat))


class Hint(NamedTuple):
    """What the nodes before a cut say of an input's sizes and, if it holds sizes, of its elements.

    Each is a number, or a label that is the same for equal ones. Every call is checked against it.
    """

    dims: tuple[int | str, ...]
    entries: tuple[int | str, ...]


class Link(NamedTuple):
    """A model in a chain, with the blobs that it reads and writes."""

    model: Model
    reads: Sequence[str]
    writes: Sequence[str] = ()


def hints_about(facts: Iterable[Fact]) -> list[Hint]:
    labels: dict[Dim, str] = {}

    def labelled(dims: Iterable[Dim]) -> tuple[int | str, ...]:
        return tuple(labels.setdefault(d, str(len(labels))) if isinstance(d, Size) else d for d in dims)

    return [
        Hint(labelled(fact.dims or ()), labelled(_entries(fact) if holds_sizes(fact) else ())) for fact in facts
    ]


def _entries(fact: Fact) -> list[Dim]:
    return [] if fact.entries is None else list(fact.entries.flat)


def follow_sizes(model: Model, hints: Sequence[Hint] = ()) -> tuple[dict[Value, Fact], list[Dim]]:
    """The facts about all values, and the conditions under which they hold."""
    return follow_chain([Link(model, list(map(str, range(len(model.inputs)))))], hints)


def follow_chain(links: Sequence[Link], hints: Sequence[Hint] = ()) -> tuple[dict[Value, Fact], list[Dim]]:
    """Sizes that vary and are broadcast together are taken to be equal, or little would cancel in a Reshape."""
    blobs, conditions = _entering(links, hints)
    facts: dict[Value, Fact] = {}

    def sites() -> Iterator[Site]:
        for model, reads, writes in links:
            facts.update(zip(model.inputs, map(blobs.__getitem__, reads), strict=True))
            yield from Analysis().walk(model.get_ordered_ops(), facts)
            blobs.update(zip(writes, (facts[result.source] for result in model.results), strict=False))

    def settled(dim: Dim) -> Dim:
        if not is_known(dim):
            return dim
        first, *others = sorted(members_of(dim, "broadcast"), key=lambda each: not _is_input_size(each))
        conditions.extend(equal(first, other) for other in others)
        return same.get(first, first)

    def settle(found: Iterable[Fact]) -> None:
        for fact in found:
            fact.dims = fact.dims and tuple(map(settled, fact.dims))
            if fact.entries is not None and not same.keys().isdisjoint(fact.entries.flat):
                fact.entries = vector([same.get(each, each) for each in fact.entries.flat]).reshape(
                    fact.entries.shape
                )

    entered = list(blobs.values())
    same = _equal_symbols(need for site in sites() for need in site.needs)
    conditions += (equal(*pair) for pair in same.items())
    settle(entered)
    for site in sites():
        settle(site.outputs)
    return facts, conditions


def _entering(links: Sequence[Link], hints: Sequence[Hint]) -> tuple[dict[str, Fact], list[Dim]]:
    """The facts about the blobs that no link writes, and what the hints take for granted of them."""
    written, blobs = {blob for link in links for blob in link.writes}, dict[str, Fact]()
    for model, reads, _ in links:
        deciding = deciding_values(model)
        for blob, value in zip(reads, model.inputs, strict=True):
            if blob not in written and blob not in blobs:
                position = len(blobs)
                decides = value in deciding or bool(hints and hints[position].entries)
                blobs[blob] = entering(value, position, outline_of(value), decides=decides)
    conditions: list[Dim] = []
    by_label: dict[int | str, Dim] = {}

    def hinted(dims: Sequence[Dim], labels: Sequence[int | str]) -> Sequence[Dim]:
        if len(dims) != len(labels):
            return dims
        for dim, label in zip(dims, labels, strict=True):
            if label not in by_label:
                by_label[label] = label if isinstance(label, int) else dim
            conditions.append(equal(dim, by_label[label]))
        return [by_label[label] for label in labels]

    for fact, hint in zip(blobs.values(), hints, strict=False):
        fact.dims = fact.dims and tuple(hinted(fact.dims, hint.dims))
    for fact, hint in zip(blobs.values(), hints, strict=False):
        if fact.entries is not None:
            fact.entries = vector(hinted(_entries(fact), hint.entries)).reshape(fact.entries.shape)
    return blobs, conditions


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
