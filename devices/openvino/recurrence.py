"""Recurrent layers that honour their sequences' lengths, which OpenVINO ignores once any size is dynamic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .binding import ov

ops: Any = ov.opset13

_SATURATING = 1e9
_KEEP_VALUES = ("Broadcast", "Convert", "Reshape", "Squeeze", "Tile", "Unsqueeze")


def within_lengths(node: Any) -> Sequence[Any] | None:
    """Runs each direction forwards over whole sequences, and picks what lies within the lengths."""
    x, *states, lengths, w, r, bias = node.input_values()
    if all(value.get_partial_shape().is_static for value in node.input_values()) or _are_whole(lengths, x):
        return None
    given = node.get_attributes()
    if len(states) == 2 and (given["clip"] or given["activations"][0] != "sigmoid"):
        return None  # its gates cannot be shut, so it is declined if it has lengths
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[given["direction"]]
    lengths, parts = ops.convert(lengths, "i32"), []
    for index, is_backward in enumerate(backwards):
        own_states = [ops.gather(state, np.array([index], np.int64), 1) for state in states]
        weights = [ops.gather(each, np.array([index], np.int64), 0) for each in (w, r, bias)]
        y, *final = _forwards(node, _reversed(x, lengths, 1) if is_backward else x, own_states, lengths, weights)
        parts.append([_reversed(y, lengths, 2) if is_backward else y, *final])
    return [ops.concat(list(directions), 1) for directions in zip(*parts, strict=True)]


def _reversed(value: Any, lengths: Any, axis: int) -> Any:
    return ops.reverse_sequence(value, ops.maximum(lengths, np.int32(1)), 0, axis)


def _forwards(node: Any, x: Any, states: list[Any], lengths: Any, weights: list[Any]) -> list[Any]:
    element_type, (w, r, bias) = node.get_output_element_type(0), weights
    zero, shape = ops.constant(0, element_type), ops.shape_of(x, "i32")
    count = ops.gather(shape, 1, 0)
    steps = ops.unsqueeze(ops.range(np.int32(0), count, np.int32(1), "i32"), np.array([1], np.int64))
    is_within = ops.less(
        steps, ops.unsqueeze(lengths, np.array([1, 2], np.int64))
    )  # by row and step, then an axis of 1
    x = ops.select(is_within, x, zero)
    given = node.get_attributes()
    if len(states) == 2:
        # No output shows the cell state at each step. One more feature, set past the end, holds it still.
        gates = np.repeat([_SATURATING, -_SATURATING, 0, 0], given["hidden_size"]).reshape(1, -1, 1)
        if element_type == ov.Type.f16:
            gates = gates.clip(-6e4, 6e4)
        w = ops.concat([w, ops.convert(ops.constant(gates, np.float32), element_type)], 2)
        x = ops.concat([x, ops.convert(ops.logical_not(is_within), element_type)], 2)
    whole = ops.broadcast(count, ops.gather(shape, np.array([0], np.int64), 0))
    build = {"GRUSequence": ops.gru_sequence, "LSTMSequence": ops.lstm_sequence, "RNNSequence": ops.rnn_sequence}
    layer = build[node.get_type_name()](x, *states, whole, w, r, bias, **given | {"direction": "forward"})
    y = ops.select(ops.unsqueeze(is_within, np.array([1], np.int64)), layer.output(0), zero)
    is_last = ops.equal(ops.add(steps, np.int32(1)), ops.unsqueeze(lengths, np.array([1, 2, 3], np.int64)))
    last = ops.reduce_sum(ops.select(is_last, y, zero), np.array([2], np.int64))
    has_steps = ops.unsqueeze(ops.less(np.int32(0), lengths), np.array([1, 2], np.int64))
    return [y, last, *(ops.select(has_steps, cell, zero) for cell in layer.outputs()[2:])]


def _are_whole(lengths: Any, x: Any) -> bool:
    """Whether they are copies of the length of `x`, as converters write where a model gives none."""
    source = lengths.node
    while source.get_type_name() in _KEEP_VALUES:
        source = source.input_value(0).node
    if source.get_type_name() == "Constant":
        steps = x.get_partial_shape()[1]
        return bool(steps.is_static and (source.data == steps.get_length()).all())
    if source.get_type_name() != "Gather":
        return False
    shape, index = source.input_value(0).node, _integers(source.input_value(1))
    if shape.get_type_name() == "Convert":
        shape = shape.input_value(0).node
    if shape.get_type_name() != "ShapeOf" or len(index) != 1:
        return False
    return _origin(shape.input_value(0), index[0]) == _origin(x, 1)


def _origin(value: Any, axis: int) -> tuple[Any, int]:
    """The earliest tensor and axis that this axis has its length from, through a stack of recurrent layers."""
    node, kind = value.node, value.node.get_type_name()
    if kind == "Transpose" and (order := _integers(node.input_value(1))):
        return _origin(node.input_value(0), order[axis])
    if kind == "Reshape" and node.get_attributes()["special_zero"] and axis >= 0:
        is_copied = _integers(node.input_value(1))[axis : axis + 1] == [0]
        return _origin(node.input_value(0), axis) if is_copied else (value, axis)
    if kind in ("GRUSequence", "LSTMSequence", "RNNSequence") and (value.get_index(), axis) == (0, 2):
        return _origin(node.input_value(0), 1)
    return value, axis


def _integers(value: Any) -> list[int]:
    """Empty unless it is a constant."""
    return list(value.node.data.ravel().tolist()) if value.node.get_type_name() == "Constant" else []
