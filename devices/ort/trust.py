"""Which nodes the runtime may be given empty tensors, NaN and infinity. Tests try each entry."""

from collections.abc import Callable

from hetero_async.plugin import Node, TensorIterator, Value

from .binding import CPU

_WITH_A_PAST = [f"com.microsoft::{name}Attention" for name in ("", "GroupQuery", "MultiHead")]
"""Only the past may be empty, by `limits`. It is in every first decoding step, and NUMPY cannot run these."""
_ON_EVERY_PROVIDER = frozenset(["Concat", "Identity", "Shape", *_WITH_A_PAST])

_ALWAYS = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Celu Clip Cos Cosh DequantizeLinear Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Floor Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg
    Not Or Pow PRelu QuantizeLinear RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor

    Compress Concat ConstantOfShape DepthToSpace Expand EyeLike Flatten Gather GatherElements GatherND Identity
    NonZero OneHot Range ScatterElements ScatterND Shape Size Slice SpaceToDepth Split Squeeze Tile Transpose Trilu
    Unsqueeze

    ArgMax ArgMin CumSum Hardmax LogSoftmax LpNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMean ReduceProd ReduceSum ReduceSumSquare Softmax TopK

    BatchNormalization Conv Gemm MatMul NonMaxSuppression RoiAlign RotaryEmbedding

    ConcatFromSequence If Loop Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence

    Attention com.microsoft::Attention com.microsoft::GroupQueryAttention com.microsoft::MultiHeadAttention
"""


def _is_filled(value: Value | None, axes: slice = slice(None)) -> bool:
    """Whether these axes have fixed sizes above 0."""
    shape = value.shape if value else None
    return shape is not None and all(isinstance(dim, int) and dim > 0 for dim in shape[axes])


def _only_rows_vary(node: Node) -> bool:
    return _is_filled(node.inputs[0], slice(1, None))


def _has_weights(node: Node) -> bool:
    return _is_filled(node.inputs[1])


def _keeps_its_zeros(node: Node) -> bool:
    """Fusing reshapes, the runtime loses `allowzero` where a size is fixed at 0."""
    return not (node.attributes.get("allowzero") and 0 in (node.outputs[0].shape or ()))


def _rank(node: Node) -> int:
    return len(node.outputs[0].shape or ())


EMPTY: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(_ALWAYS.split(), lambda node: True),
    **dict.fromkeys(("AveragePool", "GridSample", "InstanceNormalization", "LpPool", "MaxPool"), _only_rows_vary),
    **dict.fromkeys(("LayerNormalization", "MatMulInteger", "RMSNormalization"), _has_weights),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), lambda node: node.outputs[0].dtype not in (None, bool)),
    "ConvTranspose": lambda node: _has_weights(node) and (_rank(node) in (3, 4) or _only_rows_vary(node)),
    "Pad": lambda node: node.attributes.get("mode") != "wrap",
    "Reshape": _keeps_its_zeros,
    "Resize": lambda node: not any(node.inputs[3:]) or _only_rows_vary(node),
    "TensorIterator": lambda node: isinstance(node, TensorIterator) and node.get_num_iterations() > 0,
    "Unique": lambda node: "axis" not in node.attributes,
}
"""The operators that the CPU provider gets right on empty tensors, each with the condition under which it does."""

_BLEND = frozenset(["Resize", "Upsample"])
"""They give other rows a weight of 0, which does not stop NaN or infinity."""
NOT_NON_FINITE = frozenset(["GlobalMaxPool", "GridSample", "LRN", "MaxPool", "RoiAlign", "Unique", *_BLEND])


def takes_empty(provider: str, node: Node) -> bool:
    if provider != CPU:
        return node.qualified_type in _ON_EVERY_PROVIDER
    return node.qualified_type in EMPTY and EMPTY[node.qualified_type](node)


def takes_non_finite(node: Node) -> bool:
    if node.qualified_type in _BLEND:
        return bool(node.attributes.get("mode", "nearest") == "nearest")
    return node.qualified_type not in NOT_NON_FINITE
