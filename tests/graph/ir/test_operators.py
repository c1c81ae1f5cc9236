"""Each lowered operator gives what OpenVINO gives."""

import numpy as np
import pytest

from hetero_async.graph.ir.table import find_lowering, table
from hetero_async.graph.lowering import expansion
from tests.graph.ir.cases import CASES
from tests.graph.running import run

pytest.importorskip("openvino")
pytest.importorskip("onnxruntime")

_QUICK = set({layer.op_type: layer for layer in CASES}.values())


def cases(*, varied=False):
    """One case of each operator runs by default."""
    chosen = [each for each in CASES if not (varied and each.as_written)]
    marked = [pytest.param(each, marks=() if each in _QUICK else pytest.mark.slow) for each in chosen]
    return pytest.mark.parametrize("layer", marked, ids=repr)


def assert_same(outputs, expected):
    for output, wanted in zip(outputs, expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(output, wanted, rtol=1e-4, atol=2e-5, strict=True)
        else:
            np.testing.assert_array_equal(output, wanted, strict=True)


def lowers(model):
    return expansion(model.results[0].source.node) is not None


@cases()
def test_matches_openvino(layer):
    assert_same(run(layer.model(), *layer.inputs()), layer.expected)


@cases(varied=True)
def test_matches_openvino_when_sizes_come_with_the_call(layer):
    model = layer.model(dynamic=True)
    if lowers(model) or not layer.needs_fixed_shapes:
        assert_same(run(model, *layer.inputs()), layer.expected)


@cases(varied=True)
def test_matches_openvino_or_declines_when_constants_come_with_the_call(layer):
    model = layer.model(constants=False)
    if lowers(model):
        assert_same(run(model, *layer.arrays()), layer.expected)


def test_every_lowering_has_a_case():
    tried = {id(find_lowering(layer.op_type, layer.opset)) for layer in CASES}
    untried = {name for name, versions in table().items() for each in versions.values() if id(each) not in tried}
    assert untried == {"RandomUniform"}
