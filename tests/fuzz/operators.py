"""What ONNX defines for arithmetic and for moving data, as plain NumPy in float64.

A ValueError or an IndexError means that the operands are invalid.
"""

import math
from functools import partial, reduce

import numpy as np
from onnx import helper


class Undefined(Exception):
    """ONNX does not say what the result is, or rounding decides it."""


def need(condition):
    if not condition:
        raise ValueError("the operands do not fit")


def undefined_if(condition):
    if condition:
        raise Undefined


erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def multiply(a, b):
    if a.dtype.kind == "i":
        undefined_if(np.any(np.abs(a.astype(float) * b) > np.iinfo(a.dtype).max / 1e4))
    return a * b


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def cast(x, *, to):
    dtype = helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind == "f":
        return x.astype(float)
    undefined_if(dtype.kind != "b" and np.any((x < np.iinfo(dtype).min) | (x > np.iinfo(dtype).max)))
    return x.astype(dtype)


def prelu(x, slope):
    y = np.where(x < 0, x * slope, x)
    undefined_if(y.shape != x.shape)  # ONNX stretches only the slope, but runtimes stretch both
    return y


def reduction(function, *, has_identity=True):
    def apply(x, listed=None, *, axes=None, keepdims=1):
        axes = axes if listed is None else listed
        axes = tuple(range(x.ndim) if axes is None else axes)
        undefined_if(not has_identity and any(x.shape[axis] == 0 for axis in axes))
        return function(x, axis=axes, keepdims=bool(keepdims)).astype(x.dtype)

    return apply


def position_of(function):
    def apply(x, *, axis, keepdims, select_last_index=0):
        undefined_if(x.shape[axis] == 0)
        if select_last_index:
            return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return apply


def softmax(x, *, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def cumsum(x, axis, *, exclusive, reverse):
    flip = partial(np.flip, axis=int(axis)) if reverse else np.asarray
    sums = flip(np.cumsum(flip(x), int(axis), x.dtype))
    return sums - x if exclusive else sums


def top_k(x, k, *, axis, largest):
    need(0 <= k[0] <= x.shape[axis])
    order = np.argsort(-x if largest else x, axis, kind="stable").take(np.arange(k[0]), axis)
    return np.take_along_axis(x, order, axis), order


def reshape(x, sizes):
    sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    undefined_if(-1 in sizes and 0 in sizes)
    return x.reshape(sizes)


def pad(x, pads, value=0, *, mode):
    widths = pads.reshape(2, -1).T
    for size, (before, after) in zip(x.shape, widths, strict=True):
        undefined_if(min(before, 0) + min(after, 0) < -size)
        undefined_if(mode != "constant" and size <= max(before, after) * (mode == "reflect"))
    x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in widths)]
    return np.pad(x, widths.clip(0), mode, **({"constant_values": value} if mode == "constant" else {}))


def slice_(x, starts, ends, axes, steps):
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def split(x, sizes, *, axis):
    need(sizes.min() >= 0 and sizes.sum() == x.shape[axis])
    return tuple(np.split(x, sizes.cumsum()[:-1], axis))


def in_range(indices, size, touched):
    """Whether a bad index is an error when it would pick no elements is left open."""
    if np.any((indices < -size) | (indices >= size)):
        undefined_if(not touched)
        raise IndexError("out of range")
    return np.where(indices < 0, indices + size, indices)


def others(x, axis):
    return math.prod(np.delete(x.shape, axis))


def gather(x, indices, *, axis):
    return x.take(in_range(indices, x.shape[axis], others(x, axis)), axis)


def element_places(x, indices, axis):
    fits = np.all(np.delete(indices.shape, axis) <= np.delete(x.shape, axis))
    undefined_if(not fits and not indices.size)
    need(fits)
    places = list(np.indices(indices.shape))
    places[axis] = in_range(indices, x.shape[axis], True)
    return tuple(places)


def nd_places(x, indices):
    touched = math.prod(x.shape[indices.shape[-1] :])
    return tuple(in_range(indices[..., axis], x.shape[axis], touched) for axis in range(indices.shape[-1]))


def gather_nd(x, indices):
    need(indices.shape[-1] > 0)
    return x[nd_places(x, indices)]


def scatter_nd(x, indices, updates, *, reduction):
    need(updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :])
    undefined_if(not indices.shape[-1])
    return scatter(x, nd_places(x, indices), updates, reduction)


def scatter(x, places, updates, reduction):
    need(x[places].shape == updates.shape)
    result = x.copy()
    if reduction == "add":
        np.add.at(result, places, updates)
    else:
        undefined_if(len(set(zip(*(each.ravel() for each in places), strict=True))) < places[0].size)
        result[places] = updates
    return result


def compress(x, condition, *, axis):
    undefined_if(len(condition) > x.shape[axis])
    return x.take(np.flatnonzero(condition), axis)


def arange(start, limit, step):
    need(step != 0)
    return np.arange(start, limit, step)


def gemm(a, b, c=0.0, *, transA, transB, alpha, beta):
    product = (a.T if transA else a) @ (b.T if transB else b)
    return alpha * product + beta * np.broadcast_to(c, product.shape)


def einsum(*operands, equation):
    sizes = {}
    for labels, operand in zip(equation.partition("->")[0].split(","), operands, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            sizes.setdefault(label, set()).add(size)
    need(all(len(each - {1}) <= 1 for each in sizes.values()))
    undefined_if(any(len(each) > 1 for each in sizes.values()))  # only an ellipsis is said to broadcast
    return np.einsum(equation, *operands)


def quantize(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)


OPERATORS = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "ArgMax": position_of(np.argmax),
    "ArgMin": position_of(np.argmin),
    "Cast": cast,
    "Ceil": np.ceil,
    "Clip": np.clip,
    "Compress": compress,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": np.zeros,
    "Cos": np.cos,
    "CumSum": cumsum,
    "DequantizeLinear": lambda x, scale, zero: (x.astype(float) - zero) * scale,
    "Div": divide,
    "Einsum": einsum,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Equal": np.equal,
    "Erf": erf,
    "Exp": np.exp,
    "Expand": lambda x, sizes: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(sizes))),
    "Flatten": lambda x, *, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": np.floor,
    "Gather": gather,
    "GatherElements": lambda x, indices, *, axis: x[element_places(x, indices, axis)],
    "GatherND": gather_nd,
    "Gemm": gemm,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "LogSoftmax": lambda x, *, axis: np.log(softmax(x, axis=axis)),
    "MatMul": np.matmul,
    "Max": lambda *operands: reduce(np.maximum, operands),
    "Min": lambda *operands: reduce(np.minimum, operands),
    "Mod": lambda a, b, *, fmod: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": multiply,
    "Neg": np.negative,
    "NonZero": lambda x: np.array(np.nonzero(x), np.int64),
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pad": pad,
    "Pow": np.power,
    "PRelu": prelu,
    "QuantizeLinear": quantize,
    "Range": arange,
    "Reciprocal": np.reciprocal,
    "ReduceL1": reduction(lambda x, **how: np.abs(x).sum(**how)),
    "ReduceL2": reduction(lambda x, **how: np.sqrt(np.square(x).sum(**how))),
    "ReduceLogSumExp": reduction(lambda x, **how: np.log(np.exp(x).sum(**how)), has_identity=False),
    "ReduceMax": reduction(np.max, has_identity=False),
    "ReduceMean": reduction(np.mean, has_identity=False),
    "ReduceMin": reduction(np.min, has_identity=False),
    "ReduceProd": reduction(np.prod),
    "ReduceSum": reduction(np.sum),
    "ReduceSumSquare": reduction(lambda x, **how: np.square(x).sum(**how)),
    "Relu": lambda x: np.maximum(x, 0),
    "Reshape": reshape,
    "Round": np.rint,
    "ScatterElements": lambda x, i, new, *, axis, reduction: scatter(x, element_places(x, i, axis), new, reduction),
    "ScatterND": scatter_nd,
    "Shape": lambda x: np.array(x.shape, np.int64),
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Slice": slice_,
    "Softmax": softmax,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Split": split,
    "Sqrt": np.sqrt,
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Sub": np.subtract,
    "Sum": lambda *operands: reduce(np.add, operands),
    "Tanh": np.tanh,
    "Tile": np.tile,
    "TopK": top_k,
    "Transpose": lambda x, *, perm: x.transpose(perm),
    "Trilu": lambda x, k, *, upper: np.triu(x, k) if upper else np.tril(x, k),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
    "Xor": np.logical_xor,
}
