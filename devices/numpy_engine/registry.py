"""Finding the function that runs an op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.graph import Op
from ..kernels.registry import Kernel, Registry, widened
from ..kernels.registry import kernel as shared
from .namespace import xp

kernel = Registry(shared)


def bound(found: Kernel, op: Op) -> Callable[..., Any]:
    """A function of the op's inputs that returns arrays, not NumPy's scalars, and only as many as the op has."""
    function, count = found.bind(op, xp), len(op.outputs)
    function = widened(xp, function, op) if found.widens else function

    def run(*inputs: Any) -> Any:
        result = function(*inputs)
        return tuple(map(_as_array, result[:count])) if type(result) is tuple else _as_array(result)

    return run


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value
