import itertools

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.quantising import Quantiser
from hetero_devices.openvino import saturation
from tests.devices.ort.running import random
from tests.quantising.running import (
    convolutional,
    error,
    in_float,
    kinds,
    model_of,
    on_numpy,
    on_ort,
    pictures,
    position_wise,
    quantiser,
    sequences,
)

NETWORKS = {"convolutional": (convolutional, pictures, 7), "position-wise": (position_wise, sequences, 2)}
TWO_LAYERS = "g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, v) r = Relu(a) y = MatMul(r, w) }"
V, W = random(32, 32), random(32, 32, seed=1)
ROWS = [random(8, 32, seed=seed) for seed in range(2, 10)]


@pytest.fixture(scope="module", params=NETWORKS)
def network(request):
    build, inputs, products = NETWORKS[request.param]
    model = build()
    before = kinds(model)
    made = quantiser(model, inputs(16))
    assert made.products == products and kinds(model) == before
    return model, made, inputs(1, seed=99)[0]


def test_any_number_of_products_may_stay_in_float(network):
    model, made, x = network
    for count in range(made.products + 1):
        small = made.quantised(count)
        assert len(in_float(small)) == count and repr(small) == repr(model)
        assert error(model, small, x) < (0.04 if count < made.products else 1e-5)
        assert np.allclose(on_ort(small)([x])[0], on_numpy(small)([x])[0], atol=0.05)


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_the_result_batches_and_passes_the_self_check(network, device):
    model, made, x = network
    with ha.compile_model(made.quantised(1), device) as compiled:
        assert error(model, None, x, lambda _: lambda inputs: [compiled.infer_sync(inputs)[0]]) < 0.04
        assert not compiled.plan.notes
        assert ("batching  yes, any length" if x.ndim == 3 else "batching  yes") in str(compiled.plan)


def test_weights_cannot_saturate_so_openvino_keeps_its_integer_kernels(network, monkeypatch):
    monkeypatch.setattr(saturation, "_saturates", lambda: True)
    _, made, _ = network
    assert not any(saturation.may_saturate(made.quantised(count)) for count in range(made.products))
    small = made.quantised()
    weights = [
        node for node in small.get_ordered_ops() if node.op_type == "Constant" and node.array.dtype == np.int8
    ]
    assert max(np.abs(node.array).max() for node in weights) == 64
    widest = max(weights, key=lambda node: node.array.size)
    widest.array = np.full_like(widest.array, 65)
    assert saturation.may_saturate(small)


def test_what_lies_between_convolutions_stays_in_integers():
    small = quantiser(convolutional(), pictures(4)).quantised()
    assert not {"BatchNormalization", "Clip", "Relu"} & set(kinds(small))
    for node in small.get_ordered_ops():
        if node.op_type in ("Add", "AveragePool", "Concat", "Conv", "MaxPool"):
            assert {value.node.op_type for value in node.inputs} == {"DequantizeLinear"}
            assert [reader.op_type for reader in node.outputs[0].readers] == ["QuantizeLinear"]


@pytest.mark.parametrize("shape", ["n,t,64", "n,64"])
def test_a_few_huge_channels_with_huge_weights_are_read_several_times(shape):
    weights = random(64, 64)
    weights[[3, 40]] *= 3
    model = model_of(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = MatMul(x, w) }}", w=weights)
    *examples, x = (each.reshape(-1, 64) if shape == "n,64" else each for each in sequences(17))
    small = quantiser(model, examples).quantised()
    assert "Concat" in kinds(small) and error(model, small, x) < 0.02


def test_features_of_very_different_sizes_are_scaled():
    sizes = np.geomspace(0.01, 100, 32, dtype=np.float32)
    model = model_of(TWO_LAYERS, v=V / sizes[:, None], w=W)
    small = quantiser(model, [random(64, 32, seed=seed) * sizes for seed in range(8)]).quantised()
    assert error(model, small, random(8, 32, seed=99) * sizes) < 0.05


def test_the_product_whose_noise_reaches_the_output_is_the_first_to_stay_in_float():
    text = """g (float[n,32] x) => (float[n,32] y) {
        a = MatMul(x, v) b = MatMul(x, v) c = MatMul(x, v) t = Tanh(a) u = Tanh(c) s = Add(t, u) y = Add(s, b) }"""
    assert in_float(quantiser(model_of(text, v=V * 10), ROWS).quantised(1)) == {"b"}


@pytest.mark.parametrize("checks", range(0, 14, 2))
def test_being_late_at_any_point_still_gives_a_model(checks):
    model, asked, runs = model_of(TWO_LAYERS, v=V, w=W), itertools.count(), []

    def compile(model):
        run = on_ort(model)
        return lambda inputs: runs.append(1) or run(inputs)

    made = Quantiser(model, [[each] for each in ROWS], compile, lambda: next(asked) >= checks)
    assert made.products == 2 and error(model, made.quantised(), ROWS[0]) < 0.05
    assert checks or len(runs) == 1


@pytest.mark.parametrize("fill", [0, np.nan, np.inf, 1e30])
def test_a_product_whose_input_has_no_range_is_left_alone(fill):
    model = model_of(TWO_LAYERS, v=V, w=W)
    made = quantiser(model, [np.full((2, 32), fill, np.float32), np.zeros((0, 32), np.float32)])
    assert made.products == 0 and error(model, made.quantised(), ROWS[0]) == 0


def test_constant_inputs_empty_examples_and_dead_channels_do_no_harm():
    weights, x = V.copy(), np.full((1, 32), 3, np.float32)
    weights[:, :5] = 0
    model = model_of(TWO_LAYERS, v=weights, w=W)
    made = quantiser(model, [x[:0], x])
    assert made.products == 2 and error(model, made.quantised(), x) < 0.03


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=10>(x) k = Cast<to=10>(w) p = MatMul(h, k) y = Cast<to=1>(p)",
        "k = DequantizeLinear(codes, step) y = MatMul(x, k)",
        "q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) y = MatMul(d, w)",
        "t = Transpose(x) p = MatMul(w, t) y = Transpose(p)",
        "t = Transpose(x) y = Gemm<transA=1>(t, w)",
        "y = Gemm(x, w, x)",
        "y = MatMul(x, broken)",
        """y = If(yes) <then_branch = a () => (float[n,32] p) { p = MatMul(x, w) },
                        else_branch = b () => (float[n,32] q) { q = Identity(x) }>""",
    ],
)
def test_other_products_are_left_alone(body):
    weights = {"w": W, "codes": W.astype(np.int8), "step": np.float32(0.1), "yes": True, "broken": W * np.inf}
    model = model_of(f"g (float[n,32] x) => (float[n,32] y) {{ {body} }}", **weights)
    made = quantiser(model, ROWS)
    assert made.products == 0 and kinds(made.quantised()) == kinds(model)


def test_shared_weights_and_a_product_that_is_also_an_output_keep_their_meaning():
    text = """g (float[n,32] x) => (float[n,32] a, float[n,32] y, float[32,32] kept) {
        a = MatMul(x, w) b = Add(a, bias) t = Transpose(w) y = MatMul(b, t) kept = Identity(w) }"""
    model = model_of(text, w=W, bias=random(32))
    small = quantiser(model, ROWS).quantised()
    assert repr(small) == repr(model) and not in_float(small) and error(model, small, ROWS[0]) < 0.03


def test_noise_may_change_how_many_rows_reach_a_later_product():
    text = """g (float[n,32] x) => (float[m,32] y) { a = MatMul(x, v) first = Gather<axis=1>(a, at)
        keep = Greater(first, zero) some = Compress<axis=0>(a, keep) y = MatMul(some, w) }"""
    model = model_of(text, v=V, w=W, at=np.int64(0), zero=np.float32(0))
    assert quantiser(model, [random(3000, 32)]).products == 2


def test_a_model_from_ir_with_half_precision_weights_is_quantised(tmp_path):
    ov = pytest.importorskip("openvino")
    ha.save_model(position_wise(), tmp_path / "model.onnx")
    ov.save_model(ov.Core().read_model(tmp_path / "model.onnx"), tmp_path / "model.xml", compress_to_fp16=True)
    model = ha.read_model(tmp_path / "model.xml")
    small = quantiser(model, sequences(8)).quantised()
    assert all(node.is_onnx for node in small.all_nodes()) and not in_float(small)
    assert error(model, small, sequences(1, seed=99)[0]) < 0.04


def test_a_convolution_whose_patches_join_a_learnt_token_stays_in_float():
    text = """g (float[1,3,12,12] x) => (float[1,10,32] y) { patches = Conv<strides=[4,4]>(x, k)
        flat = Reshape(patches, sizes) tokens = Transpose<perm=[0,2,1]>(flat) all = Concat<axis=1>(first, tokens)
        y = MatMul(all, w) }"""
    model = model_of(text, k=random(32, 3, 4, 4), sizes=[1, 32, 9], first=random(1, 1, 32), w=W)
    assert in_float(quantiser(model, pictures(4)).quantised()) == {"patches"}
