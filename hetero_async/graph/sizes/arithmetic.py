"""Computing with small tensors whose elements are sizes, as exporters do to build shapes."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from ..types import Array, DType
from .expressions import (
    Dim,
    Size,
    absolute,
    applied,
    at_most,
    divide,
    equal,
    highest,
    less,
    lowest,
    maximum,
    minimum,
    product,
    remainder,
    select,
    unknown,
)
from .facts import Fact, Misfit, Unknown, span_of_type, vector
from .site import Site

Compute: TypeAlias = Callable[..., Any]

_FLOATS = frozenset(map(np.dtype, ("float32", "float64")))
_MOST_CONVERTED = 1 << 14


def is_arithmetic(op_type: str) -> bool:
    return op_type in _SHAPE_READERS or op_type in _MOVES or op_type in _ON_INTEGERS or op_type in _ON_FLOATS


def entries_of(site: Site, index: int, result: Fact) -> Array | None:
    """The elements of an output whose sizes are known, if they can be followed."""
    name, dtype = site.node.qualified_type, result.dtype
    if dtype is None or not (result.is_integer or dtype in _FLOATS) or not result.is_small:
        return None
    try:
        if read := _SHAPE_READERS.get(name):
            return _shaped(read(site), result)
        facts = [site[position] for position in site.given[: 1 if name == "CastLike" else None]]
        if all(fact.entries is None for fact in facts):
            return None
        operands = [fact.elements() for fact in facts]
        if any(operand is None for operand in operands):
            return None
        if move := _MOVES.get(name):
            found = move(site, result, *operands)
            return _shaped(found[index] if name == "Split" else found, result)
        if result.is_integer and all(fact.is_integer for fact in facts):
            compute = _ON_INTEGERS.get(name)
            return _fitted(_shaped(compute(site, *operands), result), dtype) if compute else None
        are_followed = all(fact.is_integer or fact.dtype in _FLOATS for fact in facts)
        return _with_floats(name, operands, result) if are_followed else None
    except (Unknown, Misfit, ArithmeticError, LookupError, TypeError, ValueError):
        return None  # an index is itself unknown, or the node is at fault and its needs say so


REPEATING = frozenset(["Cast", "ConstantOfShape", "Expand", "Identity"])


def repeated(site: Site, result: Fact) -> Array | None:
    """For one of those operators, what broadcasts to its result, if that is a constant widened and repeated."""
    if result.dtype is None or result.dtype.hasobject:
        return None
    if site.node.op_type == "ConstantOfShape":
        return np.array(site.attribute("value", 0), result.dtype).reshape(())
    array = site[0].repeated
    if array is None or array.dtype == result.dtype:
        return array
    is_cheap = array.size <= _MOST_CONVERTED  # every compressed weight passes here
    return array.astype(result.dtype) if is_cheap and np.can_cast(array.dtype, result.dtype) else None


def _shaped(entries: Any, result: Fact) -> Array:
    return np.asarray(entries, object).reshape(result.small_shape or ())


def _fitted(entries: Array, dtype: DType) -> Array:
    """A number that has wrapped round is unknown. Sizes are taken to fit in 32 bits and more."""
    low, high = lowest(span_of_type(dtype).low), highest(span_of_type(dtype).high)

    def fit(entry: Dim) -> Dim:
        is_size = isinstance(entry, Size) and dtype.kind == "i" and dtype.itemsize >= 4
        return entry if is_size or low <= lowest(entry) <= highest(entry) <= high else unknown(low, high)

    return vector(list(map(fit, entries.flat))).reshape(entries.shape)


def _each(function: Callable[..., Dim], arity: int = 2) -> Compute:
    ufunc = np.frompyfunc(function, arity, 1)
    return lambda site, *operands: reduce(ufunc, operands) if arity == 2 else ufunc(*operands)


def truncated(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient rounded towards zero, as ONNX's Div has it."""
    if divisor == 0:
        raise ZeroDivisionError
    if min(lowest(dividend), lowest(divisor)) >= 0:
        return divide(dividend, divisor)
    size = divide(absolute(dividend), absolute(divisor))
    return select(equal(less(dividend, 0), less(divisor, 0)), size, -size)


def _modulo(site: Site, a: Array, b: Array) -> Any:
    if 0 in b.flat:
        raise ZeroDivisionError
    return _each((lambda x, y: x - truncated(x, y) * y) if site.attribute("fmod") else remainder)(site, a, b)


def _cast(site: Site, x: Array) -> Any:
    return _each(lambda a: 1 - equal(a, 0), 1)(site, x) if site.node.outputs[0].dtype == np.bool_ else x


def _power(base: Dim, exponent: Dim) -> Dim:
    if isinstance(exponent, Size) or not 0 <= exponent <= 8:
        raise Unknown
    return product([base] * exponent)


def _reduction(combine: Callable[[Dim, Dim], Dim], *start: Dim) -> Compute:
    def compute(site: Site, x: Array, *_: Array) -> Any:
        axes = site.axes(1, x.ndim)
        if not axes and site.attribute("noop_with_empty_axes"):
            return x
        if axes and len(axes) < x.ndim:
            raise Unknown
        return reduce(combine, (*start, *x.flat))

    return compute


def _clip(site: Site, x: Array, *_: Array) -> Any:
    for position, limit in ((1, maximum), (2, minimum)):
        x = x if site.get(position) is None else _each(limit)(site, x, site.entry(position))
    return x


_ON_INTEGERS: dict[str, Compute] = {
    "Abs": _each(absolute, 1),
    "Add": _each(operator.add),
    "And": _each(minimum),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Div": _each(truncated),
    "Equal": _each(equal),
    "Greater": _each(lambda a, b: less(b, a)),
    "GreaterOrEqual": _each(lambda a, b: at_most(b, a)),
    "Less": _each(less),
    "LessOrEqual": _each(at_most),
    "Max": _each(maximum),
    "Min": _each(minimum),
    "Mod": _modulo,
    "Mul": _each(operator.mul),
    "Neg": _each(operator.neg, 1),
    "Not": _each(lambda a: 1 - a, 1),
    "Or": _each(maximum),
    "Pow": _each(_power),
    "Range": lambda site, start, _, step: [start.item() + i * step.item() for i in range(site.outputs[0].count)],
    "ReduceMax": _reduction(maximum),
    "ReduceMin": _reduction(minimum),
    "ReduceProd": _reduction(operator.mul, 1),
    "ReduceSum": _reduction(operator.add, 0),
    "Sub": _each(operator.sub),
    "Where": _each(select, 3),
    "Xor": _each(lambda a, b: 1 - equal(a, b)),
}


# Exporters round sizes in floating point, as in `floor(height * 0.5)`.


def real(function: str, first: Any, second: Any) -> Dim:
    """The sum, product or quotient of two expressions that may be floats."""
    is_plain = min(lowest(first), lowest(second)) >= 0
    return applied(function, (first, second), 0 if is_plain else -math.inf)


def rounded(function: str, entry: Any) -> Dim:
    """`function` is "float32", "floor" or "int"."""
    return applied(function, (entry,), 0 if lowest(entry) >= 0 else -math.inf)


def ceiling(entry: Any) -> Dim:
    return -rounded("floor", real("*", entry, -1))


_ON_FLOATS: dict[str, Callable[..., Dim]] = {
    "Add": partial(real, "+"),
    "Cast": lambda entry: entry,
    "CastLike": lambda entry: entry,
    "Ceil": ceiling,
    "Div": partial(real, "/"),
    "Floor": partial(rounded, "floor"),
    "Mul": partial(real, "*"),
    "Sub": lambda a, b: real("+", a, real("*", b, -1)),
}


def _with_floats(name: str, operands: list[Any], result: Fact) -> Array | None:
    function, dtype = _ON_FLOATS.get(name), result.dtype
    if function is None or dtype is None or (result.is_integer and (dtype.kind != "i" or dtype.itemsize < 4)):
        return None
    if name == "Div" and 0 in operands[1].flat:
        return None
    rounding = "int" if result.is_integer else "float32" if dtype == np.float32 else ""

    def compute(*entries: Any) -> Dim:
        return rounded(rounding, function(*entries)) if rounding else function(*entries)

    entries = _shaped(np.frompyfunc(compute, len(operands), 1)(*operands), result)
    return _fitted(entries, dtype) if result.is_integer else entries


# Operators that only move elements.


def _numbers(entries: Any) -> list[int]:
    return list(map(operator.index, entries))


def _slice(site: Site, result: Fact, x: Array, *_: Array) -> Array:
    starts, ends = _numbers(site.entries(1, "starts")), _numbers(site.entries(2, "ends"))
    axes, steps = site.axes(3, x.ndim) or range(len(starts)), _numbers(site.entries(4) or [1] * len(starts))
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def _split(site: Site, result: Fact, x: Array, *_: Array) -> list[Array]:
    axis = site.axis(0)
    return np.split(x, np.cumsum([(fact.small_shape or ())[axis] for fact in site.outputs])[:-1], axis)


def _gather(site: Site, result: Fact, x: Array, indices: Array) -> Any:
    return x.take(np.array(_numbers(indices.flat), np.int64).reshape(indices.shape), site.attribute("axis", 0))


def _filled(site: Site, result: Fact, shape: Array) -> Array:
    value = site.attribute("value", np.zeros(1)).item()
    return np.full(result.small_shape or (), int(value) if result.is_integer else value, object)


_MOVES: dict[str, Compute] = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), lambda site, result, x, *_: x),
    "Concat": lambda site, result, *parts: np.concatenate(parts, site.attribute("axis")),
    "ConstantOfShape": _filled,
    "Expand": lambda site, result, x, _: np.broadcast_to(x, result.dims),
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Tile": lambda site, result, x, repeats: np.tile(x, _numbers(repeats)),
    "Transpose": lambda site, result, x: x.transpose(site.attribute("perm")),
}

_SHAPE_READERS: dict[str, Compute] = {
    "Shape": lambda site: vector(site.dims()[site.attribute("start", 0) : site.attribute("end")]),
    "Size": lambda site: product(site.dims()),
}
