"""Finding the function that runs an op."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ..kernels.graph import Op
from ..kernels.namespace import FLOAT32
from ..kernels.registry import Kernel, Registry
from ..kernels.registry import kernel as shared
from .namespace import xp

kernel = Registry(shared)

HALVES = frozenset([np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)])


def bound(found: Kernel, op: Op) -> Callable[..., Any]:
    """A function of the op's inputs that returns arrays, not NumPy's scalars, and only as many as the op has."""
    function, count = found.bind(op, xp), len(op.outputs)
    first = op.input(0)
    if found.widens and first and (first.dtype is None or first.dtype in HALVES):
        function = _widened(function, op)

    def run(*inputs: Any) -> Any:
        result = function(*inputs)
        return tuple(map(_as_array, result[:count])) if type(result) is tuple else _as_array(result)

    return run


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value


def _widened(function: Callable[..., Any], op: Op) -> Callable[..., Any]:
    """NumPy has no BLAS for 16-bit floats, and rounds after every step."""

    def run(*inputs: Any) -> Any:
        half = inputs[0].dtype
        if half not in HALVES:
            return function(*inputs)
        result = function(*[x.astype(FLOAT32) if x is not None and x.dtype in HALVES else x for x in inputs])
        results = zip(result if type(result) is tuple else [result], op.outputs, strict=False)
        return tuple(
            y.astype(half if edge.dtype is None else edge.dtype) if y.dtype == FLOAT32 else y for y, edge in results
        )

    return run
