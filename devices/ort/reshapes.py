"""The optimiser writes 0 and -1 for the sizes that a Reshape computes. Together they fail on an empty tensor."""

from collections.abc import Sequence

from hetero_async.plugin import Node, Value, constant_of, make

from ..runtimes.rules import Inputs


def may_become_ambiguous(reshape: Node) -> bool:
    if len(reshape.inputs) < 2 or reshape.attributes.get("allowzero"):
        return False
    data, target = filter(None, reshape.inputs)
    if target.node.op_type != "Concat":
        return False
    parts = [(part, constant_of(part)) for part in filter(None, target.node.inputs)]
    if any(fixed is not None and -1 in fixed for _, fixed in parts):
        return False
    is_copy = [
        _is_size_of(part, data, axis) if fixed is None else True
        for axis, (part, fixed) in enumerate(parts)
        if fixed is None or 0 in fixed
    ]
    return len(is_copy) > 1 and not all(is_copy)


def _is_size_of(part: Value, data: Value, axis: int) -> bool:
    match part.node:
        case Node(
            op_type="Unsqueeze", inputs=[Value(node=Node(op_type="Gather", inputs=[Value() as shape, index])), *_]
        ):
            is_own = shape.node.op_type == "Shape" and shape.node.inputs[0] is data and not shape.node.attributes
            return is_own and (fixed := constant_of(index)) is not None and fixed.tolist() == axis
    return False


def with_hidden_sizes(node: Node, inputs: Inputs) -> Sequence[Value]:
    """Two negations hide from the optimiser how the sizes were put together."""
    data, target = inputs
    return node.copy([data, make("Neg", make("Neg", target, opset=node.opset), opset=node.opset)]).outputs
