"""The copies of models that `ops.call` has inlined."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from attrs import define

from .names import Names

if TYPE_CHECKING:
    from .node import Node
    from .variables import Variable


@define(eq=False)
class InlinedModel:
    nodes: list[Node]
    variables: set[Variable]
    sinks: list[Node]
    """They belong to any model that is built on the copy."""
    name: str = ""

    def rename(self, name: str) -> None:
        """Put `<name>/` before the names of the nodes, tensors and variables, in place of the last such prefix."""
        old, new, self.name = self.name and f"{self.name}/", f"{name}/", name
        for node in self.nodes:
            node.name = new + node.name.removeprefix(old)
            for value in node.outputs:
                value.names = tuple([new + each.removeprefix(old) for each in value.names])
        for variable in self.variables:
            variable.variable_id = new + variable.variable_id.removeprefix(old)


def tell_apart(calls: Iterable[InlinedModel]) -> None:
    """Calls of one name would share their variables, and hide each other's outputs. The later ones get a number."""
    calls = sorted(calls, key=lambda call: call.nodes[0].serial)
    names, seen = Names(call.name for call in calls), set()
    for call in calls:
        if call.name in seen:
            call.rename(names.claim(call.name))
        seen.add(call.name)
