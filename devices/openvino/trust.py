"""Which nodes OpenVINO may be given empty tensors, NaN and infinity. Tests try each entry."""

from hetero_async.plugin import Node

from ..runtimes.rules import Rules, always, layers

_CASTS = "Cast CastLike openvino::Convert"
_MOVES = "Concat Expand Gather Identity Reshape Shape Slice Split Squeeze Transpose Unsqueeze " + layers(
    "Broadcast Concat Gather Reshape ShapeOf Slice Squeeze StridedSlice Transpose Unsqueeze VariadicSplit"
)
_ELEMENTWISE = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Neg Not Or Sub Where " + layers(
    "Add Divide Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalNot LogicalOr Multiply Negative Select "
    "Subtract"
)
_OTHERS = "ConstantOfShape GatherND NonZero Range ScatterND Size openvino::Range"

EMPTY = Rules({f"{_MOVES} {_CASTS} {_ELEMENTWISE} {_OTHERS}": always(True)})
"""What a first decoding step does with its empty cache and mask, and what `x[mask] = f(x[mask])` does when the
mask selects nothing. Fused, MatMul and Softmax go wrong."""
EMPTY_ELSEWHERE = Rules({"Concat Shape " + layers("Concat ShapeOf"): always(True)})


def _converts_no_float(cast: Node) -> bool:
    source = next(filter(None, cast.inputs)).dtype
    return source is not None and (source.kind in "biu" or source == cast.outputs[0].dtype)


NON_FINITE = Rules[bool]({_MOVES: always(True), _CASTS: _converts_no_float})
"""Whatever computes may be fused into a kernel that drops NaN."""
