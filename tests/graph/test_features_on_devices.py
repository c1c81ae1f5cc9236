"""Each feature of the Model runs on every device, and survives a split at any edge."""

import itertools
from functools import cache

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.graph.node import is_computing
from hetero_async.graph.python_op import PythonOp
from hetero_async.graph.transform.stateless import without_state
from tests.graph import test_control_flow as flow
from tests.models import ort_outputs, parse

DEVICES = ["NUMPY", "ORT", "OPENVINO"]
X = np.float32([[1, -2], [3, 4], [-5, 6]])

# Each feature gives a model, and the inputs and expected outputs of successive calls on one request.


def edited():
    inner = ha.read_model(parse("g (float[1, 2] x) => (float[] y) { h = Mul(x, w) y = Relu(h) }", w=X[0]))
    inner.reshape([None, 2])
    x = ops.parameter([None, 2])
    model = ha.Model(ops.call(inner, ops.call(inner, x, name="a") - x, name="b"))
    relu = next(node for node in model.get_ops() if node.name == "b/y")
    ha.replace_node(relu, ops.abs(relu.input_value(0)))
    model.add_outputs("a/h")
    return model, [([X], [abs((np.maximum(X * X[0], 0) - X) * X[0]), X * X[0]])]


def processed():
    ppp = ha.PrePostProcessor(ha.Model(ops.neg(ops.parameter([1, 3, 4, 6]))))
    ppp.input().tensor().set_element_type("u8").set_layout("NHWC").set_spatial_dynamic_shape()
    ppp.input().preprocess().reverse_channels().resize("linear").mean([1, 2, 3]).scale(4)
    ppp.input().model().set_layout("NCHW")
    ppp.output().postprocess().convert_layout([0, 2, 3, 1]).clamp(-40, 0)
    image = np.random.default_rng(0).integers(0, 256, (1, 8, 12, 3), np.uint8)
    halved = image[..., ::-1].reshape(1, 4, 2, 6, 2, 3).mean((2, 4))
    return ppp.build(), [([image], [np.clip(-(halved - [1, 2, 3]) / 4, -40, 0)])]


def branches():
    a, b = ops.parameter([2]), ops.parameter([2])
    total, other = flow.branching(ops.reduce_sum(a) > 0, a * 2, b)
    calls = [([X[1], X[2]], [2 * X[1] + X[2] + 1, 2 * X[1]]), ([X[0], X[2]], [1 - X[2], [0]])]
    return ha.Model([total + 1, other], [a, b]), calls


def loop_with_early_exit():
    limit = ops.parameter([1], "i32")
    x, (history, last, _) = flow.doubling_loop(limit + 1, True)
    calls = [
        ([[1], [1]], [[-2, -5], [5]]),
        ([[1], [99]], [[-2, -5, -12, -27, -58], [58]]),
        ([[1], [-1]], [[], [1]]),
    ]
    return ha.Model([-history, last], [x, limit]), calls


def backward_slices():
    x = ops.parameter([None, 2])
    last, second, joined = flow.running_sum(-x, [2, 2], (-1, -2, 2, 0, 0), {"axis": 1})
    data = np.vstack([X, X + 1, X[:1]])
    sums = 1 - np.cumsum([data[5:7], data[3:5], data[1:3]], 0)
    return ha.Model([last * 2, second, joined]), [([data], [sums[2] * 2, sums[1], np.hstack(sums)])]


def nested_bodies():
    x, row, total = ops.parameter([None, 2]), ops.parameter([1, 2]), ops.parameter([2])
    flat = ops.squeeze(row, 0)
    following, _ = flow.branching(ops.reduce_sum(flat) > 0, total, flat)
    iterator = ops.tensor_iterator()
    iterator.set_body(ha.Model(following, [row, total]))
    iterator.set_merged_input(total, [0.0, 0.0], following)
    iterator.set_sliced_input(row, x * 2)
    return ha.Model(iterator.get_iter_value(following) + 1), [([X], [[-5, 25]]), ([X[:0]], [[1, 1]])]


def from_onnx(kind):
    proto = parse(flow.ONNX_GRAPHS[kind], w=np.float32([2, 3]))
    feeds = [{"x": X, "n": np.array(n)} for n in (3, 0)]
    return ha.read_model(proto), [(list(feed.values()), ort_outputs(proto, feed)) for feed in feeds]


def computed_initial_state():
    x = ops.parameter([2])
    total = ops.read_value(x * 10, "sum") + x
    return ha.Model(-total, sinks=ops.assign(total, "sum")), [([[1, 2]], [[-11, -22]]), ([[3, 4]], [[-14, -26]])]


def growing_state():
    text = """g (float[b, t] x, float[b, p] past) => (float[] y, float[] present) {
        n = Neg(x) present = Concat<axis=1>(past, n) y = ReduceSum(present, axes) }"""
    model = ha.read_model(parse(text, axes=np.int64([1])))
    model.make_stateful({"past": "present"})
    return model, [([X], [[[1], [-7], [-1]]]), ([X[:, :1]], [[[0], [-10], [4]]])]


def state_in_a_body():
    x, part = ops.parameter([None]), ops.parameter([1])
    total = ops.read_value([0.0], "sum") + part
    iterator = ops.tensor_iterator()
    iterator.set_body(ha.Model(total, sinks=ops.assign(total, "sum")))
    iterator.set_sliced_input(part, x * 2)
    return ha.Model(-iterator.get_concatenated_slices(total)), [([[1, 2]], [[-2, -6]]), ([[3]], [[-12]])]


def python_between():
    x = ops.parameter([None, 2])
    doubled = x * 2
    ordered = ops.python(np.sort, -doubled, "f32[?,2]")
    return ha.Model(ordered + doubled), [([X], [np.sort(-2 * X) + 2 * X])]


FEATURES = {
    **{each.__name__: each for each in (edited, processed, python_between)},
    **{each.__name__: each for each in (branches, loop_with_early_exit, backward_slices, nested_bodies)},
    **{each.__name__: each for each in (computed_initial_state, growing_state, state_in_a_body)},
    **{f"onnx_{kind}": lambda kind=kind: from_onnx(kind) for kind in flow.ONNX_GRAPHS},
}


@cache
def feature(name):
    return FEATURES[name]()


def check(model, calls, devices, **options):
    with ha.compile_model(model, devices, **options) as compiled:
        request = compiled.create_infer_request()
        for _ in range(2):
            for inputs, expected in calls:
                for actual, wanted in zip(request.infer_sync(inputs).values(), expected, strict=True):
                    assert actual.shape == np.shape(wanted)
                    np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-4)
            request.reset_state()
        return {stage.device for stage in compiled.stages} - {"PYTHON"}


def movable(model):
    return [node for node in model.get_ordered_ops() if is_computing(node) and not isinstance(node, PythonOp)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_runs_on_each_device_alone(name, device):
    assert check(*feature(name), device) == {device}


@pytest.mark.parametrize("name", FEATURES)
def test_evaluate_gives_the_first_calls_outputs(name):
    model, ((inputs, expected), *_) = feature(name)
    np.testing.assert_allclose(model.evaluate(inputs)[0], expected[0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_survives_a_cut_at_every_edge_at_once(name):
    model, calls = feature(name)
    edges = {value.name for node in movable(model) for value in node.outputs}
    still_computed = {value.name for node in movable(without_state(model)[0]) for value in node.outputs}
    check(model, calls, "NUMPY", cuts=sorted(edges & still_computed))


@pytest.mark.parametrize(
    "devices",
    [
        pytest.param(pair, id="-".join(pair), marks=[] if pair == ("ORT", "NUMPY") else pytest.mark.slow)
        for pair in itertools.permutations(DEVICES, 2)
    ],
)
@pytest.mark.parametrize("name", FEATURES)
def test_a_feature_survives_a_change_of_device_after_any_node(name, devices):
    model, calls = feature(name)
    for border in range(1, len(movable(model))):
        pinned = model.clone()
        for position, node in enumerate(movable(pinned)):
            node.affinity = devices[position >= border]
        check(pinned, calls, devices)


@pytest.mark.parametrize("name", sorted(FEATURES.keys() - {"python_between"}))
def test_a_feature_survives_saving(name, tmp_path):
    model, calls = feature(name)
    ha.save_model(model, path := tmp_path / ("m.xml" if model.variables else "m.onnx"))
    check(ha.read_model(path), calls, "NUMPY")


@pytest.mark.parametrize("device", DEVICES)
def test_editing_a_model_leaves_the_compiled_one_alone(device):
    x, weight = ops.parameter([None, 2]), ops.constant([2.0, 3.0])
    product = x * weight
    model = ha.Model(product + 1)
    with ha.compile_model(model, device) as compiled:
        weight.node.array = np.float32([0, 0])
        ha.replace_node(product, ops.neg(x))
        model.reshape([1, 2])
        np.testing.assert_array_equal(compiled.infer_sync(X)[0], X * [2, 3] + 1)
    assert model.evaluate(X[:1])[0].tolist() == [[0, 3]]


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_that_cannot_run_a_whole_body_does_not_claim_its_node(device):
    model, _ = feature("nested_bodies")
    with pytest.raises(ha.PlacementError, match="TensorIterator"):
        ha.compile_model(model, device, device_properties={device: {"exclude_ops": ["Neg"]}})
