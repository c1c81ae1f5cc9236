"""Taking the product with weights out of an operator that also looks along the length."""

from collections.abc import Sequence

import numpy as np

from ...graph.build import constant, make
from ...graph.inference import infer_node
from ...graph.lowering import Substitute, substituted
from ...graph.model import Model
from ...graph.node import Constant, Node, Value
from ...graph.opsets import main_opset

_PASSED_ON = ("num_heads", "scale", "mask_filter_value", "unidirectional")


def unfused(model: Model) -> Model:
    """The model itself if it has no such operator."""
    opset = main_opset(model)

    def in_parts(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        x, weights, bias, mask, _, added = _first_six(inputs)
        assert weights and weights.shape
        widths = node.attributes.get("qkv_hidden_sizes") or [weights.get_shape()[1] // 3] * 3
        product = make("MatMul", x, weights, opset=opset)
        ends, last = np.cumsum([0, *widths]), constant([2])
        parts = [
            make("Slice", product, constant(ends[i : i + 1]), constant(ends[i + 1 : i + 2]), last, opset=opset)
            for i in range(3)
        ]
        attributes = {name: node.attributes[name] for name in _PASSED_ON if name in node.attributes}
        attention = Node("MultiHeadAttention", [*parts, bias, mask, added], attributes, domain=node.domain, opset=1)
        infer_node(attention, strict=False)
        return attention.outputs

    def substitute_for(node: Node) -> Substitute | None:
        return in_parts if node.qualified_type == "com.microsoft::Attention" and _is_plain(node) else None

    return substituted(model, substitute_for)


def _first_six(inputs: Sequence[Value | None]) -> list[Value | None]:
    return [inputs[position] if position < len(inputs) else None for position in range(6)]


def _is_plain(node: Node) -> bool:
    """Whether MultiHeadAttention can say the same."""
    _, weights, _, mask, past, _ = _first_six(node.inputs)
    has_usual_mask = mask is None or (mask.shape is not None and len(mask.shape) <= 3)
    is_single = len(node.outputs) == 1 and past is None and not node.attributes.get("do_rotary")
    return is_single and has_usual_mask and weights is not None and isinstance(weights.node, Constant)
