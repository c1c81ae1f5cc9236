"""Giving a model's inputs and variables other shapes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from ...errors import ModelError, suggest
from ..infer.nodes import forget_declared_shapes, infer_types
from ..model import Model
from ..node import Result
from ..types import Dim, Shape, TensorType, are_compatible, parse_shape
from ..variables import Variable, VariableOp, check_variables
from .editing import PortFinder


def reshape(model: Model, shapes: Any, variables_shapes: Mapping[str, Any]) -> None:
    if not isinstance(shapes, Mapping):
        is_list = isinstance(shapes, list | tuple) and len(model.parameters) > 1
        if is_list and len(shapes) != len(model.parameters):
            raise ModelError(f"the model has {len(model.parameters)} inputs: give a shape for each, or a dict")
        is_nested = isinstance(shapes, list) and len(shapes) == 1 and isinstance(shapes[0], list)
        shapes = dict(enumerate(shapes)) if is_list or is_nested else {None: shapes}
    find, positions = PortFinder(model.inputs, "input"), {port: i for i, port in enumerate(model.inputs)}
    by_position = {positions[find(key)]: parse_shape(shape) for key, shape in shapes.items()}
    if len(by_position) < len(shapes):
        raise ModelError("reshape is given two shapes for one input")
    known = [variable.variable_id for variable in model.variables]
    for name in variables_shapes.keys() - known:
        raise ModelError(f"the model has no variable {name!r}{suggest(name, known)}")
    by_variable = {name: parse_shape(shape) for name, shape in variables_shapes.items()}
    with _restored_on_failure(model):
        _declare(model, by_position, by_variable)
        infer_types(model)
        check_variables(model.all_nodes())
    forget_declared_shapes(model)


@contextmanager
def _restored_on_failure(model: Model) -> Iterator[None]:
    nodes = list(model.all_nodes())
    values = [value for node in nodes for value in node.outputs]
    fields: list[tuple[list[Any], str]] = [
        (nodes, "evidence"),
        (values, "type"),
        (values, "known"),
        ([node for node in nodes if isinstance(node, Result)], "declared"),
        (list(_all_variables(model)), "type"),
    ]
    saved = [list(map(attrgetter(name), owners)) for owners, name in fields]
    try:
        yield
    except BaseException:
        for (owners, name), earlier in zip(fields, saved, strict=True):
            for owner, content in zip(owners, earlier, strict=True):
                setattr(owner, name, content)
        raise


def _all_variables(model: Model) -> set[Variable]:
    return {*model.variables, *(node.variable for node in model.all_nodes() if isinstance(node, VariableOp))}


def _declare(model: Model, by_position: Mapping[int, Shape], by_variable: Mapping[str, Shape]) -> None:
    inputs = model.inputs
    for position, shape in by_position.items():
        port = inputs[position]
        if not isinstance(port.type, TensorType):
            raise ModelError(f"input {port.name!r} is {port.type}, which has no shape")
        if shape is not None:
            port.layout.spelt_out(len(shape))
        port.type = TensorType(port.dtype, shape)
    for variable in _all_variables(model) if by_variable else ():
        if variable.variable_id in by_variable:
            variable.type = TensorType(variable.type.dtype, by_variable[variable.variable_id])


def _batch_axes(model: Model) -> dict[int, int]:
    axes = {
        i: port.layout.get_index_by_name("N") for i, port in enumerate(model.inputs) if port.layout.has_name("N")
    }
    if not axes:
        layouts = ", ".join(f"{port.name!r} has {port.layout}" for port in model.inputs)
        raise ModelError(f"no input's layout has an N ({layouts}); set one, as in model.input(0).layout = 'N...'")
    return axes


def get_batch(model: Model) -> Dim:
    """The size along N in the inputs' layouts: a number, or what is known of it."""
    inputs = model.inputs
    sizes = {inputs[i]: shape[axis] for i, axis in _batch_axes(model).items() if (shape := inputs[i].shape)}
    batch = min(sizes.values(), key=lambda size: (not isinstance(size, int), size is None), default=None)
    if not all(are_compatible(TensorType(None, [batch]), TensorType(None, [size])) for size in sizes.values()):
        found = ", ".join(f"{port.name!r} is {port.type} in layout {port.layout}" for port in sizes)
        raise ModelError(f"the inputs disagree on the batch size: {found}")
    return batch


def set_batch(model: Model, batch: Any) -> None:
    """Reshape each input whose layout has an N. -1 or None makes the batch size dynamic."""
    get_batch(model)
    shapes: dict[int, list[Any]] = {}
    for position, axis in _batch_axes(model).items():
        port = model.parameters[position].outputs[0]
        if port.shape is None:
            raise ModelError(f"input {port.name!r} has no known rank, so its batch size cannot be set")
        shapes[position] = list(port.shape)
        shapes[position][axis] = batch
    try:
        reshape(model, shapes, {})
    except ModelError as error:
        raise ModelError(f"the model does not take a batch of {batch}: {error}") from error
