"""Computing logits for the last position alone. In a small model the vocabulary is a fifth of all the work."""

from ..graph.build import ops
from ..graph.model import Model
from ..graph.node import Node, Parameter, Value, as_value
from ..graph.variables import ReadValue

_PROJECTIONS = {"MatMul", "MatMulNBits", "MatMulBnb4", "Gemm"}
# A bias, a scale, a soft cap or a change of type, by ONNX's names and by IR's.
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Tanh", "Clip", "Cast", "Identity"}
_ELEMENTWISE |= {"Subtract", "Multiply", "Divide", "Clamp", "Convert"}
_END = 2**63 - 1


def last_logits(model: Model, logits: Value) -> Value:
    """Builds them beside the model's own, which other nodes may read."""
    logits = as_value(logits)
    if _rank(logits) == 2 or (logits.shape and logits.shape[1] == 1):
        return logits
    return _projected_last(logits, _varying(model)) or _last(logits)


def _projected_last(logits: Value, varying: set[Value]) -> Value | None:
    """None unless only position-wise nodes lie between the logits and a product with weights."""
    node = logits.node
    if node.op_type == "Reshape":
        return _flat_projected_last(logits, varying)
    sources = [value for value in node.inputs if value in varying]
    if len(sources) != 1 or (source := sources[0]) is None or _rank(source) != 3:
        return None
    if _projects(node, varying):
        return _applied(node, source, _last(source))
    if node.op_type in _ELEMENTWISE and all(_is_one_row(each) for each in node.inputs if each is not source):
        last = _projected_last(source, varying)
        return last and _applied(node, source, last)
    return None


def _flat_projected_last(logits: Value, varying: set[Value]) -> Value | None:
    """Gemm takes a matrix, so exporters put it between two Reshapes."""
    product = logits.node.input_value(0)
    if not _projects(product.node, varying) or _rank(product) != 2 or _width(product) != _width(logits):
        return None
    rows = product.node.input_value(0)
    if rows.node.op_type not in ("Reshape", "Flatten"):
        return None
    hidden = rows.node.input_value(0)
    if _rank(hidden) != 3 or not isinstance(_width(rows), int) or _width(hidden) != _width(rows):
        return None
    return as_value(ops.unsqueeze(_applied(product.node, rows, as_value(ops.squeeze(_last(hidden), [1]))), [1]))


def _projects(node: Node, varying: set[Value]) -> bool:
    transposes = node.attributes.get("transA") or node.attributes.get("transpose_a") in (True, "true")
    return node.op_type in _PROJECTIONS and not transposes and varying.isdisjoint(node.inputs[1:])


def _varying(model: Model) -> set[Value]:
    """The values that may differ from call to call."""
    found: set[Value] = set()
    for node in model.get_ordered_ops():
        if isinstance(node, Parameter | ReadValue) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _applied(node: Node, old: Value, new: Value) -> Value:
    return node.copy([new if value is old else value for value in node.inputs]).outputs[0]


def _last(value: Value) -> Value:
    return as_value(ops.slice(value, [-1], [_END], [1], name="last_position"))


def _rank(value: Value) -> int:
    return len(value.shape or ())


def _width(value: Value) -> object:
    return value.shape[-1] if value.shape else None


def _is_one_row(value: Value | None) -> bool:
    return value is None or (value.shape is not None and all(size == 1 for size in value.shape[:-1]))
