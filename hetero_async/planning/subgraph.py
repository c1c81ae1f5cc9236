"""Copying some of a model's nodes into a model of their own."""

from collections.abc import Callable, Container, Iterable, Mapping

from ..graph.model import Model
from ..graph.node import Constant, Node, Parameter, Result, Value
from .constants import Constants


def parameter_name(value: Value, reader: Node, index: int) -> str:
    return f"{reader.name}_{index}_parameter"


class Subgraph:
    """Constants come along by reference. Any other value from outside becomes a Parameter."""

    def __init__(
        self,
        nodes: Iterable[Node],
        constants: Constants,
        name_parameter: Callable[[Value, Node, int], str] = parameter_name,
        fed: Container[Value] = (),
    ) -> None:
        """A value in `fed` enters even if it is made here too."""
        self.entering: list[Value] = []
        self.originals: dict[Node, Node] = {}
        self._fed, self._unread = fed, dict[Value, Value]()
        self._constants = constants
        self._twins: dict[Value, Value] = {}
        twins = self._twins
        for node in nodes:
            for index, value in enumerate(node.inputs):
                if value is None or value in twins:
                    continue
                if constants.covers(value):
                    self._bring_constant(value)
                else:
                    self._bring_parameter(value, name_parameter(value, node, index))
            self._copy(node)

    def model(self, outputs: Mapping[Value, str], name: str) -> Model:
        results = [Result(self._unread.get(value) or self._twins[value], name) for value, name in outputs.items()]
        parameters = [self._twins[value].node for value in self.entering]
        return Model(results, parameters, name=name)

    def _copy(self, node: Node) -> None:
        twins = self._twins
        twin = node.copy([value and twins[value] for value in node.inputs])
        self.originals[twin] = node
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            if old in self._fed:
                self._unread[old] = new
            elif old not in self._constants.contents:
                twins[old] = new

    def _bring_parameter(self, value: Value, name: str) -> None:
        twin = self._twins[value] = Parameter(value.type, name).outputs[0]
        twin.name, twin.known, twin.rt_info = name, value.known, value.rt_info.copy()
        self.entering.append(value)

    def _bring_constant(self, wanted: Value) -> None:
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._twins:
                pending.pop()
            elif value in self._constants.contents:
                self._twins[value] = Constant(self._constants.contents[value], value.node.name).outputs[0]
                self._twins[value].name = value.name
            elif missing := [each for each in value.node.inputs if each is not None and each not in self._twins]:
                pending += reversed(missing)
            else:
                self._copy(value.node)


def carve(nodes: Iterable[Node], constants: Constants) -> Model:
    """A model of these nodes that outputs whatever they do not read themselves."""
    chosen = list(nodes)
    read = {value for node in chosen for value in node.inputs}
    outputs = [v for node in chosen for v in node.outputs if v not in read and v not in constants.contents]
    subgraph = Subgraph(chosen, constants)
    return subgraph.model({value: f"output_{index}" for index, value in enumerate(outputs)}, "part")
