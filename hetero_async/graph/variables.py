"""State that lasts from one call of a request to the next."""

from collections.abc import Sequence

from attrs import define

from .node import Node, Value
from .types import UNKNOWN, ValueType


@define(eq=False)
class Variable:
    variable_id: str
    type: ValueType = UNKNOWN


class ReadValue(Node):
    """The variable's value, or the input on the first call and after a reset."""

    variable: Variable

    def __init__(self, variable: Variable, initial: Value | None = None, name: str | None = None) -> None:
        super().__init__("ReadValue", [] if initial is None else [initial], name=name)
        self.variable = variable
        self.outputs[0].type = variable.type

    @property
    def is_onnx(self) -> bool:
        return False

    def own_types(self) -> Sequence[ValueType]:
        return [self.variable.type]


class Assign(Node):
    """Gives the variable its value for the next call. It is one of its model's sinks."""

    variable: Variable

    def __init__(self, variable: Variable, value: Value, name: str | None = None) -> None:
        super().__init__("Assign", [value], name=name)
        self.variable = variable
        self.outputs[0].type = value.type

    @property
    def is_onnx(self) -> bool:
        return False

    def own_types(self) -> Sequence[ValueType]:
        return [value.type for value in filter(None, self.inputs)]
