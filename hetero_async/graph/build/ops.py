"""Builders of nodes, known to users as `ha.ops`.

Any ONNX operator is here under its snake_case name: `ops.conv(x, w, strides=[2, 2])`. Inputs are values, nodes
with one output, or data. Each builder also takes `name=`, `outputs=` (how many) and `opset=`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from ...errors import ModelError, suggest
from ..control_flow import If, Loop, TensorIterator
from ..infer.nodes import infer_node, refresh_node
from ..inlined import InlinedModel
from ..model import Model
from ..node import Constant, Node, Outputs, Parameter, Result, Value, as_value, listed, natural_array
from ..python_op import Function, PythonOp
from ..transform.editing import PortFinder, inline
from ..types import BYTES, TensorType, ValueType, are_compatible, parse_dtype, parse_shape, parse_type
from ..variables import Assign, ReadValue, Variable, VariableOp
from . import nodes as build
from . import operators


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_") or (found := operators.operators().get(operators.folded(name))) is None:
        raise AttributeError(f"there is no operator {name!r}{suggest(name, __dir__())}")
    return partial(operators.apply, *found)


def __dir__() -> list[str]:
    op_types = {op_type for op_type, _ in operators.operators().values()}
    generic = {re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", each).lower() for each in op_types}
    return sorted(
        generic | {name for name, item in globals().items() if getattr(item, "__module__", "") == __name__}
    )


def parameter(shape: Any = None, dtype: Any = "float32", name: str | None = None) -> Value:
    """An input. In place of `shape` and `dtype` it takes a whole type, such as a SequenceType."""
    value_type = shape if isinstance(shape, ValueType) else TensorType(parse_dtype(dtype), parse_shape(shape))
    value = Parameter(value_type, name).outputs[0]
    value.names = (name,) if name else ()
    return value


def constant(value: Any, dtype: Any = None, name: str | None = None) -> Value:
    """A copy of the data. Python floats become float32 unless `dtype` says otherwise."""
    if (wanted := parse_dtype(dtype)) != BYTES:
        array = natural_array(value)
    try:
        return Constant(array, name).outputs[0] if dtype is None else build.constant(value, wanted, name)
    except (OverflowError, TypeError, ValueError) as error:
        raise ModelError(f"{value!r:.60} cannot be a constant of {dtype}: {error}") from error


def result(data: Any, name: str | None = None) -> Result:
    return Result(as_value(data), name)


def reshape(data: Any, shape: Any, special_zero: bool | None = None, **keywords: Any) -> Any:
    """A 0 in `shape` copies that dimension, unless `special_zero` is false or `allowzero` true."""
    if special_zero is not None:
        keywords["allowzero"] = not special_zero
    return operators.apply("Reshape", "", data, shape, **keywords)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, **keywords: Any) -> Any:
    operands = (_swap_last_axes(each) if flag else each for each, flag in ((a, transpose_a), (b, transpose_b)))
    return operators.apply("MatMul", "", *operands, **keywords)


def _swap_last_axes(operand: Any) -> Any:
    value = as_value(operand)
    if value.shape is None:
        raise ModelError(f"matmul cannot transpose {value.name!r}, whose rank is unknown")
    rank = len(value.shape)
    if rank < 2:
        return operand
    if isinstance(value.node, Constant) and not isinstance(operand, Value | Node):
        return value.node.array.swapaxes(-1, -2)  # still data, so it takes the other operand's type
    return build.make("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2])


def if_op(condition: Any, name: str | None = None) -> If:
    return If(condition, name=name)


def loop(trip_count: Any = -1, execution_condition: Any = True, name: str | None = None) -> Loop:
    """A negative trip count sets no limit."""
    return Loop(trip_count, execution_condition, name=name)


def tensor_iterator(name: str | None = None) -> TensorIterator:
    return TensorIterator(name=name)


def read_value(
    init_value: Any = None,
    variable_id: Variable | str | None = None,
    variable_type: Any = None,
    variable_shape: Any = None,
    name: str | None = None,
) -> Value:
    """The initial value may be left out. A variable given by id alone takes the initial value's type."""
    if isinstance(init_value, Variable | str) and not isinstance(variable_id, Variable | str):
        if variable_id is not None:
            variable_type, variable_shape = variable_id, variable_shape if variable_type is None else variable_type
        init_value, variable_id = None, init_value
    if variable_id is None:
        raise ModelError("read_value needs a Variable or its id")
    dtype = variable_id.type.dtype if isinstance(variable_id, Variable) else parse_dtype(variable_type)
    initial = None
    if init_value is not None:
        initial = (
            as_value(init_value) if isinstance(init_value, Value | Node | Outputs) else constant(init_value, dtype)
        )
    if isinstance(variable_id, Variable):
        variable = variable_id
    else:
        shape = initial.shape if initial and variable_shape is None else parse_shape(variable_shape)
        variable = Variable(variable_id, TensorType(initial.dtype if initial and dtype is None else dtype, shape))
    if initial:
        variable.check(initial.type, "its initial value")
    return _typed(ReadValue(variable, initial, name)).outputs[0]


def assign(new_value: Any, variable_id: Variable | str | Value, name: str | None = None) -> Node:
    """Give the node to the Model among its sinks. The variable may also be given as what `read_value` returned."""
    value = as_value(new_value)
    if isinstance(variable_id, Value) and isinstance(variable_id.node, ReadValue):
        variable_id = variable_id.node.variable
    if not isinstance(variable_id, Variable | str):
        raise ModelError(f"assign needs a Variable or its id, not {variable_id!r:.60}")
    variable = variable_id if isinstance(variable_id, Variable) else Variable(variable_id)
    variable.check(value.type, "the assigned value")
    return _typed(Assign(variable, value, name))


def python(
    fn: Callable[..., Any],
    inputs: Any,
    outputs: Any,
    *,
    rowwise: bool = False,
    idempotent: bool = False,
    name: str | None = None,
) -> Any:
    """A stage that calls `fn(*arrays)`, which may be `async def`.

    Each output's type is a TensorType, a pair (dtype, shape), a text such as "float32[batch,4]", or a value
    whose type it has. A list of types gives Outputs, and a single type gives a value.
    """
    if not callable(fn):
        raise ModelError(f"ops.python takes a function first, not {fn!r:.60}")
    node = PythonOp(Function(fn, rowwise, idempotent), _values(inputs), _types(outputs), name)
    if not name and (own := getattr(fn, "__name__", "")).isidentifier():
        node.name = f"{own}_{node.serial}"
    return _returned(_typed(node), outputs)


def custom(qualified_type: str, inputs: Any, outputs: Any, *, name: str | None = None, **attributes: Any) -> Any:
    """An operator outside ONNX, such as "com.example::Blur", for `core.register_op` or a runtime that has it."""
    domain, _, op_type = qualified_type.rpartition("::")
    if not domain:
        raise ModelError(f"{qualified_type!r} needs a domain, as in 'com.example::{op_type}'")
    types = _types(outputs)
    node = Node(op_type, _values(inputs), attributes, outputs=len(types), domain=domain, opset=1, name=name)
    for value, value_type in zip(node.outputs, types, strict=True):
        value.type = value_type
    infer_node(node, keep_shapes=True)
    return _returned(node, outputs)


def call(model: Model, *inputs: Any, name: str | None = None, **named_inputs: Any) -> Outputs:
    """Inline a copy of a model. Its nodes, tensors and variables get the prefix `<name>/`, and keep their pins.

    `name` is by default the model's. A Model that is built on the copy takes in its sinks, and numbers
    calls that have the same name.
    """
    model = model.clone()
    given = dict(inputs[0]) if len(inputs) == 1 and isinstance(inputs[0], Mapping) else dict(enumerate(inputs))
    arguments = _arguments(model, [*given.items(), *named_inputs.items()])
    outputs, twins = inline(model, arguments)
    variables = {node.variable for node in model.all_nodes() if isinstance(node, VariableOp)}
    inlined = InlinedModel(list(twins.values()), variables, [twins[sink] for sink in model.sinks])
    inlined.rename(name or model.name)
    for twin in inlined.nodes:
        twin.inlined_by = inlined
        refresh_node(twin)
    names = {alias: index for index, port in enumerate(model.outputs) for alias in (port.name, *port.names)}
    return Outputs(outputs, names)


def _arguments(model: Model, given: Iterable[tuple[Any, Any]]) -> list[Value]:
    find, arguments = PortFinder(model.inputs, "input"), {}
    for key, argument in given:
        port = find(key)
        if port in arguments:
            raise ModelError(f"input {port.name!r} of model {model.name!r} is given twice")
        value = (
            as_value(argument) if isinstance(argument, Value | Node | Outputs) else constant(argument, port.dtype)
        )
        if not are_compatible(port.type, value.type):
            raise ModelError(f"input {port.name!r} of model {model.name!r} is {port.type}, not {value.type}")
        arguments[port] = value
    if absent := [port.name for port in model.inputs if port not in arguments]:
        raise ModelError(f"model {model.name!r} also needs {absent}")
    return [arguments[port] for port in model.inputs]


def _values(inputs: Any) -> list[Value]:
    return list(map(as_value, listed(inputs)))


def _types(outputs: Any) -> list[ValueType]:
    types = [outputs] if _is_one_type(outputs) else outputs
    if not types:
        raise ModelError("a node needs at least one output")
    return [as_value(each).type if isinstance(each, Value | Node | Outputs) else parse_type(each) for each in types]


def _is_one_type(outputs: Any) -> bool:
    is_pair = isinstance(outputs, tuple) and len(outputs) == 2 and isinstance(outputs[1], list | tuple | None)
    return not isinstance(outputs, list | tuple) or (
        is_pair and not isinstance(outputs[0], list | tuple | ValueType)
    )


def _returned(node: Node, outputs: Any) -> Any:
    return node.outputs[0] if _is_one_type(outputs) else Outputs(node.outputs)


def _typed(node: Node) -> Node:
    infer_node(node)
    return node
