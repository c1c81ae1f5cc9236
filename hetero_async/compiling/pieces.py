"""Some of a model's nodes as a model of their own, to be run apart from the rest."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from ..device import Cancel, Runner
from ..graph.model import Model
from ..graph.names import Names
from ..graph.node import Constant, Node, Value, is_computing
from ..planning.constants import find_constants
from ..planning.subgraph import Subgraph

Values: TypeAlias = Mapping[Value, Any]
Compile: TypeAlias = Callable[[Model], Runner]


class Piece(NamedTuple):
    model: Model
    reads: Sequence[Value]
    writes: Sequence[Value]
    """The values of the whole model that its inputs and outputs stand for."""
    copies: Mapping[Node, Node] | None = None
    """Each node of the whole model, by its copy here. None if this is the whole model."""

    @classmethod
    def whole(cls, model: Model) -> "Piece":
        return cls(model, model.inputs, [result.source for result in model.results])

    def call(self, run: Runner, given: Values, cancel: Cancel) -> dict[Value, Any]:
        return dict(zip(self.writes, run([given[value] for value in self.reads], cancel), strict=True))


class Cutter:
    def __init__(self, model: Model) -> None:
        self.model = model
        order = model.get_ordered_ops()
        self._results = [result.source for result in model.results]
        self._constants = find_constants(order)
        for value in self._results:
            if not isinstance(value.node, Constant):
                self._constants.floating.discard(value.node)
                self._constants.contents.pop(value, None)
        needed = {value.node for value in self._results}
        self._readers: dict[Value, list[Node]] = {}
        for node in reversed(order):
            if node in needed and is_computing(node):
                for value in filter(None, node.inputs):
                    if not self._constants.covers(value):
                        needed.add(value.node)
                        self._readers.setdefault(value, []).append(node)
        self.nodes = [node for node in order if node in needed and is_computing(node)]
        """In order, without those that are the same in every call. A piece brings a copy of those that it needs."""

    def leaving(self, nodes: Collection[Node]) -> list[Value]:
        """What these nodes make for the others, or for the caller."""
        inside, results = set(nodes), set(self._results)
        made = (value for node in nodes for value in node.outputs)
        return [value for value in made if value in results or not inside.issuperset(self._readers.get(value, ()))]

    def used(self, nodes: Iterable[Node]) -> list[Value]:
        """All that these nodes make and anything reads."""
        return [v for node in nodes for v in node.outputs if v in self._readers or v in self._results]

    def piece(
        self, nodes: Sequence[Node], writes: Iterable[Value] | None = None, fed: Container[Value] = ()
    ) -> Piece:
        """Readers of a value in `fed` get it from outside, even if the piece makes it too."""
        names, outputs = Names(), list(dict.fromkeys(self.leaving(nodes) if writes is None else writes))
        port_names = {result.source: result.outputs[0].name for result in self.model.results}
        named = {value: names.claim(port_names.get(value, value.name)) for value in outputs}
        subgraph = Subgraph(
            nodes, self._constants, lambda value, *_: names.claim(port_names.get(value, value.name)), fed
        )
        model = subgraph.model(named, self.model.name)
        model.rt_info = dict(self.model.rt_info)
        return Piece(model, subgraph.entering, outputs, subgraph.originals)

    def in_turns(
        self, nodes: Sequence[Node], compile_for: Callable[[Node], Compile], also: Collection[Value] = ()
    ) -> Callable[[Values, Cancel], dict[Value, Any]]:
        """Runs each node on the device that is chosen for it. Gives the values that pass between, and `also`."""
        turns, wanted = [], set(also)
        for compile_piece, members in groupby(nodes, compile_for):
            group = list(members)
            piece = self.piece(group, [*self.leaving(group), *(v for v in self.used(group) if v in wanted)])
            turns.append((piece, compile_piece(piece.model)))

        def run(given: Values, cancel: Cancel) -> dict[Value, Any]:
            values = dict(given)
            for piece, run_piece in turns:
                values |= piece.call(run_piece, values, cancel)
            return values

        return run
