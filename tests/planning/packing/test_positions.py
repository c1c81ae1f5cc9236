"""Which nodes run once for all calls. The cases are written as in `tests.planning.batching.cases`."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.planning.packing.dividing import divide
from tests.planning.batching.test_rules import model_of
from tests.planning.packing.harness import AT_ONCE, assert_one_run, packed_runs

X = "float[N,S,4] x"
MASKED = f"{X}, int32[N,S] mask"
# `h` has come through a product with weights, so whatever can be shared after it is worth sharing.
H = "h = MatMul(x, w(4, 4))"
LENGTH = "s = Shape(x); n = Gather(s, {{1}})"
CHANNELS_FIRST = "t = Transpose<perm=[0,2,1]>(h)"
ATTENTION = "y = com.microsoft.Attention<num_heads=2"

POSITION_WISE = {
    "unary": (X, "y = Tanh(h)"),
    "bias": (X, "y = Add(h, w(4))"),
    "two inputs": (f"{X}, float[N,S,1] z", "y = Mul(h, z)"),
    "softmax of features": (X, "y = Softmax(h)"),
    "normalise features": (X, "y = LayerNormalization(h, w(4))"),
    "reduce features": (X, "y = ReduceMax<keepdims=0>(h, {2})"),
    "join features": (X, "y = Concat<axis=-1>(h, x)"),
    "slice features": (X, "y = Slice(h, {1}, {3}, {2})"),
    "split into heads": (X, "y = Reshape(h, {0, 0, 2, 2})"),
    "merge rows and length": (X, "y = Reshape(h, {-1, 4})"),
    "look up": (X, "i = ArgMax<axis=2, keepdims=0>(h); y = Gather(w(4, 3), i)"),
    "fixed scales": (X, "q = QuantizeLinear(h, {{0.5}}); d = DequantizeLinear(q, {{0.5}}); y = MatMul(d, w(4, 2))"),
    "time first": ("float[S,batch,4] x", "y = Relu(h)"),
    "one row": ("float[1,S,4] x", "y = Relu(h)"),
    "pairs of positions": ("float[N,S,T,4] x", "y = Relu(h)"),
    "skip and normalise": (X, "y = com.microsoft.SkipLayerNormalization(h, x, w(4))"),
    "fused product": (X, "y = com.microsoft.FusedMatMul<transB=1>(h, w(2, 4))"),
}

ALONG_THE_LENGTH = {
    "softmax": (X, "y = Softmax<axis=1>(h)"),
    "softmax from an axis on": (X, "y = Softmax<axis=1>(h)", 11),
    "normalise": (X, "y = LayerNormalization<axis=1>(h, w(4))"),
    "unit length": (X, "y = LpNormalization<axis=1>(h)"),
    "standardise": (X, "y = MeanVarianceNormalization<axes=[1,2]>(h)"),
    "running total": (X, "y = CumSum(h, {{1}})"),
    "mean": (X, "y = ReduceMean(h, {1})"),
    "first token": (X, "y = Gather<axis=1>(h, {{0}})"),
    "last token": (X, "y = Gather<axis=1>(h, {{-1}})"),
    "reverse": (X, "y = Slice(h, {-1}, {-9223372036854775807}, {1}, {-1})"),
    "shift": (X, "y = Pad(h, {1, -1}, , {1})"),
    "triangle": (X, "y = Trilu(h)"),
    "repeat": (X, "y = Concat<axis=1>(h, x)"),
    "transpose": (X, "y = Transpose<perm=[1,0,2]>(h)"),
    "flatten": (X, "y = Flatten(h)"),
    "convolution": (X, f"{CHANNELS_FIRST}; y = Conv<pads=[1,1]>(t, w(1, 4, 3))"),
    "convolution in place": ("float[N,1,S,4] x", "y = Conv<pads=[1,0,1,0]>(h, w(1, 1, 3, 1))"),
    "pool": ("float[N,1,S,4] x", "y = MaxPool<kernel_shape=[3,1], pads=[1,0,1,0]>(h)"),
    "instance": ("float[N,1,S,4] x", "y = InstanceNormalization(h, w(1), w(1))"),
    "neighbouring channels": ("float[N,S,2,4] x", "y = LRN<size=3, alpha=1.0>(h)"),
    "scores": (X, f"{CHANNELS_FIRST}; y = MatMul(h, t)"),
    "scores by einsum": (X, 'y = Einsum<equation="nsf,ntf->nst">(h, h)'),
    "position table": (X, "n = Shape<start=1, end=2>(x); p = Slice(w(9, 4), {0}, n); y = Add(h, p)"),
    "the length as data": (X, f"{LENGTH}; f = Cast<to=1>(n); y = Div(h, f)"),
    "a value for each row": (f"{X}, float[N,1,4] z", "y = Add(h, z)"),
    "a value for each call": (f"{X}, float z", "y = Mul(h, z)"),
    "a weight for each head": ("float[N,2,S,4] x", "y = Mul(h, w(2, 1, 1))"),
    "picking positions": (X, "i = ArgMax<axis=1>(h); y = GatherElements<axis=1>(h, i)"),
    "attention": (X, "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(h, h, h)", 23),
    "attention to another length": (
        f"{X}, float[N,T,4] z",
        "k = MatMul(z, w(4, 4)); y = com.microsoft.MultiHeadAttention<num_heads=2>(h, k, k)",
    ),
    "rotation from an offset": (X, "y = com.microsoft.RotaryEmbedding(h, {0}, w(9, 2), w(9, 2))"),
    "an old opset": (X, "y = ReduceMean<axes=[1]>(h)", 9),
}

FUSED_ATTENTION = {
    "no mask": (X, f"{ATTENTION}>(x, w(4, 12), w(12))"),
    "mask": (MASKED, f"{ATTENTION}>(x, w(4, 12), w(12), mask)"),
    "causal": (MASKED, f"{ATTENTION}, unidirectional=1>(x, w(4, 12), w(12), mask)"),
    "scale": (MASKED, f"{ATTENTION}, scale=0.1, mask_filter_value=-1.0>(x, w(4, 12), w(12), mask)"),
    "lengths as a mask": (f"{X}, int32[N] mask", f"{ATTENTION}>(x, w(4, 12), w(12), mask)"),
    "a mask for each query": (f"{X}, int32[N,S,S] mask", f"{ATTENTION}>(x, w(4, 12), w(12), mask)"),
    "wider values": (X, f"{ATTENTION}, qkv_hidden_sizes=[4,4,8]>(x, w(4, 16), w(16))"),
    "added scores": (f"{X}, float[N,2,S,S] z", f"{ATTENTION}>(x, w(4, 12), w(12), , , z)"),
}


def after_a_product(inputs, nodes, opset=21):
    return ha.read_model(model_of(inputs, f"{H}; {nodes}", opset))


def is_shared(model, name):
    return any(number % 2 for node, number in divide(model).rounds.items() if node.name == name)


def calls_for(model, sizes=((1, 3, 2), (2, 5, 1), (1, 1, 4), (3, 2, 2), (1, 4, 4), (2, 3, 2))):
    """`sizes` has each call's rows and its two lengths. Integers are 0 or 1."""
    rng = np.random.default_rng(0)

    def draw(value, rows, length, other):
        shape = [{"N": rows, "batch": rows, "S": length, "T": other}.get(dim, dim) for dim in value.shape]
        return np.asarray(
            rng.normal(size=shape) if value.dtype.kind == "f" else rng.integers(0, 2, shape), value.dtype
        )

    return [[draw(value, *each) for value in model.inputs] for each in sizes]


@pytest.mark.parametrize("name", POSITION_WISE)
def test_a_node_that_treats_each_position_alone_runs_once_for_all_calls(name):
    model = after_a_product(*POSITION_WISE[name])
    assert is_shared(model, "y")
    assert_one_run(model, calls_for(model))


@pytest.mark.parametrize("name", ALONG_THE_LENGTH)
def test_any_other_runs_call_by_call_inside_the_packed_run(name):
    inputs, nodes, *opset = ALONG_THE_LENGTH[name]
    model = after_a_product(inputs, nodes, *opset)
    assert is_shared(model, "h") and not is_shared(model, "y")
    with ha.compile_model(model, "ORT", **AT_ONCE) as compiled:
        calls = calls_for(model)
        assert packed_runs(compiled, calls) == [(0, len(calls))], str(compiled.plan)


@pytest.mark.parametrize("name", FUSED_ATTENTION)
def test_fused_attention_shares_its_product_with_weights(name):
    model = ha.read_model(model_of(*FUSED_ATTENTION[name]))
    assert divide(model).shares_products
    assert_one_run(model, calls_for(model))


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_neighbour_that_is_not_finite_changes_nothing(device, poison):
    model = after_a_product(X, f"{CHANNELS_FIRST}; a = MatMul(h, t); p = Softmax(a); y = MatMul(p, h)")
    calls = calls_for(model)
    calls[2][0].fill(poison)
    with ha.compile_model(model, device, **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls)


def test_a_call_that_broadcasts_one_length_against_another_is_not_packed_as_if_they_were_equal():
    model = after_a_product(f"{X}, float[N,T,4] z", "y = Add(h, z)")
    calls = calls_for(model, [(1, 2, 2), (1, 3, 3), (1, 1, 3), (1, 3, 1), (1, 2, 3), (1, 3, 2), (1, 0, 0)])
    with ha.compile_model(model, "ORT", **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls)


def test_outputs_may_be_inputs_sizes_constants_or_given_twice():
    x = ha.ops.parameter(["batch", "S", 4])
    h = ha.ops.mat_mul(x, np.eye(4, dtype=np.float32))
    model = ha.Model([h, h, x, ha.ops.constant(np.arange(3.0))])
    assert_one_run(model, calls_for(model))
