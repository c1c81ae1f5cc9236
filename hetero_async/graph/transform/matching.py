"""The questions that a pattern asks of nodes and values."""

from collections.abc import Iterator

from ..node import Constant, Node, Value
from ..types import Array

FUSED = "hetero.fused"
"""The domain of the operators that only rules make."""


def is_a(node: Node, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in ("", FUSED)


def operand(node: Node, index: int) -> Value | None:
    """None for an input that is omitted, in the middle or at the end."""
    return node.inputs[index] if index < len(node.inputs) else None


def array_of(value: Value | None) -> Array | None:
    """The contents of a Constant. Unlike `constant_of`, it leaves out what only inference knows."""
    return value.node.array if value and isinstance(value.node, Constant) else None


def array_at(node: Node, index: int) -> Array | None:
    return array_of(operand(node, index))


def rank_of(value: Value) -> int | None:
    return None if (shape := value.type.shape) is None else len(shape)


def axes_of(node: Node) -> tuple[int, ...]:
    """Those of a Squeeze, Unsqueeze or reduction, in any opset. Empty if they are not given or not constant."""
    given = array_at(node, 1)
    return tuple(node.attributes.get("axes", ()) if given is None else given.reshape(-1).tolist())


def scalar_beside(value: Value, other: Value) -> Array | None:
    """A constant of one element that does not raise the rank of what it broadcasts against."""
    array = array_of(value)
    return array if array is not None and array.size == 1 and array.ndim <= (rank_of(other) or 0) else None


def producer(value: Value | None, *op_types: str) -> Node | None:
    """The node that makes the value, if it is of such a type."""
    return value.node if value and is_a(value.node, *op_types) else None


def private(value: Value | None, *op_types: str) -> Node | None:
    """`producer`, if the value is read only once. Nodes outside the model count, until `rewrite` drops them."""
    if value is None or len(value.readers) != 1 or not is_a(value.node, *op_types):
        return None
    return value.node if next(iter(value.readers)).inputs.count(value) == 1 else None


def either_way(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """The operands of a binary node, and for one that commutes the other way round too."""
    if node and len(inputs := node.inputs) == 2 and inputs[0] and inputs[1]:
        yield inputs[0], inputs[1]
        if is_a(node, "Add", "Mul"):
            yield inputs[1], inputs[0]
