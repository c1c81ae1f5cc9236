import tempfile

import numpy as np
import pytest

from hetero_async.device import Cancel, Settings
from hetero_async.errors import InputError, ModelError
from hetero_async.formats import read_model
from hetero_devices.numpy_engine import NumpyDevice
from hetero_devices.ort import OrtDevice, quantize
from tests.devices.ort.running import random, residual_block
from tests.models import ort_outputs, parse

SAMPLES = [random(1, 64, 4, 5, seed=seed) for seed in range(16)]
PERCEPTRON = parse(
    "g (float[n,32] x) => (float[n,32] y) { a = MatMul (x, v) r = Relu (a) y = MatMul (r, w) }",
    opset=11,
    v=random(32, 32),
    w=random(32, 32, seed=1),
)


def test_a_quantised_model_is_smaller_and_close_on_unseen_input_on_any_device(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    proto = residual_block(64)
    model = read_model(proto)
    before = [node.op_type for node in model.get_ordered_ops()]
    small = quantize(model, iter(SAMPLES))
    assert small.get_graph_size() < 0.3 * model.get_graph_size()
    assert [node.op_type for node in model.get_ordered_ops()] == before
    assert not list(tmp_path.iterdir()) and not caplog.records
    x = random(1, 64, 4, 5, seed=99)
    [expected] = ort_outputs(proto, {"x": x})
    for device in (OrtDevice(), NumpyDevice()):
        [y] = device.compile(small, Settings()).runner()([x], Cancel())
        assert np.linalg.norm(y - expected) < 0.05 * np.linalg.norm(expected)


def test_an_excluded_node_keeps_its_float_weights():
    small = quantize(PERCEPTRON, [{"x": random(4, 32).tolist()}], exclude=["y"])
    weights = {
        node.name: node.inputs[1].node.op_type for node in small.get_ordered_ops() if node.name in ("a", "y")
    }
    assert weights == {"a": "DequantizeLinear", "y": "Constant"}
    with pytest.raises(ModelError, match="did you mean 'y'"):
        quantize(PERCEPTRON, [random(4, 32)], exclude=["yy"])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "is empty"),
        ({"x": random(4, 32)}, "put a single one in a list"),
        ([random(4, 32), random(4, 5)], "sample 1: input 'x': expected"),
        ([np.full((1, 32), np.nan)], "sample 0: input 'x' holds NaN"),
    ],
)
def test_bad_calibration_inputs_are_named(samples, message):
    with pytest.raises(InputError, match=message):
        quantize(PERCEPTRON, samples)


def test_only_the_given_types_are_quantised():
    def decoded(**options):
        nodes = quantize(residual_block(64), SAMPLES, **options).get_ordered_ops()
        return {
            node.op_type for node in nodes if node.inputs[1:] and node.inputs[1].node.op_type == "DequantizeLinear"
        }

    assert "Conv" in decoded(op_types=["Conv"]) and not decoded(op_types=["MatMul"])


def test_float_weights_between_quantisers_are_not_rounded():
    text = """g (float[1,8,4,4] x) => (float[1,8,4,4] y) { a = QuantizeLinear(x, step, zero)
        b = DequantizeLinear(a, step, zero) c = Conv(b, w) d = QuantizeLinear(c, step, zero)
        y = DequantizeLinear(d, step, zero) }"""
    weights = random(8, 8, 1, 1) / 3
    weights[0] *= 1000
    model = read_model(parse(text, step=np.float32(0.05), zero=np.uint8(128), w=weights))
    runs = (device.compile(model, Settings()).runner() for device in (OrtDevice(), NumpyDevice()))
    np.testing.assert_allclose(*(run([random(1, 8, 4, 4)], Cancel())[0] for run in runs), atol=0.051)
