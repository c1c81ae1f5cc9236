"""Decoders' caches that stay on the device, and the attention that extends them there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch.nn import functional

from hetero_async.plugin import Array, Buffer
from hetero_async.plugin.sizes import MICROSOFT

from ..kernels.namespace import Tensor, number
from .launcher import own_array
from .registry import kernel
from .streams import ACTIVITY, SERVING
from .tensors import as_tensor


class TorchBuffer(Buffer):
    def __init__(self, shape: tuple[int, ...], device: Any) -> None:
        self._device = device
        try:
            with self._finishing():
                self._tensor = torch.zeros(shape, dtype=torch.float32, device=device)
        except RuntimeError as error:  # which the self-check would hold against the model
            raise MemoryError(f"no room for caches of shape {shape}: {error}") from error

    @contextmanager
    def _finishing(self) -> Iterator[None]:
        """The next run is on another stream, which would not wait for this one."""
        with ACTIVITY.held(SERVING), torch.inference_mode():
            yield
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()

    def view(self, slots: range) -> Tensor:
        return self._tensor[slots.start : slots.stop]

    def read(self, slot: int, length: int) -> Array:
        with self._finishing():
            return own_array(self._tensor[slot, :, :length].cpu())

    def write(self, slot: int, array: Array) -> None:
        with self._finishing():
            self._tensor[slot, :, : array.shape[-2]] = as_tensor(array)

    def copy_from(self, smaller: Self, slot: int, length: int) -> None:
        with self._finishing():
            self._tensor[slot, :, :length] = smaller._tensor[slot, :, :length]

    def clear(self, slot: int, start: int) -> None:
        """Attention reads hidden positions too, and a NaN that is left there would spread."""
        with self._finishing():
            self._tensor[slot, :, start:] = 0


@kernel("RotaryEmbedding", domain=MICROSOFT)
def rotate(xp: Any, x: Tensor, first: Tensor, cosines: Tensor, sines: Tensor, *, num_heads: int) -> Tensor:
    """As the rewritten decoder uses it: the tables have one row for each position of `x`."""
    low, high = x.unflatten(-1, (num_heads, 2, -1)).unbind(-2)
    cosines, sines = cosines[:, None], sines[:, None]
    return torch.stack([low * cosines - high * sines, high * cosines + low * sines], -2).flatten(2).to(x.dtype)


@kernel("GroupQueryAttention", domain=MICROSOFT)
def attend_in_place(
    xp: Any,
    rows: Tensor,
    *operands: Tensor,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """As the rewritten decoder uses it. `rows` is [slots, places, queries, keys and values side by side]."""
    _, _, keys, values, last, most, *_, new = operands
    (slots, places, _), width, length = rows.shape, keys.shape[3], number(most)
    by_head = rows.to(keys.dtype).unflatten(2, (-1, width)).transpose(1, 2)
    queries, *fresh = by_head.split([num_heads, kv_num_heads, kv_num_heads], 1)
    order = torch.arange(places, device=rows.device)
    positions = ((last + 1 - new) * (new > 0))[:, None] + order
    index, is_new = positions[:, None, :, None].expand(fresh[0].shape), (order < new[:, None])[:, None, :, None]
    for cache, added in zip((keys, values), fresh, strict=True):  # a place that is not in use keeps what it holds
        cache.scatter_(2, index, torch.where(is_new, added, cache.gather(2, index)))

    # The heads that share keys count as further queries, so that the cache is not repeated.
    queries = queries.reshape(slots, kv_num_heads, -1, width)
    sees = (
        torch.arange(length, device=rows.device) <= positions.repeat(1, num_heads // kv_num_heads)[:, None, :, None]
    )
    past_keys, past_values = keys[:, :, :length], values[:, :, :length]
    if softcap:
        scores = torch.tanh(queries @ past_keys.transpose(2, 3) * (scale / softcap)) * softcap
        mixed = scores.masked_fill(~sees, -torch.inf).softmax(-1) @ past_values
    else:
        mixed = functional.scaled_dot_product_attention(queries, past_keys, past_values, sees, scale=scale)
    mixed = mixed.reshape(slots, num_heads, places, width).transpose(1, 2).flatten(2)
    return mixed.to(rows.dtype), keys, values
