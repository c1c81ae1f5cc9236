"""Cases for operators that compute element by element, along axes, or on matrices."""

import ml_dtypes
import numpy as np

from tests.graph.ir.layers import BLOCK, BOTH, IMAGE, booleans, const, each, f32, i32, integers, normal, uniform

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
    yield each("Power-1", integers(6, low=0, high=4, dtype=np.uint8), const(3, np.uint8))
    for one in (1.0, [[[1.0]]]):
        yield each("Divide-1", one, uniform(3, 2))
    yield each("Round-5", HALVES, mode={"half_to_even", "half_away_from_zero"})
    yield each("Round-5", integers(4), mode="half_to_even")
    yield each("Clamp-1", HALVES, min={-1, -1e300}, max=0.6)
    yield each("Clamp-1", integers(20), min=-2.5, max={3.5, 1e12})
    yield each("Convert-1", HALVES, destination_type={"boolean", "f16", "f32", "i8", "i32", "i64"})
    yield each("Convert-1", f32(-300, -3, 3, 300), destination_type={"i8", "u8"})
    yield each("Convert-1", i32(-300, -3, 3, 300), destination_type={"boolean", "f32", "i8", "u8", "i64"})
    for stored in (np.float16, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.bfloat16):
        for length in (4, 100):
            weights = const(integers(length, low=-7, high=8).astype(stored))
            yield each("Convert-1", weights, destination_type="f32", as_written=True)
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
    yield each("PRelu-1", BLOCK, const(normal(5)))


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


FAMILIES = elementwise, quantization, reductions, normalization, linear
