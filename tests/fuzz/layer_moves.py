"""Moves that add a network's layers, and the spelt-out patterns that runtimes fuse, near misses included."""

import numpy as np

from tests.fuzz.moves import FLOATS, either_order, move
from tests.fuzz.operators import need


@move(FLOATS, 5)
def matmul(b, x):
    if b.coin(0.15):
        return b.op("MatMul", b.weights(*b.pick([], [3]), b.fixed(x, -2)), x)
    if b.coin(0.2):
        *outer, _, inner = b.dims(x)
        return b.op("MatMul", x, b.input([*outer, inner, 2]))
    if b.rank(x) > 1 and b.coin(0.25):
        x = b.op("Transpose", x, perm=[*range(b.rank(x) - 2), b.rank(x) - 1, b.rank(x) - 2])
    shape = [b.fixed(x, -1), *b.pick([], [1], [3], [4])]
    if b.coin(0.15):
        codes = b.constant(b.generator.integers(-100, 100, shape), np.int8)
        return b.op("MatMul", x, b.op("DequantizeLinear", codes, b.constant(1 / 64), b.constant(0, np.int8)))
    return b.op("MatMul", x, b.weights(*shape))


@move(FLOATS, 3)
def gemm(b, x):
    need(b.rank(x) == 2)
    turn_a, turn_b = int(b.coin(0.2)), b.pick(0, 1)
    w = b.weights(*[b.fixed(x, 1 - turn_a), 3][:: -1 if turn_b else 1])
    bias = [b.weights(*b.pick([], [3], [1, 3]))] if b.coin(0.7) else []
    return b.op("Gemm", x, w, *bias, transA=turn_a, transB=turn_b, alpha=b.pick(1.0, 0.5), beta=b.pick(1.0, 2.0))


@move(FLOATS, 2)
def einsum(b, x):
    need(b.rank(x))
    labels, dims, at = "abcde"[: b.rank(x)], b.dims(x), b.axis(x)
    if b.coin(0.2):
        return b.op("Einsum", x, equation=f"{labels}->{''.join(either_order(b, *labels)[1:])}")
    if b.coin():
        second, other = labels[at] + "z", b.weights(b.fixed(x, at), 2)
        return b.op("Einsum", x, other, equation=f"{labels},{second}->{labels.replace(labels[at], 'z')}")
    second, other = labels.replace(labels[at], "z"), x if b.coin() else b.input(dims)
    kept = "".join(label for label in labels if label == labels[at] or label != labels[-1])
    return b.op("Einsum", x, other, equation=f"{labels},{second}->{kept}z")


def spatial(b, x, *options):
    """One of the options for each axis after the channels."""
    need(b.rank(x) in (3, 4))
    return [b.pick(*options) for _ in range(b.rank(x) - 2)]


@move(FLOATS, 6)
def conv(b, x):
    kernel, channels = spatial(b, x, 1, 2, 3), b.fixed(x, 1)
    group = b.pick(1, 1, channels)
    features = group * b.pick(1, 2, 3)
    w, bias = b.weights(features, channels // group, *kernel), [b.weights(features)] if b.coin(0.7) else []
    pads = spatial(b, x, 0, 0, 1) + spatial(b, x, 0, 0, 1)
    strides, dilations = spatial(b, x, 1, 1, 2), spatial(b, x, 1, 1, 1, 2)
    return b.op("Conv", x, w, *bias, strides=strides, pads=pads, dilations=dilations, group=group)


@move(FLOATS, 2)
def conv_transpose(b, x):
    w, bias = b.weights(b.fixed(x, 1), 2, *spatial(b, x, 2, 3)), [b.weights(2)] if b.coin() else []
    return b.op("ConvTranspose", x, w, *bias, strides=spatial(b, x, 1, 2), pads=spatial(b, x, 0, 1) * 2)


@move(FLOATS, 4)
def pool(b, x):
    window = {"kernel_shape": spatial(b, x, 2, 3), "strides": spatial(b, x, 1, 2), "pads": spatial(b, x, 0, 1) * 2}
    if b.coin(0.25):
        return b.op(b.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if b.coin():
        return b.op("MaxPool", x, ceil_mode=b.pick(0, 1), **window)
    # With both, ONNX does not say whether what hangs over the padding is counted.
    ceil_mode, count_include_pad = b.pick((0, 0), (0, 1), (1, 0))
    return b.op("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)


@move(FLOATS, 3)
def normalise(b, x):
    if b.coin(0.4):
        axis = b.axis(x)
        shape = [b.fixed(x, each) for each in range(axis % b.rank(x), b.rank(x))]
        bias = [b.weights(*shape)] if b.coin() else []
        return b.op("LayerNormalization", x, b.positive(*shape), *bias, axis=axis, epsilon=0.05)
    channels = b.fixed(x, 1)
    scale, bias = b.positive(channels), b.weights(channels)
    if b.rank(x) > 2 and b.coin(0.4):
        return b.op("InstanceNormalization", x, scale, bias, epsilon=0.05)
    return b.op("BatchNormalization", x, scale, bias, b.weights(channels), b.positive(channels))


@move(FLOATS, 2)
def spelt_out_norm(b, x):
    axes, keepdims = [b.pick(-1, b.axis(x))], b.pick(0, 1, 1)
    if b.coin(0.7):
        x = b.op("Sub", x, b.reduce("ReduceMean", x, axes, keepdims))
    squares = b.op("Pow", x, b.constant(2)) if b.coin(0.7) else b.op("Mul", x, x)
    variance = b.reduce("ReduceMean", squares, b.pick(axes, axes, [-1]), keepdims)
    y = b.op("Div", x, b.op("Sqrt", b.op("Add", variance, b.constant(0.05))))
    return b.op("Add", b.op("Mul", y, b.positive(*b.constant_shape(y))), b.weights(*b.constant_shape(y)))


@move(FLOATS)
def spelt_out_activation(b, x):
    if b.coin(0.3):
        return b.op("Mul", x, b.op("Sigmoid", x))
    if b.coin():
        powers = b.op("Exp", b.op("Sub", x, b.reduce("ReduceMax", x, [-1], b.pick(0, 1, 1))))
        return b.op("Div", powers, b.reduce("ReduceSum", powers, [b.pick(-1, b.axis(x))], b.pick(0, 1, 1)))
    gate = b.op("Add", b.op("Erf", b.op("Div", x, b.constant(b.pick(2**0.5, 2**0.5, 1.2)))), b.constant(1))
    return b.op("Mul", b.op("Mul", x, gate), b.constant(0.5))


@move(FLOATS)
def attention(b, x):
    rank = b.rank(x)
    need(rank > 2)
    scores = b.op("MatMul", x, b.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2]))
    scores = b.op(b.pick("Mul", "Div"), scores, b.positive())
    scores = b.op("Add", scores, b.operand(scores)) if b.coin() else scores
    return b.op("MatMul", b.op("Softmax", scores, axis=b.pick(-1, -1, -2)), x)


@move(FLOATS, 3)
def resize(b, x):
    scales = spatial(b, x, 0.5, 0.75, 1, 1.1, 1.5, 2, 2)
    if b.coin(0.7):
        target = [b.constant([1, 1, *scales])]
    else:
        target = ["", b.op("Concat", b.size(x, 0), b.size(x, 1), b.ints(*spatial(b, x, 1, 3, 4, 7)), axis=0)]
    return b.op(
        "Resize",
        *(x, "", *target),
        mode=b.pick("nearest", "linear"),
        coordinate_transformation_mode=b.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        nearest_mode=b.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    )


@move(FLOATS, 3)
def recur(b, x):
    need(b.rank(x) == 3)
    x = b.op("Transpose", x, perm=[1, 0, 2]) if b.coin(0.8) else x
    op_type, gates = b.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, sides = b.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    weights = (
        b.weights(sides, gates * 2, b.fixed(x, 2)),
        b.weights(sides, gates * 2, 2),
        b.weights(sides, gates * 4),
    )
    steps = b.shapes(x)[0][0]
    lengths = [b.input(b.dims(x)[1:2], np.int32, span=(1, steps + 1), odd_values=(99, -1))] if b.coin() else []
    return b.pick(*b.op(op_type, x, *weights, *lengths, outputs=2, hidden_size=2, direction=direction))
