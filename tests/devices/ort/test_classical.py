"""Classical models on which the runtime would end the process."""

import numpy as np
import pytest

from tests.faults.nodes import LEAF
from tests.fuzz.checking import Call, Case, check
from tests.fuzz.child import Child
from tests.models import parse


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


def assert_gives(child, body, *pairs):
    calls = [[Call({"x": x}, {"y": y})] for x, y in pairs]
    report = child.run(check, Case(parse(f"g (float[n,2] x) => (y) {{ {body} }}"), calls), None, verify=False)
    assert report.ran and not report.findings


def test_features_of_no_rows_are_joined(child):
    inputs = [np.ones((rows, 2), np.float32) for rows in (1, 0)]
    assert_gives(
        child, "y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2]>(x)", *zip(inputs, inputs, strict=True)
    )


@pytest.mark.parametrize(("labels", "right"), [('strings = ["a"]', "a"), ("int64s = [5]", 5)])
def test_a_classifier_of_one_class_gives_its_label(child, labels, right):
    body = f"y, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_{labels}, {LEAF}>(x)"
    assert_gives(child, body, (np.ones((1, 2), np.float32), np.array([right], object if right == "a" else None)))
