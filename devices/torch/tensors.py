"""Arrays as tensors and back, without copying."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from hetero_async.plugin import Array, DType

from ..kernels.namespace import Tensor

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

TORCH_DTYPES: dict[DType, Any] = {
    BFLOAT16: torch.bfloat16,
    **{
        np.dtype(name): getattr(torch, name)
        for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
    },
}
"""The element types that PyTorch has kernels for. It can hold wider unsigned integers, but little more."""
NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def as_tensor(array: Array) -> Tensor:
    """Dense, whatever the array's strides. It may share a read-only array's memory, so it must not be written."""
    if array.dtype not in TORCH_DTYPES:
        raise TypeError(f"PyTorch does not compute with {array.dtype}")
    if array.dtype == BFLOAT16:
        return as_tensor(array.view(np.int16)).view(torch.bfloat16)
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy()
    # Flat, because an axis of length 1 may have any stride, and PyTorch aborts on a negative one.
    flat = array.reshape(-1)
    return torch.from_dlpack(flat if flat.strides[0] == flat.itemsize else flat.copy()).view(array.shape)


def as_array(tensor: Tensor) -> Array:
    """Of a tensor on the host."""
    is_foreign = tensor.dtype is torch.bfloat16
    array: Array = tensor.view(torch.int16).numpy().view(BFLOAT16) if is_foreign else tensor.numpy()
    return array


def each_tensor(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a tensor, or of each one in a sequence. An empty optional value stays None."""
    if type(value) is list:
        return [each_tensor(function, item) for item in value]
    return None if value is None else function(value)
