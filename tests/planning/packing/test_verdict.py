"""What the plan says about lengths."""

import pytest

from tests.planning.batching.harness import plan_of
from tests.planning.batching.test_padding import MASKED, PAD
from tests.planning.batching.test_rules import model_of

X = "float[N,S,4] x"
RECURRENT = "t = Transpose<perm=[1,0,2]>(x); bad = RNN<hidden_size=4>(t, w(1, 4, 4), w(1, 4, 4))"


def batching_line(inputs, nodes, **options):
    lines = str(plan_of(model_of(inputs, nodes), **options)).splitlines()
    (line,) = (each.split(maxsplit=1)[1] for each in lines if each.startswith("  batching"))
    return line


def test_a_model_with_no_length_says_nothing_of_it():
    assert batching_line("float[N,4] x", "y = MatMul(x, w(4, 4))") == "yes"


def test_a_model_whose_weights_are_shared_takes_any_length():
    assert batching_line(X, "h = MatMul(x, w(4, 4)); y = Softmax<axis=1>(h)") == "yes, any length"


def test_the_node_with_most_weights_along_the_length_is_named():
    line = batching_line(X, f"{RECURRENT}; y = MatMul(bad, w(4, 1))")
    assert line.startswith("yes, equal shapes only, because of 'bad' (RNN), which is not known to treat each")


def test_a_random_node_lets_no_calls_share_a_run():
    line = batching_line(X, "h = MatMul(x, w(4, 4096)); bad = RandomUniformLike(h)")
    assert line == "no: 'bad' (RandomUniformLike) draws random numbers"


def test_a_size_that_depends_on_the_data_lets_no_calls_share_a_run():
    assert batching_line(X, "h = MatMul(x, w(4, 4096)); bad = NonZero(h)").startswith("no: 'bad' (NonZero)")


@pytest.mark.parametrize(
    "node", ["bad, s, z = DynamicQuantizeLinear(x)", "bad = com.microsoft.DynamicQuantizeMatMul"]
)
def test_a_dynamically_quantised_model_is_told_of_quantize(node):
    operands = "" if "(" in node else "(x, q, {{0.1}})"
    line = batching_line(X, f"q = Cast<to=2>(w(4, 4)); {node}{operands}")
    assert line.startswith("no: 'bad' (") and "hetero_devices.ort.quantize makes a model that batches" in line


def test_padding_is_named_and_so_is_its_being_needless():
    assert batching_line(X, "y = ReduceSum(x, {1})", pad={"x": 0}) == "yes, padded"
    line = batching_line(X, "y = MatMul(x, w(4, 4))", pad={"x": 0})
    assert line == "yes, padded, though the lengths could differ without pad="


@pytest.mark.parametrize(
    ("inputs", "nodes", "why"),
    [
        ("float[N,4] x", "y = Relu(x)", "none of the inputs that it names has a length that can vary"),
        (f"{X}, float[N,S,4] z", "y = Mul(x, z)", "it leaves out 'z', whose length is the same"),
        (X, "y = Flatten(x)", "an output could not be cut back to a call's own length"),
        (X, "y = Softmax<axis=0>(x)", "its calls cannot be stacked"),
    ],
)
def test_a_pad_that_has_no_effect_says_why(inputs, nodes, why):
    assert plan_of(model_of(inputs, nodes), pad={"x": 0}).notes == (f"pad= has no effect on stage 0: {why}",)


def test_a_pad_that_works_needs_no_note():
    assert not plan_of(MASKED, pad=PAD).notes
