import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.models import parse
from tests.planning.batching.harness import check_batches, only_leg, plan_of, random_calls

SHAPE_ACROSS = """m (float[{0},2,3] x) => (y) <int64[1] first = {{0}}, int64[1] rest = {{-1}}> {{
    a = Relu(x)
    s = Shape(a)
    n = Gather(s, first)
    t = Concat<axis=0>(n, rest)
    b = Transpose<perm=[1,0,2]>(a)
    c = Transpose<perm=[1,0,2]>(b)
    y = Reshape(c, t)
}}"""


def dense(x, width, seed=0):
    return ops.tanh(ops.matmul(x, np.random.default_rng(seed).normal(0, 0.05, (x.shape[-1], width)).astype("f")))


def batched(plan):
    return [leg.batching is not None for leg in plan.legs]


@pytest.mark.parametrize("rows", ["N", 1])
def test_a_shape_may_cross_a_cut_inside_a_leg(rows):
    plan = plan_of(SHAPE_ACROSS.format(rows), cuts=["a", "t", "b"])
    assert len(plan.stages) > 2
    assert batched(plan) == [True]
    assert check_batches(plan, random_calls(plan)) == 1


def test_the_stages_around_a_refused_one_are_batched():
    text = "m (float[N,4] x) => (y) { a = Relu(x) \n b = Neg(a) \n mix = Softmax<axis=0>(b) \n y = Tanh(mix) }"
    plan = plan_of(text, cuts=["a", "b", "mix"])
    assert [leg.stages for leg in plan.legs] == [(0, 1), (2,), (3,)]
    assert [leg.refusal for leg in plan.legs] == ["", "'mix' (Softmax) mixes the rows of a batch", ""]
    assert check_batches(plan, random_calls(plan)) == 2


def test_no_leg_ends_at_a_shape():
    text = """m (float[N,4] x) => (y) {
        a = Relu(x) \n b = Neg(a) \n s = Shape(b) \n mix = Softmax<axis=0>(b) \n y = Reshape(mix, s)
    }"""
    plan = plan_of(text, cuts=["a", "b", "s"])
    assert plan.legs[0].batching
    assert not any(leg.batching for leg in plan.legs if "s" in leg.writes)
    assert check_batches(plan, random_calls(plan)) == 1


def test_each_port_has_its_own_axis_or_none():
    x, scale = ops.parameter("batch,3", name="x"), ops.parameter([], name="scale")
    state = ops.parameter([2, "batch", 3], name="state")
    leg = only_leg(ha.Model([ops.result(state + x * scale, "next"), ops.result(-scale, "minus")]))
    assert leg.batching.axes == {"x": 0, "scale": None, "state": 1, "next": 1, "minus": None}


def test_the_steps_of_a_stateful_model_are_batched():
    model = ha.read_model(parse("m (float[1,3] x, float[2,1,3] h) => (y, g) { g = Add(h, x) \n y = Relu(g) }"))
    model.make_stateful({"h": "g"})
    plan = plan_of(model)
    assert sorted(plan.legs[0].batching.axes.values()) == [0, 1, 1, 1]
    assert check_batches(plan, random_calls(plan)) == 1


def test_an_unnamed_axis_that_is_not_the_batchs_is_found_to_be_shared():
    leg = only_leg("m (int64[?] ids, float[?,4] table) => (y) { y = Gather(table, ids) }")
    assert leg.batching.axes == {"ids": 0, "table": None, "y": 0}


def test_a_layout_says_where_to_look():
    x = ops.parameter([None, None, 4], name="x")
    x.layout = "TNC"
    assert only_leg(ha.Model(ops.relu(x))).batching.axes["x"] == 1


def test_a_bounded_batch_is_lifted():
    (lifted,) = only_leg(ha.Model(ops.relu(ops.parameter([(1, 2), 4])))).batching.lifted
    assert lifted.input().shape == lifted.output().shape == (None, 4)


def test_a_fixed_batch_of_several_is_refused():
    assert "no input has an axis" in only_leg("m (float[3,4] x) => (y) { y = Relu(x) }").refusal


def test_a_model_is_not_lifted_with_operators_that_its_device_lacks():
    x = ops.parameter([1, 3], name="x")
    model = ha.Model(ops.concat([x, np.ones((1, 2), "f")], axis=1))
    assert ha.plan_model(model, "NUMPY").legs[0].batching
    (leg,) = ha.plan_model(model, "NUMPY", device_properties={"NUMPY": {"exclude_ops": ["Tile"]}}).legs
    assert "Tile" in leg.refusal


@pytest.mark.parametrize("rows", ["N", 1])
@pytest.mark.parametrize("rowwise", [False, True])
def test_a_python_stage_is_batched_only_if_rowwise_and_its_neighbours_always(rows, rowwise):
    x = ops.relu(ops.parameter([rows, 4]))
    plan = plan_of(ha.Model(-ops.python(np.square, [x], x, rowwise=rowwise, name="square")))
    assert batched(plan) == [True, rowwise, True]
    if not rowwise:
        assert plan.legs[1].refusal.startswith("'square'")
    elif rows == 1:
        assert plan.legs[1].batching.lifted[0].output().shape == (None, 4)


def test_a_rowwise_function_of_a_constant_with_rows_is_refused():
    x = ops.parameter("N,4")
    leg = only_leg(ha.Model(ops.python(np.add, [x, ops.constant(np.ones((1, 4), "f"))], x, rowwise=True)))
    assert "constant" in leg.refusal


@pytest.mark.parametrize("rows", ["N", 1])
@pytest.mark.parametrize(("place", "expected"), [(0, [False, True]), (1, [True, False, True]), (2, [True, False])])
def test_a_node_that_mixes_rows_is_set_apart_from_heavy_layers(rows, place, expected):
    x = ops.parameter([rows, 512], name="x")
    for layer in range(3):
        x = ops.relu(ops.softmax(x, axis=0, name="mix")) if layer == place else dense(x, 512, layer)
    plan = plan_of(ha.Model(x))
    assert batched(plan) == expected
    assert all(leg.batching or leg.refusal.startswith("'mix'") for leg in plan.legs)
    assert check_batches(plan, random_calls(plan)) == sum(expected)


def test_nothing_is_set_apart_where_a_shape_would_have_to_cross_the_cut():
    x = dense(ops.parameter("N,512"), 512)
    assert len(plan_of(ha.Model(dense(ops.reshape(ops.softmax(x, axis=0), ops.shape(x)), 512))).stages) == 1


def test_a_light_model_stays_in_one_stage():
    assert len(plan_of(ha.Model(ops.softmax(dense(ops.parameter("N,16"), 16), axis=0))).stages) == 1


def test_a_model_that_would_fall_into_many_parts_stays_in_one_stage():
    x = ops.parameter("N,512")
    for layer in range(5):
        x = ops.softmax(dense(x, 512, layer), axis=0)
    assert len(plan_of(ha.Model(x)).stages) == 1


def test_a_long_chain_needs_no_recursion():
    x = ops.parameter("N,S")
    for _ in range(3000):
        x = ops.concat([ops.relu(x), x], axis=1)
    assert only_leg(ha.Model(x)).batching
