"""Which nodes take bytes. ONNX has no such type, so they are those that only move or compare their elements."""

from ..errors import ModelError
from .node import Node
from .types import STRING, element_of, holds_bytes

_MOVING = """
    Compress Concat ConcatFromSequence Equal Expand Flatten Gather GatherElements GatherND Identity Optional
    OptionalGetElement OptionalHasElement Reshape ScatterElements ScatterND SequenceAt SequenceConstruct
    SequenceErase SequenceInsert SequenceLength Shape Size Slice Split SplitToSequence Squeeze Tile Transpose
    Unsqueeze Where
""".split()  # noqa: SIM905


def touches_bytes(node: Node) -> bool:
    return any(value and holds_bytes(value.type) for value in (*node.inputs, *node.outputs))


def check_moves_bytes(node: Node) -> None:
    """For an ONNX node that is given bytes."""
    types = [value.type for value in filter(None, node.inputs)]
    if node.qualified_type not in _MOVING or node.attributes.get("reduction", "none") != "none":
        reason = "bytes can only be moved and compared; decode them with ops.python"
    elif any(element_of(each) == STRING for each in types):
        reason = "bytes and strings do not mix"
    else:
        return
    raise ModelError(f"node {node} cannot take ({', '.join(map(str, types))}): {reason}")
