"""Who owns a run-time value: an array, or a list, dict or None around arrays."""

from typing import Any

import numpy as np

from .types import Array, DType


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
    return sum(size_of(value) if isinstance(value, list) else getattr(value, "nbytes", 0) for value in values)
