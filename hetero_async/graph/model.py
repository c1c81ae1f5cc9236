"""A graph with its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

from .node import Node, Parameter, Result, Value
from .order import reachable, topological_order

Rewriter: TypeAlias = Callable[[Node, Sequence[Value | None]], Sequence[Value] | None]
"""Given a node and its inputs in the copy, builds the values that replace its outputs. None keeps the node."""


class Model:
    def __init__(
        self,
        results: Iterable[Result | Value],
        parameters: Iterable[Parameter] | None = None,
        *,
        sinks: Iterable[Node] = (),
        name: str = "model",
    ) -> None:
        self.name = name
        self.results = [result if isinstance(result, Result) else Result(result) for result in results]
        self.sinks = list(sinks)
        if parameters is None:
            parameters = [n for n in reachable([*self.results, *self.sinks]) if isinstance(n, Parameter)]
        self.parameters = list(parameters)
        self.rt_info: dict[str, Any] = {}
        self._order: list[Node] = []
        self._order_key: object = None

    @property
    def inputs(self) -> list[Value]:
        return [parameter.outputs[0] for parameter in self.parameters]

    @property
    def outputs(self) -> list[Value]:
        return [result.outputs[0] for result in self.results]

    def get_ordered_ops(self) -> list[Node]:
        """Every node, producers before readers."""
        roots = [*self.parameters, *self.sinks, *self.results]
        if self._order_key != (key := (Node.rewirings, roots)):
            self._order, self._order_key = topological_order(roots), key
        return self._order.copy()

    def clone(self) -> Model:
        """A copy that shares only the weights."""
        return self.rewritten(lambda node, inputs: None)

    def rewritten(self, rewrite: Rewriter) -> Model:
        """A copy in which `rewrite` has had its say on each node other than a Parameter or Result."""
        values: dict[Value, Value] = {}
        twins: dict[Node, Any] = {}
        for node in self.get_ordered_ops():
            inputs = [value and values[value] for value in node.inputs]
            outputs = None if isinstance(node, Parameter | Result) else rewrite(node, inputs)
            if outputs is None:
                twins[node] = node.copy(inputs)
                outputs = twins[node].outputs
            values.update(zip(node.outputs, outputs, strict=False))
        for result in self.results:
            if twins[result].outputs[0].name != result.outputs[0].name:
                twins[result].outputs[0].names = result.source.names or (result.source.name,)
        model = Model(
            [twins[result] for result in self.results],
            [twins[parameter] for parameter in self.parameters],
            sinks=[twins[sink] for sink in self.sinks if sink in twins],
            name=self.name,
        )
        model.rt_info = deepcopy(self.rt_info)
        return model

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{value.name}: {value.type}" for value in values) for values in (self.inputs, self.outputs)
        )
        return f"<Model {self.name!r} ({inputs}) -> ({outputs})>"
