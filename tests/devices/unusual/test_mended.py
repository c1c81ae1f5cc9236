"""Faults that depend on values or on particular sizes, which a look at the first answer would miss."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from hetero_async.device import Cancel, Settings
from hetero_async.formats import read_model
from hetero_devices.numpy_engine import NumpyDevice
from hetero_devices.openvino import recurrence
from hetero_devices.openvino.convert import convert
from hetero_devices.openvino.mending import all_ops
from hetero_devices.openvino.rewrites import rewritten
from tests.devices.unusual.cases import f
from tests.devices.unusual.trials import DEVICES, caller, device_of, difference, model_for
from tests.graph.ir.layers import Layer
from tests.models import parse
from tests.runtimes import each_of

ENGINES = each_of("NUMPY", "TORCH.cpu")
everywhere = pytest.mark.parametrize("name", [*DEVICES, *ENGINES])
on_openvino = pytest.mark.parametrize("name", ["OPENVINO", "IR"])


def runner(name, proto):
    model = model_for(name, proto)
    assert model is not None, "it was declined"
    return caller(device_of(name), model)


def assert_agrees(name, proto, *calls):
    run, reference = runner(name, proto), caller(NumpyDevice(), read_model(proto))
    for inputs in calls:
        assert difference(run(inputs), reference(inputs)) is None, [each.shape for each in inputs]


@everywhere
@pytest.mark.parametrize(
    "body",
    [
        "y = Cast<to = 1>(x)",
        "y = CastLike(x, x)",
        "a = Cast<to = 1>(x) y = Reshape(a, all)",
        "a = Concat<axis = 0>(x) y = Cast<to = 1>(a)",
        "y = Identity(x)",
        "y = Mul(x, one)",
    ],
)
def test_an_input_that_passes_through_is_not_written_by_a_later_call(name, body):
    run = runner(name, parse(f"g (float[n] x) => (y) {{ {body} }}", all=[-1], one=np.float32(1)))
    given = [np.full(size, call, np.float32) for call, size in enumerate([20_000, 20_000, 4, 30_000, 10_000, 4])]
    outputs = [run([x])[0] for x in given]
    for call, (x, y) in enumerate(zip(given, outputs, strict=True)):
        assert x.shape == y.shape and set(x) == set(y) == {call}


@everywhere
@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(("direction", "ways"), [("forward", 1), ("bidirectional", 2)])
def test_sequence_lengths_count_when_sizes_are_dynamic(name, op_type, gates, direction, ways):
    outputs, states = ("y, h, c", "s, s") if op_type == "LSTM" else ("y, h", "s")
    how = f'hidden_size = 2, direction = "{direction}"' + ", linear_before_reset = 1" * (op_type == "GRU")
    proto = parse(
        f"""g (float[t,n,3] x, int32[n] lengths, float[{ways},n,2] s) => ({outputs})
        {{ {outputs} = {op_type}<{how}>(x, w, r, b, lengths, {states}) }}""",
        w=f(ways, 2 * gates, 3) - 0.5,
        r=f(ways, 2 * gates, 2) - 0.5,
        b=f(ways, 4 * gates),
    )
    calls = [[f(5, len(each), 3), np.int32(each), f(ways, len(each), 2)] for each in ([5, 2, 1], [3], [0, 4])]
    assert_agrees(name, proto, *calls)


def test_lengths_that_cannot_be_mended_are_declined():
    text = "g (float[t,n,3] x, int32[n] l) => (y) { y = LSTM<hidden_size = 1, clip = 0.5>(x, w, r, , l) }"
    assert model_for("OPENVINO", parse(text, w=f(1, 4, 3), r=f(1, 4, 1))) is None


@on_openvino
def test_whole_sequences_need_no_mending(name):
    proto = parse("g (float[t,n,3] x) => (y) { y = LSTM<hidden_size = 1>(x, w, r) }", w=f(1, 4, 3), r=f(1, 4, 1))
    converted = convert(model_for(name, proto))
    [layer] = [node for node in all_ops(converted.model) if node.get_type_name() == "LSTMSequence"]
    assert recurrence.within_lengths(layer) is None


NUMBERS = np.float32([0, 1e-30, 1e-5, 0.1, 0.5, 1, 3, 7, 1e4, 8388609, 1e9, 1e20, 3e38])
NUMBERS = np.concatenate([NUMBERS, -NUMBERS])


@everywhere
@pytest.mark.parametrize("sizes", ["n", "26"])
def test_the_remainder_of_floats_is_exact(name, sizes):
    run = runner(name, parse(f"g (float[{sizes},1] x, float[{sizes}] z) => (y) {{ y = Mod<fmod = 1>(x, z) }}"))
    for x in (NUMBERS[:, None], NUMBERS[::-1, None] / 3):
        with np.errstate(invalid="ignore"):
            expected = np.fmod(x, NUMBERS)
        np.testing.assert_allclose(run([x, NUMBERS])[0], expected, rtol=0, atol=1e-37)


def test_a_remainder_survives_an_export():
    model = read_model(parse("g (float[2] x) => (y) { y = Mod<fmod = 1>(x, z) }", z=np.float32(7)))
    device, settings = DEVICES["OPENVINO"], Settings(streams=2)
    program = device.restore(device.compile(model, settings).export(), model, settings)
    for _ in range(2):
        assert program.runner()([np.float32([1e9, -8])], Cancel())[0].tolist() == [6, -1]


def test_the_floored_remainder_of_floats_is_exact():
    x, z = NUMBERS[:, None], np.float32([7, -7, 0.1])
    [y] = caller(DEVICES["IR"], Layer("FloorMod-1", x, z).model())([x, z])
    np.testing.assert_array_equal(y, np.mod(x, z))


@everywhere
@pytest.mark.parametrize("dtype", ["int32", "float"])
def test_a_range_that_steps_away_from_its_end_is_empty(name, dtype):
    proto = parse(f"g ({dtype} a, {dtype} b, {dtype} c) => (y) {{ y = Range(a, b, c) }}")
    triples = np.array([(0, 3, 1), (3, 0, 1), (3, 0, -2), (0, 3, -1)], dtype.replace("float", "float32"))
    assert_agrees(name, proto, *([np.asarray(each) for each in triple] for triple in triples))


@everywhere
@pytest.mark.parametrize("test", ["IsInf", "IsInf<detect_negative = 0>", "IsInf<detect_positive = 0>", "IsNaN"])
def test_infinity_that_the_graph_makes_is_found(name, test):
    proto = parse(f"g (float[n] x, float[n] z) => (y) {{ a = Div(x, z) y = {test}(a) }}")
    assert_agrees(name, proto, [np.float32([1, -1, 0, 1]), np.float32([0, 0, 0, 1])])


@everywhere
def test_softplus_of_a_negative_number_keeps_its_digits(name):
    x = np.linspace(-60, 60, 241, dtype=np.float32)
    [y] = runner(name, parse("g (float[n] x) => (y) { y = Softplus(x) }"))([x])
    np.testing.assert_allclose(y, np.logaddexp(0, x), rtol=1e-4)


@pytest.mark.parametrize(("p", "opset"), [(1, 13), (2, 21)])
def test_a_short_vector_is_normalised(p, opset):
    proto = parse(f"g (float[n,2] x) => (y) {{ y = LpNormalization<p = {p}>(x) }}", opset=opset)
    assert_agrees("OPENVINO", proto, [np.float32([[1e-10, 2e-10], [0, 0], [1e-3, -1e-3], [3, 4]])])


@pytest.mark.parametrize(("name", "how"), [("OPENVINO", ""), ("IR", "<sampling_ratio = 0>")])
def test_a_box_with_no_area_pools_to_zeros(name, how):
    proto = parse(f"g (float[1,2,6,6] x, float[k,4] r, int64[k] i) => (y) {{ y = RoiAlign{how}(x, r, i) }}")
    boxes = np.float32([[1, 1, 1, 1], [1, 1, 4, 4], [1, 1, 1, 4], [3, 1, 2.5, 4]])
    assert_agrees(name, proto, [f(1, 2, 6, 6), boxes, np.zeros(4, np.int64)])


@everywhere
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("sizes", "scales"), [("8,8", [1, 1.1]), ("h,w", [2, 1.1]), ("h,w", [1.05, 1.1])])
def test_a_scale_too_slight_to_change_a_size_still_counts(name, mode, sizes, scales):
    text = f'g (float[1,2,{sizes}] x) => (y) {{ y = Resize<mode = "{mode}">(x, , s) }}'
    shapes = [(8, 8)] if sizes == "8,8" else [(8, 8), (33, 8), (1, 27), (8, 8)]
    assert_agrees(name, parse(text, s=np.float32([1, 1, *scales])), *([f(1, 2, *each)] for each in shapes))


@pytest.mark.parametrize("name", ["ORT", "OPENVINO", *ENGINES])
def test_a_slight_scale_may_come_with_the_call(name):
    proto = parse('g (float[1,2,h,w] x, float[4] s) => (y) { y = Resize<mode = "linear">(x, , s) }')
    assert_agrees(name, proto, *([f(1, 2, 8, 8), np.float32([1, 1, *s])] for s in ([1, 1.1], [2, 0.5], [1, 1])))


@pytest.mark.parametrize("name", ["ORT", "OPENVINO", *ENGINES])
@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_a_slight_scale_counts_in_old_opsets(name, op_type, opset):
    text = f'g (float[1,2,h,w] x) => (y) {{ y = {op_type}<mode = "linear">(x, s) }}'
    assert_agrees(name, parse(text, opset=opset, s=np.float32([1, 1, 1, 1.1])), [f(1, 2, 8, 8)])


def nearest_pixels(old, new, coordinates, rounding):
    half, ratio = Fraction(1, 2), Fraction(old, new)
    place = {
        "half_pixel": lambda at: (at + half) * ratio - half,
        "asymmetric": lambda at: at * ratio,
        "align_corners": lambda at: Fraction(at * (old - 1), max(new - 1, 1)),
    }[coordinates]
    pick = {
        "floor": math.floor,
        "ceil": math.ceil,
        "round_prefer_ceil": lambda at: math.floor(at + half),
        "round_prefer_floor": lambda at: math.ceil(at - half),
    }[rounding]
    return [min(max(pick(place(at)), 0), old - 1) for at in range(new)]


@everywhere
@pytest.mark.parametrize(
    ("coordinates", "rounding"),
    [
        ("half_pixel", "round_prefer_ceil"),
        ("half_pixel", "round_prefer_floor"),
        ("asymmetric", "floor"),
        ("align_corners", "ceil"),
    ],
)
def test_nearest_pixels_are_exact_for_given_sizes(name, coordinates, rounding):
    how = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    run = runner(name, parse(f"g (float[1,n] x, int64[2] s) => (y) {{ y = Resize<{how}>(x, , , s) }}"))
    for old, new in [*product((1, 5, 14, 20, 36), (1, 2, 6, 10, 21, 29)), (7000, 9001)]:
        [y] = run([np.arange(old, dtype=np.float32)[None], np.array([1, new])])
        assert y[0].tolist() == nearest_pixels(old, new, coordinates, rounding), (old, new)


@everywhere
@pytest.mark.parametrize("width", ["20", "w"])
@pytest.mark.parametrize("target", [", , sizes", ", scales"])
def test_twenty_pixels_become_six(name, width, target):
    text = f'g (float[1,{width}] x) => (y) {{ y = Resize<nearest_mode = "round_prefer_ceil">(x, {target}) }}'
    run = runner(name, parse(text, sizes=[1, 6], scales=np.float32([1, 0.3])))
    assert run([np.arange(20, dtype=np.float32)[None]])[0].tolist() == [[1, 5, 8, 11, 15, 18]]


def test_a_mended_interpolation_leaves_a_model_in_ir():
    proto = parse("g (float[1,n] x, int64[2] s) => (y) { a = Resize(x, , , s) y = Relu(a) }")
    assert not convert(rewritten(model_for("IR", proto))).is_onnx
