"""Each lowered operator gives what OpenVINO gives."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.errors import ModelError
from hetero_async.graph.ir.table import find_lowering, table
from hetero_async.graph.transform.lowering import expansion, lowered
from tests.graph.ir.cases import CASES
from tests.graph.ir.layers import Layer, normal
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


@pytest.mark.slow
@cases(varied=True)
def test_matches_openvino_or_declines_when_constants_come_with_the_call(layer):
    model = layer.model(constants=False)
    if lowers(model):
        assert_same(run(model, *layer.arrays()), layer.expected)


@pytest.mark.slow
@cases()
def test_matches_openvino_on_the_devices(layer):
    for devices in ("ORT,NUMPY", "NUMPY,ORT"):  # each declines a few nodes
        with ha.compile_model(layer.model(), devices) as compiled:
            outputs = compiled.create_infer_request().infer_sync(layer.inputs())
        assert_same(outputs.values(), layer.expected)


def test_every_lowering_has_a_case():
    tried = {id(find_lowering(layer.op_type, layer.opset)) for layer in CASES}
    untried = {name for name, versions in table().items() for each in versions.values() if id(each) not in tried}
    assert untried == {"RandomUniform"}


def test_random_numbers_fill_their_range():
    layer = Layer("RandomUniform-8", [40, 50], 2.0, 5.0, output_type="f32")
    (numbers,) = run(layer.model())
    assert numbers.shape == (40, 50) and 2 <= numbers.min() < 2.1 and 4.9 < numbers.max() <= 5


def test_a_query_that_may_see_nothing_gets_zeros():
    mask = np.array([[False] * 3, [True, True, False]])
    layer = Layer(
        "ScaledDotProductAttention-13", normal(1, 2, 8), normal(1, 3, 8), normal(1, 3, 8), mask, causal=False
    )
    assert_same(run(layer.model(), *layer.inputs()), [np.nan_to_num(*layer.expected)])


@pytest.mark.parametrize(
    "layer",
    [
        Layer("Inverse-14", normal(3, 3)),
        Layer("Relu-99", normal(3)),
        Layer("RandomUniform-8", [4], 0.0, 1.0, output_type="f32", op_seed=7),
        Layer("Gather-8", normal(3), [5], 0),
        Layer("Broadcast-3", normal(3), [3, 2], mode="pdpd"),
    ],
    ids=repr,
)
def test_what_onnx_cannot_express_is_read_but_not_lowered(layer):
    model = layer.model()
    with pytest.raises(ModelError, match=f"{layer.op_type}.* has no equivalent in ONNX"):
        lowered(model)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Layer("Softmax-8", normal(3), axis="last"), "axis='last' is not allowed"),
        (Layer("Add-1", normal(3), normal(4)), "shapes do not fit"),
        (Layer("Add-1", normal(3)), "missing a required argument"),
        (Layer("Relu-1", normal(3), outputs=2), "it has 2 outputs"),
        (Layer("MVN-6", normal(3), [2], eps=1, normalize_variance=True, eps_mode="INSIDE_SQRT"), "no axis 2"),
    ],
    ids=lambda each: getattr(each, "op_type", ""),
)
def test_a_faulty_layer_is_named_with_the_cause(layer, cause):
    with pytest.raises(ModelError, match=f"'layer\\d'.*{cause}"):
        layer.model()
