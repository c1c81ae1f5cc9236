"""State that lasts from one call of a request to the next."""

from collections.abc import Iterable, Sequence

from attrs import define, field

from ..errors import ModelError
from .node import Node, Value
from .types import UNKNOWN, TensorType, ValueType, are_compatible, parse_type


@define(eq=False)
class Variable:
    """Within a model, its id is what identifies it. Leave the dimensions that grow unknown."""

    variable_id: str
    type: ValueType = field(default=UNKNOWN, converter=parse_type)

    def check(self, given: ValueType, source: str) -> None:
        if not are_compatible(self.type, given):
            raise ModelError(f"variable {self.variable_id!r} is {self.type}, but {source} is {given}")


class VariableOp(Node):
    variable: Variable

    @property
    def is_onnx(self) -> bool:
        return False

    def get_variable_id(self) -> str:
        return self.variable.variable_id

    def other_evidence(self) -> Iterable[object]:
        return [self.variable.type]


class ReadValue(VariableOp):
    """The variable's value, or the input on the first call and after a reset."""

    def __init__(self, variable: Variable, initial: Value | None = None, name: str | None = None) -> None:
        super().__init__("ReadValue", [] if initial is None else [initial], name=name)
        self.variable = variable
        self.outputs[0].type = self.own_types()[0]

    @property
    def initial(self) -> Value | None:
        return self.inputs[0] if self.inputs else None

    def own_types(self) -> Sequence[ValueType]:
        declared = self.variable.type
        if self.initial and isinstance(declared, TensorType) and declared.dtype is None:
            return [TensorType(self.initial.dtype, declared.shape)]
        return [declared]


class Assign(VariableOp):
    """Gives the variable its value for the next call. It is one of its model's sinks."""

    def __init__(self, variable: Variable, value: Value, name: str | None = None) -> None:
        super().__init__("Assign", [value], name=name)
        self.variable = variable
        self.outputs[0].type = value.type

    def own_types(self) -> Sequence[ValueType]:
        return [value.type for value in filter(None, self.inputs)]


def users_by_variable(nodes: Iterable[Node]) -> dict[str, list[VariableOp]]:
    users: dict[str, list[VariableOp]] = {}
    for node in nodes:
        if isinstance(node, VariableOp):
            users.setdefault(node.variable.variable_id, []).append(node)
    return users


def variable_of(users: Sequence[VariableOp]) -> Variable:
    """An Assign may know its variable by id alone, so a ReadValue speaks for it."""
    return min(users, key=lambda node: not isinstance(node, ReadValue)).variable


def checked_type(users: Sequence[VariableOp]) -> TensorType:
    """The variable's type, once every value that it is given is found to fit."""
    name, declared = variable_of(users).variable_id, variable_of(users).type
    written = [(node, value) for node in users for value in filter(None, node.inputs)]
    dtypes = [each.dtype for each in (declared, *(value.type for _, value in written)) if each.dtype is not None]
    if not dtypes or not isinstance(declared, TensorType):
        raise ModelError(f"variable {name!r} is {declared}: it must be a tensor with an element type")
    state_type = TensorType(dtypes[0], declared.shape)
    for node, value in written:
        Variable(name, state_type).check(value.type, f"the input of {node}")
    return state_type


def check_variables(nodes: Iterable[Node]) -> None:
    for users in users_by_variable(nodes).values():
        checked_type(users)
