"""Passes that recognise what exporters write out in parts. Each is offered the last op of its pattern."""

import math

import numpy as np

from hetero_async.plugin import Node, Value
from hetero_async.plugin.rewriting import (
    FUSED,
    Replacement,
    Rule,
    array_of,
    axes_of,
    either_way,
    fused,
    is_a,
    private,
    producer,
    rank_of,
    scalar_beside,
)


def _scalar(edge: Value, beside: Value) -> float | None:
    """Only a finite float."""
    array = scalar_beside(edge, beside)
    is_finite = array is not None and array.dtype.kind == "f" and np.isfinite(array).all()
    return float(array.item()) if array is not None and is_finite else None


def _with_scalar(op: Node | None) -> tuple[Value, float] | None:
    """The other operand and the number, where dividing counts as multiplying by the reciprocal."""
    for x, other in either_way(op):
        if op and (number := _scalar(other, x)):
            return x, 1 / number if is_a(op, "Div") else number
    return None


def _other_than(op: Node | None, number: float) -> Value | None:
    found = _with_scalar(op)
    return found[0] if found and math.isclose(found[1], number, rel_tol=2e-7) else None


def _whole_power(op: Node) -> Replacement:
    for x, other in either_way(op):
        if (array := scalar_beside(other, x)) is not None and array.item() in (2, 3):
            return fused("WholePower", [x], [op], FUSED, exponent=int(array.item()))
    return None


def _gelu(last: Node) -> Replacement:
    """x, 1/2 and 1 + erf(x / sqrt 2), multiplied in any order."""
    for inner, third in either_way(last):
        if not (first := private(inner, "Mul")):
            continue
        factors = [*filter(None, first.inputs), third]
        for factor in factors:
            add = private(factor, "Add")
            erf = private(_other_than(add, 1), "Erf")
            scaling = erf and private(erf.inputs[0], "Div", "Mul")
            x = _other_than(scaling, 0.5**0.5)
            if add and erf and scaling and x in factors and any(_scalar(each, x) == 0.5 for each in factors):
                return fused("Gelu", [x], [scaling, erf, add, first, last])
    return None


def _swish(last: Node) -> Replacement:
    for x, other in either_way(last):
        if (gate := private(other, "Sigmoid")) and gate.inputs[0] is x:
            return fused("Swish", [x], [gate, last])
    return None


def _trailing_mean(op: Node | None) -> int | None:
    """How many axes a mean is over, if they are the last ones and are kept."""
    if op is None or op.inputs[0] is None or not op.attributes.get("keepdims", 1):
        return None
    axes = sorted(axis if axis < 0 else axis - (rank_of(op.inputs[0]) or 0) for axis in axes_of(op))
    return len(axes) if axes and axes == list(range(-len(axes), 0)) else None


def _layer_norm(last: Node) -> Replacement:
    centred, deviation = last.inputs
    root = private(deviation, "Sqrt")
    add = root and private(root.inputs[0], "Add")
    variance, epsilon = _with_scalar(add) or (None, 0.0)
    second_mean = private(variance, "ReduceMean")
    square = second_mean and private(second_mean.inputs[0], "Mul", "WholePower")
    subtract = producer(centred, "Sub")
    if not (root and add and second_mean and square and subtract):
        return None
    x, mean = subtract.inputs[0], private(subtract.inputs[1], "ReduceMean")
    is_square = square.inputs * square.attributes.get("exponent", 1) == (centred, centred)
    count = _trailing_mean(mean)
    if not (mean and count and is_square and mean.inputs[0] is x and count == _trailing_mean(second_mean)):
        return None
    parts = [mean, subtract, square, second_mean, add, root, last]
    return fused("LayerNormalization", [x], parts, axis=-count, epsilon=epsilon)


def _layer_norm_weights(last: Node) -> Replacement:
    """The scale joins a LayerNormalization that has none, and the bias one that has only a scale."""
    for x, weight in either_way(last):
        norm = private(x, "LayerNormalization")
        is_next = norm and len(norm.outputs) == 1 and len(norm.inputs) == (1 if is_a(last, "Mul") else 2)
        if norm and is_next and array_of(weight) is not None and _spans(weight, x, norm.attributes.get("axis", -1)):
            return fused("LayerNormalization", [*norm.inputs, weight], [norm, last], **norm.attributes)
    return None


def _spans(weight: Value, x: Value, axis: int) -> bool:
    return x.type.shape is not None and weight.type.shape == x.type.shape[axis:]


def _softmax(last: Node) -> Replacement:
    """exp(s) / sum(exp(s)), or s - log(sum(exp(s))), where s is x less its maximum."""
    left, right = last.inputs
    log = private(right, "Log") if is_a(last, "Sub") else None
    total = private(log.inputs[0] if log else right, "ReduceSum")
    exp = total and producer(total.inputs[0], "Exp")
    shift = exp and producer(exp.inputs[0], "Sub")
    peak = shift and private(shift.inputs[1], "ReduceMax")
    if not (total and exp and shift and peak and peak.inputs[0] is shift.inputs[0]):
        return None
    if (is_a(last, "Sub") and not log) or left is not (shift if log else exp).outputs[0]:
        return None
    if (
        len(axes_of(peak)) != 1
        or axes_of(peak) != axes_of(total)
        or not all(op.attributes.get("keepdims", 1) for op in (peak, total))
    ):
        return None
    parts = [part for part in (peak, shift, exp, total, log, last) if part]
    return fused("LogSoftmax" if log else "Softmax", peak.inputs[:1], parts, axis=axes_of(peak)[0])


def _attention(last: Node) -> Replacement:
    softmax = private(last.inputs[0], "Softmax")
    scores = softmax and softmax.inputs[0]
    if not (softmax and scores):
        return None
    if softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1) not in (-1, (rank_of(scores) or 0) - 1):
        return None
    add = private(scores, "Add")
    for scaled, mask in either_way(add) if add else [(scores, None)]:
        scaling = private(scaled, "Div", "Mul")
        raw, scale = _with_scalar(scaling) or (scaled, 1.0)
        if product := private(raw, "MatMul"):
            parts = [part for part in (product, scaling, add, softmax, last) if part]
            return fused("ScaledAttention", [*product.inputs, last.inputs[1], mask], parts, FUSED, scale=scale)
    return None


_BY_LAST_OP: dict[str, list[Rule]] = {
    "Add": [_layer_norm_weights],
    "Div": [_layer_norm, _softmax],
    "MatMul": [_attention],
    "Mul": [_gelu, _swish, _layer_norm_weights],
    "Pow": [_whole_power],
    "Sub": [_softmax],
}


def recognise(op: Node) -> Replacement:
    for pattern in () if op.domain or op.attributes else _BY_LAST_OP.get(op.op_type, ()):
        if found := pattern(op):
            return found
    return None
