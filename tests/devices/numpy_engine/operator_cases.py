"""Operators with arguments by name. Each opset's schema says which are inputs and which attributes."""

from itertools import product

import numpy as np

rng = np.random.default_rng(0)
CASES = []


def case(op_types, *inputs, outputs=1, **named):
    CASES.extend((op_type, inputs, outputs, named) for op_type in op_types.split())


def f(*shape, low=-2.0, high=2.0, dtype=np.float32):
    return rng.uniform(low, high, shape).astype(dtype)


def positive(*shape):
    return f(*shape, low=0.5)


def i(*shape, low=-9, high=9, dtype=np.int64):
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def byte(*shape, dtype=np.uint8):
    return i(*shape, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max, dtype=dtype)


def flags(*shape):
    return rng.random(shape) < 0.5


SPECIAL = np.array([0, -0.0, np.inf, -np.inf, np.nan, 100, -100, 1e30, -1e30, 0.5, 1.5, -2.5], np.float32)
IMAGE = f(2, 4, 7, 6)

for x in (f(3, 4), f(), f(0, 3), f(70, 70), f(3, 4, dtype=np.float16), f(3, 4, dtype=np.float64), SPECIAL):
    case("Abs Atan Ceil Erf Exp Floor Identity IsInf IsNaN Neg Reciprocal Relu Round Sigmoid Sqrt Tanh", x)
    case("HardSigmoid LeakyRelu Elu Selu Softplus ThresholdedRelu Log", x)
for x in (f(3, 4), f(), f(70, 70, low=-12, high=12)):
    case("Asinh Celu Cos Cosh Gelu HardSwish Mish Shrink Sign Sin Sinh Softsign Dropout", x)
    case("Gelu", x, approximate="tanh")
    case("Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu", x, alpha=1.7)
    case("Clip", x, min=-0.5, max=1.0)
    case("Clip", x, max=0.25)
case("Acos Asin Atanh Tan", f(5, low=-0.9, high=0.9))
case("Acosh", f(5, low=1))
case("IsInf", SPECIAL, detect_negative=0)
case("Shrink", f(9), bias=0.3, lambd=1.0)
case("Abs Neg Sign Relu BitwiseNot", i(3, 4, dtype=np.int32))
for a, b in ((f(2, 3, 4), f(3, 1)), (f(), f(2)), (i(3, 4), i(4, low=1)), (i(5, dtype=np.int32), np.int32(-4))):
    case("Add Sub Mul Div Max Min Sum Mean Equal Greater Less GreaterOrEqual LessOrEqual", a, b)
    case("Mod", a, b, fmod=1)
case("Add Sub Div Mod Max Min Equal", i(6, low=2**60, high=2**61), i(6, low=3))
case("Mod BitwiseAnd BitwiseOr BitwiseXor", i(4, 5), np.array([3, -3, 2, -7, 1]))
case("Add Sub Mul", byte(9), byte(9))
case("BitShift", byte(9), i(9, low=0, high=7, dtype=np.uint8), direction="LEFT")
case("Max Min Sum Mean", f(2, 3), f(3), f(2, 1))
case("And Or Xor", flags(3, 4), flags(4))
case("Not", flags(5))
case("Where", flags(3, 1), f(4), f(3, 4))
case("PRelu", IMAGE, f(4, 1, 1))
for base, exponent in (
    (positive(3, 4), f(4)),
    (f(5), np.float32(2)),
    (f(5), i(5, low=-3, high=3)),
    (i(5), np.int64(3)),
):
    case("Pow", base, exponent)
for source, to in product((f(9, low=0, high=99), i(9), flags(9), byte(9)), (1, 6, 7, 9, 10, 11)):
    case("Cast", source, to=to)
case("CastLike", f(4), i(1))

REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
for x in (positive(2, 3, 4), i(2, 3, 4, low=1, high=3, dtype=np.int32), positive(8, 9, 70) * 0.8):
    for named in ({"axes": [2]}, {"axes": [0, 2], "keepdims": 0}, {"axes": [-2]}, {"keepdims": 0}):
        case(REDUCTIONS, x, **named)
        case("ReduceLogSumExp", x.astype(np.float32), **named)
case("ReduceSum ReduceMax ReduceMin ReduceProd ReduceL2", f(2, 0, 3), axes=[1])
case("ReduceSum ReduceMax", f(2, 3), noop_with_empty_axes=1)
for named in ({}, {"axis": -1, "keepdims": 0}, {"axis": 1, "select_last_index": 1}):
    case("ArgMax ArgMin", i(4, 9, low=0, high=2).astype(np.float32), **named)
for exclusive, reverse in product((0, 1), (0, 1)):
    case("CumSum", f(3, 4), np.int64(-1), exclusive=exclusive, reverse=reverse)
for named in ({}, {"axis": 0}, {"axis": 2}, {"axis": -1}):
    case("Softmax LogSoftmax Hardmax", f(2, 3, 4, low=-30, high=30), **named)
    case("Flatten LpNormalization", f(2, 3, 4), **named)
case("TopK", i(3, 9).astype(np.float32), outputs=2, k=4)
for x, largest in product((f(2, 90, 3), i(2, 90, 3), i(1, 90, 1, low=0, high=200)), (0, 1)):
    case("TopK", x, outputs=2, k=7, axis=1, largest=largest)
case("TopK", f(5, 3), outputs=2, k=2, axis=0, largest=0)

case("Shape Size NonZero Squeeze Transpose", i(2, 1, 3, low=0, high=1))
case("Shape", IMAGE, start=1, end=-1)
case("Reshape", IMAGE, shape=[0, -1, 3])
case("Reshape", f(0, 3), shape=[3, 0], allowzero=1)
case("Squeeze", f(1, 3, 1), axes=[-1])
case("Unsqueeze", f(2, 3), axes=[3, 0])
case("Transpose", IMAGE, perm=[0, 2, 3, 1])
case("Expand", f(3, 1), shape=[2, 1, 4])
case("Tile", f(2, 3), repeats=[2, 3])
case("Concat", f(2, 3), f(2, 0), f(2, 1), axis=1)
case("Split", IMAGE, outputs=2, axis=1)
case("Split", IMAGE, outputs=3, axis=2, split=[1, 0, 6])
case("Split", IMAGE, outputs=3, axis=2, num_outputs=3)
case("Slice", IMAGE, starts=[1, -3], ends=[2**62, -1], axes=[1, 3])
for start, end, step in product((-99, -2, 0, 3, 99), (-99, -1, 2, 99), (-2, 3)):
    case("Slice", f(6, 2), starts=[start], ends=[end], steps=[step])
for mode in ("constant", "reflect", "edge", "wrap"):
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 0], mode=mode)
case("Pad", f(3, 5), pads=[1, -1, 0, 2], value=1.5)
case("Pad", f(3, 5), pads=[1, 2], constant_value=1.5, axes=[-1])
case("Trilu", f(2, 3, 4), np.int64(1), upper=0)
case("DepthToSpace", IMAGE, blocksize=2)
case("DepthToSpace", f(1, 8, 2, 3), blocksize=2, mode="CRD")
case("SpaceToDepth", f(1, 3, 4, 6), blocksize=2)
case("ConstantOfShape", np.array([2, 3]))
case("EyeLike", f(3, 4), k=1)
case("Range", np.int64(9), np.int64(-1), np.int64(-3))
case("Range", np.float32(0.5), np.float32(2), np.float32(0.2))
for indices in (np.int64(-1), i(5, low=-4, high=3), i(2, 3, low=0, high=3, dtype=np.int32), i(0)):
    case("Gather", IMAGE, indices, axis=1)
case("GatherElements", f(3, 4), i(2, 5, low=-4, high=3), axis=1)
case("GatherND", IMAGE, i(3, 2, low=-2, high=1))
case("GatherND", IMAGE, i(2, 3, 1, low=0, high=3), batch_dims=1)
case("Scatter ScatterElements", f(3, 4), np.array([[3, 0], [1, 2]]), f(2, 2), axis=1)
case("ScatterND", f(4, 3), np.array([[3], [0]]), f(2, 3))
for reduction in ("add", "mul"):
    case("ScatterElements", f(3, 4), i(3, 6, low=0, high=3), f(3, 6), axis=1, reduction=reduction)
    case("ScatterND", f(4, 3), np.array([[3], [0], [3]]), f(3, 3), reduction=reduction)
case("OneHot", i(2, 3, low=-5, high=6), np.int64(5), f(2), axis=1)
case("Compress", f(4, 3), flags(3), axis=0)
case("ReverseSequence", f(4, 3, 2), np.array([1, 4, 2]))

for a, b in (
    (f(3, 4), f(4, 5)),
    (f(2, 1, 3, 4), f(5, 4, 2)),
    (f(4), f(2, 4, 3)),
    (f(2, 3, 4), f(4)),
    (i(3, 4), i(4, 2)),
):
    case("MatMul", a, b)
case("MatMul", f(2, 3, 0), f(0, 5))
case("MatMul", f(3, 4, dtype=np.float16), f(4, 5, dtype=np.float16))
case("Gemm", f(4, 3), f(5, 4), f(3, 1), transA=1, transB=1, alpha=0.5, beta=2.0)
case("MatMul", f(2, 4, 384) / 20, f(384, 512))
case("Gemm", f(9, 384) / 20, f(512, 384), f(512), transB=1)
case("Gemm", f(3, 4), f(4, 5), f(5))
case("Einsum", f(2, 3, 4), f(2, 4, 5), equation="bij,bjk->bki")
case("Einsum", f(2, 70, 40), f(40, 5), equation="...ij, jk")
case("Einsum", f(3, 3), equation="ii->i")

WINDOWS = [
    {},
    {"strides": [2, 1], "pads": [1, 0, 2, 1]},
    {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [1, 2], "auto_pad": "SAME_LOWER"},
    {"strides": [2, 3], "auto_pad": "VALID"},
]
for window in WINDOWS:
    for weights, group in (
        ((5, 4, 3, 2), 1),
        ((6, 2, 3, 3), 2),
        ((4, 1, 3, 3), 4),
        ((8, 1, 3, 3), 4),
        ((3, 4, 1, 1), 1),
    ):
        case("Conv", IMAGE, f(*weights), f(weights[0]), group=group, **window)
    case("ConvTranspose", IMAGE, f(4, 3, 3, 3), f(3), **window)
    case("ConvTranspose", IMAGE, f(4, 1, 4, 4), group=2, **window)
    case("AveragePool LpPool MaxPool", IMAGE, kernel_shape=[3, 2], **window)
    case("AveragePool", IMAGE, kernel_shape=[3, 3], count_include_pad=1, **window)
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], **window)
    case("ConvInteger", byte(2, 4, 7, 6), byte(3, 4, 3, 2), byte(), byte(), **window)
for window in WINDOWS[:3]:
    case("AveragePool MaxPool", IMAGE, kernel_shape=[3, 3], ceil_mode=1, **window | {"strides": [3, 2]})
case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[3, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1)
case("MaxPool", byte(1, 2, 5, 5, dtype=np.int8), kernel_shape=[2, 2], pads=[1, 1, 0, 0])
case("Conv ConvTranspose", f(2, 3, 9), f(3, 3, 4), strides=[2])
case("Conv ConvTranspose", f(1, 2, 4, 5, 3), f(2, 2, 2, 3, 1), pads=[1, 0, 0, 0, 1, 0])
case("Conv", f(1, 6, 40), f(6, 1, 7), group=6, dilations=[3], pads=[9, 9])
case("Conv", f(0, 4, 5, 5), f(2, 4, 3, 3))
case("Conv", f(2, 3, 65, 70), f(8, 3, 7, 7) / 9, f(8), strides=[2, 2], pads=[3, 3, 3, 3])
case("Conv", f(2, 64, 29, 31), f(64, 64, 3, 3) / 24, f(64), pads=[1, 1, 1, 0])
case("Conv", f(1, 24, 45, 48), f(24, 1, 5, 5), f(24), group=24, pads=[2, 2, 2, 2])
case("Conv", f(2, 24, 45, 48), f(24, 1, 3, 3), f(24), group=24, pads=[1, 1, 1, 1], strides=[2, 2])
case("ConvTranspose", IMAGE, f(4, 2, 3, 3), strides=[2, 3], output_padding=[1, 2], pads=[1, 1, 1, 1])
case("ConvTranspose", IMAGE, f(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 12])
case("GlobalAveragePool GlobalMaxPool GlobalLpPool", IMAGE)
case("MeanVarianceNormalization", IMAGE, axes=[0, 2, 3])

case("BatchNormalization", IMAGE, f(4), f(4), f(4), positive(4), epsilon=0.01)
case("BatchNormalization", f(5, 4), f(4), f(4), f(4), positive(4))
case("InstanceNormalization", IMAGE, f(4), f(4))
case("GroupNormalization", IMAGE, f(4), f(4), num_groups=2)
case("LayerNormalization", IMAGE, f(7, 6), f(7, 6), outputs=3, axis=2)
case("LayerNormalization", f(3, 40, 64) + 20, f(64), f(64))
case("RMSNormalization", f(3, 40, 64), f(64))
case("LRN", IMAGE, size=3, alpha=0.5)
case("LRN", IMAGE, size=5, alpha=0.5, beta=0.6, bias=2.0)

for mode, scales in product(("nearest", "linear"), ([1.0, 1.0, 2.0, 3.0], [1.0, 1.0, 1.5, 1.25])):
    case("Upsample Resize", IMAGE, scales=scales, mode=mode)
case("Resize", IMAGE, scales=[1.0, 1.0, 0.6, 0.5])
for mode, transform, sizes in product(
    ("nearest", "linear", "cubic"), ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"), (3, 11)
):
    case("Resize", IMAGE, sizes=[2, 4, sizes, 5], mode=mode, coordinate_transformation_mode=transform)
case("Resize", IMAGE, sizes=[2, 4, 3, 4], mode="linear", antialias=1)
for mode, padding, align in product(("nearest", None), ("zeros", "border", "reflection"), (0, 1)):
    named = {"mode": mode} if mode else {}
    case("GridSample", IMAGE, f(2, 3, 5, 2, low=-1.4, high=1.4), padding_mode=padding, align_corners=align, **named)
for ratio in (0, 2):
    boxes = np.array([[0, 0, 4, 5], [1.2, 0.4, 3.3, 7.5]], np.float32)
    case("RoiAlign", IMAGE, boxes, np.array([1, 0]), output_height=2, output_width=3, sampling_ratio=ratio)
case("NonMaxSuppression", positive(2, 30, 4), f(2, 3, 30), np.array([9]), np.float32([0.3]), np.float32([0.1]))

for (op_type, gates), direction in product(
    (("RNN", 1), ("GRU", 3), ("LSTM", 4)), ("forward", "reverse", "bidirectional")
):
    ways = 2 if direction == "bidirectional" else 1
    tensors = f(5, 3, 2), f(ways, gates * 4, 2), f(ways, gates * 4, 4) / 2, f(ways, gates * 8)
    common = {"outputs": 3 if op_type == "LSTM" else 2, "hidden_size": 4, "direction": direction}
    case(op_type, *tensors, **common)
    case(op_type, *tensors, np.int32([5, 2, 1]), f(ways, 3, 4), clip=1.5, **common)
    if op_type == "GRU":
        case(op_type, *tensors, linear_before_reset=1, **common)
    if op_type == "LSTM":
        case(op_type, *tensors, np.int32([5, 5, 3]), f(ways, 3, 4), f(ways, 3, 4), f(ways, 12), **common)

for dtype in (np.uint8, np.int8):
    case("QuantizeLinear", IMAGE, np.float32(0.01), byte(dtype=dtype))
    case("QuantizeLinear", IMAGE, positive(4) / 64, byte(4, dtype=dtype), axis=1)
    case("DequantizeLinear", byte(3, 4, dtype=dtype), np.float32(0.1), byte(dtype=dtype))
    case("DequantizeLinear", byte(3, 4, dtype=dtype), positive(3), byte(3, dtype=dtype), axis=0)
case("DynamicQuantizeLinear", IMAGE, outputs=3)
case("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3)
case("MatMulInteger", byte(2, 3, 9), byte(9, 5), byte(), byte())
case("MatMulInteger", i(3, 3000, low=250, high=255, dtype=np.uint8), i(3000, 5, low=250, high=255, dtype=np.uint8))
QUANTISED = np.float32(0.03), byte()
case("QLinearMatMul", byte(3, 9), *QUANTISED, byte(9, 5), *QUANTISED, np.float32(0.7), byte())
case(
    "QLinearConv",
    byte(1, 4, 5, 5),
    *QUANTISED,
    byte(3, 4, 3, 3),
    *QUANTISED,
    np.float32(2),
    byte(),
    i(3, dtype=np.int32),
)

case("DFT", f(2, 8, 2), axis=1, inverse=1)
case("DFT", f(2, 10, 1), axis=1, onesided=1)
case("STFT", f(2, 40, 1), np.int64(4), positive(16))
case("Attention", f(2, 4, 3, 8), f(2, 2, 5, 8), f(2, 2, 5, 6), f(3, 5))
case("RotaryEmbedding", f(2, 2, 3, 8), f(9, 4), f(9, 4), i(2, 3, low=0, high=8))
