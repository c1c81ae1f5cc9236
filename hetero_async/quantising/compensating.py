"""Rounding weights in turn, so that the later ones make up for the errors of the earlier ones.

That works as far as their inputs move together, as channels do and as neighbouring pixels do. It is the method of
GPTQ (Frantar and others, 2022), with one covariance for the channels and another for the places in a window.
"""

import numpy as np

from ..graph.types import Array

LARGEST_CODE = 64
"""Without VNNI, x86 adds two products of bytes in 16 bits. 2 * 255 * 64 fits, so every processor agrees."""

_BLOCK = 64
_MOST_CHANNELS = 3072
"""That are taken together, as the work grows with the cube."""
_MOST_PLACES = 64


def compensated(weights: Array, rows: Array, window: tuple[int, ...], smoothness: float) -> Array:
    """Whole numbers for `weights`, which go by group, output, input and place. `rows` are centred inputs."""
    groups, _, channels, _ = weights.shape
    by_place = _by_place(window, smoothness)
    if groups > 1:
        flat = weights.reshape(-1, 1, weights.shape[3])
        return _in_turn(flat, np.ones((1, 1), np.float32), by_place).reshape(weights.shape)
    codes = np.empty_like(weights)
    for part in np.array_split(np.arange(channels), -(-channels // _MOST_CHANNELS)):
        # The channels that vary most go first, while many are left to make up for them.
        order = part[np.argsort(-np.square(rows[:, part]).sum(0))]
        codes[0][:, order] = _in_turn(weights[0][:, order], _by_channel(rows[:, order]), by_place)
    return codes


def _by_channel(rows: Array) -> Array:
    covariance = rows.T @ rows
    variances = covariance.diagonal()
    doubt = len(variances) / len(rows) / 2  # few rows show likenesses that are not there
    np.fill_diagonal(covariance, variances * (1 + doubt) + (0.01 + doubt / 10) * variances.mean() + 1e-30)
    return _shares(covariance)


def _by_place(window: tuple[int, ...], smoothness: float) -> Array:
    if not 1 < np.prod(window) <= _MOST_PLACES:
        return np.ones((1, 1), np.float32)
    places = np.array(list(np.ndindex(window)))
    return _shares(min(smoothness, 0.98) ** np.linalg.norm(places[:, None] - places, axis=2))


def _shares(covariance: Array) -> Array:
    """How much of each earlier error each weight takes on: a lower triangle, with ones on the diagonal."""
    factor = np.linalg.cholesky(covariance[::-1, ::-1])
    return np.ascontiguousarray((factor / factor.diagonal()).T[::-1, ::-1], np.float32)


def _in_turn(weights: Array, by_channel: Array, by_place: Array) -> Array:
    """`weights` go by output, input and place. With a single share by place, all places are rounded at once."""
    outputs, channels, _ = weights.shape
    wanted = np.ascontiguousarray(weights.transpose(2, 1, 0) if len(by_place) > 1 else weights.transpose(1, 2, 0))
    wanted = wanted.reshape(len(by_place), channels, -1)
    codes, passed = np.empty_like(wanted), np.zeros_like(wanted)
    for place, shares in enumerate(by_place):
        aims = wanted[place] + np.tensordot(shares[:place], passed[:place], 1)
        errors, taken = np.empty_like(aims), passed[place]
        for start in range(0, channels, _BLOCK):
            block = slice(start, start + _BLOCK)
            taken[block] = by_channel[block, :start] @ errors[:start]
            for at in range(channels)[block]:
                taken[at] += by_channel[at, start:at] @ errors[start:at]
                code = np.maximum(np.minimum(np.rint(aims[at] + taken[at]), LARGEST_CODE), -LARGEST_CODE)
                codes[place, at], errors[at] = code, wanted[place, at] - code
        taken += errors
    if len(by_place) > 1:
        return codes.transpose(2, 1, 0)
    return codes.reshape(channels, -1, outputs).transpose(2, 0, 1)
