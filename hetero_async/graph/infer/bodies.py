"""Type inference through the bodies of If, Loop and TensorIterator."""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import evolve

from ...errors import ModelError
from ..control_flow import GraphOp, If, Loop, MultiSubGraphOp, SubGraphOp, TensorIterator
from ..descriptions import (
    BodyOutputDescription,
    ConcatOutputDescription,
    InvariantInputDescription,
    MergedInputDescription,
    SliceInputDescription,
)
from ..model import Model
from ..node import Value, constant_of
from ..types import UNKNOWN, Dim, TensorType, ValueType, either, without_shape


def check_ports(node: MultiSubGraphOp, *, finished: bool = True) -> None:
    """Every description must point at ports that exist, and once `finished`, every port must be described once."""
    if isinstance(node, GraphOp):
        return
    special = (node.iteration_parameter, node.condition_parameter) if isinstance(node, Loop) else ()
    for index, body in enumerate(node.bodies):
        inputs, outputs = node.input_descriptions[index], node.output_descriptions[index]
        fed = [*(each.body_parameter_index for each in inputs), *(each for each in special if each is not None)]
        read = [each.body_value_index for each in (*inputs, *outputs) if hasattr(each, "body_value_index")]
        if isinstance(node, Loop) and node.condition_result is not None:
            read.append(node.condition_result)
        given = {position for position, value in enumerate(node.inputs) if value}
        where = f"the {node.body_names[index]} of node {node}"
        for kind, used, present, once_each in (
            ("parameter", fed, set(range(len(body.parameters))), finished),
            ("result", read, set(range(len(body.results))), False),
            ("outer input", [each.input_index for each in inputs], given, False),
            ("outer output", [each.output_index for each in outputs], set(range(len(node.outputs))), finished),
        ):
            if absent := set(used) - present:
                raise ModelError(f"{where} has no {kind} {min(absent)}")
            if once_each and sorted(used) != sorted(present):
                wrong = next(port for port in sorted(present) if used.count(port) != 1)
                raise ModelError(f"{kind} {wrong} of {where} is connected {used.count(wrong)} times, not once")
        for each in (*inputs, *outputs):
            if isinstance(each, SliceInputDescription) and (each.stride == 0 or each.part_size < 1):
                raise ModelError(f"{where} has slices with stride {each.stride} and part size {each.part_size}")
            if isinstance(each, BodyOutputDescription) and each.iteration < -1:
                raise ModelError(
                    f"{where} has no iteration {each.iteration}: count from 0, or give -1 for the last"
                )
            if isinstance(node, If) and not isinstance(each, InvariantInputDescription | BodyOutputDescription):
                raise ModelError(f"{where} runs once, so it cannot have a {type(each).__name__}")
    if finished:
        _check_controls(node)


def _check_controls(node: MultiSubGraphOp) -> None:
    controls: list[tuple[str, Value | None, str]] = []
    if isinstance(node, If):
        controls = [("condition", node.input_value(0), "b")]
    elif isinstance(node, Loop):
        controls = [("trip count", node.inputs[0], "iu"), ("condition", node.inputs[1], "b")]
    elif not _sliced(node):
        raise ModelError(f"node {node} needs a sliced input to tell how many times it runs")
    for role, value, kinds in controls:
        if value is None:
            continue
        is_single = all(dim == 1 for dim in value.shape or () if isinstance(dim, int))
        if not is_single or (value.dtype is not None and value.dtype.kind not in kinds):
            wanted = "bool" if kinds == "b" else "integer"
            raise ModelError(f"the {role} of node {node} is {value.type}, not a single {wanted}")


def through_bodies(node: MultiSubGraphOp, infer: Callable[[Model], None]) -> Sequence[ValueType]:
    per_body = [_through_body(node, index, infer) for index in range(len(node.bodies))]
    if isinstance(node, GraphOp):
        return []
    if not isinstance(node, If):
        return per_body[0]
    for index, (first, second) in enumerate(zip(*per_body, strict=True)):
        _check_same_element_type(first, second, f"the branches of node {node} disagree on output {index}")
    choice = constant_of(node.inputs[0])
    return list(map(either, *per_body)) if choice is None or choice.size != 1 else per_body[not choice.item()]


def _check_same_element_type(first: ValueType, second: ValueType, complaint: str) -> None:
    if first.dtype is not None and second.dtype is not None and first.dtype != second.dtype:
        raise ModelError(f"{complaint}: {first} and {second}")


def _through_body(node: MultiSubGraphOp, index: int, infer: Callable[[Model], None]) -> list[ValueType]:
    if node.functions[index].owner not in (None, node.serial):  # the other owner may feed it other types
        node.functions[index] = node.functions[index].rewritten(lambda node, inputs: None)
    body = node.functions[index]
    body.owner = node.serial
    inputs = _feed(node, index)
    back_edges = [each for each in node.input_descriptions[index] if isinstance(each, MergedInputDescription)]
    widened = True
    while widened:  # a carried value may change shape, so widen its type until it covers every iteration
        infer(body)
        widened = False
        for edge in back_edges:
            carried, following = inputs[edge.body_parameter_index], body.results[edge.body_value_index].source
            _check_same_element_type(carried.type, following.type, f"node {node} changes a carried value's type")
            if (wider := either(carried.type, following.type)) != carried.type:
                carried.type, widened = wider, True
    initial = {edge.body_value_index: inputs[edge.body_parameter_index].type for edge in reversed(back_edges)}
    count = iteration_count(node) if isinstance(node, SubGraphOp) else 1
    types: list[ValueType] = [UNKNOWN] * len(node.outputs)
    for output in node.output_descriptions[index]:
        value_type = body.results[output.body_value_index].source.type
        if isinstance(output, ConcatOutputDescription):
            value_type = _joined_type(node, value_type, output, count)
        elif output.body_value_index in initial:
            value_type = either(value_type, initial[output.body_value_index])
        types[output.output_index] = value_type
    return types


def _feed(node: MultiSubGraphOp, index: int) -> list[Value]:
    """The body's inputs, with the types that they have in the first iteration."""
    inputs = node.bodies[index].inputs
    for description in node.input_descriptions[index]:
        outer, inner = node.input_value(description.input_index), inputs[description.body_parameter_index]
        inner.known = outer.known if isinstance(description, InvariantInputDescription) else None
        if outer.type == UNKNOWN:
            inner.type = without_shape(inner.type)
        elif isinstance(description, SliceInputDescription):
            inner.type = _part_type(node, outer.type, description)
        else:
            inner.type = outer.type
    if isinstance(node, Loop):
        for position, dtype in ((node.iteration_parameter, np.int64), (node.condition_parameter, np.bool_)):
            if position is not None and inputs[position].dtype is None:
                inputs[position].type = TensorType(dtype, ())
    return inputs


def iteration_count(node: SubGraphOp) -> Dim:
    counts: list[Dim] = []
    for description in _sliced(node):
        shape = node.input_value(description.input_index).shape
        length = shape[_axis(node, description.axis, len(shape))] if shape else None
        if isinstance(length, int):
            counts.append(description.count(length))
        else:
            counts.append(length if description.takes_every_element else None)
    static = {count for count in counts if isinstance(count, int)}
    if isinstance(node, TensorIterator):
        if len(static) > 1:
            raise ModelError(f"the sliced inputs of node {node} have different numbers of parts: {sorted(static)}")
        return static.pop() if static else next(iter(counts), None)
    assert isinstance(node, Loop)
    if not _runs_to_its_limit(node) or not all(isinstance(count, int) for count in counts):
        return None
    if node.inputs[0] is not None:
        if (limit := constant_of(node.inputs[0])) is None or limit.size != 1:
            return None
        if limit.item() >= 0 or not node.negative_is_unlimited:
            static.add(max(0, limit.item()))
    return min(static, default=None)


def _runs_to_its_limit(loop: Loop) -> bool:
    conditions = [loop.inputs[1]]
    if loop.condition_result is not None:
        conditions.append(loop.bodies[0].results[loop.condition_result].source)
    contents = [constant_of(condition) for condition in conditions if condition]
    return all(each is not None and each.all() for each in contents)


def _sliced(node: MultiSubGraphOp) -> list[SliceInputDescription]:
    return [each for each in node.input_descriptions[0] if isinstance(each, SliceInputDescription)]


def _axis(node: MultiSubGraphOp, axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"node {node} walks along axis {axis} of a tensor of rank {rank}")
    return axis % rank


def _part_type(node: MultiSubGraphOp, whole: ValueType, description: SliceInputDescription) -> ValueType:
    if not isinstance(whole, TensorType) or whole.shape is None:
        return whole
    dims = list(whole.shape)
    axis = _axis(node, description.axis, len(dims))
    dims[axis : axis + 1] = [] if description.squeeze else [description.part_size]
    return evolve(whole, shape=dims)


def _joined_type(
    node: MultiSubGraphOp, part: ValueType, description: ConcatOutputDescription, count: Dim
) -> ValueType:
    if not isinstance(part, TensorType) or part.shape is None:
        return part
    dims = list(part.shape)
    axis = _axis(node, description.axis, len(dims) + description.stack)
    size = 1 if description.stack else dims.pop(axis)
    if size != 1:
        count = count * size if isinstance(count, int) and isinstance(size, int) else None
    return evolve(part, shape=[*dims[:axis], count, *dims[axis:]])
