"""Looking for batch axes under which the proof holds for a chain of stages."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from attrs import define, field, frozen

from ...errors import ModelError
from ...graph.model import Model
from ...graph.node import Node, Parameter, Value
from ...graph.python_op import PythonOp
from ...graph.transform.lowering import expansion, lowered
from ...graph.types import TensorType
from ...lazy import cached_property
from . import guesses
from .edits import Edit
from .facts import NUMBERS, Fact, Fork, Impossible, Refusal
from .guesses import Label
from .walk import Walk

_SPARE_PASSES = 3
_SPARE_STEPS = 3000
"""Failed guesses may cost this many passes over the stages, and this many nodes besides."""
_MOST_FORKS = 32
_SUSPECTS = 4


def in_known_operators(model: Model) -> Model:
    """In the operators that the rules know, but for those that have no equivalent."""
    try:
        return lowered(model, keep=lambda node: isinstance(node, PythonOp))
    except ModelError:
        return lowered(model, keep=lambda node: expansion(node) is None)


@frozen
class Link:
    """A stage, or a whole model."""

    source: Model
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    @cached_property
    def model(self) -> Model:
        return in_known_operators(self.source)


@frozen
class Chain:
    links: Sequence[Link]
    span: range
    """The links to prove."""
    last_read: Mapping[str, int]
    """The last link that reads each blob, or a number beyond all links if the blob is read elsewhere."""
    hints: Mapping[str, int]
    """The batch axes that earlier proofs found."""


@define
class Attempt:
    """One walk through a chain. It is a proof unless it has a refusal."""

    label: Label
    walk: Walk
    entered: dict[str, Value] = field(factory=dict)
    blobs: dict[str, Fact] = field(factory=dict)
    reached: int = 0
    """The link at which the walk stopped."""
    clean: int = 0
    """The links before this one were passed, and write nothing for later ones that could not be parted."""
    refusal: Refusal | None = None

    @property
    def edits(self) -> dict[Node, tuple[Edit, ...]]:
        return self.walk.edits


class Search:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._spent = self._furthest = 0

    def run(self) -> Attempt:
        """A proof, or else the best attempt with the likeliest batch axis."""
        first = self._chain.links[self._chain.span.start]
        failures: list[Attempt] = []
        for label in guesses.labels(first.source.inputs, map(self._chain.hints.get, first.reads)):
            if not failures or self._has_time():
                failures.append(self._climb(label))
                if failures[-1].refusal is None:
                    return failures[-1]
        start, walk = self._chain.span.start, Walk(False, {}, {})
        nothing = Refusal("no input has an axis that could be the batch's")
        return failures[0] if failures else Attempt(None, walk, reached=start, clean=start, refusal=nothing)

    def _has_time(self) -> bool:
        return self._spent < _SPARE_PASSES * self._furthest + _SPARE_STEPS

    def _climb(self, label: Label) -> Attempt:
        """Change one guess near the refusal at a time, and keep the change if the walk gets further."""
        choices: dict[Hashable, int] = {}
        best = self._in_every_case(label, choices)
        while best.refusal is not None:
            for change in self._changes(best):
                if not self._has_time():
                    return best
                attempt = self._in_every_case(label, choices | change)
                if attempt.refusal is None or (attempt.walk.steps > best.walk.steps and attempt.refusal.node):
                    best, choices = attempt, choices | change
                    break
            else:
                break
        return best

    def _changes(self, attempt: Attempt) -> Iterator[dict[Hashable, int]]:
        """Other ways to make the guesses that lie nearest upstream of the refusal."""
        assert attempt.refusal is not None
        link, options = self._chain.links[attempt.reached], attempt.walk.options
        blobs = dict(zip(link.model.parameters, link.reads, strict=True))
        nodes = [node for node in (attempt.refusal.node, attempt.refusal.owner) if node]
        seen, suspects = set(nodes), 0
        for node in nodes:  # grows as it is walked
            key = blobs.get(node) if isinstance(node, Parameter) else node
            if options.get(key, 0) > 1:
                groups = _groups(attempt, key) if isinstance(key, str) else [(key,)]
                yield from (dict.fromkeys(group, option) for group in groups for option in range(1, options[key]))
                if (suspects := suspects + 1) == _SUSPECTS:
                    return
            sources = dict.fromkeys(value.node for value in node.inputs if value and value.node not in seen)
            seen.update(sources)
            nodes += sources

    def _in_every_case(self, label: Label, choices: Mapping[Hashable, int]) -> Attempt:
        """One attempt that stands for every way through the Ifs whose branches cannot be taken together."""
        pending: list[dict[Node, int]] = [{}]
        passed: list[Attempt] = []
        forks = 0
        while pending:
            branches = pending.pop()
            attempt = Attempt(label, Walk(label == 1, choices, branches), clean=self._chain.span.start)
            try:
                self._follow(attempt)
                passed.append(attempt)
            except Fork as fork:
                pending += [branches | {fork.node: taken} for taken in (1, 0)]
                forked, forks = fork.node, forks + 1
                if forks > _MOST_FORKS:
                    attempt.refusal = Refusal("is one of too many that choose a value's rank", forked)
            except Refusal as refusal:
                if not (isinstance(refusal, Impossible) and (pending or passed)):
                    attempt.refusal = refusal
            self._spent += attempt.walk.steps + len(attempt.entered)
            self._furthest = max(self._furthest, attempt.walk.steps)
            if attempt.refusal is not None:
                return attempt
        first, *others = passed
        if not all(_absorb(first, other) for other in others):
            first.refusal = Refusal("has branches that treat the rows differently", forked)
            first.clean = self._chain.span.start
        return first

    def _follow(self, attempt: Attempt) -> None:
        chain, blobs, tied_until = self._chain, attempt.blobs, 0
        for position in chain.span:
            attempt.reached, link = position, chain.links[position]
            for blob, value in zip(link.reads, link.model.inputs, strict=True):
                if blob not in blobs:
                    _check_tensor(value)
                    axes = guesses.axes_of(value, attempt.label, chain.hints.get(blob))
                    attempt.entered[blob] = value
                    blobs[blob] = guesses.entering(value, axes[attempt.walk.choose(blob, len(axes))])
            if position == chain.span.start:
                _check_rows(attempt)
            facts = attempt.walk.run(link.model, [blobs[blob] for blob in link.reads])
            for blob, result in zip(link.writes, link.model.results, strict=True):
                fact = blobs[blob] = facts[result.source]
                last = chain.last_read.get(blob, position)
                if last >= chain.span.stop:
                    _check_partable(result.source, fact)
                elif not (fact.is_partable and isinstance(result.source.type, TensorType)):
                    tied_until = max(tied_until, last)
            if tied_until <= position:
                attempt.clean = position + 1


def _groups(attempt: Attempt, blob: str) -> list[tuple[Hashable, ...]]:
    """The sets of inputs to guess anew with this one. Those of one shape, such as a cell's states, are alike."""
    options, shape = attempt.walk.options, attempt.entered[blob].shape
    same_doubt = tuple(each for each in attempt.entered if options[each] == options[blob])
    same_shape = tuple(each for each in same_doubt if attempt.entered[each].shape == shape)
    return list(dict.fromkeys([same_shape, (blob,), same_doubt]))


def _check_rows(attempt: Attempt) -> None:
    """Something must have rows, and only a declared 1 shows that each call has one."""
    axes = [(value.shape, attempt.blobs[blob].axis) for blob, value in attempt.entered.items()]
    sizes = [shape[axis] for shape, axis in axes if shape and axis is not None]
    if not sizes or (attempt.walk.lifting and 1 not in sizes):
        raise Refusal("no input has an axis that could be the batch's")


def _check_tensor(value: Value) -> None:
    if not isinstance(value.type, TensorType):
        raise Refusal(f"is a {value.type}, which cannot be joined or parted", value.node)


def _check_partable(value: Value, fact: Fact) -> None:
    _check_tensor(value)
    if fact.counts_rows:
        raise Refusal("hands on the number of rows", value.node)
    if fact.numbers_rows:
        raise Refusal(NUMBERS, value.node)
    if not fact.is_partable:
        raise Refusal("hands on a value in which the rows are interleaved", value.node)


def _absorb(proof: Attempt, other: Attempt) -> bool:
    """Make one proof hold for another way through the Ifs too, if they agree."""
    for blob, fact in other.blobs.items():
        if (proof.blobs[blob].axis, proof.blobs[blob].counts_rows) != (fact.axis, fact.counts_rows):
            return False
        if blob not in proof.entered:
            proof.blobs[blob] = Fact(None, axis=fact.axis, counts_rows=fact.counts_rows)
    return all(proof.edits.setdefault(node, edits) == edits for node, edits in other.edits.items())
