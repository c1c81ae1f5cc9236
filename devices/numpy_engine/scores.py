"""From a model's raw scores to its outputs, for `ai.onnx.ml`.

ONNX says little of two classes that share one score. Converters are written against ONNX Runtime, so its
conventions hold here.
"""

from collections.abc import Sequence

import numpy as np

from hetero_async.plugin import STRING, Array

from ..kernels.namespace import INT64
from .erf import sigmoid
from .namespace import softmax

_WINITZKI = 0.147


def class_labels(numbers: Sequence[int], texts: Sequence[str]) -> Array:
    return np.array(texts, STRING) if texts else np.array(numbers, INT64)


def yes_or_no(labels: Array, is_yes: Array) -> Array:
    """The second label or the first. Unless there are two, 1 or 0."""
    if len(labels) != 2:
        labels = np.array(["0", "1"] if labels.dtype == STRING else [0, 1], labels.dtype)
    chosen: Array = labels[is_yes.astype(INT64)]
    return chosen


def _probit(p: Array) -> Array:
    """By Winitzki's approximation of the inverse error function, as runtimes compute it."""
    x = 2 * p - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    probit: Array = np.sign(x) * np.sqrt(2 * (np.sqrt(middle * middle - log / _WINITZKI) - middle))
    return probit


def _softmax_of_non_zeros(scores: Array) -> Array:
    weights = np.where(np.abs(scores) <= 1e-7, 0, np.exp(scores - scores.max(1, keepdims=True)))
    shares: Array = weights / weights.sum(1, keepdims=True)
    return shares


_TRANSFORMS = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, 1),
    "LOGISTIC": sigmoid,
    "SOFTMAX_ZERO": _softmax_of_non_zeros,
    "PROBIT": _probit,
}
TRANSFORM_NAMES = tuple(_TRANSFORMS)
"""In the order of TreeEnsemble's codes."""


def transformed(scores: Array, transform: str) -> Array:
    """A lone score takes no transform but PROBIT."""
    if scores.shape[1] == 1 and transform != "PROBIT":
        return scores
    result: Array = _TRANSFORMS[transform](scores)
    return result


def for_both_classes(score: Array, transform: str, *, is_probability: bool) -> Array:
    """Two columns, from a column that holds the second class's probability or margin."""
    both = np.concatenate([1 - score if is_probability and transform != "LOGISTIC" else -score, score], 1)
    return transformed(both, transform) if transform in ("LOGISTIC", "PROBIT") else both
