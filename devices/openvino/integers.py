"""Which integer nodes OpenVINO computes exactly.

It holds every integer in 32 bits, saturates narrower ones where others wrap, and does some arithmetic in float32.
So each integer tensor gets a range, from constants, shapes and the check that each call makes of its inputs.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from hetero_async.graph.control_flow import InvariantInputDescription, Loop, MergedInputDescription, MultiSubGraphOp
from hetero_async.graph.model import Model
from hetero_async.graph.node import Constant, Node, Result, Value, constant_of, is_computing
from hetero_async.graph.types import Array, Bounds, Dim, DType

from .operands import (
    BITWISE,
    CASTS,
    COMPARISONS,
    RESHAPES,
    SHAPE_READERS,
    data_inputs,
    is_integer,
    names,
)


class Span(NamedTuple):
    low: int
    high: int

    def holds(self, other: "Span") -> bool:
        return self.low <= other.low and other.high <= self.high

    @property
    def reach(self) -> int:
        return max(-self.low, self.high)


INT32 = Span(-(2**31), 2**31 - 1)
FLOAT32 = Span(-(2**24), 2**24)
"""The integers that a float32 holds exactly. A dynamic dimension is taken to be one of them."""

_INDEX = Span(-1, FLOAT32.high)
_ANY = Span(-(2**64), 2**64)
_LARGEST_FACTOR = 4096
"""Of a constant that multiplies a size, for the product to be trusted as a size."""

_COPIES = RESHAPES | names(
    "Compress Concat DepthToSpace Gather GatherElements GatherND Reverse ReverseSequence Roll Scatter Select "
    "ScatterElements ScatterElementsUpdate ScatterND ScatterNDUpdate ScatterUpdate Slice SliceScatter SpaceToDepth "
    "Split StridedSlice VariadicSplit Where"
)
_CHOICES = names("Ceiling Floor MaxPool OneHot Pad ReduceMax ReduceMin Relu Round TopK Trilu Unique")
_WITH_INDICES = names("ArgMax ArgMin Bucketize NonZero SearchSorted")
_WRAPPING = names("Abs Add CumSum Mul Multiply Neg Negative Sub Subtract")
_EXACT = _COPIES | _WRAPPING | COMPARISONS | CASTS | BITWISE
_EXACT |= names("Clip DequantizeLinear Max Maximum Min Minimum NonZero Range Sign Trilu")
_FUSED = _WRAPPING - {"CumSum"} | COMPARISONS | names("Clip Max Maximum Min Minimum Select Where")
_NOT_FUSED_INTO = SHAPE_READERS | _WITH_INDICES | names("ConstantOfShape NonMaxSuppression TopK Unique")
_QUANTISERS = names("DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear")
_ACCUMULATORS = names("ConvInteger MatMulInteger")


@cache
def span_of_type(dtype: DType | None) -> Span:
    if dtype is None or dtype.kind not in "biu":
        return _ANY
    return Span(0, 1) if dtype.kind == "b" else Span(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@cache
def held_span(dtype: DType | None) -> Span:
    """The values of a type that OpenVINO can hold."""
    span = span_of_type(dtype)
    return Span(max(span.low, INT32.low), min(span.high, INT32.high))


def _span_of_input(dtype: DType | None) -> Span:
    """Signed inputs are ids and sizes, which each call checks. Unsigned ones may be hashes that use every bit."""
    return held_span(dtype) if span_of_type(dtype).low else span_of_type(dtype)


def _hull(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return Span(min(lows), max(highs))


def _around(*numbers: int) -> Span:
    return Span(min(numbers), max(numbers))


def _span_of_array(array: Array) -> Span:
    if array.itemsize < 4 and array.size > 4096:
        return span_of_type(array.dtype)  # quantised weights, not worth a pass
    return Span(int(array.min()), int(array.max())) if array.size else Span(0, 0)


def _largest(dim: Dim) -> int:
    return dim if isinstance(dim, int) else (isinstance(dim, Bounds) and dim.high) or _INDEX.high


class IntegerProof:
    """`refusals` says why each node of a model, or of its bodies, would not be exact."""

    def __init__(self, model: Model) -> None:
        self.refusals: dict[Node, str] = {}
        self._spans: dict[Value, Span] = {}
        self._from_shapes: set[Value] = set()
        self._feeds_floats: set[Value] = set()
        self._in_float32: set[Value] = set()
        """Results of kernels that compute in float32, as do the element-wise nodes that are fused into them."""
        self._prove(model, {})

    def _span(self, value: Value) -> Span:
        if value not in self._spans:
            contents = constant_of(value) if is_integer(value) else None
            self._spans[value] = span_of_type(value.dtype) if contents is None else _span_of_array(contents)
        return self._spans[value]

    def _prove(self, model: Model, given: Mapping[Value, Span]) -> None:
        self._spans.update({v: given.get(v) or _span_of_input(v.dtype) for v in model.inputs if is_integer(v)})
        order = model.get_ordered_ops()
        sizing = self._sizing_nodes(order)
        self._feeds_floats |= _read_only_as_floats(order)
        for node in filter(is_computing, order):
            if isinstance(node, MultiSubGraphOp):
                self._prove_bodies(node)
            elif any(map(is_integer, filter(None, (*node.inputs, *node.outputs)))):
                self._prove_node(node, node in sizing)

    def _sizing_nodes(self, order: list[Node]) -> set[Node]:
        """Arithmetic on shapes that yields nothing but sizes and indices, which fit because tensors do."""
        candidates = set()
        for node in order:
            if isinstance(node, Constant):
                if not is_integer(node.outputs[0]) or INT32.holds(self._span(node.outputs[0])):
                    self._from_shapes.add(node.outputs[0])
            elif node.op_type in SHAPE_READERS or self._computes_on_shapes(node):
                self._from_shapes.update(node.outputs)
                candidates.add(node)
        read_as_data: set[Value | None] = set()
        for node in reversed(order):
            if node not in candidates or not read_as_data.isdisjoint(node.outputs):
                candidates.discard(node)
                read_as_data.update(data_inputs(node))
        return candidates

    def _computes_on_shapes(self, node: Node) -> bool:
        inputs = [value for value in node.inputs if value]
        if not inputs or node.bodies or isinstance(node, Result) or not self._from_shapes.issuperset(inputs):
            return False
        factors = [v for v in inputs if node.op_type in ("Mul", "Multiply") and constant_of(v) is not None]
        return all(self._span(factor).reach <= _LARGEST_FACTOR for factor in factors if is_integer(factor))

    def _prove_node(self, node: Node, is_sizing: bool) -> None:
        operands = data_inputs(node)
        results = {value: self._result(node, value, operands) for value in node.outputs if is_integer(value)}
        exact = node.op_type in _EXACT and node.attributes.get("reduction", "none") == "none"
        exact = exact and (node.op_type not in _FUSED or self._in_float32.isdisjoint(operands))
        refusal = None if is_sizing else self._refusal(node, operands, results, exact)
        if not (exact or refusal or node.op_type in _NOT_FUSED_INTO):
            self._in_float32.update(results)
        if refusal:
            self.refusals[node] = refusal
        for value, span in results.items():
            if constant_of(value) is not None:
                continue
            if refusal and node.op_type not in ("Mod", "FloorMod"):
                span = span_of_type(value.dtype)  # it runs elsewhere, where nobody checks its inputs
            limit = span_of_type(value.dtype) if refusal else held_span(value.dtype)
            self._spans[value] = span if limit.holds(span) else limit

    def _refusal(self, node: Node, operands: list[Value], results: Mapping[Value, Span], exact: bool) -> str | None:
        for value, span in (*((each, self._span(each)) for each in operands if is_integer(each)), *results.items()):
            wraps_alike = value.dtype == np.dtype(np.int32) and (node.op_type in _WRAPPING or node.op_type in CASTS)
            if node.op_type in _ACCUMULATORS and value in self._feeds_floats:
                continue
            if not held_span(value.dtype).holds(span) and not wraps_alike:
                if span_of_type(value.dtype) == held_span(value.dtype):
                    return f"{value.name!r} may overflow {value.dtype}, and would not wrap"
                return f"would compute {value.dtype} in 32 bits, which {value.name!r} may exceed"
            if not exact and not FLOAT32.holds(span):
                return f"would compute {value.dtype} in float32, which may round {value.name!r}"
        return None

    def _result(self, node: Node, output: Value, operands: list[Value]) -> Span:
        op_type, source = node.op_type, node.inputs[0] if node.inputs else None
        if (contents := constant_of(output)) is not None:
            return _span_of_array(contents)
        if op_type in SHAPE_READERS and source:
            sizes = [_largest(dim) for dim in source.shape or [None]]
            return Span(0, math.prod(sizes) if op_type == "Size" else max(sizes))
        if op_type in _QUANTISERS:
            return span_of_type(output.dtype)
        if op_type == "ConstantOfShape":
            return _span_of_array(node.attributes["value"])
        if op_type in CASTS and source:
            # A float that is out of the target's range has no defined result.
            return span_of_type(output.dtype) if self._span(source) == _ANY else self._span(source)
        if op_type in _WITH_INDICES or (output.index and op_type in _CHOICES):
            return _INDEX
        if op_type in ("Select", "Where"):
            operands = operands[1:]
        if not operands or not is_integer(operands[0]):
            return _ANY if op_type in ("BitCast", "RandomUniform", "Range") else _INDEX
        return self._arithmetic(node, output, [self._span(value) for value in operands])

    def _arithmetic(self, node: Node, output: Value, spans: list[Span]) -> Span:
        source, first, last = node.inputs[0], spans[0], spans[-1]
        assert source is not None
        match node.op_type:
            case name if name in _COPIES and node.attributes.get("reduction", "none") == "none":
                return _hull(spans)
            case name if name in _CHOICES:
                return _hull([*spans, Span(0, 0)])
            case name if name in BITWISE and (name != "BitwiseNot" or span_of_type(output.dtype).low < 0):
                return held_span(output.dtype)
            case "Max" | "Maximum":
                return Span(max(span.low for span in spans), max(span.high for span in spans))
            case "Min" | "Minimum":
                return Span(min(span.low for span in spans), min(span.high for span in spans))
            case "Clip" if len(spans) == 3:
                return Span(min(spans[1].low, last.low), last.high)
            case "Clip":
                return _hull(spans)
            case "Clamp":
                ends = [float(node.attributes.get(end, 0)) for end in ("min", "max")]
                return _hull([first, *(_around(int(end)) for end in ends if abs(end) < INT32.high)])
            case "Range" if stop := node.inputs[1]:
                return _hull([first, self._span(stop)])
            case "Add":
                return Span(first.low + last.low, first.high + last.high)
            case "Sub" | "Subtract":
                return Span(first.low - last.high, first.high - last.low)
            case "Mul" | "Multiply":
                return _around(*(a * b for a in first for b in last))
            case "Div" | "Divide":
                return Span(0, first.high) if min(first.low, last.low) >= 0 else _around(-first.reach, first.reach)
            case "Mod" | "FloorMod":
                return Span(0 if min(first.low, last.low) >= 0 else -last.reach, last.reach)
            case "Neg" | "Negative":
                return Span(-first.high, -first.low)
            case "Abs":
                return Span(0, first.reach)
            case "Sign":
                return Span(max(-1, min(first.low, 0)), 1)
            case "CumSum" | "ReduceSum":
                count = math.prod(map(_largest, source.shape or ())) if source.type.is_static else _INDEX.high
                return _around(0, count * first.low, count * first.high)
        return _ANY

    def _prove_bodies(self, node: MultiSubGraphOp) -> None:
        crossing = [value for value in data_inputs(node) if is_integer(value)]
        results: dict[Value, list[Span]] = {value: [] for value in node.outputs if is_integer(value)}
        for body, inputs, outputs in zip(
            node.bodies, node.input_descriptions, node.output_descriptions, strict=True
        ):
            given, inner = {}, body.inputs
            if isinstance(node, Loop) and node.iteration_parameter is not None:
                given[inner[node.iteration_parameter]] = Span(0, _INDEX.high)
            for each in inputs:
                outer = node.inputs[each.input_index]
                if isinstance(each, MergedInputDescription):  # it fits in every iteration if it fits in the next
                    crossing += filter(is_integer, [body.results[each.body_value_index].source])
                elif outer:
                    given[inner[each.body_parameter_index]] = self._span(outer)
                    if isinstance(each, InvariantInputDescription) and outer in self._from_shapes:
                        self._from_shapes.add(inner[each.body_parameter_index])
            self._prove(body, given)
            for output in outputs:
                source = body.results[output.body_value_index].source
                if node.outputs[output.output_index] in results:
                    results[node.outputs[output.output_index]].append(self._span(source))
                    crossing.append(source)
        if wide := next((v for v in crossing if not held_span(v.dtype).holds(self._span(v))), None):
            self.refusals[node] = f"would hold {wide.dtype} in 32 bits, which {wide.name!r} may exceed"
        else:
            for value, spans in results.items():
                self._spans[value] = held_span(value.dtype) if isinstance(node, Loop) or not spans else _hull(spans)


def _read_only_as_floats(order: list[Node]) -> set[Value]:
    """Accumulators that are rounded to float32 anyway."""
    values = {value for node in order if node.op_type in _ACCUMULATORS for value in node.outputs}
    for node in order if values else ():
        if node.op_type != "Cast" or is_integer(node.outputs[0]):
            values.difference_update(node.inputs)
    return values
