"""Matrix products and attention."""

import math

from ..build.nodes import constant
from ..node import Value, constant_of
from .table import lowers
from .terms import (
    BOOL,
    I32,
    U8,
    cast,
    dim,
    dims,
    dtype,
    lowest,
    move_axis,
    op,
    part,
    positions,
    rank,
    shape,
    sizes,
    unsqueeze,
    unwidened,
)


@lowers("MatMul")
def mat_mul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    if (transpose_a or transpose_b) and (rank(a) == 1) != (rank(b) == 1):
        # Swapping does the transposing. ONNX Runtime fuses a Transpose wrongly where the other side is a vector.
        return op("MatMul", b, a) if (transpose_b if rank(a) == 1 else transpose_a) else op("MatMul", a, b)
    if (transpose_a or transpose_b) and rank(a) == rank(b) == 2 and dtype(a).kind == "f":
        return op("Gemm", a, b, transA=transpose_a, transB=transpose_b)
    if dtype(a) == I32 and (left := _as_bytes(a)) and (right := _as_bytes(b)) and min(rank(a), rank(b)) > 1:
        (a, a_zero), (b, b_zero) = left, right
        return op(
            "MatMulInteger",
            _transposed(a) if transpose_a else a,
            _transposed(b) if transpose_b else b,
            a_zero,
            b_zero,
        )
    return op("MatMul", _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b)


def _as_bytes(x: Value) -> tuple[Value, Value | None] | None:
    """The bytes and zero point that an int32 operand was made from, as it is in a dynamically quantised model.

    They are unsigned: on processors without VNNI, ONNX Runtime's product of mixed bytes saturates.
    """
    if (weights := constant_of(unwidened(x))) is not None:
        zero = -int(weights.min(initial=0))
        fits = zero + int(weights.max(initial=0)) <= 255
        return (constant(weights.astype(I32) + zero, U8), constant(zero, U8)) if fits else None
    terms = [unwidened(term) for term in (filter(None, x.node.inputs) if x.node.qualified_type == "Sub" else [x])]
    if any(dtype(term) != U8 for term in terms) or any(term.shape != () for term in terms[1:]):
        return None
    return terms[0], terms[1] if terms[1:] else None


def _transposed(x: Value) -> Value:
    return move_axis(x, -1, -2) if rank(x) > 1 else x


@lowers("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return op("Einsum", *operands, equation=equation)


@lowers("ScaledDotProductAttention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: Value | None = None,
    sink: Value | None = None,
    *,
    causal: bool = False,
) -> Value:
    element = dtype(query)
    if scale is None and isinstance(width := shape(query)[-1], int):
        scale = constant(1 / math.sqrt(width), element)
    elif scale is None:
        scale = op("Reciprocal", op("Sqrt", cast(dim(query, -1), element)))
    scores = op("Mul", op("MatMul", query, _transposed(key)), scale)
    if causal:
        mask = op("GreaterOrEqual", unsqueeze(positions(dim(query, -2)), [1]), positions(dim(key, -2)))
    if mask is None or mask.shape == ():
        return _mixed(scores, value, sink)
    if dtype(mask) != BOOL:
        return _mixed(op("Add", scores, mask), value, sink)
    penalty = op("Where", mask, constant(0, element), constant(lowest(element), element))
    y = _mixed(op("Add", scores, penalty), value, sink)
    # A query that may see nothing gets zeros, as in PyTorch and ONNX. OpenVINO gives NaN.
    return y if causal else op("Mul", y, op("ReduceMax", cast(mask, element), [-1]))


def _mixed(scores: Value, value: Value, sink: Value | None) -> Value:
    if sink is None:
        return op("MatMul", op("Softmax", scores, axis=-1), value)
    scores = op("Concat", scores, op("Expand", sink, sizes(dims(scores, 0, -1), 1)), axis=-1)
    return op("MatMul", part(op("Softmax", scores, axis=-1), -1, 0, -1), value)
