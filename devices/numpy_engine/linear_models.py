"""The linear models and support vector machines of `ai.onnx.ml`."""

from collections.abc import Callable, Sequence
from itertools import accumulate, combinations, pairwise

import numpy as np

from hetero_async.plugin import Array

from ..kernels.namespace import FLOAT32, FLOAT64, INT64, Tensor
from .erf import sigmoid
from .features import as_rows
from .registry import ML, kernel
from .scores import class_labels, for_both_classes, transformed, yes_or_no

_Classifier = Callable[[Tensor], tuple[Array, Array]]
_Regressor = Callable[[Tensor], Array]

_LEAST_PROBABILITY = 1e-7
_COUPLING_ROUNDS = 100


def _samples(x: Tensor) -> Array:
    return np.asarray(as_rows(x), FLOAT32)


def _affine(coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> _Regressor:
    weights, bias = np.array(coefficients, FLOAT32).reshape(count, -1).T, np.array(intercepts or [0], FLOAT32)
    return lambda x: _samples(x) @ weights + bias


@kernel("LinearRegressor", domain=ML, prepares=True)
def linear_regressor(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> _Regressor:
    score = _affine(coefficients, intercepts, targets)
    return lambda x: transformed(score(x), post_transform)


@kernel("LinearClassifier", domain=ML, prepares=True)
def linear_classifier(
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> _Classifier:
    labels = class_labels(classlabels_ints, classlabels_strings)
    score = _affine(coefficients, intercepts, len(intercepts) or len(labels))

    def classify(x: Tensor) -> tuple[Array, Array]:
        scores = score(x)
        if scores.shape[1] > 1:
            return labels[scores.argmax(1)], transformed(scores, post_transform)
        chosen = yes_or_no(labels, scores[:, 0] > 0)
        if len(labels) == 2:
            return chosen, for_both_classes(scores, post_transform, is_probability=True)
        return chosen, transformed(scores, post_transform)

    return classify


def _similarity(support_vectors: Sequence[float], count: int, kind: str, parameters: Sequence[float]) -> _Regressor:
    """The kernel function, between each sample and each support vector."""
    vectors = np.array(support_vectors, FLOAT32).reshape(count, -1).T
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":  # in float64, where the expanded square does not cancel
        precise = vectors.astype(FLOAT64)
        lengths = (precise * precise).sum(0)

    def similarity(x: Tensor) -> Tensor:
        rows = _samples(x)
        if kind == "RBF":
            rows = rows.astype(FLOAT64)
            distances = (rows * rows).sum(1, keepdims=True) - 2 * rows @ precise + lengths
            distances[np.isinf(rows).any(1) & ~np.isnan(rows).any(1)] = np.inf
            return np.exp(-gamma * distances).astype(FLOAT32)
        if kind == "LINEAR":
            return rows @ vectors
        products = rows @ vectors * gamma + offset
        return products**degree if kind == "POLY" else np.tanh(products)

    return similarity


@kernel("SVMRegressor", domain=ML, prepares=True)
def svm_regressor(
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> _Regressor:
    features = _similarity(support_vectors, n_supports, kernel_type, kernel_params) if n_supports else _samples
    score = _affine(coefficients[: n_supports or None], rho[:1], 1)

    def regress(x: Tensor) -> Array:
        scores = score(features(x))
        return np.where(scores > 0, 1, -1).astype(FLOAT32) if one_class else scores

    return regress


def _coupled(wins: Array) -> Array:
    """Each class's probability, from those of its beating each other class.

    This is the second method of Wu, Lin and Weng (2004). It stops as early as LIBSVM, whose models these are.
    """
    rows, count, _ = wins.shape
    q = -wins * wins.transpose(0, 2, 1)
    q[:, range(count), range(count)] = (wins * wins).sum(1)
    p = np.full((rows, count), 1 / count, wins.dtype)
    for _ in range(_COUPLING_ROUNDS):
        gradient = np.einsum("rij,rj->ri", q, p)
        is_open = np.abs(gradient - (p * gradient).sum(1, keepdims=True)).max(1) >= 0.005 / count
        if not is_open.any():
            break
        for each in range(count):
            gradient = np.einsum("rij,rj->ri", q, p)
            p[:, each] += np.where(is_open, ((p * gradient).sum(1) - gradient[:, each]) / q[:, each, each], 0)
            p /= p.sum(1, keepdims=True)
    return np.where(np.isnan(wins.sum((1, 2)))[:, None], np.nan, p)


@kernel("SVMClassifier", domain=ML, prepares=True)
def svm_classifier(
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> _Classifier:
    labels, total = class_labels(classlabels_ints, classlabels_strings), sum(vectors_per_class)
    if not total:
        return _without_support_vectors(labels, coefficients, rho, post_transform)
    similarity = _similarity(support_vectors, total, kernel_type, kernel_params)
    weights = np.array(coefficients, FLOAT32).reshape(-1, total)
    members = [slice(*pair) for pair in pairwise(accumulate(vectors_per_class, initial=0))]
    pairs = list(combinations(range(len(labels)), 2))
    firsts, seconds = np.array(pairs, INT64).reshape(-1, 2).T

    def classify(x: Tensor) -> tuple[Array, Array]:
        similar = similarity(x)
        sums = np.stack([similar[:, each] @ weights[:, each].T for each in members], 1)
        margins = sums[:, firsts, seconds - 1] + sums[:, seconds, firsts] + np.array(rho, FLOAT32)
        votes = np.zeros((len(margins), len(labels)), INT64)
        np.add.at(votes, (np.arange(len(margins))[:, None], np.where(margins > 0, firsts, seconds)), 1)
        chosen = labels[votes.argmax(1)]
        if prob_a:
            odds = sigmoid(-(margins * np.array(prob_a, FLOAT32) + np.array(prob_b, FLOAT32)))
            odds = odds.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            wins = np.zeros((len(margins), len(labels), len(labels)), FLOAT32)
            wins[:, firsts, seconds], wins[:, seconds, firsts] = odds, 1 - odds
            return chosen, transformed(_coupled(wins), post_transform)
        if len(pairs) == 1:
            return chosen, for_both_classes(margins, post_transform, is_probability=post_transform != "NONE")
        return chosen, transformed(margins, post_transform)

    return classify


def _without_support_vectors(
    labels: Array, coefficients: Sequence[float], rho: Sequence[float], transform: str
) -> _Classifier:
    score, is_positive = _affine(coefficients, rho[:1], len(labels)), min(coefficients) >= 0

    def classify(x: Tensor) -> tuple[Array, Array]:
        scores = score(x)
        chosen, best = labels[scores.argmax(1)], scores.max(1)
        if len(labels) == 2:  # as in ONNX Runtime, any high score is for the second class
            chosen[best >= 0.5 if is_positive else best > 0] = labels[1]
        return chosen, transformed(scores, transform)

    return classify
