"""Finding the function that runs an op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hetero_async.plugin import Node

from ..kernels.registry import Kernel, Registry, widened
from ..kernels.registry import kernel as shared
from .namespace import xp

ML = "ai.onnx.ml"


class _Kernels(Registry):
    def find(self, op: Node) -> Kernel | None:
        if op.domain == ML:  # few models need these, and every model's first call waits for the engine's import
            from . import features, labels, linear_models, trees  # noqa: F401  (importing them registers kernels)
        return super().find(op)


kernel = _Kernels(shared)


def bound(found: Kernel, op: Node) -> Callable[..., Any]:
    """A function of the op's inputs that returns arrays, not NumPy's scalars, and only as many as the op has."""
    function, count = found.bind(op, xp), len(op.outputs)
    function = widened(xp, function, op) if found.widens else function

    def run(*inputs: Any) -> Any:
        result = function(*inputs)
        return tuple(map(_as_array, result[:count])) if type(result) is tuple else _as_array(result)

    return run


def _as_array(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, np.generic) else value
