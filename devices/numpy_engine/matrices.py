"""Matrix products in the shapes that BLAS is quickest at."""

import numpy as np

from ..kernels.namespace import FLOAT32, Tensor
from .blas import has_unpacked_kernels
from .layout import contiguous

_UNPACKED_WORK = 1_000_000
"""The most multiplications in a product that OpenBLAS counts as small."""
_FEW_ROWS = 32
_PANEL = 64


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.ndim < 2 or b.ndim != 2 or not a.size:
        return np.matmul(a, b)
    rows = a.reshape(-1, a.shape[-1])  # one large product, where NumPy would make many
    is_thin = 1 < len(rows) <= _FEW_ROWS and len(rows) * b.size > _UNPACKED_WORK and b.dtype == FLOAT32
    y = _by_panels(rows, b) if is_thin and has_unpacked_kernels() else np.matmul(rows, b)
    return y.reshape(*a.shape[:-1], b.shape[1])


def _by_panels(a: Tensor, b: Tensor) -> Tensor:
    """With few rows, repacking the weights is most of the work. Products small enough to skip it halve the time."""
    depth, width = b.shape
    panel = next(
        (n for n in (_PANEL, _PANEL // 2, _PANEL // 4) if width % n == 0 and a.size * n <= _UNPACKED_WORK), 0
    )
    if panel and b.flags.f_contiguous:
        y = np.matmul(b.transpose().reshape(-1, panel, depth), contiguous(a.transpose()))
        return contiguous(y.reshape(width, -1).transpose())
    if panel == _PANEL and len(a) <= _FEW_ROWS // 2 and width % 1024:  # rows 4 KiB apart evict each other
        y = np.matmul(a, b.reshape(depth, -1, panel).transpose(1, 0, 2))
        return contiguous(y.transpose(1, 0, 2))
    return np.matmul(a, b)
