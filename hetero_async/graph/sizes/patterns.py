"""Values that need no computing: constants, perhaps repeated to the sizes of some inputs."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..model import Model
from ..node import Parameter, Value
from ..order import topological_order
from ..types import Array
from .analysis import Analysis
from .expressions import atom_of
from .facts import Fact, declared
from .inputs import entering, outline_of

Stretch: TypeAlias = tuple[int, int, int]
"""An axis of the value, and the model's input and its axis whose size it has."""

Pattern: TypeAlias = tuple[Array, tuple[Stretch, ...]]
"""An array, and its axes of size 1 along which it is repeated."""


def find_patterns(model: Model, values: Sequence[Value]) -> dict[Value, Pattern]:
    """The patterns of those values, in the model or its bodies, that have one."""
    nodes = topological_order(value.node for value in values)
    facts = {node.outputs[0]: declared(node.outputs[0]) for node in nodes if isinstance(node, Parameter)}
    facts |= {value: entering(value, i, outline_of(value), decides=False) for i, value in enumerate(model.inputs)}
    for _ in Analysis().walk(nodes, facts):
        pass
    return {value: pattern for value in values if (pattern := _pattern(facts[value]))}


def _pattern(fact: Fact) -> Pattern | None:
    if fact.repeated is None or fact.dims is None:
        return None
    stretches = []
    for axis, dim in enumerate(fact.dims):
        match (atom := atom_of(dim)) and atom.source:
            case ("size", int(position), int(source_axis)):
                stretches.append((axis, position, source_axis))
            case _ if not isinstance(dim, int):
                return None
    sizes = [dim if isinstance(dim, int) else 1 for dim in fact.dims]
    return np.broadcast_to(fact.repeated, sizes).copy(), tuple(stretches)
