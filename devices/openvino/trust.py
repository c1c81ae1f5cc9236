"""Which nodes OpenVINO may be given empty tensors, NaN and infinity. Tests try each entry."""

from hetero_async.plugin import Node


def _operators(onnx: str, ir: str) -> frozenset[str]:
    return frozenset([*onnx.split(), *(f"openvino::{name}" for name in ir.split())])


_CASTS = _operators("Cast CastLike", "Convert")
_MOVES = _operators(
    "Concat Expand Gather Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze",
    "Broadcast Concat Gather Reshape ShapeOf Slice Squeeze StridedSlice Transpose Unsqueeze VariadicSplit",
)
_ELEMENTWISE = _operators(
    "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Neg Not Or Sub Where",
    "Add Divide Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalNot LogicalOr Multiply Negative Select "
    "Subtract",
)

_SELECTIONS = _operators("GatherND NonZero ScatterND", "")

EMPTY = _MOVES | _CASTS | _ELEMENTWISE | _SELECTIONS | _operators("ConstantOfShape Range Size", "Range")
"""What a first decoding step does with its empty cache and mask, and what `x[mask] = f(x[mask])` does when the
mask selects nothing. Fused, MatMul and Softmax go wrong."""

NON_FINITE = _MOVES | _CASTS
"""Whatever computes may be fused into a kernel that drops NaN."""


def takes_empty(target: str, node: Node) -> bool:
    if target != "CPU":
        return node.op_type in ("Concat", "Shape", "ShapeOf")
    return node.qualified_type in EMPTY


def takes_non_finite(node: Node) -> bool:
    if node.qualified_type in _CASTS:
        source = next(filter(None, node.inputs)).dtype
        return source is not None and (source.kind in "biu" or source == node.outputs[0].dtype)
    return node.qualified_type in NON_FINITE
