"""The tree ensembles of `ai.onnx.ml`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hetero_async.plugin import Array, DType, ModelError

from ..kernels.namespace import FLOAT32, FLOAT64, INT64, Tensor
from .features import as_rows
from .forest import MEMBER, TESTS, Branches, Forest
from .registry import ML, kernel
from .scores import TRANSFORM_NAMES, class_labels, for_both_classes, transformed, yes_or_no

_LEAF = -1
_CODES = {"LEAF": _LEAF} | {name: code for code, name in enumerate(TESTS)}
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def _column(attributes: Mapping[str, Any], name: str, dtype: DType = INT64) -> Array:
    given = attributes.get(f"{name}_as_tensor", attributes.get(name, ()))
    return given.astype(dtype).ravel() if isinstance(given, np.ndarray) else np.fromiter(given, dtype, len(given))


def _missing_is_true(attributes: Mapping[str, Any], count: int) -> Array:
    given = _column(attributes, "nodes_missing_value_tracks_true")
    return np.pad(given != 0, (0, count - len(given)))


def _checked(forest: Forest) -> Forest:
    """NumPy would count a negative position from the end."""
    if forest.branches.features.min(initial=0) < 0:
        raise ModelError("a tree reads a negative feature")
    if not ((forest.targets >= 0) & (forest.targets < forest.target_count)).all():
        raise ModelError(f"a leaf votes for something other than the {forest.target_count} targets")
    return forest


def _listed_forest(attributes: Mapping[str, Any], votes: str, target_count: int) -> Forest:
    """From the older operators, which name each node by a tree and a number. Every node counts as a leaf too."""
    trees, numbers = _column(attributes, "nodes_treeids"), _column(attributes, "nodes_nodeids")
    tests = np.fromiter(map(_CODES.__getitem__, attributes.get("nodes_modes", ())), np.int8, len(trees))
    keys, is_leaf = (trees << 32) + numbers, tests == _LEAF
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]

    def positions(tree: Array, number: Array) -> Array:
        wanted = (tree << 32) + number
        places = np.searchsorted(ordered, wanted).clip(max=len(keys) - 1)
        if (ordered[places] != wanted).any():
            raise ModelError("a tree names a node that it lacks")
        found: Array = order[places]
        return found

    def links(places: Array) -> Array:
        return np.where(is_leaf[places], ~places, places)

    def children(name: str) -> Array:
        return links(positions(trees, np.where(is_leaf, numbers, _column(attributes, name))))

    branches = Branches(
        tests,
        np.where(is_leaf, 0, _column(attributes, "nodes_featureids")),
        _column(attributes, "nodes_values", FLOAT64),
        _missing_is_true(attributes, len(tests)),
        children("nodes_truenodeids"),
        children("nodes_falsenodeids"),
        np.zeros(0, complex),
    )
    voters = positions(_column(attributes, f"{votes}_treeids"), _column(attributes, f"{votes}_nodeids"))
    by_leaf = np.argsort(voters, kind="stable")
    roots = links(np.sort(np.unique(trees, return_index=True)[1]))
    starts = np.concatenate([[0], np.bincount(voters, minlength=len(tests)).cumsum()])
    targets, weights = _column(attributes, f"{votes}_ids"), _column(attributes, f"{votes}_weights", FLOAT64)
    return _checked(Forest(roots, branches, starts, targets[by_leaf], weights[by_leaf], target_count))


@kernel("TreeEnsembleRegressor", domain=ML, prepares=True)
def tree_regressor(
    *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **lists: Any
) -> Callable[[Tensor], Array]:
    forest, base = _listed_forest(lists, "target", n_targets), _column(lists, "base_values", FLOAT64)

    def regress(x: Tensor) -> Array:
        scores, _ = forest.scores(np.asarray(as_rows(x)), aggregate_function)
        scores += base.astype(scores.dtype) if len(base) == n_targets else 0
        return transformed(scores, post_transform).astype(FLOAT32)

    return regress


@kernel("TreeEnsembleClassifier", domain=ML, prepares=True)
def tree_classifier(
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **lists: Any,
) -> Callable[[Tensor], tuple[Array, Array]]:
    labels, base = class_labels(classlabels_int64s, classlabels_strings), _column(lists, "base_values", FLOAT64)
    forest = _listed_forest(lists, "class", len(labels))
    voted_for = np.unique(forest.targets).tolist() if len(labels) == 2 else []
    is_probability = bool((forest.weights >= 0).all())

    def classify(x: Tensor) -> tuple[Array, Array]:
        scores, has_vote = forest.scores(np.asarray(as_rows(x)))
        scores[:, : len(base)] += base.astype(scores.dtype)
        if len(voted_for) != 1:
            has_vote[:, : len(base)] = True
            best = np.where(has_vote, scores, -np.inf).argmax(1)
            return labels[best], transformed(scores, post_transform).astype(FLOAT32)
        score = scores[:, voted_for]  # two classes share one score, which is the second's
        if voted_for[0] == 0 and len(base) < 2:
            scores = for_both_classes(score, post_transform, is_probability=is_probability)
        else:
            scores = transformed(np.where(has_vote, scores, 0), post_transform)
        return yes_or_no(labels, score[:, 0] > (0.5 if is_probability else 0)), scores.astype(FLOAT32)

    return classify


@kernel("TreeEnsemble", domain=ML, since=5, prepares=True)
def tree_ensemble(
    *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **lists: Any
) -> Callable[[Tensor], Array]:
    def children(side: str) -> Array:
        places = _column(lists, f"nodes_{side}nodeids")
        return np.where(_column(lists, f"nodes_{side}leafs"), ~places, places)

    tests, values = _column(lists, "nodes_modes"), _column(lists, "membership_values", FLOAT64)
    is_end = np.isnan(values)  # a NaN ends each node's set
    owners = np.flatnonzero(tests == MEMBER)[is_end.cumsum()[~is_end]]
    branches = Branches(
        tests,
        _column(lists, "nodes_featureids"),
        _column(lists, "nodes_splits", FLOAT64),
        _missing_is_true(lists, len(tests)),
        children("true"),
        children("false"),
        owners + 1j * values[~is_end],
    )
    targets, weights = _column(lists, "leaf_targetids"), _column(lists, "leaf_weights", FLOAT64)
    starts = np.arange(len(targets) + 1)
    forest = _checked(Forest(_column(lists, "tree_roots"), branches, starts, targets, weights, n_targets))

    def predict(x: Tensor) -> Array:
        scores, _ = forest.scores(np.asarray(as_rows(x)), _AGGREGATES[aggregate_function])
        return transformed(scores, TRANSFORM_NAMES[post_transform]).astype(x.dtype)

    return predict
