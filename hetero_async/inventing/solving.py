"""Changing guesses, as little as possible, until they meet what the model's nodes need."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, TypeAlias

import numpy as np

from ..graph.control_flow import If
from ..graph.model import Model
from ..graph.node import KNOWN_SIZE_LIMIT, Value
from ..graph.sizes.analysis import Analysis
from ..graph.sizes.data_dependence import deciding_values, masks_among
from ..graph.sizes.expressions import Dim, atoms_in, equal, evaluate, is_known, symbols_in, terms_of
from ..graph.sizes.facts import Fact, Need, declared
from ..graph.sizes.inputs import READINGS, Source, entering
from ..graph.sizes.site import Site
from ..graph.types import Array
from .guesses import LENGTHS, USUAL_SIZES, Axis, Guess

Link: TypeAlias = tuple[Model, Sequence[str]]
"""A model, and the blob that feeds each of its inputs. It may read what an earlier one writes."""

_ROUNDS = 4
_MOST_IDS = 1 << 20
_LARGEST_SIZE = 1 << 20
_ROUND_FIRST = sorted(range(2, 4097), key=lambda size: (size % 2, size % 10 and size % 16, size))
"""The sizes that are tried last."""


def solved(guesses: Sequence[Guess], chain: Sequence[Link], generator: np.random.Generator) -> dict[str, Array]:
    """What cannot be met is left for the call to report."""
    solver = _Solver(guesses, chain)
    axes = [axis for guess in guesses for axis in guess.axes if axis.role != "fixed"]
    usual = [axis.size for axis in axes]
    # The usual sizes, then those with no empty cache, then the smallest. Failing all, the error is of usual ones.
    for sizes in (usual, [size or 1 for size in usual], [max(axis.bounds.low, 1) for axis in axes], usual):
        for axis, size in zip(axes, sizes, strict=True):
            axis.size = size
        if solver.solve():
            break
    return {guess.name: guess.array(generator, solver.length) for guess in guesses if guess.given is None}


class _Solver:
    def __init__(self, guesses: Sequence[Guess], chain: Sequence[Link]) -> None:
        self._guesses, self._chain = guesses, chain
        self._deciding: set[str] = set()
        nodes = (node for model, _ in chain for node in model.all_nodes() if not isinstance(node, If))
        self._repeated = {each for node in nodes for body in node.bodies for each in body.get_ordered_ops()}
        additive: set[str] = set()
        for model, reads in reversed(chain):
            wanted = [
                each.source
                for each, v in zip(model.results, model.outputs, strict=True)
                if v.name in self._deciding
            ]
            self._deciding.update(_blobs(deciding_values(model, wanted), model, reads))
            additive.update(_blobs(masks_among(model), model, reads))
        for guess in guesses:
            is_few = np.prod(guess.shape) <= KNOWN_SIZE_LIMIT and all(
                a.role in ("fixed", "batch") for a in guess.axes
            )
            if guess.name in self._deciding and is_few and guess.content in ("ids", "noise"):
                guess.content, guess.elements = "ones", {}
            elif guess.content == "ones" and guess.dtype.kind == "f" and guess.name in additive:
                guess.content = "zeros"  # it is added to scores, and hides nothing
            elif guess.content == "ids" and guess.dtype == np.uint8:
                guess.greatest = 255

    @property
    def length(self) -> int:
        axes = (axis for guess in self._guesses for axis in guess.axes)
        sizes = [axis.size for axis in axes if axis.role in LENGTHS]
        return sizes[0] if sizes else next((guess.shape[1] for guess in self._guesses if guess.axes[1:]), 1)

    def solve(self) -> bool:
        """Whether no node refuses the result. Other sizes may take another way through the model, so it repeats."""
        for _ in range(_ROUNDS):
            sites: list[Site] = []
            analysis = Analysis(self._read, sites.append)
            needs = [need for need in self._needs(analysis) if is_known(need.holds)]
            # A loop's needs are unknown if what it carries changes size. Those of its first iteration are known.
            inner = (need for site in sites if site.node in self._repeated for need in site.needs)
            wanted = [*needs, *(need for need in inner if need.complaint and is_known(need.holds))]
            self._spread_ids(needs)
            conditions: list[Dim] = []
            for holds, need in {need.holds: need for need in sorted(wanted, key=lambda n: not n.complaint)}.items():
                # A size of 1 broadcasts, so it would be accepted where an equal one is meant.
                wishes = (
                    [equal(*need.shown)] if need.complaint.startswith("cannot broadcast") and need.shown else []
                )
                if self._holds(holds):
                    conditions.append(holds)
                else:
                    conditions += islice((each for each in (*wishes, holds) if self._mend(each, conditions)), 1)
            if all(map(self._holds, analysis.assumed)):
                break
        return all(self._holds(need.holds) for need in needs if need.complaint)

    def _needs(self, analysis: Analysis) -> Iterator[Need]:
        positions = {guess.name: position for position, guess in enumerate(self._guesses)}
        blobs: dict[str, Fact] = {}

        def fact(value: Value, blob: str) -> Fact:
            if blob not in blobs and blob in positions:
                axes = self._guesses[positions[blob]].axes
                outline = tuple(axis.size if axis.role == "fixed" or not axis.size else None for axis in axes)
                blobs[blob] = entering(value, positions[blob], outline, decides=blob in self._deciding)
            return blobs.get(blob) or declared(value)

        for model, reads in self._chain:
            results, needs = analysis.through(model, list(map(fact, model.inputs, reads)))
            blobs.update(zip((value.name for value in model.outputs), results, strict=True))
            yield from needs

    def _spread_ids(self, needs: Iterable[Need]) -> None:
        """Integers that a node looks up begin beyond most tables, and come down to the end of theirs."""
        for kind, position, _ in _sources(need.holds for need in needs if need.is_on_contents and need.complaint):
            if kind == "greatest" and (guess := self._guesses[position]).content == "ids":
                guess.greatest = min(_MOST_IDS, np.iinfo(guess.dtype).max)

    def _read(self, source: Source) -> Any:
        kind, position, index = source
        guess = self._guesses[position]
        if kind == "size":
            return guess.axes[index].size
        if guess.given is not None:
            return READINGS[kind](np.asarray(guess.given), index)
        if guess.content == "ids":
            return guess.greatest if kind == "greatest" else 0
        return 1 if guess.content == "noise" else READINGS[kind](guess.array(None, self.length), index)  # type: ignore[arg-type]

    def _holds(self, condition: Dim) -> bool:
        try:
            return bool(evaluate(condition, self._read))
        except (ArithmeticError, LookupError, ValueError):
            return False

    def _mend(self, broken: Dim, kept: Sequence[Dim]) -> bool:
        """Looks for one change that meets a condition, and breaks none of those that are met."""
        return any(self._holds(broken) and all(map(self._holds, kept)) for _ in self._changes(broken))

    def _changes(self, broken: Dim) -> Iterator[None]:
        """Makes each change in turn, the likeliest first. It is undone when the next one is asked for."""
        numbers, sources = _numbers_in(broken), _sources([broken])
        axes = [self._guesses[position].axes[index] for kind, position, index in sources if kind == "size"]
        axes.sort(key=lambda axis: axis.role == "batch")
        sizes = [axis.size for axis in axes]
        for kind, position, index in sources:
            if (guess := self._guesses[position]).given is not None:
                continue
            if guess.elements is not None and kind != "size":
                index = index if kind == "element" else 0
                yield from _trying(
                    [guess], "elements", ({**guess.elements, index: n} for n in (*numbers, *sizes, 0, 2))
                )
            elif guess.content == "ids" and kind == "greatest":
                nearby = {number + step for number in (*numbers, *sizes, 1) for step in (-1, 0)}
                yield from _trying(
                    [guess], "greatest", sorted((n for n in nearby if 0 <= n < guess.greatest), reverse=True)
                )
                guess.greatest = 0  # no table is large enough as it is, so sizes are tried with the least id
        likely = [*sizes, *(a + b for a, b in combinations(sizes, 2)), *numbers]
        for is_last_resort in (False, True):
            for group in self._groups(axes):
                usual = [*USUAL_SIZES[group[0].role], *(size for size in likely if 1 < size <= _LARGEST_SIZE), 1]
                tried = _ROUND_FIRST if is_last_resort else usual
                yield from _trying(group, "size", (n for n in tried if n and all(n in a.bounds for a in group)))

    def _groups(self, axes: Sequence[Axis]) -> list[tuple[Axis, ...]]:
        """The sets of axes that may change together: both sides of an image, those of one name, or one alone."""
        every = [axis for guess in self._guesses for axis in guess.axes if axis.role != "fixed" and axis.size]
        groups = []
        for axis in axes:
            if axis.role == "side":
                groups.append(tuple(each for each in every if each.role == "side"))
            if axis.name:
                groups.append(tuple(each for each in every if each.name == axis.name))
            groups.append((axis,))
            groups.append(tuple(each for each in every if (each.role, each.size) == (axis.role, axis.size)))
        return list(dict.fromkeys(groups))


def _trying(owners: Sequence[Any], field: str, values: Iterable[Any]) -> Iterator[None]:
    before = [getattr(owner, field) for owner in owners]
    for value in values:
        for owner in owners:
            setattr(owner, field, value)
        yield
        for owner, old in zip(owners, before, strict=True):
            setattr(owner, field, old)


def _blobs(values: set[Value], model: Model, reads: Sequence[str]) -> Iterator[str]:
    return (blob for value, blob in zip(model.inputs, reads, strict=True) if value in values)


def _sources(conditions: Iterable[Dim]) -> list[Source]:
    """Later inputs first, since a mask or a cache follows the input that it is for."""
    return sorted((atom.source for atom in symbols_in(conditions)), key=lambda s: (-s[1], s))  # type: ignore[misc]


def _numbers_in(condition: Dim) -> list[int]:
    """The largest first."""
    operands = (operand for atom in atoms_in([condition]) for operand in atom.operands)
    found = {abs(number) for dim in (condition, *operands) for number in terms_of(dim).values()}
    return sorted((number for number in found if isinstance(number, int)), reverse=True)
