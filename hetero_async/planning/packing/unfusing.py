"""Taking the product with weights out of an operator that also looks along the length."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...graph.build.nodes import constant, main_opset, make
from ...graph.infer.nodes import infer_node
from ...graph.model import Model
from ...graph.node import Constant, Node, Value
from ...graph.sizes.expressions import Dim, equal, is_known
from ...graph.sizes.facts import Fact
from ...graph.transform.lowering import substituted
from ...graph.transform.matching import operand
from .sizes import Hint, follow_sizes

_ATTENTION = "com.microsoft::Attention"
_PASSED_ON = ("num_heads", "scale", "mask_filter_value", "unidirectional")


def unfused(model: Model, hints: Sequence[Hint]) -> tuple[Model, list[Dim]]:
    """The model itself if it has no such operator, and the conditions under which it means the same."""
    if not any(node.qualified_type == _ATTENTION for node in model.get_ordered_ops()):
        return model, []
    opset, (facts, conditions) = main_opset(model), follow_sizes(model, hints)

    def in_parts(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        x, weights, bias, mask, _, added = [*inputs, *[None] * 6][:6]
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

    plain = {
        node: needed
        for node in model.get_ordered_ops()
        if node.qualified_type == _ATTENTION and (needed := _conditions(node, facts)) is not None
    }
    conditions += (condition for needed in plain.values() for condition in needed)
    return substituted(model, lambda node: in_parts if node in plain else None), conditions


def _conditions(node: Node, facts: Mapping[Value, Fact]) -> list[Dim] | None:
    """Under which MultiHeadAttention says the same. Its mask has the input's own sizes. None if it cannot."""
    x, weights, _, mask, past, _ = (operand(node, index) for index in range(6))
    is_single = len(node.outputs) == 1 and past is None and not node.attributes.get("do_rotary")
    if not (is_single and x and weights and isinstance(weights.node, Constant)):
        return None
    if mask is None:
        return []
    own, given = facts[x].dims or (), facts[mask].dims or ()
    if len(own) != 3 or not 1 <= len(given) <= 3 or not all(map(is_known, (*own, *given))):
        return None
    pairs = list(zip(given, (own[0], own[1], own[1]), strict=False))
    names = {each.shape[0] for each in (x, mask) if each.shape and isinstance(each.shape[0], str)}
    may_differ = len(names) > 1 or any(isinstance(a, int) != isinstance(b, int) for a, b in pairs)
    return None if may_differ and any(a != b for a, b in pairs) else [equal(*pair) for pair in pairs]
