"""Turning pairs of an input and an output into variables."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from ...errors import ModelError
from ..build.nodes import constant, make
from ..model import Model
from ..node import Value, as_value
from ..sizes.analysis import Analysis
from ..sizes.expressions import Dim, equal, is_known, lowest
from ..sizes.inputs import entering, outline_of
from ..types import TensorType, ValueType, filler, smallest_shape
from ..variables import Assign, ReadValue, Variable
from .editing import PortFinder, redirect

_log = logging.getLogger("hetero_async")

_NOT_SHOWN = (
    "the graph does not show the size of axis %d of %r, which is %s, so it starts at 0: "
    "give it first, with model.reshape({%r: shape}), or set the state before the first call"
)
_Sizes: TypeAlias = dict[int, int | tuple[Value, int]]
"""By axis: a number, or another input and its axis."""


def make_stateful(model: Model, pairs: Mapping[Any, Any]) -> None:
    model.refresh_types()
    inputs = list(map(PortFinder(model.inputs, "input"), pairs))
    outputs = list(map(PortFinder(model.outputs, "output"), pairs.values()))
    if len(set(inputs)) < len(inputs):
        raise ModelError("make_stateful is given the same input twice")
    remaining = [port for port in model.inputs if port not in inputs]
    required = _required_sizes(model, dict(zip(inputs, map(as_value, outputs), strict=True)), remaining)
    variables = [Variable(before.name, _with_numbers(before, required[before])) for before in inputs]
    taken = {variable.variable_id for variable in model.variables}
    for variable, after in zip(variables, outputs, strict=True):
        variable.check(as_value(after).type, f"output {after.name!r}")
        if variable.variable_id in taken:
            raise ModelError(f"the model has a variable {variable.variable_id!r} already")
    for variable, before, after in zip(variables, inputs, outputs, strict=True):
        zeros = _zeros(variable.type, as_value(after), remaining, required[before])
        read = ReadValue(variable, zeros, before.node.name).outputs[0]
        read.names, read.rt_info = before.names, before.rt_info.copy()
        redirect(before, read)
        model.remove_parameter(before)
    for variable, after in zip(variables, outputs, strict=True):
        model.add_sinks(Assign(variable, as_value(after), name=f"{variable.variable_id}_assign"))
        model.remove_result(after)
    model.add_variables(variables)


def _required_sizes(model: Model, pairs: Mapping[Value, Value], others: Sequence[Value]) -> dict[Value, _Sizes]:
    """What the graph needs the open sizes of each state to be. Left open, they would start at 0."""
    if all(before.type.is_static for before in pairs):
        return {before: {} for before in pairs}
    facts = {v: entering(v, position, outline_of(v), decides=False) for position, v in enumerate(model.inputs)}
    of_others = {dim: (port, axis) for port in others for axis, dim in enumerate(facts[port].dims or ())}
    equals: dict[Dim, list[Dim]] = {}
    for site in Analysis().walk(model.get_ordered_ops(), facts):
        for need in site.needs if not site.node.bodies else ():  # a branch may not be taken
            if len(need.shown) == 2 and need.holds == equal(*need.shown):
                for first, second in (need.shown, need.shown[::-1]):
                    equals.setdefault(first, []).append(second)
    required: dict[Value, _Sizes] = {}
    for before, after in pairs.items():
        sizes = required[before] = {}
        dims = facts[before].dims or ()
        grows = any(lowest(new - old) > 0 for old, new in zip(dims, facts[after].dims or (), strict=False))
        for axis, dim in enumerate(dims):
            found = [] if isinstance(dim, int) else equals.get(dim, [])
            if numbers := [each for each in found if isinstance(each, int)]:
                sizes[axis] = numbers[0]
            elif borrowed := [of_others[each] for each in found if each in of_others]:
                sizes[axis] = borrowed[0]
            elif grows and axis and found and not all(map(is_known, found)):
                _log.warning(_NOT_SHOWN, axis, before.name, before.type, before.name)
    return required


def _with_numbers(before: Value, sizes: _Sizes) -> ValueType:
    numbers = {axis: size for axis, size in sizes.items() if isinstance(size, int)}
    shape = [numbers.get(axis, dim) for axis, dim in enumerate(before.shape or ())]
    return TensorType(before.dtype, shape) if numbers else before.type


def _zeros(state: ValueType, after: Value, others: Sequence[Value], required: _Sizes) -> Value | None:
    """Zeros with other inputs' sizes: where the graph needs that, or a size that does not grow is named so."""
    named = {dim: (port, axis) for port in reversed(others) for axis, dim in enumerate(port.shape or ())}
    shape = state.shape or ()
    following = after.shape if after.shape and len(after.shape) == len(shape) else [None] * len(shape)
    sources = {axis: source for axis, source in required.items() if not isinstance(source, int)}
    for axis, dim in enumerate(shape):
        if isinstance(dim, str) and dim in named and (following[axis] == dim or axis == named[dim][1] == 0):
            sources[axis] = named[dim]
    if not sources:
        return None
    borrowed = {axis: make("Shape", port, start=start, end=start + 1) for axis, (port, start) in sources.items()}
    sizes = [borrowed.get(axis) or constant([size]) for axis, size in enumerate(smallest_shape(shape))]
    return make("Expand", constant(filler(TensorType(state.dtype, ()))), make("Concat", *sizes, axis=0))
