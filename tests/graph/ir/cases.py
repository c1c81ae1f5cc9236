"""Every lowered operator, across its attributes."""

import ml_dtypes
import numpy as np

from tests.graph.ir.layers import booleans, const, each, f32, i32, integers, normal, uniform

BOTH = {True, False}
SAME = {"same_upper", "same_lower"}
IMAGE = normal(2, 4, 7, 10)
BLOCK = normal(2, 3, 4, 5)
HALVES = f32(-2.5, -1.5, -0.5, -0.2, 0, 0.5, 1.5, 2.5, 2.7)
SPECIAL = f32(1, np.inf, -np.inf, np.nan, 0)
DIVIDENDS, DIVISORS = i32(7, -7, 7, -7, 6, -6, 0), i32(2, 2, -2, -2, 3, 3, 5)


def elementwise():
    for name in [
        "Abs",
        "Atan",
        "Ceiling",
        "Cos",
        "Cosh",
        "Erf",
        "Exp",
        "Floor",
        "Negative",
        "Relu",
        "Sigmoid",
        "Sign",
        "Sin",
        "Sinh",
        "Tanh",
    ]:
        yield each(f"{name}-1", normal(3, 4) * 2)
    for name in [
        "Asinh-4",
        "Gelu-2",
        "HSigmoid-5",
        "HSwish-4",
        "Identity-16",
        "Mish-4",
        "SoftPlus-4",
        "SoftSign-9",
        "Swish-4",
    ]:
        yield each(name, normal(3, 4) * 3)
    for name in ["Acos-1", "Asin-1", "Atanh-4", "Log-1", "Sqrt-1", "Tan-1"]:
        yield each(name, uniform(3, 4))
    for name in ["Abs-1", "Ceiling-1", "Floor-1", "Negative-1", "Sign-1", "BitwiseNot-13"]:
        yield each(name, integers(3, 4))
    yield each("Acosh-4", uniform(5) + 1)
    for name in [
        "Add",
        "Divide",
        "FloorMod",
        "Maximum",
        "Minimum",
        "Mod",
        "Multiply",
        "SquaredDifference",
        "Subtract",
    ]:
        yield each(f"{name}-1", normal(2, 1, 4) * 5, normal(3, 1))
        yield each(f"{name}-1", DIVIDENDS, DIVISORS, auto_broadcast="none")
    for name in ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]:
        yield each(f"{name}-1", integers(3, 8, low=0, high=3), integers(8, low=0, high=3))
    for name in [
        "LogicalAnd-1",
        "LogicalOr-1",
        "LogicalXor-1",
        "Xor-1",
        "BitwiseAnd-13",
        "BitwiseOr-13",
        "BitwiseXor-13",
    ]:
        yield each(name, booleans(3, 8), booleans(8))
    for name in ("And", "Or", "Xor"):
        yield each(f"Bitwise{name}-13", integers(3, 8), integers(8))
    for name in ("LogicalNot-1", "BitwiseNot-13"):
        yield each(name, booleans(8))
    for name in ("BitwiseLeftShift-15", "BitwiseRightShift-15"):
        yield each(name, integers(4, 3), const(i32(0, 1, 3)))
        yield each(name, integers(4, 3, low=0, dtype=np.uint8), np.array([0, 1, 3], np.uint8))
    yield each("Add-1", BLOCK, normal(2, 3), auto_broadcast="pdpd")
    for axis, shape in ((1, (3, 4)), (-1, (4, 5))):
        yield each(
            "Add-1", BLOCK, normal(*shape), auto_broadcast="pdpd", **{"auto_broadcast.auto_broadcast_axis": axis}
        )
    yield each("Divide-1", DIVIDENDS, const(DIVISORS), m_pythondiv=BOTH)
    for exponent in (-1.0, 0.5, 2.0, [[[0.5]]], [1.5, -2.0]):
        yield each("Power-1", uniform(3, 2), exponent)
    yield each("Round-5", HALVES, mode={"half_to_even", "half_away_from_zero"})
    yield each("Round-5", integers(4), mode="half_to_even")
    yield each("Clamp-1", HALVES, min={-1, -1e300}, max=0.6)
    yield each("Clamp-1", integers(20), min=-2.5, max={3.5, 1e12})
    yield each("Convert-1", HALVES, destination_type={"boolean", "f16", "f32", "i8", "i32", "i64"})
    yield each("Convert-1", f32(-300, -3, 3, 300), destination_type={"i8", "u8"})
    yield each("Convert-1", i32(-300, -3, 3, 300), destination_type={"boolean", "f32", "i8", "u8", "i64"})
    for stored in (np.float16, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.bfloat16):
        for length in (4, 100):
            yield each("Convert-1", const(integers(length, low=-7, high=8).astype(stored)), destination_type="f32")
    yield each("ConvertLike-1", HALVES, integers(2))
    for a, b in ((HALVES, integers(2)), (booleans(2), integers(2)), (integers(dtype=np.int64), integers(2))):
        yield each("ConvertPromoteTypes-14", a, b, outputs=2, promote_unsafe=True, pytorch_scalar_promotion=BOTH)
    yield each("Select-1", booleans(4), normal(3, 4), normal(3, 1))
    yield each("Select-1", booleans(16), booleans(16), booleans(16))
    yield each("IsInf-10", SPECIAL, detect_negative=BOTH, detect_positive=BOTH)
    yield each("IsNaN-10", SPECIAL)
    yield each("IsFinite-10", SPECIAL)
    yield each("Elu-1", HALVES, alpha=0.7)
    yield each("Selu-1", HALVES, [1.5], [1.1])
    yield each("Gelu-7", HALVES, approximation_mode={"ERF", "TANH"})
    yield each("HardSigmoid-1", HALVES, 0.3, 0.4)
    yield each("Swish-4", HALVES, 1.7)
    for slope in ([0.1], normal(3), normal(3, 1, 1), normal(1, 3, 4, 5)):
        yield each("PRelu-1", BLOCK, const(slope))
    yield each("PRelu-1", normal(2, 3, 3), const(normal(3)))
    yield each("PRelu-1", BLOCK, const(normal(5)), fixed_shapes=True)


def quantization():
    yield each("FakeQuantize-1", IMAGE, -1.28, 1.27, -1.28, 1.27, levels={2, 16, 255, 256})
    yield each("FakeQuantize-1", IMAGE, 0.0, 2.0, 0.0, 255.0, levels=256)
    low, high = const(-uniform(1, 4, 1, 1)), const(uniform(1, 4, 1, 1))
    yield each("FakeQuantize-1", IMAGE, low, high, low, high, levels=256)
    yield each("FakeQuantize-1", IMAGE, high, high, -1.0, 1.0, levels=2, reference=True)
    yield each("FakeQuantize-1", IMAGE, low, high, 3.0, -3.0, levels=16)
    wide = const(uniform(100))
    yield each("FakeQuantize-1", normal(3, 100), 0.0, wide, 0.0, wide, levels=256, reference=True)
    yield each("FakeConvert-13", IMAGE, 200.0, destination_type={"f8e4m3", "f8e5m2"})
    yield each("FakeConvert-13", IMAGE, 3.0, 0.5, destination_type="f8e4m3")


def reductions():
    for name in ["L1-4", "L2-4", "Max-1", "Mean-1", "Min-1", "Prod-1", "Sum-1"]:
        for axes in ([1], [-1, 2], const(0, np.int32), const([], np.int64)):
            yield each(f"Reduce{name}", BLOCK, axes, keep_dims=BOTH)
    for name in ("Max", "Mean", "Prod", "Sum"):
        yield each(f"Reduce{name}-1", integers(6, 3), [1])
    for name in ("And", "Or"):
        yield each(f"ReduceLogical{name}-1", booleans(12, 2), [1], keep_dims=BOTH)
    yield each("CumSum-3", BLOCK, -2, exclusive=BOTH, reverse=BOTH)
    yield each("CumSum-3", integers(3, 4), const(0, np.int32))
    for version in (1, 3, 11):
        yield each(
            f"TopK-{version}", BLOCK, 3, outputs=2, axis={2, -1}, mode={"max", "min"}, sort={"value", "index"}
        )
    yield each("TopK-11", integers(2, 9, high=-6), 4, outputs=2, axis=1, mode="max", sort="value", stable=True)
    yield each("TopK-11", normal(2, 3), 3, outputs=2, axis=1, mode="max", sort="value", index_element_type="i64")
    yield each("NonZero-3", booleans(3, 4), output_type={"i32", "i64"})
    yield each("Unique-10", f32(3, 1, 3, 2, 1, 3), outputs=4, sorted=BOTH, index_element_type="i32")
    yield each("Unique-10", f32([2, 1], [1, 5], [2, 1]), 0, outputs=4, sorted=BOTH)
    yield each("Bucketize-3", HALVES, [-1.5, 0.0, 2.0], with_right_bound=BOTH, output_type={"i32", "i64"})
    yield each("Bucketize-3", integers(8), [-1.5, 0.0, 2.0], output_type="i64")
    yield each("SearchSorted-15", f32(-1.5, 0, 2), HALVES.reshape(3, 3), right_mode=BOTH)
    yield each("SearchSorted-15", np.sort(normal(3, 5)), normal(3, 2), right_mode=False)


def normalization():
    yield each("Softmax-1", BLOCK, axis={0, 1, 3})
    yield each("Softmax-8", BLOCK, axis=-2)
    yield each("Softmax-8", BLOCK)
    yield each("LogSoftmax-5", BLOCK, axis={1, -1})
    gamma, beta, mean, variance = (const(uniform(3)) for _ in range(4))
    yield each("BatchNormInference-1", gamma, beta, BLOCK, mean, variance, epsilon=0.01)
    yield each("BatchNormInference-5", BLOCK, gamma, beta, mean, variance, epsilon=0.01)
    for x in (IMAGE, normal(3, 4, 6)):
        yield each(
            "GroupNormalization-12", x, const(normal(4)), const(normal(4)), num_groups={1, 2, 4}, epsilon=0.1
        )
    yield each("MVN-2", BLOCK, across_channels=BOTH, normalize_variance=BOTH, eps=0.1)
    for axes in ([-1], [2, 3], [1, 2, 3], [1], [0, 2, 3]):
        yield each("MVN-6", BLOCK, axes, normalize_variance=BOTH, eps=0.1, eps_mode={"INSIDE_SQRT", "OUTSIDE_SQRT"})
    for axes in ([1], [1, 2, 3], [-1]):
        yield each("NormalizeL2-1", BLOCK, axes, eps=1.5, eps_mode={"add", "max"})
    yield each("GRN-1", BLOCK, bias=0.3)
    for axes in ([1], [2, 3]):
        yield each("LRN-1", IMAGE, axes, alpha=0.3, beta=0.75, bias=2, size={3, 5})


def linear():
    for a, b in (((4, 4), (4, 4)), ((2, 3, 4, 4), (4, 4)), ((4,), (2, 4, 4)), ((3, 4, 4), (4,)), ((4,), (4,))):
        yield each("MatMul-1", normal(*a), normal(*b), transpose_a=BOTH, transpose_b=BOTH)
    yield each("MatMul-1", integers(3, 4), const(integers(5, 4)), transpose_b=True)
    for low, high in ((-128, 128), (0, 256), (-200, 200)):
        yield each("MatMul-1", const(integers(3, 4, low=low, high=high)), const(integers(4, 5, low=low, high=high)))
    yield each("Einsum-7", normal(2, 3, 4), normal(4, 5), equation={"abc,cd->abd", "...c,cD->...D", "abc,cd"})
    query, key, value = normal(2, 3, 4, 8), normal(2, 3, 6, 8), normal(2, 3, 6, 8)
    allowed = booleans(2, 1, 4, 6) | (np.arange(6) == 0)
    for extras in ((), (normal(4, 6),), (allowed,), (normal(2, 1, 1, 6), 0.2), (0.0, 0.2)):
        yield each("ScaledDotProductAttention-13", query, key, value, *extras, causal=False)
    yield each("ScaledDotProductAttention-13", query, key[:, :, :4], value[:, :, :4], causal=True)
    yield each("ScaledDotProductAttention-13", query[0], key[0], value[0], causal=True)
    yield each(
        "ScaledDotProductAttention-13", query, key, value, normal(4, 6), 0.3, normal(1, 3, 1, 1), causal=False
    )


def shapes():
    yield each("ShapeOf-1", BLOCK)
    yield each("ShapeOf-3", BLOCK, output_type={"i32", "i64"})
    yield each("Reshape-1", BLOCK, const(i32(0, -1, 0)), special_zero=True)
    yield each("Reshape-1", BLOCK, [6, -1], special_zero=BOTH)
    yield each("Reshape-1", normal(2, 0), [0, 3], special_zero=False)
    yield each("Reshape-1", normal(1, 1), const([], np.int64), special_zero=False)
    for axes in ([0], [-2, 0], 2, [0, 0]):
        yield each("Squeeze-1", normal(1, 3, 1, 2), axes)
    yield each("Squeeze-1", normal(1, 3, 1, 2))
    yield each("Squeeze-1", normal(1, 3, 1, 2), [0, 1], fixed_shapes=True, constants_only=True)
    yield each("Squeeze-15", normal(1, 3, 1, 2), [0, 1], allow_axis_skip=True, fixed_shapes=True)
    for axes in (0, [-1, 1], const(i32(2))):
        yield each("Unsqueeze-1", normal(3, 2), axes)
    for order in ([0, 2, 3, 1], [0, 1, 2, 3], const([], np.int64)):
        yield each("Transpose-1", BLOCK, order)
    yield each("Concat-1", normal(2, 3), const(normal(2, 3)), normal(2, 3), axis={0, -1})
    yield each("Concat-1", normal(2, 3), axis=0)
    yield each("Split-1", IMAGE, -1, outputs=5, num_splits=5)
    for lengths in ([2, 0, 5], [1, -1, 2]):
        yield each("VariadicSplit-1", IMAGE, [2], lengths, outputs=3)
    yield each("Broadcast-1", normal(3, 1), [2, 3, 4], const(0, np.uint8), mode="numpy")
    yield each("Broadcast-3", normal(3, 1), const(i32(2, 3, 4)))
    yield each("Broadcast-3", normal(2, 3, 1), [1, 4], mode="bidirectional")
    for version in (1, 3):
        yield each(f"Broadcast-{version}", normal(3, 4), [2, 3, 5, 4, 2], [1, 3], mode="explicit")
    for repeats in ([2], [1, 2], [2, 1, 3]):
        yield each("Tile-1", normal(2, 3), repeats)
    modes = {"constant", "edge", "reflect", "symmetric"}
    yield each("Pad-1", BLOCK, [0, 1, 2, 0], [0, 0, 3, 1], pad_mode=modes)
    yield each("Pad-12", BLOCK, const(i32(0, 1, -2, 3)), const(i32(0, -1, 3, -2)), pad_mode=modes)
    yield each("Pad-12", integers(2, 3), [1, 0], [0, 2], const(7, np.int32), pad_mode="constant")
    yield each("Range-1", 1.0, 4.2, 0.5)
    yield each("Range-4", 9, const(1, np.int32), -3, output_type={"i32", "i64", "f32"})
    yield each("Range-4", 0.0, 5.0, 2.0, output_type={"i32", "f32"})
    yield each("Eye-9", 3, 4, [-1], output_type={"f32", "i32"})
    yield each("Eye-9", [3], [3], 1, [2, 1], output_type="f32")
    classes = i32([0, 2, 5], [-1, 1, -3])
    yield each("OneHot-1", classes, 3, 2.0, -1.0, axis={0, 1, -1})
    yield each("OneHot-16", classes, 3, 1, 0, axis=-1, negative_indices_mode={"ignore_negative", "normalize"})


def rearranging():
    yield each("Reverse-1", BLOCK, [1, 3], mode="index")
    yield each("Reverse-1", BLOCK, [True, False, True, False], mode="mask")
    yield each("ReverseSequence-1", BLOCK, i32(3, 1))
    yield each("ReverseSequence-1", BLOCK, i32(1, 2, 3, 2), batch_axis=2, seq_axis={1, -1})
    for shifts, axes in ((2, 3), ([-1, 7], [1, -1]), ([1, 1], [0, 2]), ([1, 2], [2, 2])):
        yield each("Roll-7", BLOCK, shifts, axes)
    yield each("ShuffleChannels-3", normal(2, 6, 2, 12), axis={1, -1}, group={2, 3})
    orders = {"blocks_first", "depth_first"}
    for shape in ((2, 16, 4), (2, 16, 4, 6), (2, 16, 2, 4, 6)):
        yield each("DepthToSpace-1", normal(*shape), mode=orders, block_size=2)
        yield each("SpaceToDepth-1", normal(*shape), mode=orders, block_size=2)
    yield each("SpaceToBatch-2", IMAGE, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2])
    yield each("BatchToSpace-2", normal(12, 2, 3, 4), [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2])
    yield each("ReorgYolo-2", normal(2, 8, 4, 6), stride=2, fixed_shapes=True)


def indexing():
    big = 2**63 - 1
    for start, stop, step in (
        (1, 3, 1),
        (-3, big, 2),
        (-1, -big, -1),
        (9, 1, -2),
        (3, 1, 1),
        (2, big, -1),
        (-9, -9, -1),
    ):
        yield each("Slice-8", BLOCK, [start], [stop], [step], [-1])
    yield each("Slice-8", BLOCK, const(i32(1, 0)), const(i32(2**31 - 1, -1)), const(i32(1, 1)))
    clear = dict.fromkeys(
        ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"), (0, 0, 0)
    )
    for masks in (
        {},
        {"begin_mask": (1, 0, 1), "end_mask": (0, 1, 1)},
        {"shrink_axis_mask": (0, 1, 0)},
        {"shrink_axis_mask": (1, 0, 1), "begin_mask": (1, 0, 0)},
        {"new_axis_mask": (1, 0, 1)},
        {"new_axis_mask": (0, 1, 0), "shrink_axis_mask": (1, 0, 0), "reference": True},
        {"ellipsis_mask": (0, 1, 0)},
        {"ellipsis_mask": (1, 0, 0), "new_axis_mask": (0, 1, 0), "shrink_axis_mask": (0, 0, 1)},
    ):
        yield each("StridedSlice-1", BLOCK, [1, 0, -1], [2, 3, 0], [1, 2, -1], **clear | masks)
    yield each("StridedSlice-1", BLOCK, [0, 1], [1, 9], **dict.fromkeys(clear, ""))
    yield each("SliceScatter-15", BLOCK, normal(2, 2, 4, 2), [0, -1], [3, 0], [2, -2], [1, 3])
    yield each("Gather-1", BLOCK, i32([0, 2], [1, 1]), [1])
    yield each("Gather-8", BLOCK, const(-1), -2)
    for axis in (1, 3):
        yield each("Gather-7", BLOCK, integers(2, 6, 2, low=0, high=3), axis, batch_dims={1, -2})
    yield each("Gather-8", BLOCK, integers(2, 3, 2, low=-4, high=4), 2, batch_dims=2)
    yield each("GatherElements-6", BLOCK, integers(2, 3, 2, 5, low=-4, high=4), axis={2, -2})
    for version in (5, 8):
        yield each(f"GatherND-{version}", BLOCK, integers(2, 3, 6, 1, low=0, high=2), batch_dims={0, 1, 2})
    yield each("ScatterUpdate-3", BLOCK, i32([3], [0]), normal(2, 3, 2, 1, 5), 2)
    yield each("ScatterUpdate-3", BLOCK, 1, normal(3, 4, 5), [0], reference=True)
    yield each("ScatterUpdate-3", integers(4), [2, 0], integers(2), 0)
    yield each("ScatterNDUpdate-4", BLOCK, i32([1, 2], [0, 0]), normal(2, 4, 5))
    yield each(
        "ScatterNDUpdate-15",
        BLOCK,
        i32([1, 2], [0, -1], [1, 2]),
        normal(3, 4, 5),
        reduction={"sum", "sub", "prod", "min", "max"},
    )
    yield each("ScatterElementsUpdate-3", normal(2, 4), i32([3, 0], [1, 2]), normal(2, 2), 1)
    for make in (normal, integers):
        how = {"sum", "prod", "min", "max", "mean"}
        yield each(
            "ScatterElementsUpdate-12",
            make(2, 4),
            i32([3, 0, 3], [1, -3, 2]),
            make(2, 3),
            [-1],
            reduction=how,
            use_init_val=BOTH,
            reference=make is integers,
        )
    table, rows, weights = normal(6, 3), i32(0, 2, 3, 4, 2), normal(5)
    for count in ((), (const(2, np.int32),), (const(6, np.int32),)):
        yield each("SegmentMax-16", normal(5, 3), i32(0, 0, 2, 2, 3), *count, fill_mode={"ZERO", "LOWEST"})
    yield each("EmbeddingBagPackedSum-3", table, i32([0, 2], [5, 1]), normal(2, 2))
    yield each("EmbeddingBagPacked-15", table, i32([0, 2], [5, 1]), reduction={"sum", "mean"})
    yield each("EmbeddingBagOffsets-15", table, rows, i32(0, 2, 2), reduction={"sum", "mean"})
    yield each("EmbeddingBagOffsets-15", table, rows, i32(1, 1, 4), const(-1, np.int32), reduction="sum")
    yield each("EmbeddingBagOffsetsSum-3", table, rows, i32(0, 2, 2), const(1, np.int32), weights)
    yield each(
        "EmbeddingSegmentsSum-3", table, rows, i32(0, 0, 2, 2, 2), const(4, np.int32), const(1, np.int32), weights
    )


def convolutions():
    steps = {"strides": {(1, 1), (2, 3)}, "dilations": {(1, 1), (2, 1)}}
    edges = {"pads_begin": (1, 0), "pads_end": (2, 1)}
    padded = {**edges, "auto_pad": {"explicit", "valid", *SAME}}
    for name, weights in (("Convolution", normal(6, 4, 3, 2)), ("GroupConvolution", normal(2, 3, 2, 3, 2))):
        yield each(f"{name}-1", IMAGE, const(weights), **steps, **padded)
    plain = {"strides": (1, 1), "dilations": (1, 1)}
    yield each("Convolution-1", IMAGE, normal(2, 4, 3, 3), **plain, **edges, fixed_shapes=True)
    yield each(
        "GroupConvolution-1",
        normal(2, 4, 9),
        const(normal(4, 1, 1, 3)),
        strides=2,
        dilations=1,
        pads_begin=1,
        pads_end=1,
    )
    ones = (1, 1, 1)
    yield each(
        "Convolution-1",
        normal(1, 2, 4, 4, 4),
        const(normal(3, 2, 2, 2, 2)),
        strides=ones,
        dilations=ones,
        pads_begin=ones,
        pads_end=ones,
    )
    for name, weights in (("Convolution", normal(4, 3, 3, 4)), ("GroupConvolution", normal(2, 2, 3, 3, 4))):
        name, operands = f"{name}BackpropData-1", (IMAGE, const(weights))
        yield each(name, *operands, **steps, **padded)
        strided = {"strides": (2, 3), "dilations": (1, 1)}
        yield each(name, *operands, **strided, **edges, output_padding={(1, 2), (0, 1)})
        for size in ([14, 30], [12, 28], [15, 31], [16, 32]):
            yield each(name, *operands, size, **strided, **padded, output_padding={(0, 0), (1, 1)})
    operands = IMAGE, normal(2, 24, 8, 10), const(normal(6, 2, 3, 2))
    for mask in ((), (uniform(2, 12, 8, 10),)):
        yield each(
            "DeformableConvolution-8",
            *operands,
            *mask,
            **plain,
            **edges,
            group=2,
            deformable_group=2,
            bilinear_interpolation_pad=True,
        )
    yield each(
        "ExtractImagePatches-3",
        IMAGE,
        sizes=(3, 2),
        strides={(1, 1), (2, 3)},
        rates={(1, 1), (2, 2)},
        auto_pad={"valid", *SAME},
    )
    yield each("Col2Im-15", normal(2, 8, 12), [4, 5], [2, 2], **plain, pads_begin=(0, 0), pads_end=(0, 0))
    yield each(
        "Col2Im-15",
        normal(8, 12),
        [4, 5],
        [2, 2],
        strides=(2, 1),
        dilations=(1, 3),
        pads_begin=(1, 1),
        pads_end=(1, 1),
    )


def pooling():
    roundings = {"floor", "ceil"}
    windows = [
        {"kernel": (3, 2), "strides": (2, 3), "pads_begin": (1, 0), "pads_end": (1, 1)},
        {"kernel": (2, 3), "strides": (2, 2), "pads_begin": (0, 0), "pads_end": (0, 0)},
        {"kernel": (3, 3), "strides": (3, 2), "pads_begin": (1, 1), "pads_end": (0, 1)},
    ]
    for window in windows:
        yield each("MaxPool-1", IMAGE, **window, rounding_type=roundings)
        yield each("MaxPool-1", IMAGE, **window, auto_pad={"valid", *SAME}, rounding_type=roundings)
        yield each(
            "MaxPool-14",
            IMAGE,
            outputs=2,
            **window,
            dilations={(1, 1), (2, 1)},
            rounding_type={"floor", "ceil_torch"},
        )
        yield each("AvgPool-14", IMAGE, **window, exclude_pad=BOTH, rounding_type={*roundings, "ceil_torch"})
        yield each("AvgPool-1", IMAGE, **window, exclude_pad=BOTH, auto_pad={"valid", *SAME})
        yield each("AvgPool-16", IMAGE, **window, exclude_pad=BOTH, dilations=(2, 2))
    yield each(
        "MaxPool-8",
        IMAGE,
        outputs=2,
        **windows[1],
        dilations=(1, 1),
        axis={0, 1, 2},
        index_element_type="i32",
        auto_pad={"explicit", "same_upper"},
    )
    beyond = {"kernel": 2, "strides": 2, "pads_begin": 1, "pads_end": 1, "rounding_type": "ceil"}
    yield each("MaxPool-8", normal(2, 3, 5), **beyond, dilations=1)
    yield each("AvgPool-1", normal(2, 3, 5), **beyond, exclude_pad=BOTH)
    yield each("AvgPool-1", IMAGE, **windows[0])
    yield each("MaxPool-1", normal(2, 3, 9), kernel=3, strides=2, pads_begin=1, pads_end=1)
    for target in ([1, 1], [7, 5], [3, 4], [9, 3]):
        yield each("AdaptiveAvgPool-8", IMAGE, target)
    yield each("AdaptiveMaxPool-8", IMAGE, [1, 1], outputs=2, index_element_type="i32")
    yield each("AdaptiveMaxPool-8", IMAGE, [1, 5], outputs=2, index_element_type="i32", fixed_shapes=True)


def recurrent():
    batch, steps, width, hidden = 3, 5, 4, 6
    for kind, gates, states in (("LSTM", 4, 2), ("GRU", 3, 1), ("RNN", 1, 1)):
        functions = {"LSTM": "sigmoid,tanh,tanh", "GRU": "sigmoid,tanh", "RNN": "tanh"}[kind]
        usual = {
            "hidden_size": hidden,
            "activations": functions,
            "activations_alpha": "",
            "activations_beta": "",
            "clip": 0,
        }
        variants = [{}, {"clip": 0.7}, {"activations": functions.replace("tanh", "relu")}]
        for variant in [*variants, {"linear_before_reset": True}] if kind == "GRU" else variants:
            rows = gates * hidden
            shapes = [(rows, width), (rows, hidden), (rows + hidden * ("linear_before_reset" in variant),)]
            initial = [normal(batch, hidden) for _ in range(states)]
            weights = [const(normal(*shape) / 2) for shape in shapes]
            yield each(f"{kind}Cell-4", normal(batch, width), *initial, *weights, outputs=states, **usual | variant)
            for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
                initial = [normal(batch, count, hidden) for _ in range(states)]
                weights = [const(normal(count, *shape) / 2) for shape in shapes]
                for lengths in (const([steps] * batch), i32(5, 2, 1)):
                    operands = normal(batch, steps, width), *initial, lengths, *weights
                    yield each(
                        f"{kind}Sequence-5", *operands, outputs=1 + states, direction=direction, **usual | variant
                    )
    operands = [normal(batch, width), normal(batch, hidden), normal(batch, hidden)]
    operands += [const(normal(24, width)), const(normal(24, hidden)), const(normal(24)), const(np.zeros(18))]
    yield each("LSTMCell-1", *operands, outputs=2, hidden_size=hidden, weights_format="fico")


def resampling():
    grids = {"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"}
    roundings = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}
    for how, target in (("sizes", [12, 4]), ("sizes", [1, 20]), ("scales", [2.0, 0.7]), ("scales", [0.5, 1.55])):
        operands, usual = (
            (IMAGE, target, [2, 3]),
            {"shape_calculation_mode": how, "coordinate_transformation_mode": grids},
        )
        yield each("Interpolate-11", *operands, **usual, mode="nearest", nearest_mode=roundings)
        yield each("Interpolate-11", *operands, **usual, mode={"linear", "linear_onnx", "cubic"})
        yield each(
            "Interpolate-11",
            *operands,
            shape_calculation_mode=how,
            mode={"bilinear_pillow", "bicubic_pillow"},
            cube_coeff=-0.5,
        )
    by_sizes, by_scales = ({"shape_calculation_mode": how} for how in ("sizes", "scales"))
    simple = {
        "mode": "nearest",
        "nearest_mode": "simple",
        "coordinate_transformation_mode": {"asymmetric", "half_pixel"},
    }
    for scales in ([2.0, 1.5], [0.5, 0.4]):
        yield each("Interpolate-11", IMAGE, scales, [2, 3], **by_scales, **simple)
    yield each(
        "Interpolate-11",
        IMAGE,
        [10, 7],
        [2, 3],
        **by_sizes,
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    )
    yield each("Interpolate-11", IMAGE, [1.0, 1.0, 2.0, 2.0], **by_scales, mode={"nearest", "linear_onnx"})
    yield each(
        "Interpolate-11",
        IMAGE,
        [9, 6],
        [2, 3],
        **by_sizes,
        mode="linear_onnx",
        pads_begin=(0, 0, 1, 0),
        pads_end=(0, 0, 0, 2),
    )
    yield each("Interpolate-11", IMAGE, [6, 9], [1, 2], **by_sizes, mode={"linear", "nearest", "bilinear_pillow"})
    yield each("Interpolate-11", normal(2, 3, 5), [8], [2], **by_sizes, mode={"linear_onnx", "nearest"})
    yield each(
        "Interpolate-11", normal(1, 2, 3, 4, 5), [5, 3, 7], [2, 3, 4], **by_sizes, mode={"linear_onnx", "nearest"}
    )
    yield each("Interpolate-11", normal(4, 5), [7, 8], **by_sizes, mode={"linear_onnx", "cubic"})
    yield each(
        "Interpolate-4",
        IMAGE,
        [14, 15],
        [2.0, 1.5],
        [2, 3],
        shape_calculation_mode={"sizes", "scales"},
        mode="linear_onnx",
    )
    yield each("Interpolate-4", IMAGE, [2, 4, 14, 15], [1.0, 1.0, 2.0, 1.5], **by_scales, mode="nearest")
    yield each("Interpolate-1", IMAGE, [12, 15], axes=(2, 3), mode={"linear", "cubic"}, align_corners=BOTH)
    yield each("Interpolate-1", IMAGE, [12, 15], axes=(2, 3), mode="nearest", align_corners=BOTH, fixed_shapes=True)
    grid = uniform(2, 3, 5, 2, low=-1.3, high=1.3)
    yield each(
        "GridSample-9",
        IMAGE,
        grid,
        align_corners=BOTH,
        mode={"bilinear", "bicubic", "nearest"},
        padding_mode={"zeros", "border", "reflection"},
    )
    boxes, pooled = (
        f32([1, 2, 9, 11], [0, 0, 19, 13], [4, 4, 4.5, 5]),
        {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5},
    )
    yield each("ROIAlign-3", IMAGE, boxes, i32(0, 1, 1), **pooled, sampling_ratio={0, 2}, mode="avg")
    yield each(
        "ROIAlign-9",
        IMAGE,
        boxes,
        i32(0, 1, 1),
        **pooled,
        sampling_ratio={0, 2},
        mode="avg",
        aligned_mode={"asymmetric", "half_pixel_for_nn", "half_pixel"},
    )
    yield each("ROIPooling-2", IMAGE, np.hstack([f32([0], [1], [1]), boxes]), **pooled, method="max")
    for colours in ("RGB", "BGR"):
        luma, chroma = uniform(2, 4, 6, 1, high=255), uniform(2, 2, 3, 2, high=255)
        yield each(f"NV12to{colours}-8", luma, chroma)
        yield each(f"I420to{colours}-8", luma, chroma[..., :1], chroma[..., 1:])
        for source in ("NV12", "I420"):
            yield each(f"{source}to{colours}-8", uniform(2, 6, 8, 1, high=255))
    yield each("NV12toRGB-8", integers(1, 6, 4, 1, low=0, high=256, dtype=np.uint8))


def signal():
    for extras in (([1],), ([0, -1],), ([1, 2], [4, 9]), ([2], [4])):
        for name in ("DFT-7", "IDFT-7", "IRDFT-9"):
            yield each(name, normal(3, 4, 6, 2), *extras)

    yield each("RDFT-9", normal(3, 4, 6), [1])
    yield each("RDFT-9", normal(3, 4, 6), [0, -1], [3, 6])
    yield each("DFT-7", normal(3, 4, 6, 2), [2, 0], [-1, 2])
    for samples in (normal(40), normal(2, 40)):
        for window in (uniform(8), uniform(5)):
            yield each("STFT-15", samples, window, 8, 3, transpose_frames=BOTH)

    for spectra in (normal(5, 6, 2), normal(2, 5, 6, 2)):
        for length in ((), (17,), (30,)):
            yield each("ISTFT-16", spectra, uniform(6), 8, 3, *length, center=BOTH, normalized=BOTH)


def detection():
    sizes = [2, 3], [30, 40]
    yield each(
        "PriorBox-1",
        *sizes,
        min_size=(4, 9),
        max_size=(9, 20),
        aspect_ratio=(2, 3),
        flip=BOTH,
        clip=BOTH,
        step={0, 12},
        offset=0.4,
        variance=(0.1, 0.1, 0.2, 0.2),
    )
    yield each(
        "PriorBox-8",
        *sizes,
        min_size=4,
        max_size=9,
        aspect_ratio={(1, 2), (3, 0.5, 2)},
        flip=True,
        step=8,
        offset=0.5,
        variance=0.2,
        min_max_aspect_ratios_order=BOTH,
    )
    yield each(
        "PriorBoxClustered-1",
        *sizes,
        width=(4, 30),
        height=(9, 5),
        clip=BOTH,
        step={0, 12},
        offset=0.4,
        variance=(0.1, 0.1, 0.2, 0.2),
    )
    corners = uniform(2, 20, 2, high=0.5)
    boxes, scores = np.concatenate([corners, corners + uniform(2, 20, 2, high=0.5)], axis=2), uniform(2, 3, 20)
    for version in (5, 9):
        yield each(
            f"NonMaxSuppression-{version}",
            boxes,
            scores,
            4,
            0.3,
            0.4,
            outputs=3,
            box_encoding={"corner", "center"},
            sort_result_descending=BOTH,
            output_type="i32",
        )
    yield each("NonMaxSuppression-9", boxes, scores, [30], [0.5], outputs=3)
    yield each(
        "NonMaxSuppression-9",
        f32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]),
        f32([[0.75, 0.5, 0.25]]),
        3,
        0.5,
        0.25,
        outputs=3,
    )
    priors = np.stack([boxes[0].ravel(), uniform(80, high=0.2)])[None]
    offsets, confidences = normal(2, 80), uniform(2, 60)
    usual = {"normalized": True, "nms_threshold": 0.3, "confidence_threshold": 0.4, "fixed_shapes": True}
    codes = {"caffe.PriorBoxParameter.CORNER", "caffe.PriorBoxParameter.CENTER_SIZE"}
    yield each(
        "DetectionOutput-8",
        offsets,
        confidences,
        priors,
        **usual,
        code_type=codes,
        keep_top_k={4, 50},
        top_k={-1, 5},
        background_label_id={0, -1},
    )
    usual |= {"code_type": max(codes), "keep_top_k": 30, "num_classes": 3}
    yield each(
        "DetectionOutput-1", offsets, confidences, priors, **usual, clip_before_nms=BOTH, clip_after_nms=BOTH
    )
    yield each(
        "DetectionOutput-1", offsets / 9, confidences, priors[:, :1], **usual, variance_encoded_in_target=True
    )
    yield each(
        "RegionYolo-1",
        normal(2, 24, 2, 3),
        coords=4,
        classes=3,
        num=3,
        mask=(0, 1, 2),
        axis=1,
        end_axis=3,
        do_softmax=BOTH,
    )
    logits = normal(3, 12, 3)
    yield each("CTCGreedyDecoderSeqLen-6", logits, i32(12, 5, 1), outputs=2, merge_repeated=BOTH)
    yield each(
        "CTCGreedyDecoderSeqLen-6", logits, i32(12, 5, 1), const(0, np.int32), outputs=2, classes_index_type="i64"
    )
    mask = (np.arange(12)[:, None] < [12, 5, 1]).astype(np.float32)
    yield each("CTCGreedyDecoder-1", logits.swapaxes(0, 1), mask, ctc_merge_repeated=BOTH)


_FAMILIES = (
    convolutions,
    detection,
    elementwise,
    indexing,
    linear,
    normalization,
    pooling,
    quantization,
    rearranging,
    recurrent,
    reductions,
    resampling,
    shapes,
    signal,
)
CASES = [layer for family in _FAMILIES for layers in family() for layer in layers]
