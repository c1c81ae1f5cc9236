"""How IR spells element types, shapes, tensor names and operators."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ...errors import ModelError
from ...graph.limits import MAX_RANK
from ...graph.types import ELEMENT_TYPES, Bounds, Dim, DType, Shape, dtype_name

MAX_SIZE = 2**63 - 1

WIDENED: dict[str, DType] = {"nf4": np.dtype(np.float32), **dict.fromkeys(("u1", "u3", "u6"), np.dtype(np.uint8))}
"""Types that ONNX lacks, and the wider ones that hold their values here."""

_DTYPES = {**ELEMENT_TYPES, **WIDENED, **dict.fromkeys(("dynamic", "undefined"))}
_NAMES = {dtype: name for name, dtype in ELEMENT_TYPES.items()}
_PRECISIONS = {
    "f16": "FP16",
    "f32": "FP32",
    "f64": "FP64",
    "boolean": "BOOL",
    "u1": "BIN",
    "dynamic": "UNSPECIFIED",
}
_BY_PRECISION = {precision.lower(): name for name, precision in _PRECISIONS.items()}


def element_type(text: str) -> str:
    """The usual name of an element type or a port's precision."""
    name = _BY_PRECISION.get(text.lower(), text.lower())
    if name not in _DTYPES:
        raise ModelError(f"{text!r} is not an element type")
    return name


@lru_cache(maxsize=256)
def parse_dtype(text: str) -> DType | None:
    return _DTYPES[element_type(text)]


def spell_dtype(dtype: DType | None) -> str:
    if dtype is not None and dtype not in _NAMES:
        raise ModelError(f"IR has no element type for {dtype_name(dtype)}")
    return "dynamic" if dtype is None else _NAMES[dtype]


def precision_of(name: str) -> str:
    return _PRECISIONS.get(name) or name.upper()


def parse_shape(text: str) -> Shape:
    text = text.strip("[] ")
    if text == "...":
        return None
    pieces = text.split(",") if text else []
    if len(pieces) > MAX_RANK:
        raise ModelError(f"a shape has {len(pieces)} dimensions, and the limit is {MAX_RANK}")
    return tuple(map(parse_dim, pieces))


@lru_cache(maxsize=4096)
def parse_dim(text: str) -> Dim:
    if text.strip() in ("?", "-1"):
        return None
    if match := re.fullmatch(r"\s*([0-9]{1,19})?(\.\.)?([0-9]{1,19})?\s*", text):
        low, high = int(match[1] or 0), int(match[3]) if match[3] else None
        if match[2] and low <= (MAX_SIZE if high is None else high) <= MAX_SIZE:
            return low if low == high else Bounds(low, high) if low or high else None
        if match[1] and not match[2] and high is None and low <= MAX_SIZE:
            return low
    raise ModelError(f"{text!r} is not a dimension")


def spell_shape(shape: Shape) -> str:
    return "..." if shape is None else ",".join(str(d) if isinstance(d, int | Bounds) else "?" for d in shape)


def parse_names(text: str | None) -> tuple[str, ...]:
    pieces = re.split(r"(?<!\\),", text) if text else ()
    return tuple(dict.fromkeys(piece.replace("\\,", ",") for piece in pieces if piece))


def spell_names(names: Iterable[str]) -> str:
    # A final backslash would escape the comma after it, so such a name goes last.
    return ",".join(name.replace(",", "\\,") for name in sorted(names, key=lambda name: name.endswith("\\")))


_OPERATORS = """
Abs Acos Acosh AdaptiveAvgPool AdaptiveMaxPool Add Asin Asinh Assign Atan Atanh AvgPool BatchNormInference
BatchToSpace BinaryConvolution BitwiseAnd BitwiseLeftShift BitwiseNot BitwiseOr BitwiseRightShift BitwiseXor
Broadcast Bucketize CTCGreedyDecoder CTCGreedyDecoderSeqLen CTCLoss Ceiling Clamp Col2Im Concat Constant Convert
ConvertLike ConvertPromoteTypes Convolution ConvolutionBackpropData Cos Cosh CumSum DFT DeformableConvolution
DeformablePSROIPooling DepthToSpace DetectionOutput Divide Einsum Elu EmbeddingBagOffsets EmbeddingBagOffsetsSum
EmbeddingBagPacked EmbeddingBagPackedSum EmbeddingSegmentsSum Equal Erf ErfInv Exp ExtractImagePatches Eye
FakeConvert FakeQuantize Floor FloorMod GRN GRUCell GRUSequence Gather GatherElements GatherND GatherTree Gelu
GenerateProposals Greater GreaterEqual GridSample GroupConvolution GroupConvolutionBackpropData GroupNormalization
HSigmoid HSwish HardSigmoid IDFT IRDFT ISTFT Identity If Interpolate Inverse IsFinite IsInf IsNaN LRN LSTMCell
LSTMSequence Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr LogicalXor Loop MVN MatMul MatrixNms
MaxPool Maximum Minimum Mish Mod MulticlassNms Multinomial Multiply Negative NonMaxSuppression NonZero NormalizeL2
NotEqual OneHot PRelu PSROIPooling Pad Parameter Power PriorBox PriorBoxClustered Proposal RDFT RNNCell RNNSequence
ROIAlign ROIPooling RandomUniform Range ReadValue ReduceL1 ReduceL2 ReduceLogicalAnd ReduceLogicalOr ReduceMax
ReduceMean ReduceMin ReduceProd ReduceSum RegionYolo Relu ReorgYolo Reshape Result Reverse ReverseSequence Roll
Round STFT ScaledDotProductAttention ScatterElementsUpdate ScatterNDUpdate ScatterUpdate SearchSorted Select Selu
ShapeOf ShuffleChannels Sigmoid Sign Sin Sinh Slice SliceScatter SoftPlus SoftSign Softmax SpaceToBatch
SpaceToDepth Split Sqrt SquaredDifference Squeeze StridedSlice Subtract Swish Tan Tanh TensorIterator Tile TopK
Transpose Unique Unsqueeze VariadicSplit Xor
"""
_BY_FOLDED_NAME = {"const": "Constant", **{name.lower(): name for name in _OPERATORS.split()}}


@lru_cache(maxsize=1024)
def parse_operator(layer_type: str, version: str) -> tuple[str, int]:
    """The operator's own spelling and its opset, which is 0 for one that is not OpenVINO's."""
    op_type = _BY_FOLDED_NAME.get(layer_type.lower(), layer_type)
    if version == "opset1" and op_type in ("MVN", "ROIPooling", "ReorgYolo"):
        return op_type, 2
    was_experimental = op_type in ("GRUCell", "RNNCell", "Proposal") or op_type.startswith("ExperimentalDetectron")
    if version in ("experimental", "extension") and was_experimental:
        return op_type, 6
    match = re.fullmatch(r"opset([0-9]{1,4})", version)
    return op_type, int(match[1]) if match else 0
