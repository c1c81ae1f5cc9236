"""What plain ONNX Runtime runs, though ONNX's specification does not allow it."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.graph.build.nodes import constant, make
from hetero_devices.ort import rewrites, support
from hetero_devices.runtimes.rules import Rules, always
from tests.models import ort_outputs, parse


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def stft(shape):
    text = f"m (float[{shape}] x) => (float[N,F,9,2] y) {{ y = STFT(x, step, window) }}"
    return parse(text, 17, step=8, window=noise(16))


@pytest.mark.parametrize("shape", ["N,L", "1,64"])
def test_a_signal_of_rank_2_stays_on_ort(shape):
    with ha.compile_model(stft(shape), "ORT") as compiled:
        y = compiled.infer_sync(x := noise(1, 64))[0]
        np.testing.assert_allclose(y, ort_outputs(stft(shape), {"x": x})[0], atol=1e-5)
        assert not compiled.plan.notes


def _cannot_be_built(node, inputs):
    raise ha.ModelError("a fault of the rewrite")


def _cannot_be_loaded(node, inputs):
    return [ha.Node("Nonsense", inputs[:1], opset=node.opset).outputs[0]]


def _cannot_be_run(node, inputs):
    odd = make("Reshape", inputs[0], constant([7, -1, 1]), opset=node.opset)
    return rewrites._like(node, odd, *inputs[1:])


@pytest.mark.parametrize(
    ("rewrite", "verify"), [(_cannot_be_built, False), (_cannot_be_loaded, True), (_cannot_be_run, True)]
)
def test_a_rewrite_that_fails_costs_neither_the_model_nor_its_exactness(monkeypatch, rewrite, verify):
    expected = ha.read_model(stft("N,L,1")).evaluate(x := noise(1, 64, 1))[0]
    monkeypatch.setattr(rewrites, "CPU_REWRITES", Rules({"STFT": always(rewrite)}))
    support.probe_of.cache_clear()
    try:
        with ha.compile_model(stft("N,L,1"), "ORT", verify=verify) as compiled:
            np.testing.assert_allclose(compiled.infer_sync(x)[0], expected, atol=1e-6)
            assert "STFT" in compiled.plan.notes[0]
    finally:
        support.probe_of.cache_clear()


@pytest.mark.parametrize("verify", [True, False])
def test_one_name_may_stand_for_two_sizes(verify):
    text = """m (float[n,4] a, float[n,4] b) => (float[n,4] y) {
        p = Relu(a) q = Neg(p) total = ReduceSum(q) r = Relu(b) s = Add(r, total) y = Neg(s)
    }"""
    with ha.compile_model(parse(text), "ORT", verify=verify) as compiled:
        for rows in (2, 3, 2, 1):
            a, b = noise(2, 4), noise(rows, 4)
            np.testing.assert_allclose(compiled.infer_sync([a, b])[0], a.clip(0).sum() - b.clip(0), atol=1e-5)
        assert not compiled.plan.notes


@pytest.mark.parametrize("device", ["NUMPY", "TORCH.cpu"])
@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization<axis=-1, epsilon=0.01, stash_type=1>(x, w, w)",
        "SimplifiedLayerNormalization<axis=-1, epsilon=0.01, stash_type=1>(x, w)",
        "Affine<alpha=2.0, beta=3.0>(x)",
        "Crop<border=[1,0,2,1]>(x)",
        "Crop<border=[1,2,0,0], scale=[2,3]>(x)",
        "DynamicSlice(x, starts, ends)",
        "ImageScaler<scale=2.0, bias=[1.0,2.0,3.0]>(x)",
        "MeanVarianceNormalization<across_channels=0, normalize_variance=1>(x)",
        "MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)",
        "ParametricSoftplus<alpha=2.0, beta=3.0>(x)",
        "Scale<scale=3.0>(x)",
        "ScaledTanh<alpha=2.0, beta=3.0>(x)",
        "ThresholdedRelu<alpha=0.5>(x)",
    ],
)
def test_its_operators_of_the_default_domain_run_elsewhere(device, node):
    if device != "NUMPY":
        pytest.importorskip("torch")
    text = f"m (float[N,3,4,5] x) => (float[?,?,?,?] y) {{ t = {node} y = Neg(t) }}"
    proto, x = parse(text, 8, w=noise(5), starts=[0, 1], ends=[1, 3]), noise(2, 3, 4, 5)
    with ha.compile_model(proto, device) as compiled:
        np.testing.assert_allclose(compiled.infer_sync(x)[0], ort_outputs(proto, {"x": x})[0], atol=1e-5)


def test_check_advises_ort_for_its_own_operator(tmp_path):
    proto = parse("m (float[2] x) => (float[2] y) { y = com.microsoft.QuickGelu(x) }")
    proto.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(proto, path := tmp_path / "m.onnx")
    output = CliRunner().invoke(main, ["check", str(path), "-d", "NUMPY"]).output
    assert "Add ORT to the list" in output
    assert "register_op" not in output


def test_the_node_after_an_operator_of_unknown_type_stays_on_the_device():
    text = """m (uint8[n,2,2,2] x) => (y) { top = com.microsoft.NhwcMaxPool<kernel_shape=[2,2]>(x)
        y = QLinearMatMul(top, one, zero, w, one, zero, one, zero) }"""
    model = parse(text, w=np.ones((2, 1), np.uint8), one=np.float32(1), zero=np.uint8(0))
    with ha.compile_model(model, "ORT,NUMPY") as compiled:
        assert compiled.infer_sync(np.arange(8).reshape(1, 2, 2, 2))[0].item() == 6 + 7
        assert not any("runs on" in note for note in compiled.plan.notes)
