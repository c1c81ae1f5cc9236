"""Changes to OpenVINO's own graph that steer it round its faults, whether the graph came from ONNX or from IR."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .binding import ov
from .recurrence import within_lengths
from .remainders import exact_remainder

ops: Any = ov.opset13

_SERIES_BELOW = -4.0
_HALVES = {"f16": (10, 2.0**-14, 65504.0), "bf16": (7, 2.0**-100, 2.0**128 - 2.0**120)}
"""The bits after the point, the size below which the steps stay the same, and the largest number."""


def all_ops(model: Any) -> Iterator[Any]:
    for node in model.get_ops():
        yield node
        if node.get_type_name() == "If":
            yield from (inner for index in (0, 1) for inner in all_ops(node.get_function(index)))
        elif node.get_type_name() in ("Loop", "TensorIterator"):
            yield from all_ops(node.get_function())


def mend(converted: Any, *, is_onnx: bool) -> None:
    for node in list(all_ops(converted)):
        kind = node.get_type_name()
        if kind in _MENDS:
            readers = [output.get_target_inputs() for output in node.outputs()]
            for ports, replacement in zip(readers, _MENDS[kind](node) or (), strict=False):
                for port in ports:
                    port.replace_source_output(replacement.output(0))
        elif is_onnx and kind == "TopK" and node.get_attributes()["sort"] == "value":
            node.set_attribute("stable", True)  # ONNX's puts the first of equal elements first


def copy_results(converted: Any) -> None:
    """Gives each output memory of its own, by a detour that OpenVINO does not see through."""
    first, last, step = (np.array([number], np.int64) for number in (0, -1, 1))
    for result in converted.get_results():
        value = result.input_value(0)
        spare = ops.convert(ops.constant([0], np.float32), value.get_element_type())
        longer = ops.concat([ops.reshape(value, last, False), spare], 0)
        copy = ops.reshape(ops.slice(longer, first, last, step), ops.shape_of(value), False)
        result.input(0).replace_source_output(copy.output(0))


def _like(number: float, value: Any) -> Any:
    return ops.constant(number, value.get_element_type())


def _reduced_as_floats(node: Any) -> Sequence[Any] | None:
    """An integer reduction of a middle axis, fused with the arithmetic after it, leaves most of its output zero.

    The kernel computes in float32 either way, so nothing more is rounded.
    """
    data = node.input_value(0)
    element_type, rank = data.get_element_type(), data.get_partial_shape().rank
    if not element_type.is_integral_number() or (rank.is_static and rank.get_length() < 3):
        return None
    node.input(0).replace_source_output(ops.convert(data, "f32").output(0))
    node.validate_and_infer_types()
    return [ops.convert(node.output(0), element_type)]


def _stop_at_start(node: Any) -> None:
    """A range whose step leads away from its end is empty. OpenVINO gives as many items as lie between the ends."""
    start, stop, step = node.input_values()
    if start.get_element_type() != stop.get_element_type():
        start, stop = (ops.convert(end, node.get_output_element_type(0)) for end in (start, stop))
    higher, lower = ops.maximum(start, stop), ops.minimum(start, stop)
    if step.node.get_type_name() == "Constant":
        stop = higher if step.node.data.item() > 0 else lower
    else:
        stop = ops.select(ops.greater(step, _like(0, step)), higher, lower)
    node.input(1).replace_source_output(stop.output(0))


def _compared_with_infinity(node: Any) -> Sequence[Any] | None:
    """Fused with the arithmetic before it, IsInf finds nothing."""
    x, wanted = ops.convert(node.input_value(0), "f32"), node.get_attributes()
    if wanted["detect_positive"] and wanted["detect_negative"]:
        return [ops.equal(ops.abs(x), np.float32(np.inf))]
    if wanted["detect_positive"] or wanted["detect_negative"]:
        return [ops.equal(x, np.float32(np.inf if wanted["detect_positive"] else -np.inf))]
    return None


def _below_infinity(node: Any) -> Sequence[Any]:
    """IsFinite goes wrong as IsInf does."""
    return [ops.less(ops.abs(ops.convert(node.input_value(0), "f32")), np.float32(np.inf))]


def _positive_softplus(node: Any) -> Sequence[Any] | None:
    """Its error is 2e-6, so small results are noise and may be negative. A series takes over there."""
    if all(port.get_node().get_type_name() == "Tanh" for port in node.output(0).get_target_inputs()):
        return None  # it becomes Mish, which has a kernel of its own
    x = node.input_value(0)
    power = ops.exp(x)
    tail = ops.multiply(power, ops.subtract(_like(1 / 2, x), ops.multiply(power, _like(1 / 3, x))))
    series = ops.multiply(power, ops.subtract(_like(1, x), tail))
    return [ops.select(ops.less(x, _like(_SERIES_BELOW, x)), series, node.output(0))]


def _zeros_for_flat_boxes(node: Any) -> Sequence[Any] | None:
    """A box with no area has no samples. OpenVINO divides by their number."""
    given, boxes = node.get_attributes(), node.input_value(1)
    if given["sampling_ratio"] or given.get("aligned_mode", "asymmetric") == "asymmetric":
        return None
    starts, ends = (ops.gather(boxes, np.array(columns, np.int64), 1) for columns in ([0, 1], [2, 3]))
    has_area = ops.reduce_logical_and(ops.less(starts, ends), np.array([1], np.int64))
    return [
        ops.select(ops.unsqueeze(has_area, np.array([1, 2, 3], np.int64)), node.output(0), _like(0, node.output(0)))
    ]


def _gathered_without_batch(node: Any) -> Sequence[Any] | None:
    """A Gather within each row may end the process if the batch is fixed at one row."""
    data, indices, axis = node.input_values()
    shape, count = indices.get_partial_shape(), node.get_attributes().get("batch_dims", 0)
    if not count or shape.rank.is_dynamic:
        return None
    batch_axes = list(range(count if count > 0 else count + len(shape)))
    if not batch_axes or any(shape[each].is_dynamic or shape[each].get_length() != 1 for each in batch_axes):
        return None
    return [ops.gather(data, ops.squeeze(indices, np.array(batch_axes, np.int64)), axis)]


def _rounded_to_halves(node: Any) -> None:
    """Computing in float32, OpenVINO drops a conversion to 16 bits that is undone at once."""
    x, target = node.input_value(0), _HALVES.get(node.get_output_element_type(0).get_type_name())
    is_undone = any(port.get_node().get_type_name() == "Convert" for port in node.output(0).get_target_inputs())
    if target is None or x.get_element_type() != ov.Type.f32 or not is_undone:
        return
    bits, least, largest = target
    size = ops.maximum(ops.abs(x), _like(least, x))
    exponent = ops.floor(ops.divide(ops.log(size), _like(math.log(2), x)))
    step = ops.power(_like(2, x), ops.subtract(exponent, _like(bits, x)))
    rounded = ops.multiply(ops.round(ops.divide(x, step), "half_to_even"), step)
    infinity = ops.select(ops.less(x, _like(0, x)), _like(-math.inf, x), _like(math.inf, x))
    is_too_large = ops.greater(ops.abs(rounded), _like(largest, x))
    node.input(0).replace_source_output(ops.select(is_too_large, infinity, rounded).output(0))


_MENDS: dict[str, Callable[[Any], Sequence[Any] | None]] = {
    "Convert": _rounded_to_halves,
    "Gather": _gathered_without_batch,
    "IsFinite": _below_infinity,
    "IsInf": _compared_with_infinity,
    "Range": _stop_at_start,
    "ROIAlign": _zeros_for_flat_boxes,
    "SoftPlus": _positive_softplus,
    **dict.fromkeys(("FloorMod", "Mod"), exact_remainder),
    **dict.fromkeys(("GRUSequence", "LSTMSequence", "RNNSequence"), within_lengths),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ReduceSum"), _reduced_as_floats),
}
"""Each returns the nodes that take the place of its node's outputs, or None to keep those."""
