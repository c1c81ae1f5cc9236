"""Proving that a node treats each position alone, so that it can run once on the positions of all calls.

It does if the rules of the batching proof say that it keeps apart what lies along each axis of the positions.
"""

from collections.abc import Container, Mapping

from ...graph.node import Node, Value
from ...graph.sizes import facts as sized
from ...graph.sizes.expressions import Dim, Size, equal, product
from ...graph.sizes.facts import Dims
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
        forms = [form for form in map(form_of, facts) if form and form.varying]
        if not operands or len(forms) < len(facts) or node.bodies or any(map(holds_sizes, facts)):
            return None
        first, *others = forms
        if is_view(node):
            return [] if _fixed_parts(first) == _fixed_parts(others[0]) else None
        if not all(_may_equal(first.varying, other.varying) for other in others):
            return None
        *inner, last = range(len(first.varying))
        axes = [*(axis for axis in inner if first.varying[axis] != 1), last]
        if not all(self._keeps_apart(node, first.varying, axis) for axis in axes):
            return None
        return [equal(a, b) for other in others for a, b in zip(first.varying, other.varying, strict=True)]

    def _keeps_apart(self, node: Node, varying: Dims, axis: int) -> bool:
        def with_rows(value: Value) -> Fact:
            fact = self._facts[value]
            if value not in self._varying or (form := form_of(fact)) is None:
                return placed(fact)
            dims = form._replace(varying=replaced(varying, axis, ROWS)).dims
            return Fact(dims, fact.dtype, axis=len(form.ahead) + axis)

        try:
            outputs = self._walk.visit(node, [with_rows(value) if value else None for value in node.inputs])
        except Refusal:
            return False
        pairs = zip(outputs, node.outputs, strict=True)
        return all(fact.is_partable and fact.dims == with_rows(value).dims for fact, value in pairs)


def _fixed_parts(form: Form) -> tuple[Dim, Dim]:
    return product(form.ahead), product(form.features)


def _may_equal(first: Dims, second: Dims) -> bool:
    """Two sizes that vary are mostly one size, written in two ways. Each call is checked for it."""
    pairs = zip(first, second, strict=False)
    is_alike = all(a == b or (isinstance(a, Size) and isinstance(b, Size)) for a, b in pairs)
    return is_alike and len(first) == len(second)
