import pytest

import hetero_async as ha
from tests.planning.batching.harness import only_leg, plan_of

MASKED = """m (float[N,S] x, float[N,S] mask) => (each, total) <int64[1] along = {1}> {
    each = Mul(x, mask)
    total = ReduceSum(each, along)
}"""
PAD = {"x": 0, "mask": 0}


def test_the_length_is_followed_to_the_outputs_that_have_it():
    batching = only_leg(MASKED, pad=PAD).batching
    assert batching.fills == PAD
    assert batching.length_axes == {"x": (1,), "mask": (1,), "each": (1,)}


def test_nothing_is_padded_unless_declared():
    batching = only_leg(MASKED).batching
    assert not batching.fills
    assert not batching.length_axes


def test_nothing_is_padded_if_an_input_of_the_same_length_has_no_fill():
    assert not only_leg(MASKED, pad={"x": 0}).batching.fills


def test_an_output_may_have_the_length_twice():
    text = "m (float[N,S,4] x) => (y) { t = Transpose<perm=[0,2,1]>(x) \n y = MatMul(x, t) }"
    assert only_leg(text, pad={"x": 0}).batching.length_axes == {"x": (1,), "y": (1, 2)}


@pytest.mark.parametrize(
    ("node", "is_padded"),
    [
        ("MaxPool<kernel_shape=[3], pads=[1,1]>(x)", True),
        ("MaxPool<kernel_shape=[3]>(x)", False),
        ("MaxPool<kernel_shape=[1], strides=[2]>(x)", False),
        ("Concat<axis=2>(x, x)", False),
        ("Flatten(x)", False),
    ],
)
def test_only_an_output_that_can_be_trimmed_allows_padding(node, is_padded):
    batching = only_leg(f"m (float[N,2,S] x) => (y) {{ y = {node} }}", pad={"x": 0}).batching
    assert bool(batching.fills) == is_padded


def test_a_mean_over_the_padded_length_is_not_handed_to_a_leg_that_sees_the_true_one():
    text = """m (float[N,S] x, float[N,S] mask) => (y) <int64[1] along = {1}> {
        top = ReduceMean(x, along)
        mixed = Softmax<axis=0>(top)
        weights = Mul(mask, mixed)
        bottom = ReduceMean(weights, along)
        y = Div(mixed, bottom)
    }"""
    plan = plan_of(text, pad=PAD, cuts=["top", "mixed"])
    assert any(leg.batching for leg in plan.legs)
    assert not any(leg.batching.fills for leg in plan.legs if leg.batching)


@pytest.mark.parametrize(
    ("pad", "message"),
    [({"idz": 0}, "'idz'.*'ids'"), ({"ids": 0.5}, "0.5"), ({"ids": "a"}, "'a'"), ({"ids": 300}, "300")],
)
def test_a_wrong_name_or_fill_is_a_config_error(pad, message):
    with pytest.raises(ha.ConfigError, match=message):
        plan_of("m (int8[N,S] ids) => (y) { y = Neg(ids) }", pad=pad)
