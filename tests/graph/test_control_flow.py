"""If, Loop and TensorIterator in every form, against plain Python loops and ONNX Runtime."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.errors import ModelError
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.build import ops
from hetero_async.graph.build.nodes import constant, onnx_if
from hetero_async.graph.control_flow import (
    BodyOutputDescription,
    InvariantInputDescription,
    MergedInputDescription,
    TensorIterator,
)
from hetero_async.graph.model import Model
from hetero_async.graph.transform.lowering import is_lowered, lowered
from tests.graph.running import lists, run
from tests.models import ort_outputs, parse


def parts_of(data, start, stride, part_size, end, axis):
    length = data.shape[axis]
    first, last = (bound + length if bound < 0 else bound for bound in (start, end))
    low, high = (first, last) if stride > 0 else (last, first)
    walk = list(range(max(low, 0), min(high, length - 1) + 1))[:: np.sign(stride)]
    windows = [walk[i : i + part_size] for i in range(0, len(walk) - part_size + 1, abs(stride))]
    return [data.take(sorted(window), axis) for window in windows]


def running_sum(x, part_shape, walk, joining):
    """An iterator that outputs the last running sum of the parts, the second one, and all of them joined."""
    total, part = ops.parameter(part_shape), ops.parameter(part_shape)
    following = total + part
    iterator = ops.tensor_iterator()
    iterator.set_body(Model([following], [total, part]))
    iterator.set_sliced_input(part, x, *walk)
    iterator.set_merged_input(total, np.ones(part_shape, np.float32), following)
    joined = iterator.get_concatenated_slices(following, **joining)
    return [iterator.get_iter_value(following), iterator.get_iter_value(following, 1), joined]


@pytest.mark.parametrize("seed", range(60))
def test_slices_and_concatenation_match_a_python_loop(seed):
    rng = np.random.default_rng(seed)
    data = rng.integers(0, 9, rng.integers(3, 8, 3)).astype(np.float32)
    stride, part_size = int(rng.choice([-3, -2, -1, 1, 2, 3])), int(rng.integers(1, 4))
    axis, joining_axis = rng.integers(-3, 3, 2).tolist()
    bounds = [int(rng.choice([0, 0, 1, -4, -9])), int(rng.choice([-1, -1, -2, 3, 20]))]
    start, end = bounds[:: np.sign(stride)]
    walk = (start, stride, part_size, end, axis)
    part_shape, declared = list(data.shape), list(data.shape)
    part_shape[axis], declared[axis] = part_size, data.shape[axis] if seed % 2 else None
    direction = int(rng.choice([-1, 1]))
    model = Model(
        running_sum(ops.parameter(declared), part_shape, walk, {"stride": direction, "axis": joining_axis})
    )

    sums = [np.ones(part_shape, np.float32)]
    for part in parts_of(data, *walk):
        sums.append(sums[-1] + part)
    joined = np.concatenate([sums[0].take([], joining_axis), *sums[1:][::direction]], joining_axis)
    for actual, expected in zip(run(model, data), [sums[-1], sums[:3][-1], joined], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert model.output(2).type.is_static == bool(seed % 2)


def test_parts_of_unknown_rank_are_joined_too():
    x, part = ops.parameter(None), ops.parameter(None)
    iterator = ops.tensor_iterator()
    iterator.set_body(Model(-part))
    iterator.set_sliced_input(part, x, axis=-1)
    model = Model(iterator.get_concatenated_slices(iterator.get_body().output(), stride=-1, axis=-1))
    assert lists(model, [[1, 2, 3], [4, 5, 6]]) == [[[-3, -2, -1], [-6, -5, -4]]]


def doubling_loop(trip_count, condition, counter_type=("i32", [1])):
    """Doubles x and adds the iteration number while it is below 50. No port is where ONNX would have it."""
    x = ops.parameter([1])
    value, counter = ops.parameter([1]), ops.parameter(counter_type[1], counter_type[0])
    following = value * 2 + ops.cast(counter, "f32")
    loop = ops.loop(trip_count, condition)
    loop.set_function(Model([following, following < 50, -following], [value, counter]))
    loop.set_special_body_ports([1, 1])
    loop.set_merged_input(value, x, following)
    negated = loop.get_function().results[2]
    return x, [
        loop.get_concatenated_slices(following),
        loop.get_iter_value(following),
        loop.get_iter_value(negated),
    ]


@pytest.mark.parametrize("counter_type", [("i32", [1]), ("i64", [])])
@pytest.mark.parametrize("given_at_run_time", [False, True])
@pytest.mark.parametrize(("limit", "go"), [(3, True), (100, True), (-1, True), (0, True), (5, False)])
def test_a_loop_ends_at_its_limit_or_when_its_condition_fails(limit, go, given_at_run_time, counter_type):
    controls = [ops.parameter([1], "i32"), ops.parameter([1], bool)] if given_at_run_time else []
    x, outputs = doubling_loop(*(controls or [limit, go]), counter_type)
    actual = lists(Model(outputs, [x, *controls]), [1], *([[limit], [go]] if controls else []))

    value, history = 1, []
    while go and len(history) != limit:
        value = value * 2 + len(history)
        history.append(value)
        go = value < 50
    assert actual == [history, [value], [-value if history else 0]]


def test_a_carried_value_may_grow():
    x, grown = ops.parameter([2, 1]), ops.parameter([2, 1])
    following = ops.concat([grown, grown + 1], 1)
    loop = ops.loop(3)
    loop.set_body(Model(following))
    loop.set_merged_input(grown, x, following)
    model = Model([loop.get_iter_value(following), loop.get_iter_value(following, 0), ops.shape(loop.output(0))])
    assert model.output(0).shape == (2, None)
    assert lists(model, [[0], [5]])[1:] == [[[0, 1], [5, 6]], [2, 8]]


def test_a_loop_over_slices_stops_at_the_shorter_of_its_limit_and_its_input():
    x, limit, part = ops.parameter([None]), ops.parameter([], "i64"), ops.parameter([1])
    loop = ops.loop(limit)
    loop.set_body(Model(part * 2))
    loop.set_sliced_input(part, x)
    model = Model(loop.get_concatenated_slices(loop.get_body().result), [x, limit])
    assert [lists(model, [1, 2, 3], n)[0] for n in (2, 9, -1)] == [[2, 4], [2, 4, 6], [2, 4, 6]]


def branching(condition, a, b):
    """(a + b, a) if the condition holds, and otherwise (-b, the condition as a number)."""
    then_b, then_a = ops.parameter([2]), ops.parameter([2])
    else_b, else_condition = ops.parameter([2]), ops.parameter([1], bool)
    then_body = Model([then_a, then_a + then_b], [then_b, then_a])
    else_body = Model([-else_b, ops.cast(else_condition, "f32")], [else_b, else_condition])
    node = ops.if_op(condition)
    node.set_then_body(then_body)
    node.set_else_body(else_body)
    node.set_input(a, then_a, None)
    node.set_input(b, then_b, else_b)
    node.set_input(condition, None, else_condition)
    return [node.set_output(then_body.results[1 - i], else_body.results[i]) for i in range(2)]


def test_if_takes_its_ports_in_any_order():
    inputs = [ops.parameter([1], bool), ops.parameter([2]), ops.parameter([2])]
    model = Model(branching(*inputs), inputs)
    assert [output.shape for output in model.outputs] == [(2,), (None,)]
    assert lists(model, [True], [1, 2], [10, 20]) == [[11, 22], [1, 2]]
    assert lists(model, [False], [1, 2], [10, 20]) == [[-10, -20], [0]]


def test_control_flow_nests():
    x, row, total = ops.parameter([None, 2]), ops.parameter([1, 2]), ops.parameter([2])
    flat = ops.squeeze(row, 0)
    following, _ = branching(ops.reduce_sum(flat) > 0, total, flat)
    iterator = ops.tensor_iterator()
    iterator.set_body(Model(following, [row, total]))
    iterator.set_merged_input(total, [0.0, 0.0], following)
    iterator.set_sliced_input(row, x)
    model = Model(iterator.get_iter_value(following))
    assert lists(model, [[1, 2], [-5, 1], [3, 3]]) == [[8, 2]]
    assert not is_lowered(model) and is_lowered(lowered(model))


def test_descriptions_can_be_given_directly():
    x, step = ops.parameter([1]), ops.parameter([1])
    inner_step, value = ops.parameter([1]), ops.parameter([1])
    body = Model(value + inner_step, [inner_step, value])
    loop = ops.loop(4)
    loop.inputs = [*loop.inputs, x, step]
    loop.set_function(0, body)
    loop.set_input_descriptions(0, [InvariantInputDescription(3, 0), MergedInputDescription(2, 1, 0)])
    loop.set_output_descriptions([BodyOutputDescription(0, 0)])
    assert loop.get_function() is body and loop.get_output_descriptions() == [BodyOutputDescription(0, 0)]
    assert lists(Model(loop, [x, step]), [1], [10]) == [[41]]
    assert loop.get_num_iterations() == 4


def test_two_nodes_may_share_a_body():
    part = ops.parameter(None)
    body, outputs = Model(ops.shape(part)), []
    for shape in ([2, 3], [2, 5]):
        iterator = ops.tensor_iterator()
        iterator.set_body(body)
        iterator.set_sliced_input(part, ops.parameter(shape))
        outputs.append(iterator.get_iter_value(body.result))
    model = Model(outputs)
    assert lists(model, np.ones((2, 3)), np.ones((2, 5))) == [[1, 3], [1, 5]]
    assert [value.node.bodies[0].result.source.known.tolist() for value in outputs] == [[1, 3], [1, 5]]


def pairwise(first_length, second_length, stride=1):
    a, b = ops.parameter([1]), ops.parameter([1])
    iterator = TensorIterator(name="pairs")
    iterator.set_body(Model(a + b))
    start, end = (0, -1)[::stride]
    for part, length in ((a, first_length), (b, second_length)):
        iterator.set_sliced_input(part, ops.parameter([length]), start, stride, 1, end)
    return Model(iterator.get_concatenated_slices(iterator.get_body().result))


def test_sliced_inputs_of_different_lengths_are_an_error():
    with pytest.raises(ModelError, match=r"'pairs'.*different numbers of parts: \[2, 3\]"):
        pairwise(2, 3)
    for stride in (1, -1):
        with pytest.raises(Exception, match="out of data bounds"):
            run(pairwise(None, None, stride), [1, 2], [1, 2, 3])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda loop, body: None, "parameter 0 of the body .* is connected 0 times"),
        (lambda loop, body: loop.set_invariant_input(ops.parameter([1]), [1.0]), "not a parameter of a body"),
        (lambda loop, body: loop.set_sliced_input(body.input(), [1.0], stride=0), "stride 0"),
        (lambda loop, body: loop.set_sliced_input(body.input(), [1.0], axis=2), "axis 2 of a tensor of rank 1"),
        (
            lambda loop, body: loop.set_merged_input(body.input(), [1], body.result),
            "changes a carried value's type",
        ),
        (lambda loop, body: loop.set_input_descriptions([InvariantInputDescription(7, 0)]), "no outer input 7"),
        (lambda loop, body: loop.set_special_body_ports([0, 4]), "no result 4"),
    ],
)
def test_mistakes_in_the_ports_are_named(mistake, message):
    loop, body = ops.loop(2), Model(ops.cast(ops.parameter([1]), "f32"))
    loop.set_body(body)
    with pytest.raises(ModelError, match=message):
        mistake(loop, body)
        Model(loop.get_iter_value(body.result)).validate_nodes_and_infer_types()


ONNX_GRAPHS = {
    "if": """g (float[3, 2] x, int64 n) => (float[] y) {
        zero = Constant<value_int=0>() c = Greater(n, zero) t = Relu(x)
        y = If<then_branch = a () => (float[] p) { p = Mul(t, w) }, else_branch = b () => (float[] q) {
            q = If<then_branch = a2 () => (float[] r) { r = Identity(x) },
                   else_branch = b2 () => (float[] s) { s = Neg(t) }>(c) }>(c) }""",
    "loop": """g (float[3, 2] x, int64 n) => (float[] y, float[] all) {
        go = Constant<value = bool {1}>()
        y, all = Loop<body = b (int64 i, bool c, float[3, 2] v) => (bool d, float[3, 2] u, float[3, 2] s) {
            d = Identity(c) u = Mul(v, w) s = Sub(u, x) }>(n, go, x) }""",
    "scan": """g (float[3, 2] x, int64 n) => (float[] y, float[] all) {
        y, all = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = b (float[2] v, float[2] e) => (float[2] u, float[2] s) {
                u = Add(v, e) s = Mul(u, w) }>(w, x) }""",
}


@pytest.mark.parametrize("n", [-1, 0, 3])
@pytest.mark.parametrize("kind", ONNX_GRAPHS)
def test_onnx_control_flow_is_canonical_as_read_and_lowers_to_the_same(kind, n):
    proto = parse(ONNX_GRAPHS[kind], w=np.float32([2, 3]))
    x = np.float32([[1, -2], [3, 4], [-5, 6]])
    expected = ort_outputs(proto, {"x": x, "n": np.array(n)})
    model = read_onnx(proto)
    assert lowered(model) is model
    lowered_anyway = model.rewritten(lambda node, inputs: node.lower(inputs))
    for each in (model, lowered_anyway):
        for actual, wanted in zip(run(each, x, n), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_numpy_compiles_an_if_whose_branch_is_given_one_value_twice():
    def branch():
        a, b = ha.ops.parameter([2]), ha.ops.parameter([2])
        return ha.Model([a + b], [a, b])

    x = ha.ops.parameter([2])
    model = ha.Model(onnx_if(constant(True), [(branch(), [x, x]), (branch(), [x, x])]).outputs[0])
    assert ha.compile_model(model, "NUMPY").infer_sync(np.ones(2, np.float32))[0].tolist() == [2, 2]
