"""Changes to OpenVINO's own graph that steer it round its faults."""

from collections.abc import Iterator
from typing import Any

from hetero_async.graph.model import Model

from .binding import ov

_REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceSum")


def all_ops(model: Any) -> Iterator[Any]:
    for node in model.get_ops():
        yield node
        if node.get_type_name() == "If":
            yield from (inner for index in (0, 1) for inner in all_ops(node.get_function(index)))
        elif node.get_type_name() in ("Loop", "TensorIterator"):
            yield from all_ops(node.get_function())


def mend(converted: Any, model: Model, *, is_onnx: bool) -> None:
    if {node.op_type for node in model.all_nodes()}.isdisjoint(("TopK", *_REDUCTIONS)):
        return
    for node in list(all_ops(converted)):
        if node.get_type_name() in _REDUCTIONS:
            _reduce_as_floats(node)
        elif is_onnx and node.get_type_name() == "TopK" and node.get_attributes()["sort"] == "value":
            node.set_attribute("stable", True)  # ONNX's puts the first of equal elements first


def _reduce_as_floats(node: Any) -> None:
    """An integer reduction of a middle axis, fused with the arithmetic after it, leaves most of its output zero.

    The kernel computes in float32 either way, so nothing more is rounded.
    """
    data, result = node.input_value(0), node.output(0)
    element_type, rank = data.get_element_type(), data.get_partial_shape().rank
    if not element_type.is_integral_number() or (rank.is_static and rank.get_length() < 3):
        return
    readers = result.get_target_inputs()
    node.input(0).replace_source_output(ov.opset13.convert(data, "f32").output(0))
    node.validate_and_infer_types()
    restored = ov.opset13.convert(result, element_type).output(0)
    for reader in readers:
        reader.replace_source_output(restored)
