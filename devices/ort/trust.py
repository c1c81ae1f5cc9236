"""Which nodes the runtime may be given empty tensors, NaN and infinity. Tests try each entry."""

from hetero_async.plugin import Node, TensorIterator, Value

from ..runtimes.rules import Rules, always

_ON_EVERY_PROVIDER = """
    Concat Identity Shape
    com.microsoft::Attention com.microsoft::GroupQueryAttention com.microsoft::MultiHeadAttention
"""
"""Of an attention, only the past may be empty, by `limits`. It is in every first decoding step, and NUMPY cannot
run these."""

_ALWAYS = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike
    Ceil Celu Clip Cos Cosh DequantizeLinear Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Floor Gelu Greater
    GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg
    Not Or Pow PRelu QuantizeLinear RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan Tanh ThresholdedRelu Where Xor

    Compress ConstantOfShape DepthToSpace Expand EyeLike Flatten Gather GatherElements GatherND
    NonZero OneHot Range ScatterElements ScatterND Size Slice SpaceToDepth Split Squeeze Tile Transpose Trilu
    Unsqueeze

    ArgMax ArgMin CumSum Hardmax LogSoftmax LpNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMean ReduceProd ReduceSum ReduceSumSquare Softmax TopK

    Attention BatchNormalization Conv Gemm MatMul NonMaxSuppression RoiAlign RotaryEmbedding

    ConcatFromSequence If Loop Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence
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


EMPTY = Rules[bool](
    {
        _ALWAYS + _ON_EVERY_PROVIDER: always(True),
        "AveragePool GridSample InstanceNormalization LpPool MaxPool": _only_rows_vary,
        "LayerNormalization MatMulInteger RMSNormalization": _has_weights,
        "ReduceMax ReduceMin": lambda node: node.outputs[0].dtype not in (None, bool),
        "ConvTranspose": lambda node: _has_weights(node) and (_rank(node) in (3, 4) or _only_rows_vary(node)),
        "Pad": lambda node: node.attributes.get("mode") != "wrap",
        "Reshape": _keeps_its_zeros,
        "Resize": lambda node: not any(node.inputs[3:]) or _only_rows_vary(node),
        "TensorIterator": lambda node: isinstance(node, TensorIterator) and node.get_num_iterations() > 0,
        "Unique": lambda node: "axis" not in node.attributes,
    }
)
"""The operators that the CPU provider gets right on empty tensors, each with the condition under which it does."""

EMPTY_ELSEWHERE = Rules({_ON_EVERY_PROVIDER: always(True)})

DROPS_NON_FINITE = Rules[bool](
    {
        "GlobalMaxPool GridSample LRN MaxPool RoiAlign Unique": always(True),
        # They give other rows a weight of 0, which does not stop NaN or infinity.
        "Resize Upsample": lambda node: node.attributes.get("mode", "nearest") != "nearest",
    }
)
