"""Passes that move a convolution's neighbours into its weights and attributes."""

from typing import NamedTuple

import numpy as np

from hetero_async.plugin import Array, Node, Value
from hetero_async.plugin.rewriting import (
    FUSED,
    Replacement,
    array_at,
    array_of,
    either_way,
    fixed,
    fused,
    in_place_of,
    is_a,
    operand,
    private,
    rank_of,
)


class _Affine(NamedTuple):
    """`x * scale + shift`, with one number for each channel or one for all."""

    x: Value
    scale: Array
    shift: Array


def _is_weight(array: Array | None) -> bool:
    return array is not None and array.dtype in (np.float32, np.float64)


def _batch_norm(op: Node) -> _Affine | None:
    x, weights = op.inputs[0], [array for index in range(1, 5) if (array := array_at(op, index)) is not None]
    if x is None or len(op.outputs) > 1 or op.attributes.get("training_mode") or len(weights) < 4:
        return None
    if not all(_is_weight(array) and array.shape == (weights[0].size,) for array in weights):
        return None
    scale, bias, mean, variance = (array.astype(np.float64) for array in weights)
    factor = scale / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
    return _Affine(x, factor, bias - mean * factor)


def _arithmetic(op: Node) -> _Affine | None:
    for x, other in either_way(op):
        array, rank = array_of(other), rank_of(x) or 0
        if array is None or not _is_weight(array) or array.ndim > rank or rank < 2:
            continue
        if array.size in (1, ((1,) * (rank - array.ndim) + array.shape)[1]):
            numbers, one, zero = array.astype(np.float64).reshape(-1), np.ones(1), np.zeros(1)
            forms = {
                "Add": (one, numbers),
                "Sub": (one, -numbers),
                "Mul": (numbers, zero),
                "Div": (1 / numbers, zero),
            }
            return _Affine(x, *forms[op.op_type])
    return None


def fold_affine(op: Node) -> Replacement:
    """Batch norms, and constant arithmetic per channel, go into the Conv or the batch norm before them."""
    is_norm = is_a(op, "BatchNormalization")
    if not is_norm and not (is_a(op, "Add", "Div", "Mul", "Sub") and not op.attributes):
        return None
    if not is_norm and not any(private(edge, "ChannelAffine", "Conv") for edge in op.inputs):
        return None
    with np.errstate(all="ignore"):
        affine = _batch_norm(op) if is_norm else _arithmetic(op)
    if affine is None or not (np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all()):
        return None
    if (before := private(affine.x, "ChannelAffine", "Conv")) and (merged := _merged(before, op, affine)):
        return merged
    if not is_norm or (weight := array_at(op, 1)) is None:
        return None
    scale, shift = (fixed(array.astype(weight.dtype), op.name) for array in affine[1:])
    return fused("ChannelAffine", [affine.x, scale, shift], [op], FUSED)


def _merged(before: Node, op: Node, affine: _Affine) -> Replacement:
    """Both a Conv and a ChannelAffine take a weight whose first axis is the channel, and then a bias."""
    weight, bias = array_at(before, 1), array_at(before, 2)
    if weight is None or not _is_weight(weight) or (bias is None and operand(before, 2)):
        return None
    if not {affine.scale.size, affine.shift.size} <= {1, len(weight)}:
        return None
    shift = (np.zeros(len(weight)) if bias is None else bias) * affine.scale + affine.shift
    inputs = [*before.inputs[:2], fixed(shift.astype(weight.dtype), f"{before.name}/bias")]
    if (affine.scale != 1).any():
        factors = affine.scale.astype(weight.dtype).reshape(-1, *[1] * (weight.ndim - 1))
        inputs[1] = fixed(weight * factors, f"{before.name}/weight")
    return fused(before.op_type, inputs, [before, op], before.domain, **before.attributes)


def fold_padding(conv: Node) -> Replacement:
    """Zeros padded around the spatial axes become the Conv's own pads."""
    pad = private(conv.inputs[0], "Pad") if is_a(conv, "Conv") else None
    if pad is None or operand(pad, 3) or pad.attributes.get("mode", "constant") != "constant":
        return None
    amounts = pad.attributes.get("pads", array_at(pad, 1))
    value = array_at(pad, 2) if operand(pad, 2) else pad.attributes.get("value", 0)
    if (
        amounts is None
        or value is None
        or np.any(value)
        or conv.attributes.get("auto_pad", "NOTSET").startswith("SAME")
    ):
        return None
    sides = np.reshape(amounts, (2, -1))
    own = conv.attributes.get("pads") if conv.attributes.get("auto_pad") != "VALID" else None
    if sides[:, :2].any() or (sides < 0).any() or (own and len(own) != sides[:, 2:].size):
        return None
    pads = tuple((sides[:, 2:].reshape(-1) + (own or 0)).tolist())
    attributes = conv.attributes | {"pads": pads, "auto_pad": "NOTSET"}
    return in_place_of(Node("Conv", [pad.inputs[0], *conv.inputs[1:]], attributes, name=conv.name), [pad, conv])
