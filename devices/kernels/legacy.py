"""Operators that ONNX Runtime takes in the default domain, though ONNX has them only later, no more, or never.

Its optimiser writes the two layer normalisations. The others come from old exporters.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero_async.plugin import Node, schema_of

from .elementwise import softplus
from .movement import sliced
from .namespace import FLOAT32, Namespace, Tensor, axis_of
from .normalisation import mean_variance_norm, per_channel, reciprocal_rms
from .registry import kernel

_OPERATORS = frozenset(
    [
        *("Affine", "Crop", "DynamicSlice", "ImageScaler", "LayerNormalization", "MeanVarianceNormalization"),
        *("MemcpyFromHost", "MemcpyToHost", "ParametricSoftplus", "Scale", "ScaledTanh"),
        *("SimplifiedLayerNormalization", "ThresholdedRelu"),
    ]
)


def is_known(node: Node) -> bool:
    if schema_of(node):
        return True
    return node.is_onnx and node.qualified_type in _OPERATORS and kernel.find(node) is not None


kernel("DynamicSlice")(sliced)


@kernel("SimplifiedLayerNormalization", widens=True)
def simplified_layer_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    factor = reciprocal_rms(xp, x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    y = xp.astype(x * factor, xp.dtype(scale)) * scale
    return y if outputs == 1 else (y, xp.astype(factor, FLOAT32))


@kernel("MeanVarianceNormalization", widens=True)
def early_mean_variance_norm(
    xp: Namespace, x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    axes = tuple(axis for axis in range(x.ndim) if across_channels or axis != 1)
    return mean_variance_norm(xp, x, axes=axes) if normalize_variance else x - xp.mean(x, axes, keepdims=True)


@kernel("MemcpyFromHost", "MemcpyToHost")
def memory_copy(xp: Namespace, x: Tensor) -> Tensor:
    return x


@kernel("Affine", widens=True)
def affine(xp: Namespace, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@kernel("Scale")
def scaled(xp: Namespace, x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@kernel("ScaledTanh", widens=True)
def scaled_tanh(xp: Namespace, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return xp.tanh(x * beta) * alpha


@kernel("ParametricSoftplus", widens=True)
def parametric_softplus(xp: Namespace, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(xp, x * beta) * alpha


@kernel("ImageScaler", widens=True)
def image_scaler(xp: Namespace, x: Tensor, *, bias: Sequence[float] = (0.0,), scale: float = 1.0) -> Tensor:
    return x * scale + per_channel(xp.asarray(np.array(bias, xp.dtype(x))), x.ndim)


@kernel("Crop")
def crop(xp: Namespace, x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    (left, top, right, bottom), (height, width) = border, x.shape[2:]
    rows, columns = scale or (height - top - bottom, width - left - right)
    if not (0 <= top <= top + rows <= height and 0 <= left <= left + columns <= width):
        raise ValueError(f"the crop does not fit an image of {height} by {width}")
    return x[:, :, top : top + rows, left : left + columns]
