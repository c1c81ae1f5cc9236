"""Passes that move a convolution's neighbours into its weights and attributes."""

from typing import NamedTuple

import numpy as np

from hetero_async.plugin import Array

from .graph import FUSED, Edge, Op, fused
from .patterns import either_way, private


class _Affine(NamedTuple):
    """`x * scale + shift`, with one number for each channel or one for all."""

    x: Edge
    scale: Array
    shift: Array


def _is_weight(array: Array | None) -> bool:
    return array is not None and array.dtype in (np.float32, np.float64)


def _batch_norm(op: Op) -> _Affine | None:
    x, weights = op.inputs[0], [array for index in range(1, 5) if (array := op.constant(index)) is not None]
    if x is None or len(op.outputs) > 1 or op.attributes.get("training_mode") or len(weights) < 4:
        return None
    if not all(_is_weight(array) and array.shape == (weights[0].size,) for array in weights):
        return None
    scale, bias, mean, variance = (array.astype(np.float64) for array in weights)
    factor = scale / np.sqrt(variance + op.attributes.get("epsilon", 1e-5))
    return _Affine(x, factor, bias - mean * factor)


def _arithmetic(op: Op) -> _Affine | None:
    for x, other in either_way(op):
        array, rank = other.constant, x.rank or 0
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


def fold_affine(op: Op) -> list[Op] | None:
    """Batch norms, and constant arithmetic per channel, go into the Conv or the batch norm before them."""
    is_norm = op.is_a("BatchNormalization")
    if not is_norm and not (op.is_a("Add", "Div", "Mul", "Sub") and not op.attributes):
        return None
    if not is_norm and not any(private(edge, "ChannelAffine", "Conv") for edge in op.inputs):
        return None
    with np.errstate(all="ignore"):
        affine = _batch_norm(op) if is_norm else _arithmetic(op)
    if affine is None or not (np.isfinite(affine.scale).all() and np.isfinite(affine.shift).all()):
        return None
    if (before := private(affine.x, "ChannelAffine", "Conv")) and (merged := _merged(before, op, affine)):
        return [merged]
    if not is_norm or (weight := op.constant(1)) is None:
        return None
    scale, shift = (Edge.of(array.astype(weight.dtype), op.name) for array in affine[1:])
    return [fused("ChannelAffine", [affine.x, scale, shift], [op], FUSED)]


def _merged(before: Op, op: Op, affine: _Affine) -> Op | None:
    """Both a Conv and a ChannelAffine take a weight whose first axis is the channel, and then a bias."""
    weight, bias = before.constant(1), before.constant(2)
    if weight is None or not _is_weight(weight) or (bias is None and before.input(2)):
        return None
    if not {affine.scale.size, affine.shift.size} <= {1, len(weight)}:
        return None
    shift = (np.zeros(len(weight)) if bias is None else bias) * affine.scale + affine.shift
    inputs = [*before.inputs[:2], Edge.of(shift.astype(weight.dtype), f"{before.name}/bias")]
    if (affine.scale != 1).any():
        factors = affine.scale.astype(weight.dtype).reshape(-1, *[1] * (weight.ndim - 1))
        inputs[1] = Edge.of(weight * factors, f"{before.name}/weight")
    return fused(before.op_type, inputs, [before, op], before.domain, **before.attributes)


def fold_padding(conv: Op) -> list[Op] | None:
    """Zeros padded around the spatial axes become the Conv's own pads."""
    pad = private(conv.inputs[0], "Pad") if conv.is_a("Conv") else None
    if pad is None or pad.input(3) or pad.attributes.get("mode", "constant") != "constant":
        return None
    amounts = pad.attributes.get("pads", pad.constant(1))
    value = pad.constant(2) if pad.input(2) else pad.attributes.get("value", 0)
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
    merged = fused("Conv", [pad.inputs[0], *conv.inputs[1:]], [pad, conv])
    merged.name, merged.attributes = conv.name, conv.attributes | {"pads": pads, "auto_pad": "NOTSET"}
    return [merged]
