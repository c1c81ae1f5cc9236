"""From If, Loop and TensorIterator with ports described in any way to an ONNX If or Loop.

A TensorIterator becomes a Loop too, since runtimes refuse a Scan over nothing.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..build.nodes import cast, constant, make, onnx_if, select
from ..control_flow import If, Loop, MultiSubGraphOp, SubGraphOp, onnx_loop
from ..descriptions import (
    BodyOutputDescription,
    ConcatOutputDescription,
    InvariantInputDescription,
    MergedInputDescription,
    SliceInputDescription,
)
from ..infer.bodies import check_ports, iteration_count
from ..infer.nodes import infer_node
from ..model import Model
from ..node import Node, Parameter, Value, constant_of
from ..types import TensorType, filler, smallest_shape
from .editing import inline

_UNLIMITED = np.iinfo(np.int64).max


def canonical(node: MultiSubGraphOp, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
    """None if an output needs a value for zero iterations, and its element type is unknown."""
    check_ports(node)
    if isinstance(node, If):
        return _canonical_if(node, inputs)
    if not isinstance(node, SubGraphOp):
        return None
    results = node.bodies[0].results
    kept = [each for each in node.output_descriptions[0] if isinstance(each, BodyOutputDescription)]
    carried = {
        each.body_value_index for each in node.input_descriptions[0] if isinstance(each, MergedInputDescription)
    }
    if any(results[i].source.dtype is None for i in {each.body_value_index for each in kept} - carried):
        return None
    return _LoopBuilder(node, inputs).build()


def _canonical_if(node: If, inputs: Sequence[Value | None]) -> Sequence[Value]:
    branches = []
    for body, fed, made in zip(node.bodies, node.input_descriptions, node.output_descriptions, strict=True):
        twin = body.rewritten(lambda node, inputs: None)
        twin.results = [twin.results[each.body_value_index] for each in sorted(made, key=lambda d: d.output_index)]
        twin.results = [result.copy(result.inputs) for result in twin.results]  # one may feed two outputs
        captured = [inputs[each.input_index] for each in sorted(fed, key=lambda d: d.body_parameter_index)]
        branches.append((twin, captured))
    return onnx_if(inputs[0], branches).outputs


class _LoopBuilder:
    """Wraps the body in one that takes ONNX's ports, and cuts the slices out of whole inputs itself."""

    def __init__(self, node: SubGraphOp, inputs: Sequence[Value | None]) -> None:
        self._node, self._inputs = node, inputs
        self._iteration = Parameter(TensorType(np.int64, ()), f"{node.name}/iteration").outputs[0]
        self._condition = Parameter(TensorType(np.bool_, ()), f"{node.name}/condition").outputs[0]
        self._captured: dict[Value, Value] = {}
        self._initial: list[Value] = []
        self._carried: list[Value] = []
        self._part_counts: list[Value] = []

    def build(self) -> list[Value]:
        node, body = self._node, self._node.bodies[0]
        results, twins = inline(body, self._arguments())
        edges = [each for each in node.input_descriptions[0] if isinstance(each, MergedInputDescription)]
        following = [results[edge.body_value_index] for edge in edges]
        edge_of = {edge.body_value_index: position for position, edge in reversed(list(enumerate(edges)))}
        outputs = sorted(node.output_descriptions[0], key=lambda each: each.output_index)
        joined = [each for each in outputs if isinstance(each, ConcatOutputDescription)]
        positions = {}
        for each in outputs:
            if isinstance(each, ConcatOutputDescription):
                continue
            result, edge = results[each.body_value_index], edge_of.get(each.body_value_index)
            if edge is not None and each.iteration < 0:
                positions[each.output_index] = edge
                continue
            earlier = self._carry(_placeholder(result) if edge is None else self._initial[edge])
            if each.iteration >= 0:
                result = select(make("LessOrEqual", self._iteration, constant(each.iteration)), result, earlier)
            positions[each.output_index] = len(following)
            following.append(result)
        stacked = [results[each.body_value_index] for each in joined]
        go_on = self._condition
        if isinstance(node, Loop) and node.condition_result is not None:
            go_on = _scalar(results[node.condition_result])
        loop = self._loop([go_on, *following, *stacked], [twins[sink] for sink in body.sinks if sink in twins])
        values = {index: loop.outputs[position] for index, position in positions.items()}
        for each, stack in zip(joined, loop.outputs[len(following) :], strict=True):
            values[each.output_index] = _joined(stack, each)
        return [values[index] for index in range(len(outputs))]

    def _arguments(self) -> list[Value]:
        node, parameters = self._node, self._node.bodies[0].inputs
        arguments = {}
        for each in node.input_descriptions[0]:
            outer = self._inputs[each.input_index]
            assert outer is not None
            if isinstance(each, SliceInputDescription):
                arguments[each.body_parameter_index] = self._part(outer, each)
            else:
                is_carried = isinstance(each, MergedInputDescription)
                arguments[each.body_parameter_index] = self._carry(outer) if is_carried else self._capture(outer)
        if isinstance(node, Loop):
            for index, value in (
                (node.iteration_parameter, self._iteration),
                (node.condition_parameter, self._condition),
            ):
                if index is not None:
                    arguments[index] = _shaped_like(value, parameters[index])
        return [arguments[index] for index in range(len(parameters))]

    def _capture(self, outer: Value) -> Value:
        if outer not in self._captured:
            self._captured[outer] = Parameter(outer.type).outputs[0]
        return self._captured[outer]

    def _carry(self, initial: Value) -> Value:
        self._initial.append(initial)
        self._carried.append(Parameter(initial.type).outputs[0])
        return self._carried[-1]

    def _part(self, whole: Value, walk: SliceInputDescription) -> Value:
        length = make("Gather", make("Shape", whole), constant(walk.axis))
        low, high, count = _span(length, walk)
        self._part_counts.append(count)
        offsets = np.zeros((), np.int64) if walk.squeeze else np.arange(walk.part_size)
        index = self._iteration if walk.stride == 1 else make("Mul", self._iteration, constant(walk.stride))
        if walk.stride < 0:  # counted from the end, so that running past the start is an error and does not wrap
            low, offsets = make("Sub", high, length), offsets + 1 - walk.part_size
        if (first := constant_of(low)) is not None:
            index = make("Add", index, constant(first + offsets))
        else:
            index = make("Add", index, self._capture(make("Add", low, constant(offsets))))
        return make("Gather", self._capture(whole), index, axis=walk.axis)

    def _loop(self, results: Sequence[Value], sinks: Sequence[Node]) -> Loop:
        condition = self._inputs[1] if isinstance(self._node, Loop) else None
        controls = [self._trip_count(), _scalar(condition) if condition else constant(True)]
        loop = onnx_loop([*controls, *self._initial], len(results) - 1)
        parameters = [self._iteration, self._condition, *self._carried, *self._captured.values()]
        loop.set_function(Model(results, parameters, sinks=sinks, name=self._node.bodies[0].name))
        loop.input_descriptions[0] += (
            InvariantInputDescription(i, i) for i in range(len(loop.inputs), len(parameters))
        )
        loop.inputs = [*loop.inputs, *self._captured]
        infer_node(loop)
        return loop

    def _trip_count(self) -> Value | None:
        node, limits = self._node, self._part_counts.copy()
        if not isinstance(node, Loop):
            iteration_count(node)  # refuses lengths that are known to differ; others fail when one runs out
            return reduce(lambda a, b: make("Max", a, b), limits)
        if given := self._inputs[0]:
            limit, known = cast(_scalar(given), np.int64), constant_of(given)
            if not node.negative_is_unlimited or (known is not None and known.item() >= 0):
                limits.append(limit)
            elif known is None:
                limits.append(make("Where", make("Less", limit, constant(0)), constant(_UNLIMITED), limit))
        return reduce(lambda a, b: make("Min", a, b), limits) if limits else None


def _span(length: Value, walk: SliceInputDescription) -> tuple[Value, Value, Value]:
    """The lowest and highest index that is walked over, and the number of parts: `walk.count` as a graph."""
    last = make("Sub", length, constant(1))
    if walk.takes_every_element:
        return constant(0), last, length
    bottom, top = walk.bounds
    low = constant(bottom) if bottom >= 0 else make("Max", make("Add", length, constant(bottom)), constant(0))
    high = make("Min", constant(top), last) if top >= 0 else make("Add", length, constant(top))
    room = make("Add", make("Sub", high, low), constant(1 - walk.part_size + abs(walk.stride)))
    return low, high, make("Max", make("Div", room, constant(abs(walk.stride))), constant(0))


def _scalar(value: Value) -> Value:
    return value if value.shape == () else make("Reshape", value, constant([], np.int64))


def _shaped_like(scalar: Value, parameter: Value) -> Value:
    value = scalar if parameter.dtype is None else cast(scalar, parameter.dtype)
    return make("Reshape", value, constant([1] * len(parameter.shape))) if parameter.shape else value


def _placeholder(result: Value) -> Value:
    """What an output is when no iteration has given it a value: zeros, or nothing along unknown dimensions."""
    zero = constant(filler(TensorType(result.dtype, ())))
    return make("Expand", zero, constant([0] if result.shape is None else smallest_shape(result.shape), np.int64))


def _joined(stack: Value, walk: ConcatOutputDescription) -> Value:
    """From parts stacked along a new first axis to the output as it is described."""
    if walk.stride < 0:
        stack = make("Slice", stack, *(constant([bound]) for bound in (-1, -_UNLIMITED, 0, -1)))
    if stack.shape is None:
        parts = make("SplitToSequence", stack, keepdims=0)
        return make("ConcatFromSequence", parts, axis=walk.axis, new_axis=int(walk.stack))
    rank = len(stack.shape)
    axis = walk.axis % (rank - 1 + walk.stack)
    if axis:
        stack = make("Transpose", stack, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank)])
    if walk.stack:
        return stack
    if stack.shape and stack.shape[axis + 1] == 1:
        return make("Squeeze", stack, constant([axis + 1]))
    before, count, size, after = (
        make("Shape", stack, start=start, end=end)
        for start, end in ((0, axis), (axis, axis + 1), (axis + 1, axis + 2), (axis + 2, rank))
    )
    return make("Reshape", stack, make("Concat", before, make("Mul", count, size), after, axis=0), allowzero=1)
