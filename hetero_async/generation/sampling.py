"""Choosing a token from the logits. It runs on the event loop, so it sorts nothing and draws few random numbers."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..graph.types import Array
from .arguments import checked_integer, checked_number

Choose: TypeAlias = Callable[[Array], int]

_BLOCK = 256
_COLDEST = 1e-30  # its inverse still fits in float32


def chooser(temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Choose:
    temperature = checked_number("temperature", temperature)
    top_k = None if top_k is None else checked_integer("top_k", top_k, 1)
    top_p = 1.0 if top_p is None else checked_number("top_p", top_p, most=1)
    seed = None if seed is None else checked_integer("seed", seed, 0)
    return _likeliest if temperature == 0 or top_k == 1 or top_p == 0 else _Sampler(temperature, top_k, top_p, seed)


def _likeliest(logits: Array) -> int:
    return int(logits.argmax())


class _Sampler:
    """Applies the temperature, then top-k, then top-p. Tokens that tie at either cut are all kept."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float, seed: int | None) -> None:
        self._scale = 1 / min(max(temperature, _COLDEST), 1 / _COLDEST)
        self._top_k, self._top_p = top_k, top_p
        self._generator = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        logits = logits.astype(np.float32, copy=False)
        if not math.isfinite(highest := logits.max()):
            return _likeliest(logits)
        blocks = np.zeros((math.ceil(len(logits) / _BLOCK), _BLOCK), np.float32)
        weights = blocks.reshape(-1)[: len(logits)]
        with np.errstate(over="ignore", under="ignore"):
            np.subtract(logits, highest, out=weights)
            weights *= self._scale
            np.exp(weights, out=weights)
        if self._top_k and self._top_k < len(logits):
            weights *= logits >= np.partition(logits, -self._top_k)[-self._top_k]
        totals = blocks.sum(axis=1)
        nucleus = self._top_p * float(totals.sum())
        while True:
            block = self._draw(totals)
            token = block * _BLOCK + self._draw(blocks[block])
            if self._top_p == 1:
                return token
            # A token is in the nucleus unless the likelier ones fill it. If they do, draw again among them.
            weights *= weights > weights[token]
            totals = blocks.sum(axis=1)
            if float(totals.sum()) < nucleus:
                return token

    def _draw(self, weights: Array) -> int:
        """The winner of a race. Rounding, which depends on who shares the run, changes it only in a near tie.

        One number looked up in running totals would be changed by the rounding of every weight before it.
        """
        return int((weights / self._generator.standard_exponential(len(weights))).argmax())
