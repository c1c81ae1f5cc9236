"""A node that is brought to a later opset gives what ONNX Runtime gives for it in its own."""

import numpy as np
import onnx
import pytest

from hetero_async.formats.onnx import opsets
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.formats.onnx.files import read_onnx
from tests.models import ort_outputs, parse

WEIGHTS = {
    "channel": np.float32([0.5, 1, 2]),
    "up": np.float32([1, 1, 1.5, 2.5]),
    "down": np.float32([1, 1, 0.6, 0.4]),
    "two": np.int64([2]),
    "rois": np.float32([[0, 0, 3, 3], [1, 0.5, 2, 4]]),
    "images": np.int64([0, 1]),
    "grid": np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 2, 2, 2),
    "where": np.int64([[[[1, 0]]]]),
    "what": np.float32([[[[7, 8]]]]),
}

OLD_NODES = [
    (11, "y = Softmax(x)"),
    (11, "y = Softmax<axis=-1>(x)"),
    (7, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Hardmax<axis=1>(x)"),
    (11, "y = ReduceMean<axes=[-1, 1], keepdims=0>(x)"),
    (11, "y = ReduceSum(x)"),
    (9, "y = Clip<min=-0.5>(x)"),
    (9, "y = Clip(x)"),
    (9, "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)"),
    (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(x)"),
    (11, "t = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(t)"),
    (11, "t, y = Split<axis=2>(x)"),
    (11, "t, y = Split<axis=1, split=[1, 2]>(x)"),
    (9, "y, t = TopK<k=2>(x)"),
    (7, "y = Dropout<ratio=0.3>(x)"),
    (7, "y, t = Dropout(x)"),
    (7, "y = BatchNormalization<spatial=1>(x, channel, channel, channel, channel)"),
    (9, "y = BatchNormalization(x, channel, channel, channel, channel)"),
    (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 3.0]>(x)"),
    (9, "y = Upsample(x, up)"),
    (9, 'y = Upsample<mode="linear">(x, up)'),
    (10, "y = Resize(x, up)"),
    (10, "y = Resize(x, down)"),
    (10, 'y = Resize<mode="linear">(x, up)'),
    (10, 'y = Resize<mode="linear">(x, down)'),
    (10, "y = RoiAlign<output_height=2, output_width=2>(x, rois, images)"),
    (16, 'y = GridSample<mode="bilinear">(x, grid)'),
    (9, "y = Scatter<axis=3>(x, where, what)"),
    (7, "y = AveragePool<kernel_shape=[2, 2]>(x)"),
    (8, "y = MaxPool<kernel_shape=[2, 2]>(x)"),
]


@pytest.mark.parametrize("declared", ["float[a, b, c, d]", "float[]"])
@pytest.mark.parametrize(("opset", "nodes"), OLD_NODES)
def test_an_upgraded_node_keeps_its_meaning(opset, nodes, declared):
    used = {name: array for name, array in WEIGHTS.items() if f" {name}" in nodes}
    proto = parse(f"g ({declared} x) => (float[] y) {{ {nodes} }}", opset, **used)
    inputs = {"x": np.random.default_rng(0).standard_normal((2, 3, 4, 5), np.float32)}
    written = to_onnx(read_onnx(proto), min_opset=21)
    assert onnx.helper.make_opsetid("", 21) in written.opset_import
    np.testing.assert_allclose(ort_outputs(written, inputs)[0], ort_outputs(proto, inputs)[0], atol=1e-6)


def test_upgrading_keeps_names_pins_and_types():
    model = read_onnx(parse("g (float[n, 3, 4] x) => (float[] z) { y = Softmax(x) z = Relu(y) }", 11))
    model.get_ordered_ops()[1].affinity = "A"
    nodes = {node.name: node for node in opsets.upgraded(model, 21).get_ordered_ops()}
    assert {node.affinity for name, node in nodes.items() if name.startswith("y")} == {"A"}
    assert (nodes["y"].outputs[0].name, nodes["y"].outputs[0].shape) == ("y", ("n", 3, 4))


def test_like_nodes_are_converted_once_and_unchanged_operators_never(monkeypatch):
    calls, convert = [], onnx.version_converter.convert_version
    monkeypatch.setattr(onnx.version_converter, "convert_version", lambda *a: calls.append(a) or convert(*a))
    opsets._converted.cache_clear()
    layers = " ".join(f"r{i} = ReduceMean<axes=[1]>(t{i}) t{i + 1} = Sub(t{i}, r{i})" for i in range(20))
    opsets.upgraded(read_onnx(parse(f"g (float[2, 3] t0) => (float[] t20) {{ {layers} }}", 11)), 21)
    assert len(calls) == 1
