"""A node that calls the user's function."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from attrs import frozen

from .node import Node, Value
from .types import ValueType


@frozen
class Function:
    """User code, called as `call(*arrays, **attributes)`. It may be `def` or `async def`."""

    call: Callable[..., Any]
    rowwise: bool = False
    """Each row (axis 0) of the outputs depends on that row of the inputs alone, so calls may be batched."""
    idempotent: bool = False
    """Running it twice does no harm, so it may be retried."""

    @property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.call, type(self.call).__call__)))


class PythonOp(Node):
    """Made by `ops.python`, or by planning from a node whose operator `Core.register_op` supplied."""

    function: Function
    declared: tuple[ValueType, ...]

    def __init__(
        self,
        function: Function,
        inputs: Iterable[Value | None],
        types: Iterable[ValueType],
        name: str | None = None,
    ) -> None:
        self.function, self.declared = function, tuple(types)
        super().__init__("Python", inputs, outputs=len(self.declared), name=name)
        for value, value_type in zip(self.outputs, self.declared, strict=True):
            value.type = value_type

    @property
    def is_onnx(self) -> bool:
        return False

    def other_evidence(self) -> Iterable[object]:
        return self.declared

    def own_types(self) -> Sequence[ValueType]:
        return self.declared


def functions_inside(node: Node) -> list[PythonOp]:
    """Those in the node's bodies, at any depth."""
    return [each for body in node.bodies for each in body.all_nodes() if isinstance(each, PythonOp)]


def calls_function(node: Node) -> bool:
    return isinstance(node, PythonOp) or bool(node.bodies and functions_inside(node))


def is_rowwise(node: Node) -> bool:
    return isinstance(node, PythonOp) and node.function.rowwise
