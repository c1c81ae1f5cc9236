"""What converters take apart is lowered to forms that ONNX Runtime has one kernel for."""

import numpy as np
import onnx
import pytest

from hetero_async.formats.ir import read_ir
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.graph.transform.lowering import lowered
from tests.graph.ir.layers import integers, normal, run_openvino
from tests.graph.running import run

openvino = pytest.importorskip("openvino")
onnxruntime = pytest.importorskip("onnxruntime")
ops = pytest.importorskip("openvino.opset13")

X = normal(2, 8, 8)


def row():
    return normal(1, 1, 8)


def normalised(x):
    return ops.mvn(x, [-1], True, 1e-5, "inside_sqrt", name="mvn")


def layer_norm(x):
    return [ops.add(row(), ops.multiply(normalised(x), row()))]


def rms_norm(x):
    mean = ops.reduce_mean(ops.power(x, np.full((1, 1, 1), 2, np.float32)), [-1], True)
    inverse = ops.divide(np.ones((1, 1, 1), np.float32), ops.sqrt(ops.add(mean, np.float32(1e-5))))
    return [ops.multiply(row(), ops.multiply(x, inverse))]


def feed_forward(x):
    return [ops.gelu(ops.add(ops.matmul(x, normal(8, 8), False, True), row()), "erf")]


def four_bit_weights(x):
    codes, zeros = (
        ops.constant(integers(*shape, low=0, high=16), openvino.Type.u4) for shape in ((24, 2, 4), (24, 2, 1))
    )
    centred = ops.subtract(ops.convert(codes, "f16"), ops.convert(zeros, "f16"))
    weights = ops.reshape(ops.multiply(centred, normal(24, 2, 1).astype(np.float16) / 8), [24, 8], False)
    return [ops.matmul(x, ops.convert(weights, "f32"), False, True)]


def scaled_by_column(x):
    return [ops.add(ops.multiply(normalised(x), normal(1, 8, 1)), normal(8, 1))]


def raised_in_rank(x):
    return [ops.multiply(normalised(x), normal(1, 1, 1, 8))]


def scaled_twice(x):
    return [ops.multiply(ops.multiply(normalised(x), row()), row())]


def shifted_first(x):
    return [ops.add(ops.multiply(ops.add(normalised(x), row()), row()), row())]


def over_two_axes(x):
    return [ops.add(ops.multiply(ops.mvn(x, [1, 2], True, 1e-5, "inside_sqrt"), row()), row())]


def read_on_the_way(x):
    scaled = ops.multiply(plain := normalised(x), row())
    return [plain, scaled, ops.add(scaled, row())]


def shrunk(x, mode, channels):
    image = ops.transpose(ops.reshape(x, [1, 4, 32 // channels, channels], False), [0, 3, 1, 2])
    return [ops.transpose(ops.interpolate(image, [3, 5], mode, "sizes", axes=[2, 3]), [0, 2, 3, 1])]


def saved(build, folder, compress=False):
    x = ops.parameter([-1, -1, 8], np.float32)
    openvino.save_model(openvino.Model(build(ops.negative(x)), [x]), folder / "model.xml", compress)
    return folder / "model.xml"


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("build", "kernels"),
    [
        (layer_norm, ["LayerNormalization"]),
        (rms_norm, ["SimplifiedLayerNormalization"]),
        (feed_forward, ["MatMul", "BiasGelu"]),
        (four_bit_weights, ["MatMul"]),
    ],
)
def test_onnx_runtime_finds_its_kernels(build, kernels, compress, tmp_path):
    model = read_ir(saved(lambda x: [ops.abs(*build(x))], tmp_path, compress))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 3, str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(to_onnx(model).SerializeToString(), options, ["CPUExecutionProvider"])
    assert [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node] == ["Neg", *kernels, "Abs"]


_NEAR_MISSES = scaled_by_column, raised_in_rank, scaled_twice, shifted_first, over_two_axes, read_on_the_way


@pytest.mark.parametrize("build", [layer_norm, rms_norm, feed_forward, four_bit_weights, *_NEAR_MISSES])
def test_patterns_and_their_near_misses_keep_their_meaning(build, tmp_path):
    path = saved(build, tmp_path)
    for output, wanted in zip(run(read_ir(path), X), run_openvino(path, [X]), strict=True):
        np.testing.assert_allclose(output, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("channels", [1, 4])
@pytest.mark.parametrize("mode", ["nearest", "linear_onnx", "bilinear_pillow"])
def test_a_resize_survives_the_removal_of_the_transposes_around_it(mode, channels, tmp_path):
    path = saved(lambda x: shrunk(x, mode, channels), tmp_path)
    np.testing.assert_allclose(*run(read_ir(path), X), *run_openvino(path, [X]), atol=1e-5, strict=True)


def test_a_pinned_node_is_not_absorbed(tmp_path):
    model = read_ir(saved(layer_norm, tmp_path))
    next(node for node in model.get_ordered_ops() if node.name == "mvn").affinity = "NUMPY"
    pins = {node.name: node.affinity for node in lowered(model).get_ordered_ops()}
    assert pins["mvn"] == "NUMPY"
