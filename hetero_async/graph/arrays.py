"""Who owns a run-time value: an array, or a list, dict or None around arrays."""

from typing import Any

import numpy as np


def owned(value: Any) -> Any:
    """A writable copy that shares memory with nothing."""
    if isinstance(value, np.ndarray | np.generic):
        return np.array(value, order="C")
    if isinstance(value, list):
        return [owned(item) for item in value]
    return value.copy() if isinstance(value, dict) else value


def read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        view = value.view()
        view.flags.writeable = False
        return view
    return [read_only(item) for item in value] if isinstance(value, list) else value


def size_of(values: Any) -> int:
    return sum(size_of(value) if isinstance(value, list) else getattr(value, "nbytes", 0) for value in values)
