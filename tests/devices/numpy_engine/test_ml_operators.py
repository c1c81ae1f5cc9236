"""The kernels of `ai.onnx.ml` against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from hetero_async.errors import HeteroError
from tests.devices.numpy_engine.ml_cases import CASES, tensor
from tests.devices.numpy_engine.running import assert_close, calls, compiled
from tests.models import ort_outputs

REFUSALS = (ort_errors.NotImplemented, ort_errors.InvalidArgument, ort_errors.Fail, ort_errors.RuntimeException)


def type_of(x):
    if isinstance(x, dict):
        key = TensorProto.STRING if isinstance(next(iter(x)), str) else TensorProto.INT64
        return helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)


def model_of(op_type, opset, inputs, attributes):
    names, outputs = [f"in{at}" for at in range(len(inputs))], ["y", "z"][: 1 + op_type.endswith("Classifier")]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain="ai.onnx.ml", **attributes)],
        op_type,
        [helper.make_value_info(name, type_of(x)) for name, x in zip(names, inputs, strict=True)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", opset)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def compare(op_type, opset, inputs, attributes):
    """False if ONNX Runtime has no answer."""
    proto = model_of(op_type, opset, inputs, attributes)
    try:
        expected = ort_outputs(proto, {f"in{at}": x for at, x in enumerate(inputs)})
    except REFUSALS:
        return False
    for actual in calls(compiled(proto, reference_fallback=False), inputs):
        assert_close(actual, expected, 1e-4, 1e-3 if attributes.get("post_transform") in ("PROBIT", 4) else 1e-5)
    return True


@pytest.mark.parametrize("op_type", sorted({each[0] for each in CASES}))
def test_own_kernel_matches_onnx_runtime(op_type):
    compared = [compare(*each) for each in CASES if each[0] == op_type]
    assert sum(compared) >= len(compared) / 2


def own(op_type, opset, x, **attributes):
    proto = model_of(op_type, opset, [x], attributes)
    return [each.tolist() for each in calls(compiled(proto, reference_fallback=False), [x])[-1]]


def stump(votes, targets, weights, **changes):
    """Its first leaf is for a feature of up to 0.5."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{votes}_treeids": [0] * len(weights),
        f"{votes}_nodeids": sorted([1, 2] * len(targets)),
        f"{votes}_ids": targets * 2,
        f"{votes}_weights": weights,
    } | changes


BOTH_WAYS = np.float32([[0], [1]])


def test_scaler_of_integers_gives_fractions():
    assert own("Scaler", 1, np.array([[1, 2]]), offset=[0.5], scale=[0.5]) == [[[0.25, 0.75]]]


@pytest.mark.parametrize(("kind", "label"), [("int64s", 5), ("strings", "only")])
def test_a_forest_of_one_class_gives_that_class(kind, label):
    named = stump("class", [0], [1.0, 1.0]) | {f"classlabels_{kind}": [label]}
    assert own("TreeEnsembleClassifier", 1, BOTH_WAYS, **named) == [[label] * 2, [[1], [1]]]


def test_of_two_classes_with_scores_of_their_own_the_higher_wins():
    named = stump("class", [0, 1], [0.75, 0.25, 0.25, 0.75], classlabels_int64s=[7, 3])
    assert own("TreeEnsembleClassifier", 3, BOTH_WAYS, **named)[0] == [7, 3]


def test_a_target_with_no_vote_has_its_base_value():
    named = stump("target", [1], [1.0, 2.0], n_targets=2, base_values=[8.0, 4.0])
    assert own("TreeEnsembleRegressor", 3, BOTH_WAYS, **named) == [[[8, 5], [8, 6]]]


@pytest.mark.parametrize(("code", "expected"), [(1, [0.25, 0.75]), (2, [0.5, 0.75])])
def test_transform_1_is_softmax_and_2_is_logistic(code, expected):
    named = {
        f"nodes_{side}{name}": [1 - at]
        for side in ("true", "false")
        for at, name in enumerate(("leafs", "nodeids"))
    }
    named |= {
        "nodes_modes": tensor([0], np.uint8),
        "nodes_splits": tensor([0], np.float32),
        "nodes_featureids": [0],
    }
    named |= {"tree_roots": [0], "leaf_targetids": [1], "leaf_weights": tensor([np.log(3)], np.float32)}
    scores = own("TreeEnsemble", 5, BOTH_WAYS[:1], n_targets=2, post_transform=code, **named)
    np.testing.assert_allclose(scores, [[expected]], 1e-6)


def test_nan_can_be_a_key_in_every_version():
    for opset in (2, 4):
        assert own("LabelEncoder", opset, np.float32([np.nan, 1]), keys_floats=[np.nan], values_int64s=[5]) == [
            [5, -1]
        ]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "a node that it lacks"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative feature"),
        ({"nodes_featureids": [1, 0, 0]}, "read feature 1"),
        ({"target_ids": [0, 1]}, "votes for something other"),
    ],
)
def test_a_damaged_tree_is_refused(changes, complaint):
    with pytest.raises(HeteroError, match=complaint):
        own("TreeEnsembleRegressor", 3, BOTH_WAYS, **stump("target", [0], [1.0, 2.0], n_targets=1, **changes))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "name",
    [
        "ensemble.RandomForestClassifier",
        "ensemble.GradientBoostingClassifier",
        "ensemble.RandomForestRegressor",
        "linear_model.LogisticRegression",
        "linear_model.Ridge",
        "svm.SVC",
        "svm.SVR",
    ],
)
def test_scikit_learn_models_match_onnx_runtime(name, classes):
    module, _, kind = name.partition(".")
    estimator = getattr(pytest.importorskip(f"sklearn.{module}"), kind)()
    x = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    estimator.set_params(**{"n_estimators": 9, "random_state": 0} if module == "ensemble" else {})
    estimator.fit(x, np.argsort(x[:, 0] + x[:, 1]).argsort() * classes // len(x))
    options = {"zipmap": False} if hasattr(estimator, "classes_") else None
    proto = pytest.importorskip("skl2onnx").to_onnx(estimator, x[:1], options=options, target_opset=18)
    for actual in calls(compiled(proto, reference_fallback=False), [x]):
        assert_close(actual, ort_outputs(proto, {"X": x}))
