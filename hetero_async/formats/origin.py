"""Which format a model's nodes came from."""

from ..graph.model import Model


def is_ir(model: Model) -> bool:
    """By its layers, so that it still holds for a model built from one that was read."""
    return any(node.domain == "openvino" for node in model.all_nodes())
