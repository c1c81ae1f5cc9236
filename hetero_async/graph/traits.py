"""What each input of an ONNX operator is for, and how the operator treats its data. Every analysis reads this."""

from collections.abc import Container
from typing import Any

from attrs import evolve, frozen

from .node import Node, constant_of

EVERY = range(1 << 31)


@frozen
class Traits:
    sizing: Container[int] = ()
    """The inputs that hold sizes, axes, counts or scales, and so decide the sizes of the outputs."""
    data: Container[int] = EVERY
    """The inputs that results are computed from. The others only say where, or how many."""
    steering: Container[int] = ()
    """The inputs, of any size, whose contents decide how large an output is or how long a run takes."""
    moves: bool = False
    """Every element of the first output is a copy of an element of a data input."""
    keeps_all: bool = False
    """And every element of the data is in that output, unless it is empty."""
    looks_up: bool = False
    """It reads only those parts of a table that a call asks for."""
    reads_shape: bool = False
    """The contents of the input do not matter."""
    jumps: bool = False
    """A change of an input in its last place can change a result by much."""
    quantises: bool = False
    """It rounds to codes, so two correct kernels may be one code apart."""


_PLAIN = Traits()
_TABLE: dict[str, Traits] = {}


def _have(names: str, **traits: Any) -> None:
    for name in names.split():
        _TABLE[name] = evolve(_TABLE.get(name, _PLAIN), **traits)


REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare"""

_have("BlackmanWindow ConstantOfShape HammingWindow HannWindow", sizing=(0,), data=())
_have(f"{REDUCTIONS} AffineGrid CenterCropPad Expand Reshape Split SplitToSequence", sizing=(1,), data=(0,))
_have("Squeeze Tile TopK Unsqueeze Upsample", sizing=(1,), data=(0,))
_have("Col2Im DFT", sizing=(1, 2), data=(0,))
_have("MaxUnpool", sizing=(2,), data=(0,))
_have("MelWeightMatrix", sizing=(0, 1))
_have("OneHot", sizing=(1,), data=(2,))
_have("Pad", sizing=(1, 3), data=(0, 2))
_have("Range", sizing=(0, 1, 2), data=(0, 2))
_have("Resize", sizing=(1, 2, 3), data=(0,))
_have("Slice", sizing=(1, 2, 3, 4), data=(0,))
_have("STFT", sizing=(1, 3), data=(0, 2))

_have("CastLike Compress CumProd CumSum Gather GatherElements GatherND ReverseSequence Trilu", data=(0,))
_have("Scatter ScatterElements ScatterND", data=(0, 2))
_have("Where", data=(1, 2))
_have("NonMaxSuppression RoiAlign", data=(0, 1))
_have("EyeLike RandomNormalLike RandomUniformLike Shape Size", data=(), reads_shape=True)

_have("ImageDecoder MaxRoiPool NonMaxSuppression NonZero RoiAlign Unique", steering=EVERY)
_have("Compress", steering=(1,))
_have("GRU LSTM RNN", steering=(4,), data=(0, 1, 2, 3, 5, 6, 7))

_have(
    "Concat DepthToSpace Expand Flatten Identity Reshape ReverseSequence SpaceToDepth", moves=True, keeps_all=True
)
_have("Squeeze Tile Transpose Unsqueeze", moves=True, keeps_all=True)
_have("Compress Gather GatherElements GatherND MaxPool OneHot ReduceMax ReduceMin Slice Split", moves=True)
_have("TopK Unique Where", moves=True)

_have("Gather GatherElements GatherND RotaryEmbedding Slice com.microsoft::RotaryEmbedding", looks_up=True)
_have("com.microsoft::EmbedLayerNormalization com.microsoft::GatherBlockQuantized", looks_up=True)

_have("ArgMax ArgMin Cast CastLike Ceil Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual", jumps=True)
_have("Mod NonMaxSuppression NonZero Round Shrink Sign ThresholdedRelu TopK Unique", jumps=True)
_have("ai.onnx.ml::Binarizer ai.onnx.ml::TreeEnsemble ai.onnx.ml::TreeEnsembleClassifier", jumps=True)
_have("ai.onnx.ml::TreeEnsembleRegressor", jumps=True)
_have("DynamicQuantizeLinear QLinearConv QLinearMatMul QuantizeLinear", quantises=True)
_have("openvino::FakeQuantize", quantises=True)


def traits_of(node: Node) -> Traits:
    return _TABLE.get(node.qualified_type, _PLAIN)


def is_random(node: Node) -> bool:
    """Whether the same inputs may give other outputs. That holds for a Dropout unless training is surely off."""
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = constant_of(node.inputs[2])
        return training is None or bool(training.any())
    return node.op_type.startswith(("Bernoulli", "Multinomial", "Random"))
