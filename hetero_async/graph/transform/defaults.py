"""Inputs that have a default. Each is a constant, since most are weights that no call ever gives."""

from collections.abc import Collection, Sequence

from ..infer.nodes import forget_declared_shapes
from ..model import Model
from ..node import Constant, Node, Parameter, Value
from ..types import Port, TensorType, ValueType

_INPUT_TYPE = "input_type"


def mark_as_default(constant: Constant, declared: ValueType) -> None:
    array = constant.array
    fits = isinstance(declared, TensorType) and declared.admits(array.shape)
    constant.rt_info[_INPUT_TYPE] = TensorType(array.dtype, declared.shape if fits else array.shape)


def defaults_of(model: Model) -> dict[Port, Constant]:
    """In the order of their names."""
    marked = (node for node in model.get_ordered_ops() if isinstance(node, Constant))
    return {
        Port(node.outputs[0].name, node.rt_info[_INPUT_TYPE]): node
        for node in sorted((node for node in marked if _is_default(node)), key=lambda node: node.outputs[0].name)
    }


def _is_default(node: Constant) -> bool:
    """One that was edited out of its input's type is a plain constant."""
    declared, array = node.rt_info.get(_INPUT_TYPE), node.array
    return isinstance(declared, TensorType) and declared.dtype == array.dtype and declared.admits(array.shape)


def as_inputs(model: Model, names: Collection[str]) -> Model:
    """A copy in which these defaults are inputs, after the model's own."""
    parameters: dict[Node, Parameter] = {}
    for port, constant in defaults_of(model).items():
        if port.name in names:
            parameter = parameters[constant] = Parameter(port.type, constant.name)
            parameter.outputs[0].name = port.name

    def replace(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        return parameters[node].outputs if node in parameters else None

    twin = model.rewritten(replace)
    twin.add_parameters(list(parameters.values()))
    twin.refresh_types()
    forget_declared_shapes(twin)
    return twin
