"""What each pass leaves to run, and that it still gives ONNX Runtime's answer."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from tests.devices.numpy_engine.running import assert_close, calls, compiled, layer_types, weights
from tests.models import ort_outputs, parse


def checked(text, inputs, opset=17, **constants):
    model = parse(text, opset, **constants)
    program = compiled(model, reference_fallback=False)
    for outputs in calls(program, list(inputs.values())):
        assert_close(outputs, ort_outputs(model, inputs))
    return program


def test_constants_identities_and_dead_nodes_do_not_run():
    text = """g (float[N,3] x) => (float[N,3] y) {
        c = Exp(w)  dead = Sin(x)  same = Identity(x)  kept = Dropout(same)  y = Mul(kept, c) }"""
    assert layer_types(checked(text, {"x": weights(2, 3)}, w=weights(3))) == ["Mul"]


def test_a_constant_that_would_swell_is_not_folded():
    text = "g (int64[N] x) => (float[N] y) { big = ConstantOfShape(size)  y = Gather(big, x) }"
    assert layer_types(compiled(parse(text, size=[1 << 26]))) == ["ConstantOfShape", "Gather"]


def test_a_convolution_takes_in_its_padding_batch_norm_residual_and_activation():
    text = """g (float[N,4,5,6] x) => (float[N,4,5,6] y) {
        p = Pad(x, pads)  c = Conv(p, w)  n = BatchNormalization(c, s, b, m, v)  r = Add(n, x)  y = Relu(r) }"""
    statistics = {name: np.abs(weights(4, seed=seed)) + 0.1 for seed, name in enumerate("sbmv")}
    program = checked(text, {"x": weights(2, 4, 5, 6)}, pads=[0, 0, 1, 1] * 2, w=weights(4, 4, 3, 3), **statistics)
    (conv,) = [report for report in program.kernels() if report.layer_type != "Reorder"]
    assert (conv.origins, conv.implementation) == (("p", "c", "n", "r", "y"), "im2col+Add+Relu")


def test_a_run_of_convolutions_is_reordered_only_at_its_ends():
    text = """g (float[N,4,8,8] x) => (float[N,4,2,2] y) {
        a = Conv(x, point)  b = Conv<group=4>(a, depth)  c = MaxPool<kernel_shape=[3,3]>(b)  y = Conv(c, full) }"""
    shapes = {"point": (4, 4, 1, 1), "depth": (4, 1, 3, 3), "full": (4, 4, 3, 3)}
    program = checked(text, {"x": weights(1, 4, 8, 8)}, **{name: weights(*each) for name, each in shapes.items()})
    reports = program.kernels()
    assert layer_types(program) == ["Reorder", "Conv", "Conv", "MaxPool", "Conv", "Reorder"]
    assert [each.implementation for each in reports if each.layer_type == "Conv"] == [
        "pointwise",
        "depthwise",
        "im2col",
    ]
    assert [each.output_layouts for each in reports] == [("channels_last",)] * 5 + [("planar",)]


WRITTEN_OUT = {
    "LayerNormalization": """m = ReduceMean<axes=[-1]>(x)  c = Sub(x, m)  q = Pow(c, two)
        v = ReduceMean<axes=[-1]>(q)
        e = Add(v, half)  d = Sqrt(e)  n = Div(c, d)  s = Mul(n, row)  y = Add(s, row)""",
    "Gelu": "d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half)",
    "Swish": "s = Sigmoid(x)  y = Mul(x, s)",
    "Softmax": "m = ReduceMax<axes=[3]>(x)  s = Sub(x, m)  e = Exp(s)  t = ReduceSum(e, last)  y = Div(e, t)",
    "ScaledAttention": "p = MatMul(x, x)  s = Div(p, two)  m = Add(s, row)  w = Softmax(m)  y = MatMul(w, x)",
}


@pytest.mark.parametrize("layer", WRITTEN_OUT)
def test_a_layer_written_out_in_parts_runs_as_one(layer):
    numbers = {name: np.float32(value) for name, value in {"one": 1, "two": 2, "half": 0.5, "root": 2**0.5}.items()}
    text = f"g (float[N,2,8,8] x) => (float[N,2,8,8] y) {{ {WRITTEN_OUT[layer]} }}"
    program = checked(text, {"x": weights(3, 2, 8, 8) * 8}, row=weights(8), last=[3], **numbers)
    assert layer_types(program) == [layer]


@pytest.mark.parametrize(("count", "is_unrolled"), [(0, False), (3, True), (50, False)])
def test_only_a_short_static_loop_is_unrolled(count, is_unrolled):
    text = """g (float[2] x) => (float[2] y, float[T,2] all) {
        y, all = Loop(count, yes, x) <body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t, float[2] n) {
            on = Identity(go)  f = Cast<to=1>(i)  u = Add(s, f)  t = Mul(u, x)  n = Neg(t) }> }"""
    program = checked(text, {"x": weights(2)}, count=count, yes=True)
    assert ("Loop" not in layer_types(program)) == is_unrolled


@pytest.mark.parametrize("backwards", [0, 1])
def test_a_scan_over_one_cell_becomes_a_recurrent_layer(backwards):
    text = f"""g (float[2,4] h0, float[2,4] c0, float[2,T,3] x) => (float[2,4] h, float[2,4] c, float[2,T,4] y) {{
        h, c, y = Scan <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
            scan_input_directions=[{backwards}], scan_output_directions=[{backwards}],
            body = b (float[2,4] a, float[2,4] m, float[2,3] s) => (float[2,4] a2, float[2,4] m2, float[2,4] o) {{
                s1 = Unsqueeze(s, zero)  a1 = Unsqueeze(a, zero)  m1 = Unsqueeze(m, zero)
                all, an, mn = LSTM<hidden_size=4>(s1, w, r, , , a1, m1)
                a2 = Squeeze(an, zero)  m2 = Squeeze(mn, zero)  o = Squeeze(an, zero) }}> (h0, c0, x) }}"""
    inputs = {"h0": weights(2, 4), "c0": weights(2, 4, seed=1), "x": weights(2, 5, 3)}
    types = layer_types(checked(text, inputs, zero=[0], w=weights(1, 16, 3), r=weights(1, 16, 4)))
    assert "LSTM" in types and "Scan" not in types


def iterated_cell(kind, steps, backwards, reshapes):
    """A TensorIterator as OpenVINO writes it."""
    gates, states = (4, 2) if kind == "LSTM" else (3, 1)
    x, *initial = outer = [ops.parameter(shape, np.float32) for shape in ([2, steps, 3], *[[2, 4]] * states)]
    part, *carried = inner = [ops.parameter(shape, np.float32) for shape in ([2, 1, 3], *[[2, 4]] * states)]
    step = ops.reshape(part, [-1, 3], False) if reshapes else ops.squeeze(part, [1])
    constants = [ops.constant(weights(gates * 4, *rest)) for rest in ([3], [4], [])]
    cell = (ops.lstm_cell if kind == "LSTM" else ops.gru_cell)(step, *carried, *constants, 4)
    shown = ops.reshape(cell.output(0), [2, 1, 4], False) if reshapes else ops.unsqueeze(cell.output(0), [1])
    results = [ops.result(each) for each in (*cell.outputs(), shown)]
    walk = (-1, -1, 1, 0, 1) if backwards else (0, 1, 1, -1, 1)
    loop = ov.op.tensor_iterator()
    loop.set_body(ov.Model(results, inner))
    loop.set_sliced_input(part, x.output(0), *walk)
    for state, first, result in zip(carried, initial, results, strict=False):
        loop.set_merged_input(state, first.output(0), result.output(0))
    outputs = [
        loop.get_concatenated_slices(results[-1].output(0), *walk),
        loop.get_iter_value(results[0].output(0), -1),
    ]
    return ov.Model(outputs, outer)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    ("backwards", "reshapes", "steps"), [(False, False, 20), (True, True, 20), (False, True, -1)]
)
def test_a_tensor_iterator_over_one_cell_becomes_a_recurrent_layer(tmp_path, kind, backwards, reshapes, steps):
    ov.save_model(iterated_cell(kind, steps, backwards, reshapes), path := tmp_path / "model.xml", False)
    program, plain = compiled(path), compiled(path, optimise=False)
    assert kind in layer_types(program) and "Loop" not in layer_types(program)
    for length in [steps] if steps > 0 else [0, 1, 5]:
        inputs = [weights(2, length, 3), weights(2, 4), weights(2, 4, seed=1)][: 3 if kind == "LSTM" else 2]
        assert_close(calls(program, inputs)[-1], calls(plain, inputs, 1)[0])
