"""PyTorch as the shared kernels see it. Nothing here writes in place, which lets calls be recorded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hetero_async.plugin import Array, DType, Node

from ..kernels.namespace import Namespace, Tensor, number
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, as_array, as_tensor

_RENAMED = {"equal": "eq", "max": "amax", "min": "amin", "power": "pow", "rint": "round", "transpose": "permute"}
_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
_SAFE_QUOTIENTS = {torch.bfloat16: 2.0**100, torch.float32: 2.0**100, torch.float64: 2.0**1000}


def _reduced(a: Tensor, b: Tensor) -> Tensor:
    """`a` less a multiple of `b`. On the CPU, PyTorch's remainder is NaN where the quotient overflows."""
    if not a.is_cpu or (quotient := _SAFE_QUOTIENTS.get(a.dtype)) is None:
        return a
    step = b * quotient
    return torch.fmod(torch.fmod(a, step * quotient), step)


class TorchNamespace:
    """Each runner has its own, since it collects the checks of the call in progress."""

    def __init__(self, device: Any, uploaded: dict[int, tuple[Array, Tensor]], *, allow_tf32: bool) -> None:
        """`uploaded` has, by their `id`, the constants that are on the host and on the device too."""
        self.device = device
        self.allow_tf32 = allow_tf32
        self.op: Node | None = None
        self.checks: list[tuple[Tensor, Node | None, str]] = []
        """Flags that must turn out true, each with the op that it is about and what is wrong otherwise."""
        self._uploaded = uploaded
        for name in Namespace.__annotations__.keys() - vars(TorchNamespace).keys():
            setattr(self, name, getattr(torch, _RENAMED.get(name, name)))

    erf = staticmethod(torch.erf)
    gelu = staticmethod(functional.gelu)
    sigmoid = staticmethod(torch.sigmoid)
    softmax = staticmethod(torch.softmax)

    def dtype(self, x: Tensor) -> DType:
        return x.dtype if type(x) is np.ndarray else NUMPY_DTYPES[x.dtype]

    def astype(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype is TORCH_DTYPES[dtype] else self.asarray(x).to(TORCH_DTYPES[dtype])

    def asarray(self, array: Any) -> Tensor:
        if isinstance(array, torch.Tensor):
            return array
        if known := self._uploaded.get(id(array)):
            return known[1]
        return torch.as_tensor(as_tensor(np.asarray(array)), device=self.device)

    def host(self, x: Any) -> Array:
        return as_array(x.cpu()) if isinstance(x, torch.Tensor) else np.asarray(x)

    def full(self, shape: Sequence[int], value: Any, dtype: DType) -> Tensor:
        return torch.full(tuple(shape), value, dtype=TORCH_DTYPES[dtype], device=self.device)

    def sign(self, x: Tensor) -> Tensor:
        return torch.where(x.isnan(), x, x.sign())

    def fmod(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.fmod(_reduced(a, b), b)

    def remainder(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.remainder(_reduced(a, b), b)

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        low, high = (number(bound) if isinstance(bound, np.ndarray) else bound for bound in (low, high))
        if isinstance(low, torch.Tensor):
            x, low = torch.maximum(x, low.reshape(())), None
        if isinstance(high, torch.Tensor):
            return torch.minimum(self.clip(x, low, None), high.reshape(()))
        if x.dtype in (torch.float16, torch.bfloat16):  # an attribute may lie beyond what the type holds
            low, high = (b if b is None else torch.tensor(b, dtype=x.dtype).item() for b in (low, high))
        return x if low is None and high is None else torch.clamp(x, low, high)

    def mean(self, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
        return x.mean(axes, keepdims) if axes else x  # to PyTorch, no axes means all of them

    def prod(self, x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
        for axis in sorted(axes, reverse=True):
            x = x.prod(axis, keepdims)
        return x

    def argsort(self, x: Tensor, axis: int) -> Tensor:
        return torch.argsort(x, dim=axis, stable=True)

    def pad(self, x: Tensor, widths: Sequence[tuple[int, int]], value: Any) -> Tensor:
        return torch.constant_pad_nd(x, [width for pair in reversed(widths) for width in pair], value)

    def take(self, x: Tensor, indices: Any, axis: int) -> Tensor:
        size = x.shape[axis]
        if isinstance(indices, np.ndarray) and indices.ndim == 0 and -size <= indices < size:
            return x.select(axis, int(indices))
        taken = x.index_select(axis, self.inside(indices, size).reshape(-1))
        return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))

    def scatter(self, x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
        rows, places = self.rows_at(x, index)
        updates = updates.broadcast_to((*places.shape, *x.shape[len(index) :])).reshape(
            (places.numel(), rows.shape[1])
        )
        places = places.reshape((-1, 1)).broadcast_to(updates.shape)
        if reduction == "none":
            return rows.scatter(0, places, updates).reshape(x.shape)
        return rows.scatter_reduce(0, places, updates, _REDUCTIONS[reduction]).reshape(x.shape)

    def rows_at(self, x: Tensor, index: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """`x` as a matrix with a row for each position along its indexed axes, and the rows that `index` names."""
        sizes = x.shape[: len(index)]
        places, *others = [self.inside(part, size) for part, size in zip(index, sizes, strict=True)]
        for part, size in zip(others, sizes[1:], strict=True):
            places = places * size + part
        return x.reshape((math.prod(sizes), math.prod(x.shape[len(index) :]))), places

    def inside(self, indices: Any, size: int) -> Tensor:
        """The indices from 0 up, and within the axis whatever they were. A bad one fails the call when it ends.

        On CUDA an index out of range would make the GPU unusable for the whole process, and to look at the
        indices first would stall the stream.
        """
        complaint = f"an index is out of range for an axis of {size}"
        on_host = isinstance(indices, np.ndarray)
        if not math.prod(indices.shape):
            return self.asarray(indices).long()
        if not size or (on_host and not -size <= int(indices.min()) <= int(indices.max()) < size):
            raise IndexError(complaint)
        indices = self.asarray(indices).long()
        if not on_host:
            self.require(indices.clamp(-size, size - 1) == indices, complaint)
        return indices.remainder(size)

    def require(self, condition: Tensor, complaint: str) -> None:
        self.checks.append((condition.all(), self.op, complaint))
