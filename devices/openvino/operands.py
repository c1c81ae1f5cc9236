"""What each input is to an operator: data, or only an index or a size. ONNX's names and IR's share the tables."""

from collections.abc import Sequence

from hetero_async.graph.control_flow import Loop
from hetero_async.graph.node import Node, Value


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHAPE_READERS = names("Shape ShapeOf Size")
CASTS = names("Cast CastLike Convert ConvertLike")
RESHAPES = names("Broadcast Expand Flatten Identity Reshape Squeeze Tile Transpose Unsqueeze")
COMPARISONS = names("Equal Greater GreaterEqual GreaterOrEqual Less LessEqual LessOrEqual NotEqual")
BITWISE = names("BitwiseAnd BitwiseNot BitwiseOr BitwiseXor")

_ALL_DATA = COMPARISONS | BITWISE | names("Clip Concat Max Maximum Min Minimum Select Where")
_ALL_DATA |= names("Add Div Divide FloorMod Mod Mul Multiply Pow Power Sub Subtract")
_DATA = {
    **dict.fromkeys((*SHAPE_READERS, "ConstantOfShape", "Eye", "EyeLike"), ()),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterElementsUpdate"), (0, 2)),
    **dict.fromkeys(("ScatterND", "ScatterNDUpdate", "ScatterUpdate", "Range"), (0, 2)),
    **dict.fromkeys(("Bucketize", "SearchSorted", "SliceScatter"), (0, 1)),
    "OneHot": (2, 3),
    "Pad": (0, 2),
    "openvino::Pad": (0, 3),
}


def data_positions(node: Node) -> Sequence[int]:
    """An integer at any other position is valid only if it is small, or is a bound that may be cut short."""
    if node.op_type in _ALL_DATA or node.bodies:
        return range(isinstance(node, Loop), len(node.inputs))
    return _DATA.get(node.qualified_type) or _DATA.get(node.op_type, (0,))


def data_inputs(node: Node) -> list[Value]:
    positions = data_positions(node)
    return [value for position, value in enumerate(node.inputs) if value and position in positions]


def is_bound(node: Node, position: int) -> bool:
    """Whether all numbers past 32 bits mean the same here, as exporters' "to the end" does."""
    if node.op_type in ("Slice", "StridedSlice"):
        return position > 0
    return (node.op_type, position) in (("Loop", 0), ("NonMaxSuppression", 2), ("Trilu", 1))


def is_integer(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind in "iu"
