"""Valid calls that a runtime gets wrong, mostly when it fuses nodes or at sizes that it was not tried on."""

import numpy as np

from tests.faults.fault import Fault, f32, floats
from tests.fuzz.layers import LAYERS

STEPS = f32([[0, 100, 200]])
KERNEL, BIAS = floats(3, 1, 2), f32([1, 2, 3])


def conv(x):
    return x[:, :, :-1] * KERNEL[:, :, 0] + x[:, :, 1:] * KERNEL[:, :, 1] + BIAS[:, None]


def mean_plus_a_row(layer, right, channels=3):
    return Fault(
        f"""(float[N,{channels},4] x) => (float[] y) {{
            t = {layer} mean = ReduceMean<keepdims=0>(t, axes) y = Add(mean, steps) }}""",
        lambda x: right(x).mean(2) + STEPS,
        [floats(1, channels, 4)],
        [floats(1, channels, 4, seed=1)],
        constants={"axes": [2], "steps": STEPS, "w": KERNEL, "bias": BIAS},
    )


def norm_without_keepdims(x):
    centred = x - x.mean(-1)
    return centred / np.sqrt(np.square(centred).mean(-1) + 1e-5) * f32([2, 3]) + f32([1, -1])


def stretched(x):
    places = (np.arange(int(x.shape[-1] * 1.1)) + 0.5) / 1.1 - 0.5
    return np.apply_along_axis(lambda row: np.interp(places, np.arange(len(row)), row), -1, x)


def recurrent(op_type, gates):
    weights = {"w": floats(1, gates * 2, 3), "r": floats(1, gates * 2, 2), "bias": floats(1, gates * 4)}
    return Fault(
        f"""(float[4,N,3] x, int32[N] lengths) => (float[] last) {{
            all, last = {op_type}<hidden_size=2>(x, w, r, bias, lengths) }}""",
        lambda x, lengths: LAYERS[op_type](x, *weights.values(), lengths, hidden_size=2, direction="forward")[1],
        [floats(4, 1, 3), np.int32([4])],
        [floats(4, 1, 3, seed=1), np.int32([2])],
        constants=weights,
    )


def of_nan(node, right, expected, output="float"):
    return Fault(
        f"(float[N,3] x) => ({output}[] y) {{ y = {node} }}",
        right,
        [f32([[-1, 1, 7]])],
        [f32([[-1, np.nan, 7]])],
        expected,
        {"zero": f32(0), "two": f32(2)},
    )


WRONG_ANSWERS = {
    "mean_plus_a_row": Fault(
        "(float[N,3,4] x) => (float[] y) { mean = ReduceMean<keepdims=0>(x, axes) y = Add(mean, steps) }",
        lambda x: x.mean(2) + STEPS,
        [floats(1, 3, 4)],
        [np.full((1, 3, 4), 2, np.float32)],
        f32([[2, 102, 202]]),
        {"axes": [2], "steps": STEPS},
    ),
    "mean_of_a_conv_plus_a_row": mean_plus_a_row("Conv(x, w, bias)", conv, channels=1),
    "mean_of_a_pool_plus_a_row": mean_plus_a_row(
        "AveragePool<kernel_shape=[2]>(x)", lambda x: (x[..., 1:] + x[..., :-1]) / 2
    ),
    "mean_of_a_batch_norm_plus_a_row": mean_plus_a_row(
        "BatchNormalization(x, bias, bias, bias, bias)",
        lambda x: (x - BIAS[:, None]) / np.sqrt(BIAS[:, None] + 1e-5) * BIAS[:, None] + BIAS[:, None],
    ),
    "transpose_times_a_vector": Fault(
        "(float[N,2,3] x) => (float[] y) { t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, v) }",
        lambda x: x[:, 0] + 10 * x[:, 1],
        [np.zeros((1, 2, 3), np.float32)],
        [f32([[[0, 1, 2], [3, 4, 5]]])],
        f32([[30, 41, 52]]),
        {"v": f32([1, 10])},
    ),
    "transpose_times_a_vector_behind_a_comparison": Fault(
        """(float[N,2,3] x) => (float[] y) {
            t = Transpose<perm=[0,2,1]>(x) m = MatMul(t, v) high = Greater(m, bar) y = Where(high, m, bar)
        }""",
        lambda x: np.maximum(x[:, 0] + 10 * x[:, 1], 20),
        [np.zeros((1, 2, 3), np.float32)],
        [f32([[[0, 1, 2], [3, 4, 5]]])],
        f32([[30, 41, 52]]),
        {"v": f32([1, 10]), "bar": f32(20)},
    ),
    "almost_a_layer_norm": Fault(
        """(float[N,2] x) => (float[] y) {
            mean = ReduceMean<axes=[-1], keepdims=0>(x) centred = Sub(x, mean) squares = Pow(centred, two)
            variance = ReduceMean<axes=[-1], keepdims=0>(squares) lifted = Add(variance, epsilon)
            spread = Sqrt(lifted) normal = Div(centred, spread) scaled = Mul(normal, scale)
            y = Add(scaled, bias) }""",
        norm_without_keepdims,
        [f32([[1, 3], [1, 3]])],
        [f32([[1, 2], [5, 9]])],
        constants={"two": f32(2), "epsilon": f32(1e-5), "scale": f32([2, 3]), "bias": f32([1, -1])},
        opset=17,
    ),
    "resize_that_keeps_the_width": Fault(
        '(float[N,1,1,W] x) => (float[] y) { y = Resize<mode="linear">(x, "", scales) }',
        stretched,
        [floats(1, 1, 1, 20)],
        [floats(1, 1, 1, 8)],
        constants={"scales": f32([1, 1, 1, 1.1])},
    ),
    "conv_plus_a_larger_input": Fault(
        "(float[N,1,4] x, float[N,L,3] z) => (float[] y) { t = Conv(x, w, bias) y = Add(t, z) }",
        lambda x, z: conv(x)[:, :1] + z,
        [floats(1, 1, 4), floats(1, 1, 3)],
        [floats(2, 1, 4), floats(2, 5, 3)],
        constants={"w": KERNEL[:1], "bias": BIAS[:1]},
    ),
    "tile_twice": Fault(
        "(float[N,1,2,2] x) => (float[] y) { t = Tile(x, first) y = Tile(t, second) }",
        lambda x: np.tile(x, (1, 2, 4, 1)),
        [np.ones((1, 1, 2, 2), np.float32)],
        [floats(1, 1, 2, 2)],
        constants={"first": [1, 2, 2, 1], "second": [1, 1, 2, 1]},
    ),
    "remainder_of_a_large_float": Fault(
        "(float[N,1] x) => (float[] y) { y = Mod<fmod=1>(x, seven) }",
        lambda x: np.fmod(x, 7),
        [f32([[10]])],
        [f32([[1e9]])],
        f32([[6]]),
        {"seven": f32(7)},
    ),
    "lstm_with_lengths": recurrent("LSTM", 4),
    "gru_with_lengths": recurrent("GRU", 3),
    "rnn_with_lengths": recurrent("RNN", 1),
    "relu_of_nan": of_nan("Relu(x)", lambda x: x.clip(0), f32([[0, np.nan, 7]])),
    "softmax_of_nan": of_nan("Softmax(x)", lambda x: np.exp(x) / np.exp(x).sum(), f32([[np.nan] * 3])),
    "clip_of_nan": of_nan("Clip(x, zero, two)", lambda x: x.clip(0, 2), f32([[0, np.nan, 2]])),
    "comparison_with_nan": of_nan("Greater(x, two)", lambda x: x > 2, np.array([[False, False, True]]), "bool"),
    "cut_after_a_pool_that_rounds_up": Fault(
        """(float[N,1,5] x) => (float[] y) {
            pooled = MaxPool<ceil_mode=1, kernel_shape=[2], strides=[2], pads=[1,1]>(x) y = Neg(pooled) }""",
        lambda x: -np.maximum(x[..., [0, 1, 3]], x[..., [0, 2, 4]]),
        [floats(1, 1, 5)],
        [f32([[[1, 5, 2, 3, 4]]])],
        f32([[[-1, -5, -4]]]),
        opset=17,
        options={"cuts": ["pooled"]},
        has_ir_form=False,  # converted, it keeps a fourth window that ONNX drops
    ),
}
