"""Who owns a run-time value: an array, or a list, dict or None around arrays."""

from pathlib import PurePath
from typing import Any

import numpy as np

from .types import BYTES, NO_BYTES, Array, DType, dtype_of

BUFFERS = (bytes, bytearray, memoryview)


class Unconverted:
    """A large input of another element type. It is converted when its call starts, so waiting costs no memory."""

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array, self.dtype, self.shape = array, dtype, array.shape
        self.nbytes = array.size * dtype.itemsize

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return self.array.astype(self.dtype)


class WithUnconverted(list[Any]):
    """Values among which there may be such inputs."""


def converted(value: Any) -> Any:
    return np.asarray(value) if type(value) is Unconverted else value


def owned(value: Any) -> Any:
    """A writable copy that shares memory with nothing."""
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, order="C")
    if isinstance(value, list):
        return type(value)(map(owned, value))
    if isinstance(value, Unconverted):
        return Unconverted(owned(value.array), value.dtype)
    return value.copy() if isinstance(value, dict) else value


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    return [read_only(item) for item in value] if isinstance(value, list) else value


def size_of(values: Any) -> int:
    return sum(map(_size, values))


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        is_bytes = value.dtype.hasobject and dtype_of(value) is BYTES
        return sum(map(len, value.flat)) if is_bytes else value.nbytes
    return size_of(value) if isinstance(value, list) else getattr(value, "nbytes", 0)


def as_bytes(data: Any) -> Array:
    """A new array of `bytes`, from buffers in any nest of lists and arrays. Its errors describe what was given."""
    if isinstance(data, np.ndarray) and not data.size:
        return np.empty(data.shape, NO_BYTES)
    array = np.array(_frozen(data), object)
    if not all(type(item) is bytes for item in array.flat):
        raise ValueError("lists of unequal lengths")
    return array if array.size else array.astype(NO_BYTES)


def _frozen(data: Any) -> Any:
    """NumPy would take a bytearray for a list of numbers, and the caller could still write to it."""
    if isinstance(data, BUFFERS):
        return data if type(data) is bytes else memoryview(data).tobytes()
    if isinstance(data, list | tuple):
        return list(map(_frozen, data))
    if not isinstance(data, np.ndarray):
        hint = "; encode a text, or read a file" if isinstance(data, str | PurePath) else ""
        raise TypeError(f"{type(data).__name__}{hint}")
    if not (data.dtype.hasobject or data.dtype.kind in "SU"):
        raise TypeError(f"an array of {data.dtype.name}")
    return _frozen((data["bytes"] if data.dtype == BYTES else data).tolist())
