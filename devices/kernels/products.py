"""Matrix products and attention."""

import math
from functools import reduce
from typing import Any

from hetero_async.plugin import DType
from hetero_async.plugin.rewriting import FUSED

from .indexing import positions
from .movement import pad_or_crop
from .namespace import Namespace, Tensor
from .registry import kernel


@kernel("MatMul", widens=True)
def matmul(xp: Namespace, a: Tensor, b: Tensor) -> Tensor:
    return xp.matmul(a, b)


@kernel("Gemm", widens=True)
def gemm(
    xp: Namespace,
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = xp.matmul(xp.moveaxis(a, -1, -2) if transA and a.ndim > 1 else a, xp.transpose(b, (1, 0)) if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return xp.astype(y, xp.dtype(a))


@kernel("Einsum", widens=True)
def einsum(xp: Namespace, *operands: Tensor, equation: str) -> Tensor:
    return xp.astype(xp.einsum(equation.replace(" ", ""), *operands), xp.dtype(operands[0]))


@kernel("ScaledAttention", domain=FUSED, widens=True)
def scaled_attention(
    xp: Namespace, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *, scale: float
) -> Tensor:
    """`softmax(q @ k * scale + mask) @ v`. The keys come transposed, and every input broadcasts."""
    scores = xp.matmul(q if scale == 1 else q * scale, k)
    scores = scores if mask is None else scores + mask
    return xp.matmul(scores if 0 in scores.shape else xp.softmax(scores, scores.ndim - 1), v)


@kernel("Attention", widens=True)
def attention(
    xp: Namespace,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor = None,
    past_key: Tensor = None,
    past_value: Tensor = None,
    key_counts: Tensor = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> Any:
    is_packed, dtype = q.ndim == 3, xp.dtype(q)
    if is_packed:
        q, k, v = _heads(xp, q, q_num_heads), _heads(xp, k, kv_num_heads), _heads(xp, v, kv_num_heads)
    past = 0 if past_key is None else past_key.shape[2]
    if past_key is not None:
        k, v = xp.concatenate([past_key, k], 2), xp.concatenate([past_value, v], 2)
    (batch, heads, length, size), (_, groups, total, _) = q.shape, k.shape
    grouped = (q * (size**-0.5 if scale is None else scale)).reshape(
        (batch, groups, heads // groups * length, size)
    )
    scores = xp.matmul(grouped, xp.transpose(k, (0, 1, 3, 2))).reshape((batch, heads, length, total))
    capped = xp.tanh(scores / softcap) * softcap if softcap > 0 else scores
    start = past if key_counts is None else key_counts.reshape((-1, 1, 1, 1)) - length
    right = 0 if is_causal else right_window_size
    biases = _biases(xp, (length, total), dtype, mask, key_counts, start, left_window_size, right)
    bias = reduce(xp.add, biases) if biases else None
    biased = capped if bias is None else capped + bias
    weights = xp.softmax(biased, 3) if total else biased
    if total and (mask is not None or key_counts is not None or left_window_size >= 0):  # a query may see no key
        weights = xp.where(xp.max(bias, (-1,), keepdims=True) == -math.inf, 0, weights)
    y = xp.matmul(weights.reshape((*grouped.shape[:3], total)), v).reshape((batch, heads, length, v.shape[3]))
    shown = (scores, capped, biased, weights)[qk_matmul_output_mode]
    return (_packed(xp, y) if is_packed else y, k, v, shown)[:outputs]


def _biases(
    xp: Namespace,
    shape: tuple[int, int],
    dtype: DType,
    mask: Tensor,
    key_counts: Tensor,
    start: Any,
    left: int,
    right: int,
) -> list[Tensor]:
    """What to add to the scores. The first query is at `start`, and each sees so far to the left and right."""
    biases, (length, total) = [], shape
    if mask is not None:
        bias = xp.astype(xp.where(mask, 0.0, -math.inf) if xp.dtype(mask).kind == "b" else mask, dtype)
        biases.append(pad_or_crop(xp, bias, [(0, 0)] * (bias.ndim - 1) + [(0, total - bias.shape[-1])], -math.inf))
    hidden = [] if key_counts is None else [positions(xp, total, 1, 2) >= key_counts.reshape((-1, 1, 1, 1))]
    if max(left, right) >= 0:
        ahead = positions(xp, total, 1, 2) - (positions(xp, length, 0, 2) + start)
        hidden += [distance > most for distance, most in ((-ahead, left), (ahead, right)) if most >= 0]
    return biases + [xp.astype(xp.where(each, -math.inf, 0.0), dtype) for each in hidden]


def _heads(xp: Namespace, x: Tensor, count: int) -> Tensor:
    return xp.transpose(x.reshape((*x.shape[:2], count, x.shape[2] // count)), (0, 2, 1, 3))


def _packed(xp: Namespace, x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return xp.transpose(x, (0, 2, 1, 3)).reshape((batch, length, heads * size))


@kernel("RotaryEmbedding", widens=True)
def rotary_embedding(
    xp: Namespace,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _heads(xp, x, num_heads) if x.ndim == 3 else x
    width = rotary_embedding_dim or heads.shape[3]
    if position_ids is not None:
        cos, sin = xp.take(cos, position_ids, 0), xp.take(sin, position_ids, 0)
    cos, sin = cos[:, None, :, : width // 2], sin[:, None, :, : width // 2]
    halves = (
        (slice(0, width, 2), slice(1, width, 2)) if interleaved else (slice(width // 2), slice(width // 2, width))
    )
    real, imaginary = (heads[..., half] for half in halves)
    turned = xp.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], 4 if interleaved else 3)
    y = xp.concatenate([turned.reshape((*heads.shape[:3], width)), heads[..., width:]], 3)
    return _packed(xp, y) if x.ndim == 3 else y
