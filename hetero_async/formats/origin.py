"""Which format a model's nodes came from."""

from ..graph.model import Model

ONNX_DEVICE_ORDER = "onnx_device_order"
"""In a model's `rt_info`, it asks for the default devices of an ONNX file, wherever the nodes came from."""


def is_ir(model: Model) -> bool:
    """By its layers, so that it still holds for a model built from one that was read."""
    if model.rt_info.get(ONNX_DEVICE_ORDER):
        return False
    return any(node.domain == "openvino" for node in model.all_nodes())
