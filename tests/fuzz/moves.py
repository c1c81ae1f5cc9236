"""The ways to extend a chain. Each takes the builder and the chain's last tensor, and returns the new last."""

from contextlib import suppress

import numpy as np

from tests.fuzz.operators import Undefined, need
from tests.fuzz.oracle import Invalid

MOVES = {np.float32: [], np.int64: [], np.int32: [], np.bool_: []}
FLOATS, INTEGERS, FLAGS = (np.float32,), (np.int64, np.int32), (np.bool_,)
NUMBERS, ALL = FLOATS + INTEGERS, tuple(MOVES)


def move(dtypes, weight=1):
    def register(function):
        for dtype in dtypes:
            MOVES[dtype] += [function] * weight
        return function

    return register


def extend(b, x):
    """Tries moves until one suits `x`."""
    while True:
        with suppress(Invalid, Undefined, ValueError, IndexError), b.attempt():
            return b.rng.choice(MOVES[b.dtype(x)])(b, x)


def either_order(b, *operands):
    return b.rng.sample(operands, len(operands))


@move(FLOATS, 3)
def activation(b, x):
    smooth = "Abs Cos Elu Erf Exp HardSigmoid HardSwish LeakyRelu Neg Relu Relu Relu Sigmoid Sin Softplus Tanh"
    return b.op(b.rng.choice(f"{smooth} Ceil Floor Round Sign".split()), x)


@move(FLOATS)
def of_positive(b, x):
    return b.op(b.pick("Sqrt", "Log", "Reciprocal"), b.op("Add", b.op("Abs", x), b.positive()))


@move(NUMBERS)
def clip(b, x):
    return b.op("Clip", x, b.constant(b.pick(-1, 0), b.dtype(x)), b.constant(b.pick(1, 6), b.dtype(x)))


@move(NUMBERS, 8)
def arithmetic(b, x):
    return b.op(b.pick("Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *either_order(b, x, b.operand(x)))


@move(FLOATS, 2)
def by_constant(b, x):
    op_type = b.pick("Div", "Div", "PRelu", "Pow", "Mod", "Sum")
    if op_type == "Sum":
        return b.op("Sum", x, b.operand(x), b.operand(x))
    operand = b.constant(b.pick(1, 2, 3)) if op_type == "Pow" else b.positive(*b.constant_shape(x))
    return b.op(op_type, x, operand, **({"fmod": 1} if op_type == "Mod" else {}))


@move(INTEGERS, 3)
def integer_division(b, x):
    divisor = b.constant(b.pick(2, 3, -3), b.dtype(x))
    return b.op("Div", x, divisor) if b.coin() else b.op("Mod", x, divisor, fmod=b.pick(0, 1))


@move(NUMBERS, 2)
def compare(b, x):
    flags = b.op(b.pick("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual"), x, b.operand(x))
    return flags if b.coin(0.3) else b.op("Where", flags, *either_order(b, x, b.operand(x)))


@move(FLAGS, 5)
def logic(b, x):
    return b.op("Not", x) if b.coin(0.3) else b.op(b.pick("And", "Or", "Xor"), x, b.operand(x))


@move(ALL)
def cast(b, x):
    return b.cast(x, b.pick(*ALL))


@move(INTEGERS + FLAGS, 8)
def to_floats(b, x):
    return b.cast(x, np.float32)


@move(NUMBERS, 4)
def reduce(b, x):
    kinds = ["Sum", "Max", "Min"]
    if b.dtype(x) == np.float32:
        kinds += ["Mean", "Mean", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    axes = {axis % b.rank(x): axis for axis in (b.axis(x) for _ in range(b.pick(1, 1, 1, 2)))}
    return b.reduce(f"Reduce{b.pick(*kinds)}", x, None if b.coin(0.05) else list(axes.values()), b.pick(0, 1))


@move(FLOATS, 2)
def softmax(b, x):
    return b.op(b.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=b.axis(x))


@move(NUMBERS)
def cumsum(b, x):
    return b.op("CumSum", x, b.constant(b.axis(x), np.int64), exclusive=b.pick(0, 1), reverse=b.pick(0, 1))


@move(NUMBERS, 2)
def best(b, x):
    if b.coin():
        return b.pick(*b.op("TopK", x, b.ints(b.pick(1, 2)), outputs=2, axis=b.axis(x), largest=b.pick(0, 1)))
    last = b.pick(0, 0, 1)
    return b.op(b.pick("ArgMax", "ArgMin"), x, axis=b.axis(x), keepdims=b.pick(0, 1), select_last_index=last)


@move(FLOATS)
def quantise(b, x):
    """The scales are powers of two, so that dividing by them does not round."""
    scale = b.constant(b.pick(1 / 4, 1 / 32))
    zero = b.constant(b.pick(0, 128), np.uint8) if b.coin() else b.constant(b.pick(0, -5), np.int8)
    return b.op("DequantizeLinear", b.op("QuantizeLinear", x, scale, zero), scale, zero)


@move(FLOATS)
def branch(b, x):
    measure = b.reduce("ReduceSum", x, None, 0) if b.coin() else b.op("Squeeze", b.size(x, b.axis(x)), b.ints(0))
    condition = b.op("Greater", measure, b.constant(b.pick(0, 2), b.dtype(measure)))
    branches = {}
    for key in ("then_branch", "else_branch"):
        with b.body() as branches[key]:
            branches[key].outputs = [b.port(extend(b, x))]
    (first,), (second,) = (each.outputs for each in branches.values())
    need((first.dtype, first.dims) == (second.dtype, second.dims))
    return b.op("If", condition, **branches)


@move(FLOATS)
def loop(b, x):
    count = b.constant(b.pick(0, 1, 3), np.int64) if b.coin() else b.input([], np.int64, span=(0, 3), odd_values=())
    starts = [np.array(0)] * 2, [np.array(True)] * 2, [trial.values[x] for trial in b.trials]
    with b.body() as body:
        iteration, going, state = map(b.body_input, starts)
        result = extend(b, state)
        need(b.shapes(result) == b.shapes(x) and b.dtype(result) == np.float32)
        body.inputs = [b.port(each) for each in (iteration, going, state)]
        body.outputs = [b.port(b.op("Identity", going)), b.port(result)]
    return b.op("Loop", count, b.constant(True, bool), x, body=body)
