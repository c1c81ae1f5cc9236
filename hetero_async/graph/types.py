"""What is known about a value before it is computed."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
from attrs import evolve, field, frozen

from ..errors import ModelError, suggest

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]

STRING: DType = np.dtype(object)
BYTES: DType = np.dtype([("bytes", object)])
"""Only types bear it. The arrays themselves are of `object`, since NumPy's own "S" drops trailing zero bytes."""
NO_BYTES: DType = np.dtype(object, metadata={"bytes": True})
"""Equal to `object`. It marks an empty array of bytes, which has no element to tell it from one of strings."""


@frozen
class Bounds:
    """A dimension that lies between two sizes, both included."""

    low: int = 0
    high: int | None = None

    def __contains__(self, size: int) -> bool:
        return self.low <= size and (self.high is None or size <= self.high)

    def __str__(self) -> str:
        return f"{self.low or ''}..{'' if self.high is None else self.high}"


Dim: TypeAlias = int | str | Bounds | None
"""A size, a name, a range of sizes, or unknown. Names are labels: two dimensions of one name may differ."""

Shape: TypeAlias = tuple[Dim, ...] | None
"""None when even the rank is unknown."""


def as_dtype(dtype: npt.DTypeLike | None) -> DType | None:
    if dtype is None:
        return None
    converted = np.dtype(dtype)
    return BYTES if converted.kind == "S" else STRING if converted.kind in "UT" else converted.newbyteorder("=")


def dtype_of(array: Array) -> DType:
    """An array's element type, which for objects depends on what they are."""
    if array.dtype.kind != "O":
        return array.dtype
    return BYTES if (isinstance(array.flat[0], bytes) if array.size else array.dtype.metadata) else STRING


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else "bytes" if dtype == BYTES else dtype.name


def as_shape(dims: Iterable[Any] | None) -> Shape:
    return None if dims is None else tuple(map(_as_dim, dims))


def _as_dim(dim: Any) -> Dim:
    if isinstance(dim, int | np.integer):
        return int(dim) if dim >= 0 else None
    if isinstance(dim, tuple):
        return Bounds(*dim)
    return None if dim in ("", "?", "-1") else dim


ELEMENT_TYPES: dict[str, DType] = {
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "boolean": np.dtype(bool),
    "string": STRING,
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "i4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
    "u2": np.dtype(ml_dtypes.uint2),
}
"""OpenVINO's names for the element types that ONNX has too."""
SHORT_NAMES = {dtype.name: name for name, dtype in ELEMENT_TYPES.items()}
"""The same, by NumPy's names."""


def parse_dtype(dtype: Any) -> DType | None:
    """A user's element type. Short names count bits, as in OpenVINO, so "u8" is uint8. `float` is float32."""
    try:
        return as_dtype(np.float32 if dtype is float else ELEMENT_TYPES.get(dtype, dtype))
    except TypeError:
        raise ModelError(
            f"{dtype!r} is not an element type{suggest(dtype, [*ELEMENT_TYPES, *SHORT_NAMES, 'bytes'])}"
        ) from None


def parse_shape(shape: Any) -> Shape:
    """A user's shape: sizes, -1, None, names and (low, high) pairs, or a text such as "batch,3,?,1..8"."""
    if isinstance(shape, str):
        text = shape.strip("[] ")
        shape = None if text == "..." else text.split(",") if text else ()
    if shape is not None and not isinstance(shape, Iterable):
        raise ModelError(f"{shape!r} is not a shape: give a list of dimensions")
    return None if shape is None else tuple(map(_parse_dim, shape))


def _parse_dim(dim: Any) -> Dim:
    if isinstance(dim, str):
        dim = dim.strip()
        if ends := re.fullmatch(r"(\d*)\.\.(\d*)", dim):
            dim = [int(end or -1) for end in ends.groups()]
        elif re.fullmatch(r"-?\d+", dim):
            dim = int(dim)
    match dim:
        case None | str() | Bounds():
            return _as_dim(dim)
        case int() | np.integer() if dim >= -1:
            return _as_dim(dim)
        case [int(low), int() | None as high] if high is None or high < 0 or low <= high:
            bounds = Bounds(max(low, 0), None if high is None or high < 0 else high)
            return None if bounds == Bounds() else bounds.low if bounds.low == bounds.high else bounds
    raise ModelError(f"{dim!r} is not a dimension: give a size, -1, None, a name or a pair (low, high)")


def _comparable(dtype: DType | None) -> object:
    return -1 if dtype is None else dtype  # NumPy holds float64 equal to None


@frozen(cache_hash=True)
class TensorType:
    dtype: DType | None = field(default=None, converter=as_dtype, eq=_comparable)
    shape: Shape = field(default=None, converter=as_shape)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape is of this type, its element type aside."""
        return self.shape is None or (len(shape) == len(self.shape) and all(map(_fits, shape, self.shape)))

    def __str__(self) -> str:
        element = "?" if self.dtype is None else dtype_name(self.dtype)
        dims = ["..."] if self.shape is None else ["?" if dim is None else str(dim) for dim in self.shape]
        return f"{element}[{','.join(dims)}]"


def _fits(size: int, dim: Dim) -> bool:
    if isinstance(dim, Bounds):
        return size in dim
    return size == dim or not isinstance(dim, int)


class _Container:
    dtype: None = None
    shape: None = None
    is_static = False


@frozen
class SequenceType(_Container):
    """A list at run time."""

    element: "ValueType"

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@frozen
class OptionalType(_Container):
    """The element or None at run time."""

    element: "ValueType"

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@frozen
class MapType(_Container):
    """A dict at run time."""

    key: DType
    element: "ValueType"

    def __str__(self) -> str:
        return f"map<{self.key.name},{self.element}>"


ValueType: TypeAlias = TensorType | SequenceType | OptionalType | MapType

UNKNOWN = TensorType()


def parse_type(declared: Any) -> ValueType:
    """A user's type: a pair (dtype, shape), a text such as "float32[batch,4]", or an element type alone."""
    if isinstance(declared, ValueType):
        return declared
    if isinstance(declared, str) and "[" in declared:
        declared = declared.split("[", 1)
    dtype, shape = declared if isinstance(declared, list | tuple) and len(declared) == 2 else (declared, None)
    return TensorType(parse_dtype(dtype), parse_shape(shape))


@lru_cache(maxsize=4096)
def static_type(dtype: DType, shape: tuple[int, ...]) -> TensorType:
    return TensorType(dtype, shape)


def smallest_shape(shape: Iterable[Dim]) -> list[int]:
    return [dim if isinstance(dim, int) else dim.low if isinstance(dim, Bounds) else 0 for dim in shape]


def filler(tensor_type: TensorType) -> Array:
    """The smallest array of a type of known rank, holding zeros or empty strings."""
    shape, dtype = smallest_shape(tensor_type.shape or ()), tensor_type.dtype
    if dtype == BYTES:
        return np.full(shape, b"", object if all(shape) else NO_BYTES)
    return np.full(shape, "", dtype) if dtype == STRING else np.zeros(shape, dtype)


def are_compatible(first: ValueType, second: ValueType) -> bool:
    """Whether one value could be of both types."""
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return UNKNOWN in (first, second) or type(first) is type(second)
    if first.dtype is not None and second.dtype is not None and first.dtype != second.dtype:
        return False
    if first.shape is None or second.shape is None:
        return True
    return len(first.shape) == len(second.shape) and all(
        _fits(a, b) if isinstance(a, int) else not isinstance(b, int) or _fits(b, a)
        for a, b in zip(first.shape, second.shape, strict=True)
    )


def type_of(data: Any) -> ValueType:
    """The type of a run-time value."""
    if isinstance(data, list):
        return SequenceType(without_shape(type_of(data[0])) if data else UNKNOWN)
    return TensorType(dtype_of(data), data.shape) if isinstance(data, np.ndarray) else UNKNOWN


def is_unknown(value_type: ValueType) -> bool:
    return value_type.dtype is None and value_type == UNKNOWN


@lru_cache(maxsize=4096)
def shared(value_type: ValueType) -> ValueType:
    """One object for equal types, since graphs repeat themselves and one object compares at once."""
    return value_type


def without_shape(value_type: ValueType) -> ValueType:
    if isinstance(value_type, SequenceType | OptionalType):
        return type(value_type)(without_shape(value_type.element))
    return TensorType(value_type.dtype) if isinstance(value_type, TensorType) else value_type


def element_of(value_type: ValueType) -> DType | None:
    """The element type of a tensor, or of the tensors in a container."""
    return value_type.dtype if isinstance(value_type, TensorType) else element_of(value_type.element)


def holds_bytes(value_type: ValueType) -> bool:
    return element_of(value_type) == BYTES


def swapped(value_type: ValueType, old: DType, new: DType) -> ValueType:
    """With the element type `new` in place of `old`."""
    if isinstance(value_type, TensorType):
        return TensorType(new, value_type.shape) if value_type.dtype == old else value_type
    return evolve(value_type, element=swapped(value_type.element, old, new))


def either(first: ValueType, second: ValueType) -> ValueType:
    """What holds for a value that may be of the one type or of the other."""
    if first == second:
        return first
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return without_shape(second if first == UNKNOWN or isinstance(second, OptionalType) else first)
    dtype = second.dtype if first.dtype is None else first.dtype
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return TensorType(dtype)
    return TensorType(dtype, [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)])


def completed(known: ValueType, hint: ValueType) -> ValueType:
    """`known`, with its gaps filled from `hint`."""
    if known == UNKNOWN:
        return hint
    if not (isinstance(known, TensorType) and isinstance(hint, TensorType)):
        return known
    dtype = hint.dtype if known.dtype is None else known.dtype
    if known.shape is None or hint.shape is None or len(known.shape) != len(hint.shape):
        return TensorType(dtype, hint.shape if known.shape is None else known.shape)
    return TensorType(dtype, [b if a is None else a for a, b in zip(known.shape, hint.shape, strict=True)])


@frozen
class Port:
    """An input or output of a plan, a stage or a compiled model."""

    name: str
    type: ValueType
    aliases: tuple[str, ...] = ()

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __str__(self) -> str:
        return f"{self.name}: {self.type}"
