"""Proving that a node treats each position alone, so that it can run once on the positions of all calls.

It does if it keeps apart what lies along each leading axis, which is what the rules of the batching proof say.
"""

from collections.abc import Container, Mapping

from ...graph.node import Node, Value
from ...graph.sizes import facts as sized
from ...graph.sizes.expressions import Dim, Size, equal, product
from ...graph.sizes.site import replaced
from ..batching.facts import ROWS, Fact, Refusal, placed
from ..batching.walk import Walk
from .sizes import Form, form_of, holds_sizes

_VIEWS = frozenset(["Flatten", "Reshape", "Squeeze", "Unsqueeze"])


def is_view(node: Node) -> bool:
    """It gives its first input another shape, and moves no element."""
    return node.qualified_type in _VIEWS


class Positions:
    def __init__(self, facts: Mapping[Value, sized.Fact], varying: Container[Value]) -> None:
        self._facts, self._varying, self._walk = facts, varying, Walk(False, {}, {})

    def conditions(self, node: Node) -> list[Dim] | None:
        """What a call's sizes must meet for the node to be position-wise. None if it is not."""
        operands = [value for value in node.inputs[: 1 if is_view(node) else None] if value in self._varying]
        facts = [self._facts[value] for value in (*operands, *node.outputs) if value]
        forms = [form for form in map(form_of, facts) if form and form.leading]
        if not operands or len(forms) < len(facts) or node.bodies or any(map(holds_sizes, facts)):
            return None
        first, *others = forms
        if is_view(node):
            return [] if product(first.features) == product(others[0].features) else None
        if not all(_may_equal(first, other) for other in others):
            return None
        if not all(self._keeps_apart(node, first, axis) for axis, dim in enumerate(first.leading) if dim != 1):
            return None
        return [equal(a, b) for other in others for a, b in zip(first.leading, other.leading, strict=True)]

    def _keeps_apart(self, node: Node, form: Form, axis: int) -> bool:
        leading = replaced(form.leading, axis, ROWS)

        def operand(value: Value) -> Fact:
            fact = self._facts[value]
            if value not in self._varying:
                return placed(fact)
            return Fact((*leading, *(fact.dims or ())[len(leading) :]), fact.dtype, axis=axis)

        try:
            outputs = self._walk.visit(node, [operand(value) if value else None for value in node.inputs])
        except Refusal:
            return False
        return all(fact.is_partable and (fact.dims or ())[: len(leading)] == leading for fact in outputs)


def _may_equal(first: Form, second: Form) -> bool:
    """Two sizes that vary are mostly one size, written in two ways. Each call is checked for it."""
    pairs = zip(first.leading, second.leading, strict=False)
    is_alike = all(a == b or (isinstance(a, Size) and isinstance(b, Size)) for a, b in pairs)
    return is_alike and len(first.leading) == len(second.leading)
