"""When OpenVINO computes integers exactly.

It holds every integer in 32 bits, saturates narrower ones where others wrap, and does some arithmetic in float32.
The size analysis gives each tensor's range. The gate checks those on each call, and a node whose range would not
fit on usual inputs is declined.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hetero_async.plugin import DType, Loop, Model, Node, Value, traits_of
from hetero_async.plugin.sizes import (
    LARGEST_SIZE,
    Analysis,
    Dim,
    Fact,
    Site,
    Span,
    Unknown,
    all_of,
    at_most,
    data_positions,
    entering,
    highest,
    is_made_of_sizes,
    lowest,
    outline_of,
    parts_of,
    span_of,
    span_of_type,
    unknown,
    vector,
)

INT32 = Span(-(2**31), 2**31 - 1)
_FLOAT32 = Span(-(2**24), 2**24)
_USUAL = 4096
"""For placing nodes, the largest size of an open axis, and the largest factor in arithmetic on sizes."""
_LONGEST_FUSION = 8


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# OpenVINO's kernels, under ONNX's names and its own.
_CASTS = _names("Cast CastLike Convert ConvertLike")
_WRAPPING = _names("Abs Add CumSum Mul Multiply Neg Negative Sub Subtract")
_FUSED = (_WRAPPING - {"CumSum"}) | _names(
    "Clip Equal Greater GreaterEqual GreaterOrEqual Less LessEqual LessOrEqual Max Maximum Min Minimum NotEqual "
    "Select Where"
)
_EXACT = (_CASTS | _WRAPPING | _FUSED) | _names(
    "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Broadcast Compress Concat ConstantOfShape DepthToSpace "
    "DequantizeLinear Expand Flatten Gather GatherElements GatherND Identity NonZero Range Reshape Reverse "
    "ReverseSequence Roll Scatter ScatterElements ScatterElementsUpdate ScatterND ScatterNDUpdate ScatterUpdate "
    "Shape ShapeOf Sign Size Slice SliceScatter SpaceToDepth Split Squeeze StridedSlice Tile Transpose Trilu "
    "Unsqueeze VariadicSplit"
)
_NOT_FUSED_INTO = _names("ArgMax ArgMin Bucketize NonMaxSuppression SearchSorted TopK Unique")
_ACCUMULATORS = _names("ConvInteger MatMulInteger")


class _Limit(NamedTuple):
    value: Value
    fact: Fact
    span: Span
    allowed: Span
    is_data: bool = True


def integer_limits(site: Site) -> Iterator[Dim]:
    for _, _, span, allowed, _ in _limits(site):
        yield all_of([at_most(allowed.low, span.low), at_most(span.high, allowed.high)])


def inexact_nodes(model: Model) -> dict[Node, str]:
    """Each with the reason. Signed inputs are taken for ids and sizes, and unsigned ones for hashes."""
    refusals: dict[Node, str] = {}

    def visit(site: Site) -> None:
        for value, fact, span, allowed, is_data in _limits(site):
            is_sizing = (fact.entries is not None or allowed == INT32) and is_made_of_sizes(fact, _USUAL)
            if is_data and not is_sizing and not span.lies_within(allowed):
                refusals.setdefault(site.node, _reason(value, allowed))
        if site.node.op_type in ("Shape", "ShapeOf") and (sizes := site.outputs[0]).entries is not None:
            # A size that has been computed from data fits all the same, since its tensor does.
            sizes.entries = vector([unknown() if highest(dim) > LARGEST_SIZE else dim for dim in sizes.entries])
            sizes.known_span = None

    facts = {}
    for position, value in enumerate(model.inputs):
        fact = facts[value] = entering(value, position, outline_of(value), decides=False, largest=_USUAL)
        if fact.is_integer:
            whole = span_of_type(value.dtype)
            fact.known_span, fact.columns = _held(value.dtype) if whole.low else whole, None
    for _ in Analysis(visit=visit).walk(model.get_ordered_ops(), facts):
        pass
    return refusals


def _reason(value: Value, allowed: Span) -> str:
    if allowed == _FLOAT32:
        return f"would compute {value.dtype} in float32, which may round {value.name!r}"
    if allowed == span_of_type(value.dtype):
        return f"{value.name!r} may overflow {value.dtype}, and would not wrap"
    return f"would compute {value.dtype} in 32 bits, which {value.name!r} may exceed"


def _limits(site: Site) -> Iterator[_Limit]:
    node = site.node
    operands = [(i, value) for i, value in enumerate(node.inputs) if value and is_integer(value)]
    # An output that nothing reads, such as a pool's indices, may be wrong. A loop's may feed its next turn.
    results = [value for value in node.outputs if is_integer(value) and (value.readers or node.bodies)]
    if not (operands or results) or (traits_of(node).reads_shape and node.op_type != "Size"):
        return
    data = data_positions(node)
    is_exact = bool(node.bodies) or (_is_exact(node) and not _is_fused_into_float32(node, _LONGEST_FUSION))
    for position, value in operands:
        if not is_bound(node, position) and (position in data or site[position].constant is None):
            fact = site[position]
            yield from _ranges(node, value, fact, fact.span, is_exact or position not in data, position in data)
    for value in results:
        if node.op_type not in _ACCUMULATORS or any(is_integer(each.outputs[0]) for each in value.readers):
            fact = site.outputs[value.index]
            yield from _ranges(node, value, fact, _before_wrapping(site, value), is_exact, True)


def _ranges(node: Node, value: Value, fact: Fact, span: Span, is_exact: bool, is_data: bool) -> Iterator[_Limit]:
    if not (value.dtype == np.int32 and node.op_type in _WRAPPING | _CASTS):  # those wrap as others do
        yield _Limit(value, fact, span, _held(value.dtype), is_data)
    if not is_exact:
        yield _Limit(value, fact, span, _FLOAT32, is_data)


def _before_wrapping(site: Site, value: Value) -> Span:
    """A type narrower than 32 bits saturates, so what the arithmetic gives must fit it."""
    fact = site.outputs[value.index]
    if _held(value.dtype).high == INT32.high or traits_of(site.node).quantises or site.node.bodies:
        return fact.span
    for part in parts_of(site):
        if any(each.is_integer and each.dtype != bool for each in map(part.__getitem__, data_positions(part.node))):
            try:
                span = span_of(part, 0) or INT32
            except Unknown:
                span = INT32
            if part.outputs[0].dtype == value.dtype and not span.lies_within(_held(value.dtype)):
                return span
    return fact.span


def _is_exact(node: Node) -> bool:
    return node.op_type in _EXACT and node.attributes.get("reduction", "none") == "none"


def _is_fused_into_float32(node: Node, depth: int) -> bool:
    """An element-wise node may become part of the kernel before it."""
    sources = [value.node for value in node.inputs if value and is_integer(value) and value.node.inputs]
    return bool(depth and node.op_type in _FUSED) and any(
        _is_fused_into_float32(source, depth - 1)
        or not (_is_exact(source) or source.bodies or source.op_type in _NOT_FUSED_INTO)
        for source in sources
    )


def _held(dtype: DType | None) -> Span:
    """The values of a type that OpenVINO can hold."""
    whole = span_of_type(dtype)
    return Span(int(max(lowest(whole.low), lowest(INT32.low))), int(min(highest(whole.high), highest(INT32.high))))


def is_bound(node: Node, position: int) -> bool:
    """Whether all numbers past 32 bits mean the same here, as exporters' "to the end" does."""
    if node.op_type in ("Slice", "StridedSlice"):
        return position > 0
    return (
        position == 0
        if isinstance(node, Loop)
        else (node.op_type, position) in (("NonMaxSuppression", 2), ("Trilu", 1))
    )


def bound_inputs(model: Model) -> list[int]:
    """The positions of the wide inputs that some node reads as a bound. They are clipped, where they would wrap."""
    bounds = {v for node in model.get_ordered_ops() for i, v in enumerate(node.inputs) if is_bound(node, i)}
    return [position for position, value in enumerate(model.inputs) if value in bounds and value.dtype == np.int64]


def is_integer(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iu"
