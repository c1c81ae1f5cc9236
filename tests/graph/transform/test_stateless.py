import numpy as np
import pytest

from hetero_async.errors import ModelError
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.build import ops
from hetero_async.graph.model import Model
from hetero_async.graph.node import is_computing
from hetero_async.graph.transform.stateless import without_state
from hetero_async.graph.variables import Variable
from tests.graph.running import Stream
from tests.models import parse


def accumulator(x, read):
    total = ops.add(read, x, name="total")
    return Model(total, [ops.assign(total, read, name="write")], [x])


def computing(model):
    return [node for node in model.get_ordered_ops() if is_computing(node)]


def test_a_model_without_variables_is_left_alone():
    model = Model(ops.relu(ops.parameter([1])))
    assert without_state(model) == (model, ())


@pytest.mark.parametrize(
    ("initial", "first"),
    [
        (lambda x: None, 0),
        (lambda x: [5.0], 5),
        (lambda x: ops.expand(ops.cast(np.float16(5), "f32"), ops.shape(x)), 5),
        (lambda x: ops.constant_of_shape(ops.shape(x), value=5.0), 5),
    ],
)
def test_a_fixed_initial_value_adds_no_node(initial, first):
    x = ops.parameter([1])
    model = accumulator(x, ops.read_value(initial(x), "sum", "f32", [1]))
    stream = Stream(model)
    assert [stream([n]) for n in (1, 2, 3)] == [[[first + n]] for n in (1, 3, 6)]
    assert [node.name for node in computing(stream.model)] == ["total"]
    assert {"ReadValue", "Assign"} <= {node.op_type for node in model.get_ops()}


def test_an_initial_value_sized_by_an_input_adds_no_node():
    namesake, x = ops.parameter(["n"]), ops.parameter([2, "n"])
    read = ops.read_value(ops.expand([[1.0], [2.0]], ops.shape(x)), "sum")
    total = ops.add(read, x, name="total")
    stream = Stream(Model(total, [ops.assign(total, read)], [namesake, x]))
    assert [stream([0], np.ones((2, 3))) for _ in range(2)] == [[[[2] * 3, [3] * 3]], [[[3] * 3, [4] * 3]]]
    assert [node.name for node in computing(stream.model)] == ["total"]


@pytest.mark.parametrize("shape", [[2], [None]])
def test_a_computed_initial_value_is_used_only_at_first(shape):
    x = ops.parameter(shape)
    stream = Stream(accumulator(x, ops.read_value(x * 10, "sum")))
    assert [stream([1, 2]), stream([3, 4])] == [[[11, 22]], [[14, 26]]]


@pytest.mark.parametrize("starts_from_input", [False, True])
def test_state_may_grow(starts_from_input):
    x = ops.parameter([1, None])
    past = ops.read_value(-x if starts_from_input else None, Variable("past", "f32[1,?]"))
    grown = ops.concat([past, x], 1)
    stream = Stream(Model([grown, ops.shape(past)], sinks=ops.assign(grown, "past")))
    stream([[1, 2]])
    start = [-1, -2] if starts_from_input else []
    assert stream([[3]]) == [[[*start, 1, 2, 3]], [1, len(start) + 2]]


def test_a_variable_that_is_never_assigned_keeps_its_first_value():
    x = ops.parameter([1])
    stream = Stream(Model(ops.read_value(x, "first", name="read")))
    assert [stream([n]) for n in (4, 5)] == [[[4]], [[4]]]
    assert stream.model.output(0).name == "read"


def test_pinned_state_nodes_stay_with_their_names():
    model = accumulator(ops.parameter([1]), ops.read_value([0.0], "sum", name="read"))
    for node, device in zip(computing(model), "ABA", strict=True):
        node.affinity = device
    stream = Stream(model)
    assert [(n.name, n.affinity) for n in computing(stream.model)] == [
        ("read", "A"),
        ("total", "B"),
        ("write", "A"),
    ]
    assert [stream([n]) for n in (1, 2, 3)] == [[[1]], [[3]], [[6]]]


def test_each_iteration_reads_what_the_one_before_assigned():
    x, part = ops.parameter([None]), ops.parameter([1])
    iterator = ops.tensor_iterator()
    iterator.set_body(accumulator(part, ops.read_value(part * 100, "sum")))
    iterator.set_sliced_input(part, x)
    stream = Stream(Model(iterator.get_concatenated_slices(iterator.get_body().result)))
    assert stream.model.output(0).name == iterator.name
    assert [stream([]), stream([1, 2]), stream([]), stream([3])] == [[[]], [[101, 103]], [[]], [[106]]]


def test_a_branch_whose_only_effect_is_on_state_still_runs():
    condition, x, inner = ops.parameter([], bool), ops.parameter([1]), ops.parameter([1])
    variable = Variable("sum", "f32[1]")
    node = ops.if_op(condition)
    node.set_then_body(Model([], [ops.assign(ops.read_value(variable) + inner, variable)], [inner]))
    node.set_input(x, inner, None)
    stream = Stream(Model(ops.read_value(variable), [node], [condition, x]))
    assert [stream(go, [n]) for go, n in ((True, 1), (False, 2), (True, 4), (True, 8))] == [
        [[0]],
        [[1]],
        [[1]],
        [[5]],
    ]


def test_a_variable_is_assigned_once_and_keeps_its_type():
    x = ops.parameter([2])
    read = ops.read_value([0.0, 0.0], "v")
    with pytest.raises(ModelError, match="'v' is assigned by both"):
        without_state(Model(read, sinks=[ops.assign(x, "v"), ops.assign(-x, "v")]))
    with pytest.raises(ModelError, match=r"'v' is float32\[2\], but .* is float32\[4\]"):
        without_state(Model(read, sinks=ops.assign(ops.concat([read, x], 0), "v")))
    with pytest.raises(ModelError, match=r"'v' is float32\[2\], but .* is int64\[2\]"):
        ops.assign([1, 2], read)


CELL = "g (float[1] x, float[1] h) => (float[1] y, float[1] h_out) { h_out = Add(h, x) y = Neg(h_out) }"


def test_make_stateful_turns_a_pair_of_ports_into_a_variable():
    model = read_onnx(parse(CELL))
    with pytest.raises(ModelError, match="did you mean 'h_out'"):
        model.make_stateful({"h": "h_ou"})
    model.make_stateful({"h": "h_out"})
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "y"]
    assert [variable.variable_id for variable in model.get_variables()] == ["h"]
    stream = Stream(model)
    assert [stream([n]) for n in (1, 2, 3)] == [[[-1]], [[-3]], [[-6]]]


def test_make_stateful_starts_with_the_inputs_batch_and_an_empty_past():
    text = """g (float[b, t] x, float[b, t] past, float[1, b] h) => (float[] y, float[] present, float[] h_out) {
        present = Concat<axis=1>(past, x) h_out = Exp(h) y = MatMul(h_out, present) }"""
    model = read_onnx(parse(text))
    model.make_stateful({"past": "present", "h": "h_out"})
    stream = Stream(model)
    assert stream([[1], [2]]) == [[[3]]]
    np.testing.assert_allclose(stream([[3], [4]]), [[[3 * np.e, 7 * np.e]]], rtol=1e-6)
    assert len(computing(stream.model)) == 3


def test_each_call_of_a_stateful_model_has_its_own_variables():
    cell = read_onnx(parse(CELL))
    cell.make_stateful({"h": "h_out"})
    model = Model(ops.call(cell, ops.call(cell, ops.parameter([1]), name="first"), name="second"))
    stream = Stream(model)
    assert [slot.variable_id for slot in stream.slots] == ["first/h", "second/h"]
    assert [stream([1]) for _ in range(3)] == [[[1]], [[3]], [[6]]]
    assert cell.get_variables()[0].variable_id == "h"


def test_calls_of_one_name_are_numbered():
    cell, x = read_onnx(parse(CELL)), ops.parameter([1])
    cell.make_stateful({"h": "h_out"})
    model = Model([ops.call(cell, x), ops.call(cell, x * 10), ops.call(cell, x * 100, name="g_1")])
    assert [port.name for port in model.outputs] == ["g/y", "g_2/y", "g_1/y"]
    assert [variable.variable_id for variable in Model(model.results).variables] == ["g/h", "g_2/h", "g_1/h"]
    stream = Stream(model)
    assert [stream([1]) for _ in range(2)] == [[[-1], [-10], [-100]], [[-2], [-20], [-200]]]
