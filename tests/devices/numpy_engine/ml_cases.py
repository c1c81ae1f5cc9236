"""The operators of `ai.onnx.ml`, over their input types, versions and attributes.

Left out is what ONNX Runtime gets wrong or dies of. `test_ml_operators` gives the right answers for those.
"""

from functools import partial
from itertools import product

import numpy as np
from onnx import numpy_helper

rng = np.random.default_rng(0)
CASES = []
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
TESTS = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def case(op_type, *inputs, opset=1, **attributes):
    CASES.append((op_type, opset, inputs, {name: each for name, each in attributes.items() if each != []}))


def floats(count, low=-1.0, high=1.0):
    return rng.uniform(low, high, count).tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def labels(count, numbers):
    return [{numbers: [7, 3, 9, 4][:count]}, {"classlabels_strings": list("dcba")[:count]}]


WHOLE = rng.integers(-2, 3, (40, 3))
HALVES = (rng.integers(-4, 5, (40, 3)) / 2).astype(np.float32)
GAPS = np.where(rng.random((40, 3)) < 0.2, np.float32("nan"), HALVES)
TABLES = [HALVES, HALVES.astype(np.float64), WHOLE, WHOLE.astype(np.int32), HALVES[0], HALVES[:0]]
TEXTS = np.array([["a", "b"], ["z", "c"]], object)

for x in TABLES:
    case("Scaler", x, offset=floats(3), scale=floats(3))
    case("Scaler", x, offset=[0.5], scale=[0.3])
    case("Binarizer", x, threshold=0.5)
    case("ArrayFeatureExtractor", x, np.array([2, 0]))
    case("ArrayFeatureExtractor", x, np.array([[1], [1]]))
    if x.size:
        case("FeatureVectorizer", x, x, x, inputdimensions=[3, 2, 5])
    case("OneHotEncoder", x, cats_int64s=[1, -2, 0])
    for norm in ("MAX", "L1", "L2"):
        case("Normalizer", x, norm=norm)
for imputed in ([9.0], [7.0, 8.0, 9.0]):
    case("Imputer", GAPS, imputed_value_floats=imputed, replaced_value_float=np.nan)
    case("Imputer", GAPS, imputed_value_floats=imputed, replaced_value_float=0.5)
    case("Imputer", WHOLE, imputed_value_int64s=list(map(int, imputed)), replaced_value_int64=-1)
case("ArrayFeatureExtractor", TEXTS, np.array([1]))
case("OneHotEncoder", TEXTS, cats_strings=["c", "a"])
case("ZipMap", HALVES, classlabels_int64s=[5, 1, 2])
case("ZipMap", HALVES[0], classlabels_strings=["x", "y", "z"])
for x in (TEXTS, WHOLE, TEXTS[:0]):
    case("CategoryMapper", x, cats_strings=["a", "c"], cats_int64s=[2, -1], default_string="?", default_int64=-5)
    case("LabelEncoder", x, classes_strings=["c", "a"], default_string="?", default_int64=-5)
KEYS = [(TEXTS, "strings", ["c", "a"]), (WHOLE, "int64s", [2, -1]), (GAPS, "floats", [0.5, np.nan])]
for opset, (x, kind, keys), (_, to, values) in product((2, 4), KEYS, KEYS):
    x = HALVES if x is GAPS and opset == 2 else x
    case("LabelEncoder", x, opset=opset, **{f"keys_{kind}": keys, f"values_{to}": values})
case(
    "LabelEncoder",
    GAPS.astype(np.float64),
    opset=4,
    keys_tensor=tensor([0.5, np.nan], np.float64),
    values_tensor=tensor([4, 5], np.int64),
    default_tensor=tensor([-3], np.int64),
)
case("DictVectorizer", {"a": 1.5, "c": 2.0}, string_vocabulary=["c", "b", "a"])
case("DictVectorizer", {4: 1.5, 1: 2.0}, int64_vocabulary=[1, 2, 4])
for to, form in [*product(("TO_FLOAT", "TO_INT64"), ("DENSE", "SPARSE")), ("TO_STRING", "DENSE")]:
    case("CastMap", {3: 1.5, 1: -2.0}, cast_to=to, map_form=form, max_map=5)

for x, transform in product(TABLES, TRANSFORMS):
    for count in (1, 3):
        weights = {"coefficients": floats(3 * count, -0.05, 0.05), "post_transform": transform}
        case("LinearRegressor", x, targets=count, intercepts=floats(count, 0.4, 0.6), **weights)
    for count, classes in ((1, 1), (2, 2), (3, 3), (1, 2))[: 3 if transform == "PROBIT" else 4]:
        for named in labels(classes, "classlabels_ints"):
            weights = {"coefficients": floats(3 * count, -0.2, 0.2), "intercepts": floats(count, 0, 0.3)}
            case("LinearClassifier", x, post_transform=transform, **weights, **named)

for kind, transform, x in [
    *product(("LINEAR", "POLY", "RBF", "SIGMOID"), TRANSFORMS, TABLES[:1]),
    *product(["RBF"], ["NONE"], TABLES[1:]),
]:
    shared = {"kernel_type": kind, "kernel_params": [0.3, 0.5, 3.0], "post_transform": transform}
    for one_class, count in product((0, 1), (0, 4)):
        weights = {"coefficients": floats(count or 3), "support_vectors": floats(3 * count), "rho": floats(1)}
        case("SVMRegressor", x, n_supports=count, one_class=one_class, **weights, **shared)
    for classes, calibrated in product((3, 4) if transform == "PROBIT" else (2, 3, 4), (0, 1)):
        pairs, named = classes * (classes - 1) // 2, labels(classes, "classlabels_ints")[calibrated]
        weights = {"coefficients": floats(2 * classes * (classes - 1)), "support_vectors": floats(6 * classes)}
        odds = {"prob_a": floats(pairs * calibrated, -2, -1), "prob_b": floats(pairs * calibrated)}
        case(
            "SVMClassifier",
            x,
            vectors_per_class=[2] * classes,
            rho=floats(pairs),
            **weights,
            **odds,
            **shared,
            **named,
        )
        weights = {"coefficients": floats(3 * classes, calibrated - 1), "rho": floats(classes if calibrated else 1)}
        case("SVMClassifier", x, **weights, **shared, **named)


def listed_trees(votes, targets, low, trees=4):
    """Trees of seven nodes. Each leaf votes for the targets that `targets()` picks."""
    nodes = [(tree, node) for tree in range(trees) for node in range(7)]
    cast = [(tree, node, target) for tree, node in nodes if node > 2 for target in targets()]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(rng.choice(TESTS)) if node < 3 else "LEAF" for _, node in nodes],
        "nodes_featureids": rng.integers(0, 3, len(nodes)).tolist(),
        "nodes_values": (rng.integers(-2, 3, len(nodes)) / 2).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 3 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 3 else 0 for _, node in nodes],
        **{f"{votes}_{name}": [each[at] for each in cast] for at, name in enumerate(("treeids", "nodeids", "ids"))},
        f"{votes}_weights": floats(len(cast), low / trees, 0.9 / trees),
    }


def any_one(count):
    return lambda: [int(rng.integers(count))]


for x, transform in [*product([GAPS], TRANSFORMS), *product(TABLES, ["NONE"])]:
    for aggregate, count, based in product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 3), (0, 1)):
        shared = {"aggregate_function": aggregate, "n_targets": count, "post_transform": transform}
        lists = listed_trees("target", partial(range, count) if based else any_one(count), 0.1)
        case(
            "TreeEnsembleRegressor",
            x,
            opset=1 + 2 * based,
            base_values=floats(count * based, 0, 0.1),
            **shared,
            **lists,
        )
    kinds = [(3, any_one(3), 0), (3, any_one(3), 3), (2, lambda: [1], 0), (2, lambda: [1], 1), (2, lambda: [0], 2)]
    kinds += [] if transform == "PROBIT" else [(2, lambda: [0], 0), (2, lambda: [0], 1)]
    for (classes, targets, bases), low in product(kinds, (0, -1)):
        for named in labels(classes, "classlabels_int64s"):
            lists = listed_trees("class", targets, low) | {"base_values": floats(bases, 0, 0.1)}
            case("TreeEnsembleClassifier", x, opset=3, post_transform=transform, **lists, **named)
PRECISE = listed_trees("target", any_one(1), -1)
for name in ("nodes_values", "target_weights"):
    PRECISE[f"{name}_as_tensor"] = tensor(np.array(PRECISE.pop(name)) - 1e-12, np.float64)
case("TreeEnsembleRegressor", GAPS.astype(np.float64), opset=3, n_targets=1, **PRECISE)

for dtype, aggregate, transform, count in product((np.float32, np.float64), range(4), (0, 3, 4), (1, 2)):
    case(
        "TreeEnsemble",
        np.floor(GAPS).astype(dtype),
        opset=5,
        n_targets=count,
        aggregate_function=aggregate,
        post_transform=transform,
        tree_roots=[0, 2],
        nodes_modes=tensor([rng.integers(6), 6, 6, rng.integers(6)], np.uint8),
        nodes_featureids=[0, 1, 2, 0],
        nodes_splits=tensor([0.5, 0, 0, -1], dtype),
        nodes_missing_value_tracks_true=[1, 0, 0, 0],
        nodes_truenodeids=[1, 1, 3, 4],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_falsenodeids=[0, 2, 3, 5],
        nodes_falseleafs=[1, 1, 1, 1],
        membership_values=tensor([1, -1, np.nan, 0, 2, -2, np.nan], dtype),
        leaf_targetids=rng.integers(0, count, 6).tolist(),
        leaf_weights=tensor(floats(6, 0.1, 0.4), dtype),
    )
