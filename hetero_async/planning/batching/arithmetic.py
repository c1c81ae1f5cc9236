"""Computing with small integer tensors whose entries are sizes, as exporters do to build shapes."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from ...graph.node import KNOWN_SIZE_LIMIT
from ...graph.types import Array
from .facts import Entry, Fact, Refusal, holding, is_size
from .site import Site
from .sizes import Size, derived, has_rows, plus, quotient, times

COUNTS = "computes with the number of rows"

_FOLLOWED = frozenset(map(np.dtype, ("int64", "int32", "bool")))
_ON_FLOATS: dict[str, Callable[..., Array]] = {
    "Cast": np.asarray,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Floor": np.floor,
    "Mul": np.multiply,
}

Compute: TypeAlias = Callable[..., Any]


def computed(site: Site) -> Fact | list[Fact] | None:
    """The output's entries, for a node none of whose inputs has rows. None if they cannot be followed."""
    name, dtype = site.node.qualified_type, site.node.outputs[0].dtype
    if name in _ON_FLOATS and (number := _float_scalar(site, _ON_FLOATS[name])) is not None:
        return Fact((), contents=number)
    if (compute := _OPERATORS.get(name)) is None or dtype not in _FOLLOWED:
        return None
    operands = [fact.entries for fact in site.given]
    if any(operand is None for operand in operands):
        return None
    try:
        found = compute(site, *operands)
    except (TypeError, ValueError, IndexError):  # an index or axis is not a number, or is out of range
        return None
    if isinstance(found, list):
        return list(map(holding, found))
    entries = np.asarray(found, object)
    return holding(entries) if entries.size <= KNOWN_SIZE_LIMIT else None


def _float_scalar(site: Site, function: Callable[..., Array]) -> Array | None:
    """Sizes are rounded in floating point, as in `ceil(height / window) * window`."""
    numbers = []
    for value, fact in zip(site.node.inputs, site.inputs, strict=True):
        if not (value and fact) or fact.dims or fact.contents is None or value.dtype is None:
            return None
        if not isinstance(number := fact.contents.item(), int | float) or not 0 < number < 1 << 24:
            return None
        numbers.append(np.array(number, value.dtype))
    dtypes = {site.node.outputs[0].dtype, *(number.dtype for number in numbers)}
    if np.dtype(np.float32) not in dtypes or not dtypes <= {np.dtype(np.float32), np.dtype(np.int64)}:
        return None
    return np.array(function(*numbers), site.node.outputs[0].dtype)


def _lost(*entries: Entry) -> Entry:
    if any(map(has_rows, entries)):
        raise Refusal(COUNTS)
    return None


def _bounded(entry: Entry) -> Entry:
    """A number that might have wrapped round is unknown."""
    return _lost(entry) if abs(entry.factor if isinstance(entry, Size) else entry or 0) >= 1 << 31 else entry


def _add(a: Entry, b: Entry) -> Entry:
    if isinstance(a, int) and isinstance(b, int):
        return _bounded(a + b)
    if a == 0 or b == 0:
        return b if a == 0 else a
    if a is None or b is None or has_rows(a) or has_rows(b) or not (is_size(a) and is_size(b)):
        return _lost(a, b)
    return plus(a, b)


def _subtract(a: Entry, b: Entry) -> Entry:
    return _add(a, -b) if isinstance(b, int) else 0 if a == b and a is not None else _lost(a, b)


def _multiply(a: Entry, b: Entry) -> Entry:
    if a is None or b is None or not (type(a) is type(b) or (is_size(a) and is_size(b))):
        return _lost(a, b)
    return _bounded(times(a, b))


def _divide(a: Entry, b: Entry) -> Entry:
    if a is None or b is None or b == 0 or not (is_size(a) and is_size(b)):
        return _lost(a, b)
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    exact = quotient(a, b)
    return (_lost(a, b) or derived("//", a, b)) if exact is None else exact


def _remainder(is_floored: bool, a: Entry, b: Entry) -> Entry:
    if isinstance(a, int) and isinstance(b, int) and b > 0 and (is_floored or a >= 0):
        return a % b
    if a is None or b is None or b == 0 or not (is_size(a) and is_size(b)):
        return _lost(a, b)
    return _lost(a, b) if quotient(a, b) is None else 0


def _compare(holds: Callable[[int, int], bool], a: Entry, b: Entry) -> Entry:
    if isinstance(a, int) and isinstance(b, int):
        return holds(a, b)
    if a is None or b is None or (a != b and is_size(a) and is_size(b)):
        return _lost(a, b)
    return holds(0 if isinstance(a, Size) else a, 0 if isinstance(b, Size) else b)


def _largest(a: Entry, b: Entry) -> Entry:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    # A call has at least one row, so what a broadcast of shapes compares with 1 is settled.
    for size, other in ((a, b), (b, a)):
        if isinstance(size, Size) and other in (size, 0, 0 if size.symbols else 1):
            return size
    return _lost(a, b)


def _where(condition: Entry, a: Entry, b: Entry) -> Entry:
    if isinstance(condition, int):
        return a if condition else b
    return a if a == b else _lost(condition, a, b)


def _of_numbers(function: Callable[..., int], *entries: Entry) -> Entry:
    return function(*entries) if all(isinstance(entry, int) for entry in entries) else _lost(*entries)


def _each(function: Callable[..., Entry], arity: int = 2) -> Compute:
    ufunc = np.frompyfunc(function, arity, 1)
    return lambda site, *operands: reduce(ufunc, operands) if arity == 2 else ufunc(*operands)


def _cast(site: Site, x: Array, *like: Array) -> Any:
    dtype = site.node.outputs[0].dtype
    if dtype == np.bool_:
        return _each(partial(_of_numbers, bool), 1)(site, x)
    return _each(lambda entry: _bounded(entry) if dtype == np.int32 else entry, 1)(site, x)


def _slice(site: Site, x: Array, *_: Array) -> Array:
    starts, ends = site.entries(1, "starts") or [], site.entries(2, "ends") or []
    axes, steps = site.entries(3, "axes") or range(len(starts)), site.entries(4) or [1] * len(starts)
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        start, end, step = map(operator.index, bounds)  # type: ignore[arg-type]
        index[axis] = slice(max(start, -x.shape[axis]), end, step)  # type: ignore[index]
    return x[tuple(index)]


def _split(site: Site, x: Array, *_: Array) -> list[Array]:
    sizes, count = site.entries(1, "split"), len(site.node.outputs)
    cuts = np.array(sizes, np.int64).cumsum()[:-1] if sizes and len(sizes) == count else count
    return np.split(x, cuts, site.attribute("axis", 0))


def _axes(site: Site) -> tuple[int, ...] | None:
    axes = site.entries(1, "axes")
    return tuple(map(operator.index, axes)) if axes else None  # type: ignore[arg-type]


def _reshape(site: Site, x: Array, target: Array) -> Array:
    keeps_zero = site.attribute("allowzero")
    return x.reshape([size if size != 0 or keeps_zero else x.shape[i] for i, size in enumerate(target)])


def _filled(site: Site, shape: Array) -> Array:
    if np.prod(shape.astype(float)) > KNOWN_SIZE_LIMIT:
        raise ValueError
    return np.full(tuple(shape), site.attribute("value").item(), object)


def _product(site: Site, x: Array, *_: Array) -> Array:
    if x.ndim != 1 or site.attribute("noop_with_empty_axes"):
        raise ValueError
    return np.full([1] * site.attribute("keepdims", 1), reduce(_multiply, (1, *x)), object)


_OPERATORS: dict[str, Compute] = {
    "Abs": _each(lambda a: abs(a) if isinstance(a, int) else a, 1),
    "Add": _each(_add),
    "And": _each(partial(_of_numbers, operator.and_)),
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": lambda site, *parts: np.concatenate(parts, site.attribute("axis")),
    "ConstantOfShape": _filled,
    "Div": _each(_divide),
    "Equal": _each(partial(_compare, operator.eq)),
    "Gather": lambda site, x, indices: x.take(indices.astype(np.int64), site.attribute("axis", 0)),
    "Greater": _each(partial(_compare, operator.gt)),
    "GreaterOrEqual": _each(partial(_compare, operator.ge)),
    "Identity": lambda site, x: x,
    "Less": _each(partial(_compare, operator.lt)),
    "LessOrEqual": _each(partial(_compare, operator.le)),
    "Max": _each(_largest),
    "Min": _each(partial(_of_numbers, min)),
    "Mod": lambda site, a, b: _each(partial(_remainder, not site.attribute("fmod")))(site, a, b),
    "Mul": _each(_multiply),
    "Neg": _each(partial(_of_numbers, operator.neg), 1),
    "Not": _each(partial(_of_numbers, operator.not_), 1),
    "Or": _each(partial(_of_numbers, operator.or_)),
    "ReduceProd": _product,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda site, x, *_: x.squeeze(_axes(site)),
    "Sub": _each(_subtract),
    "Transpose": lambda site, x: x.transpose(site.attribute("perm")),
    "Unsqueeze": lambda site, x, *_: np.expand_dims(x, _axes(site) or ()),
    "Where": _each(_where, 3),
}
