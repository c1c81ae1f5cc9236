"""What a shared kernel may ask of an array library."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from hetero_async.plugin import Array, DType

Tensor: TypeAlias = Any
"""An array of the library. Kernels use its arithmetic and comparison operators, `shape`, `ndim`, `reshape`,
`tolist` and indexing with positive steps, and never write to one."""

_Function: TypeAlias = Callable[..., Tensor]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)


class Namespace(Protocol):
    """The attributes mean what they mean in NumPy. Element types are always NumPy's, and axes are passed second."""

    abs: _Function
    acos: _Function
    acosh: _Function
    add: _Function
    argmax: _Function
    argmin: _Function
    asin: _Function
    asinh: _Function
    atan: _Function
    atanh: _Function
    bitwise_and: _Function
    bitwise_not: _Function
    bitwise_or: _Function
    bitwise_xor: _Function
    broadcast_to: _Function
    ceil: _Function
    concatenate: _Function
    cos: _Function
    cosh: _Function
    cumprod: _Function
    cumsum: _Function
    divide: _Function
    einsum: _Function
    equal: _Function
    exp: _Function
    expm1: _Function
    flip: _Function
    floor: _Function
    fmod: _Function
    greater: _Function
    greater_equal: _Function
    isinf: _Function
    isnan: _Function
    less: _Function
    less_equal: _Function
    log: _Function
    log1p: _Function
    logical_and: _Function
    logical_not: _Function
    logical_or: _Function
    logical_xor: _Function
    matmul: _Function
    max: _Function
    maximum: _Function
    mean: _Function
    min: _Function
    minimum: _Function
    moveaxis: _Function
    multiply: _Function
    negative: _Function
    power: _Function
    prod: _Function
    reciprocal: _Function
    remainder: _Function
    rint: _Function
    sign: _Function
    sin: _Function
    sinh: _Function
    sqrt: _Function
    stack: _Function
    subtract: _Function
    sum: _Function
    take: _Function
    tan: _Function
    tanh: _Function
    tile: _Function
    transpose: _Function
    tril: _Function
    triu: _Function
    where: _Function

    def dtype(self, x: Tensor) -> DType: ...

    def astype(self, x: Tensor, dtype: DType) -> Tensor:
        """It may be `x` itself."""

    def asarray(self, array: Array) -> Tensor:
        """From the host to the device."""

    def host(self, x: Tensor) -> Array: ...

    def full(self, shape: Sequence[int], value: Any, dtype: DType) -> Tensor: ...

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        """Each bound is a number, a tensor of one element, or None. `high` wins where they cross."""

    def erf(self, x: Tensor) -> Tensor: ...

    def gelu(self, x: Tensor) -> Tensor: ...

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def softmax(self, x: Tensor, axis: int) -> Tensor: ...

    def argsort(self, x: Tensor, axis: int) -> Tensor:
        """Ascending and stable."""

    def pad(self, x: Tensor, widths: Sequence[tuple[int, int]], value: Any) -> Tensor:
        """With one number, by a (before, after) pair for every axis."""

    def scatter(self, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
        """A copy of `x` with `updates` at `index`. `reduction` is none, add, mul, max or min."""

    def require(self, condition: Tensor, complaint: str) -> None:
        """Fails the call unless all of `condition` is true: at once, or on a GPU when the call ends."""


def ints(given: Any) -> list[int]:
    """Sizes or axes, whether an opset passes them as an attribute or as a tensor."""
    return [int(item) for item in numbers(given)]


def numbers(given: Any) -> list[Any]:
    if isinstance(given, tuple | list):
        return list(given)
    return [given] if isinstance(given, int | float) else list(given.reshape(-1).tolist())


def number(given: Any) -> Any:
    (only,) = numbers(given)
    return only


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """Indexes one axis, given as not negative, and keeps the others."""
    return (*[slice(None)] * axis, index, ...)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype.name.startswith(("int", "uint"))
