"""Copying a model's nodes so that those which compute the same become one. Exporters repeat work in each layer."""

from collections.abc import Hashable, Mapping

import numpy as np

from ...graph.node import Constant, Node, Value, is_computing
from ...graph.sizes.facts import Fact
from .sizes import holds_sizes


class Merger:
    def __init__(self, facts: Mapping[Value, Fact]) -> None:
        self.copies: dict[Value, Value] = {}
        self._facts = facts
        self._made: dict[Hashable, tuple[Value, ...]] = {}

    def copy(self, node: Node) -> None:
        """Its inputs must have been copied."""
        inputs = [value and self.copies[value] for value in node.inputs]
        key = self._key(node, inputs)
        if key not in self._made:
            self._made[key] = node.copy(inputs).outputs
        self.copies.update(zip(node.outputs, self._made[key], strict=True))

    def _key(self, node: Node, inputs: list[Value | None]) -> Hashable:
        if isinstance(node, Constant):
            is_small = self._facts[node.outputs[0]].is_small and not node.array.dtype.hasobject
            return (node.array.dtype, node.array.shape, node.array.tobytes()) if is_small else node
        if not is_computing(node) or node.bodies:
            return node
        fact = self._facts[node.outputs[0]]
        if len(node.outputs) == 1 and holds_sizes(fact) and fact.entries is not None:
            return fact.dtype, fact.dims, *fact.entries.flat
        attributes = ((name, _hashable(value)) for name, value in node.attributes.items())
        return node.qualified_type, node.opset, len(node.outputs), *inputs, *attributes


def _hashable(attribute: object) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.dtype, attribute.shape, attribute.tobytes()
    return attribute
