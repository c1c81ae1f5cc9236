"""Operators that PyTorch runs as one kernel, where the shared form would take several."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hetero_async.plugin import Node
from hetero_async.plugin.rewriting import FUSED, operand

from ..kernels import normalisation, products
from ..kernels.namespace import Tensor, axis_of
from .registry import kernel
from .tensors import TORCH_DTYPES

kernel("Relu")(lambda xp, x: x.relu())
kernel("LeakyRelu")(lambda xp, x, *, alpha=0.01: functional.leaky_relu(x, alpha))
kernel("Elu")(lambda xp, x, *, alpha=1.0: functional.elu(x, alpha))
kernel("HardSwish")(lambda xp, x: functional.hardswish(x))
kernel("Mish")(lambda xp, x: functional.mish(x))
kernel("Sigmoid")(lambda xp, x: x.sigmoid())
kernel("Gelu")(lambda xp, x, *, approximate="none": functional.gelu(x, approximate=approximate))
kernel("Swish")(lambda xp, x, *, alpha=1.0: functional.silu(x) if alpha == 1 else (x * alpha).sigmoid() * x)
kernel("MatMul")(lambda xp, a, b: torch.matmul(a, b))


@kernel("Linear", domain=FUSED)
def linear(xp: Any, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """`x @ weights + bias`, with a matrix and a vector."""
    rows = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
    return torch.addmm(bias, rows, weights).reshape((*x.shape[:-1], weights.shape[1]))


@kernel("Gemm")
def gemm(xp: Any, a: Tensor, b: Tensor, c: Tensor = None, **attributes: Any) -> Tensor:
    if c is None or a.ndim != 2:
        return products.gemm(xp, a, b, c, **attributes)
    a, b = (x.t() if attributes.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    return torch.addmm(c, a, b, alpha=attributes.get("alpha", 1), beta=attributes.get("beta", 1))


@kernel("ChannelAffine", domain=FUSED)
def channel_affine(xp: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    scale, shift = (normalisation.per_channel(xp.astype(each, xp.dtype(x)), x.ndim) for each in (scale, shift))
    return torch.addcmul(shift, x, scale)


@kernel("LayerNormalization", unless=lambda op: len(op.outputs) > 1)
def layer_norm(
    xp: Any,
    x: Tensor,
    scale: Tensor = None,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    shape = x.shape[axis_of(axis, x.ndim) :]
    if all(each is None or each.shape == shape for each in (scale, bias)):
        return torch.layer_norm(x, shape, scale, bias, epsilon)
    y = torch.layer_norm(x, shape, None, None, epsilon) * scale
    return y if bias is None else y + bias


@kernel("RMSNormalization")
def rms_norm(
    xp: Any, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return torch.rms_norm(x, x.shape[axis_of(axis, x.ndim) :], None, epsilon).to(scale.dtype) * scale


@kernel("GroupNormalization")
def group_norm(
    xp: Any, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    channels = x.shape[1]
    if scale.shape[0] != channels:  # opset 18 has one for each group
        scale, bias = (each[:, None].expand(-1, channels // num_groups).reshape(-1) for each in (scale, bias))
    return torch.group_norm(x, num_groups, scale, bias, epsilon)


@kernel("InstanceNormalization")
def instance_norm(xp: Any, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return torch.group_norm(x, x.shape[1], scale, bias, epsilon)


@kernel("AttentionMask", domain=FUSED)
def attention_mask(xp: Any, mask: Tensor, *, like: Any = None) -> Tensor:
    """Exporters mask with the lowest float. Fused attention scales it, so it needs room before it is infinite."""
    dtype = xp.dtype(mask) if like is None else like
    lowest = torch.finfo(TORCH_DTYPES[dtype]).min / 2
    return xp.astype(torch.where(mask.isinf(), mask, mask.clamp(min=lowest)), dtype)


@kernel("ScaledAttention", domain=FUSED)
def scaled_attention(xp: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *, scale: float) -> Tensor:
    is_regular = q.ndim == k.ndim == v.ndim in (3, 4) and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
    scores = (*q.shape[:-1], k.shape[-1])
    if not is_regular or 0 in scores or (mask is not None and np.broadcast_shapes(mask.shape, scores) != scores):
        return products.scaled_attention(xp, q, k, v, mask, scale=scale)
    if q.ndim == 3:  # the fused kernels want an axis of heads
        return scaled_attention(xp, q[None], k[None], v[None], mask, scale=scale)[0]
    return _attend(q, k.transpose(2, 3), v, mask, scale=scale)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Tensor:
    q, k, v = (x if x.stride(-1) == 1 else x.contiguous() for x in (q, k, v))
    if mask is not None and (mask.ndim < 4 or mask.shape[3] != k.shape[2]):
        mask = mask.broadcast_to((*(1, 1, 1, *mask.shape[:-1])[-3:], k.shape[2]))
    return functional.scaled_dot_product_attention(q, k, v, mask, **options)


def _is_elaborate(op: Node) -> bool:
    is_doubly_masked = operand(op, 3) and op.attributes.get("is_causal")
    return bool(len(op.outputs) > 1 or any(op.inputs[4:]) or op.attributes.get("softcap") or is_doubly_masked)


@kernel("Attention", unless=_is_elaborate)
def attention(
    xp: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    *omitted: None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> Tensor:
    if is_packed := q.ndim == 3:
        counts = (q_num_heads, kv_num_heads, kv_num_heads)
        q, k, v = (x.unflatten(2, (count, -1)).transpose(1, 2) for x, count in zip((q, k, v), counts, strict=True))
    if mask is not None:
        is_boolean = mask.dtype is torch.bool
        mask = mask if is_boolean else attention_mask(xp, mask.to(q.dtype))
        if missing := k.shape[2] - mask.shape[-1]:
            mask = xp.pad(mask, [(0, missing)], False if is_boolean else -math.inf)
    options = {"is_causal": bool(is_causal), "scale": scale, "enable_gqa": q.shape[1] != k.shape[1]}
    y = _attend(q, k, v.to(q.dtype), mask, **options)
    return y.transpose(1, 2).flatten(2) if is_packed else y
