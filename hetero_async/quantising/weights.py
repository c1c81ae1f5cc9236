"""Rounding a product's weights to codes."""

import numpy as np
from attrs import frozen

from ..graph.types import Array
from .calibration import Observed
from .compensating import LARGEST_CODE, compensated
from .grids import Grid
from .products import Product

_LARGEST_BIAS = 2**30


@frozen(eq=False)
class Rounded:
    codes: Array
    """In the order of `Product.weights`."""
    steps: Array
    """By output channel, like the two below."""
    bias: Array
    noise: Array
    """The variance that the rounding of the weights and of the input adds to the output."""


def round_weights(product: Product, tensor: Observed, grid: Grid, *, quickly: bool) -> Rounded:
    """For an input on `grid`."""
    groups = len(product.grouped)
    weights = product.grouped * grid.scale.reshape(groups, 1, -1, 1)
    largest = np.abs(weights).max((2, 3)).ravel()
    steps = np.maximum(largest / LARGEST_CODE, np.abs(product.bias) / grid.step / _LARGEST_BIAS)
    steps = np.maximum(steps, max(steps.max() * 1e-6, 1e-18)).astype(np.float32)
    weights /= steps.reshape(groups, -1, 1, 1)
    rows = (tensor.rows - tensor.mean) / grid.scale
    codes = (
        np.rint(weights) if quickly else compensated(weights, rows, product.weights.shape[2:], tensor.smoothness)
    )
    errors, lost = weights - codes, (tensor.rows - grid.rounded(tensor.rows)) / grid.scale
    # The bias takes up what rounding does to the mean output.
    shift = _applied(errors, tensor.mean / grid.scale)
    # With few rows, the errors cancel on the sample far better than they will on new inputs.
    doubt = weights.shape[2] / (weights.shape[2] + len(rows))
    apart = _applied(np.square(errors), np.square(rows).mean(0))
    noise = doubt * apart + (1 - doubt) * _variance(errors, rows) + _variance(codes, lost)
    codes = codes.astype(np.int8).reshape(product.weights.shape)
    return Rounded(codes, steps, product.bias + steps * shift, noise * steps**2)


def _applied(weights: Array, row: Array) -> Array:
    """What a product makes of an input that holds this row everywhere."""
    outputs: Array = np.einsum("goct,gc->go", weights, row.reshape(len(weights), -1))
    return outputs.ravel()


def _variance(weights: Array, rows: Array) -> Array:
    """Of each output, taking the places in a window to be independent."""
    groups, outputs, channels, _ = weights.shape
    some = rows[:: 1 + len(rows) // 128].reshape(-1, groups, channels).transpose(1, 2, 0)
    results = weights.transpose(0, 1, 3, 2).reshape(groups, -1, channels) @ some
    variance: Array = np.square(results).reshape(groups * outputs, -1).sum(1) / some.shape[2]
    return variance
