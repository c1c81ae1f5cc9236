"""Decision trees as flat arrays. All rows go down all trees together, one level at a time."""

import numpy as np
from attrs import frozen

from hetero_async.plugin import Array

from ..kernels.namespace import FLOAT32, FLOAT64, INT64

TESTS = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
"""In the order of TreeEnsemble's codes."""
MEMBER = TESTS.index("BRANCH_MEMBER")

_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_COMBINE = {"MAX": (np.maximum, -np.inf), "MIN": (np.minimum, np.inf), "SUM": (np.add, 0), "AVERAGE": (np.add, 0)}
_WALKS_AT_ONCE = 1 << 16


@frozen(eq=False)
class Branches:
    """One entry for each node. A link to leaf `n` is `~n`."""

    tests: Array
    features: Array
    thresholds: Array
    missing_is_true: Array
    if_true: Array
    if_false: Array
    members: Array
    """For tests of membership: a node's position as the real part, and one of its values as the imaginary."""

    def following(self, nodes: Array, values: Array) -> Array:
        tests, thresholds = self.tests[nodes], self.thresholds[nodes].astype(values.dtype)
        holds = np.isnan(values) & self.missing_is_true[nodes]
        for test in np.flatnonzero(np.bincount(tests)):
            if test == MEMBER:
                holds |= (tests == test) & np.isin(nodes + 1j * values.astype(FLOAT64), self.members)
            else:
                holds |= (tests == test) & _COMPARISONS[test](values, thresholds)
        return np.where(holds, self.if_true[nodes], self.if_false[nodes])


@frozen(eq=False)
class Forest:
    roots: Array
    branches: Branches
    starts: Array
    """Leaf `n` has the votes from `starts[n]` up to `starts[n + 1]`."""
    targets: Array
    weights: Array
    target_count: int

    def scores(self, x: Array, aggregate: str = "SUM") -> tuple[Array, Array]:
        """By row and target: the leaves' votes combined, and whether there was any."""
        x = x.astype(FLOAT64 if x.dtype == FLOAT64 else FLOAT32, copy=False)
        if x.shape[1] <= (last := self.branches.features.max(initial=-1)):
            raise ValueError(f"the trees read feature {last}, and the input has {x.shape[1]}")
        combine, identity = _COMBINE[aggregate]
        scores = np.full((len(x), self.target_count), identity, x.dtype)
        has_vote = np.zeros(scores.shape, bool)
        step = max(1, _WALKS_AT_ONCE // max(1, len(self.roots)))
        for first in range(0, len(x), step):
            rows = np.arange(first, min(first + step, len(x))).repeat(len(self.roots))
            leaves = self._leaves(x, rows)
            counts = self.starts[leaves + 1] - self.starts[leaves]
            votes = np.arange(counts.sum()) + (self.starts[leaves] - counts.cumsum() + counts).repeat(counts)
            places = rows.repeat(counts) * self.target_count + self.targets[votes]
            # Tree by tree and in the input's type, as runtimes add them, or a tied vote would fall otherwise.
            combine.at(scores.reshape(-1), places, self.weights[votes].astype(x.dtype))
            has_vote.reshape(-1)[places] = True
        scores[~has_vote] = 0
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, has_vote

    def _leaves(self, x: Array, rows: Array) -> Array:
        at = np.resize(self.roots, len(rows)).astype(INT64)
        walking = np.flatnonzero(at >= 0)
        for _ in range(len(self.branches.tests) + 1):
            if not len(walking):
                return ~at
            nodes = at[walking]
            at[walking] = nodes = self.branches.following(nodes, x[rows[walking], self.branches.features[nodes]])
            walking = walking[nodes >= 0]
        raise RuntimeError("a tree has a cycle")
