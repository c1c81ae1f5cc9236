"""A rule that removes nodes which change nothing."""

from hetero_async.plugin import Node, dtype_code
from hetero_async.plugin.rewriting import Replacement, array_at, operand


def drop_identity(op: Node) -> Replacement:
    x = operand(op, 0)
    if x is None or op.domain:
        return None
    match op.op_type:
        case "Dropout":
            training = array_at(op, 2)
            is_off = operand(op, 2) is None or (training is not None and not training.any())
            is_identity = is_off and not any(mask.readers for mask in op.outputs[1:])
        case "Cast":
            is_identity = x.dtype is not None and dtype_code(x.dtype) == op.attributes.get("to")
        case "Concat" | "Max" | "Mean" | "Min" | "Sum":
            is_identity = len(op.inputs) == 1
        case _:
            is_identity = op.op_type == "Identity"
    return [x] if is_identity else None
