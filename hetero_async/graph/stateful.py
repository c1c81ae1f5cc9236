"""Turning pairs of an input and an output into variables."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ModelError
from .build import constant, make
from .editing import PortFinder, redirect
from .model import Model
from .node import Value, as_value
from .types import TensorType, filler, smallest_shape
from .variables import Assign, ReadValue, Variable


def make_stateful(model: Model, pairs: Mapping[Any, Any]) -> None:
    model.refresh_types()
    inputs = list(map(PortFinder(model.inputs, "input"), pairs))
    outputs = list(map(PortFinder(model.outputs, "output"), pairs.values()))
    if len(set(inputs)) < len(inputs):
        raise ModelError("make_stateful is given the same input twice")
    variables = [Variable(before.name, before.type) for before in inputs]
    taken = {variable.variable_id for variable in model.variables}
    for variable, after in zip(variables, outputs, strict=True):
        variable.check(as_value(after).type, f"output {after.name!r}")
        if variable.variable_id in taken:
            raise ModelError(f"the model has a variable {variable.variable_id!r} already")
    remaining = [port for port in model.inputs if port not in inputs]
    for variable, before, after in zip(variables, inputs, outputs, strict=True):
        read = ReadValue(variable, _zeros(before, as_value(after), remaining), before.node.name).outputs[0]
        read.names, read.rt_info = before.names, before.rt_info.copy()
        redirect(before, read)
        model.remove_parameter(before)
    for variable, after in zip(variables, outputs, strict=True):
        model.add_sinks(Assign(variable, as_value(after), name=f"{variable.variable_id}_assign"))
        model.remove_result(after)
    model.add_variables(variables)


def _zeros(before: Value, after: Value, others: Sequence[Value]) -> Value | None:
    """Zeros with the batch size of another input, where a dimension that does not grow is named as one of its."""
    named = {dim: (port, axis) for port in reversed(others) for axis, dim in enumerate(port.shape or ())}
    shape = before.shape or ()
    following = after.shape if after.shape and len(after.shape) == len(shape) else [None] * len(shape)
    borrowed = {}
    for axis, dim in enumerate(shape):
        if isinstance(dim, str) and dim in named and (following[axis] == dim or axis == named[dim][1] == 0):
            port, start = named[dim]
            borrowed[axis] = make("Shape", port, start=start, end=start + 1)
    if not borrowed:
        return None
    sizes = [borrowed.get(axis) or constant([size]) for axis, size in enumerate(smallest_shape(shape))]
    return make("Expand", constant(filler(TensorType(before.dtype, ()))), make("Concat", *sizes, axis=0))
