"""The protocol's datatypes, and tensors as raw bytes."""

import math
import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .. import InputError
from .limits import MAX_RANK

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
BOOL, BYTES = DTYPES["BOOL"], DTYPES["BYTES"]

_LENGTH = struct.Struct("<I")
_PIECE_ELEMENTS = 1 << 16  # NumPy keeps the loop's thread waiting while it reads a list


def declared_type(datatype: str, shape: Sequence[int], most_elements: int) -> DType:
    """An empty tensor needs no data, yet its other sizes can make a model allocate, so they count too."""
    if (dtype := DTYPES.get(datatype)) is None:
        raise InputError(f"the datatype {datatype[:40]!r} is none of {', '.join(DTYPES)}")
    if len(shape) > MAX_RANK:
        raise InputError(f"the shape has too many dimensions: the limit is {MAX_RANK}")
    if shape and min(shape) < 0:
        raise InputError(f"the shape {list(shape)} has a negative size")
    if (math.prod(shape) or math.prod(filter(None, shape)) * dtype.itemsize) > most_elements:
        raise InputError(f"the shape {list(shape)} is too large: the limit is {most_elements:,} elements")
    return dtype


def from_bytes(data: bytes | memoryview, dtype: DType, shape: Sequence[int]) -> Array:
    count = math.prod(shape)
    if dtype is BYTES:
        return from_values(_split(data, count), dtype, shape)
    if len(data) != count * dtype.itemsize:
        raise InputError(f"the shape {list(shape)} needs {count * dtype.itemsize} bytes, given {len(data)}")
    if dtype is BOOL:  # a byte other than 0 or 1 is no valid bool in C
        return np.ndarray(shape, np.uint8, data).astype(bool)
    # Kernels may assume aligned elements, and a view would start wherever the JSON before it ends.
    return np.ndarray(shape, dtype, bytes(data))


def from_values(values: Sequence[Any], dtype: DType, shape: Sequence[int]) -> Array:
    if len(values) != math.prod(shape):
        raise InputError(f"the shape {list(shape)} needs {math.prod(shape)} elements, given {len(values)}")
    try:
        with np.errstate(over="raise"):
            if len(values) <= _PIECE_ELEMENTS:
                return np.fromiter(values, dtype, len(values)).reshape(shape)
            pieces = (values[start : start + _PIECE_ELEMENTS] for start in range(0, len(values), _PIECE_ELEMENTS))
            return np.concatenate([np.fromiter(piece, dtype) for piece in pieces]).reshape(shape)
    except (OverflowError, FloatingPointError):
        raise InputError(f"a value does not fit {DATATYPES[dtype]}") from None


def _split(data: bytes | memoryview, count: int) -> list[bytes]:
    elements: list[bytes] = []
    end = 0
    while len(elements) < count and end + _LENGTH.size <= len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        elements.append(bytes(data[start:end]))
    if end != len(data):
        raise InputError(f"the data is not {count} strings, each after its length in four bytes")
    return elements


def to_bytes(array: Array) -> bytes:
    if array.dtype != BYTES:
        return array.tobytes()
    return b"".join(_LENGTH.pack(len(item)) + item for item in encoded(array))


def encoded(array: Array) -> list[bytes]:
    return [item.encode() if isinstance(item, str) else item for item in array.flat]
