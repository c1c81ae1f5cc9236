"""The rules for the operators that ONNX Runtime's tools write. The cases are written as in `cases`."""

import asyncio

import numpy as np
import pytest

import hetero_async as ha
from tests.models import ort_outputs, parse
from tests.planning.batching.cases import LINEAR
from tests.planning.batching.harness import check_batches, plan_of, random_calls
from tests.planning.batching.test_rules import model_of
from tests.scheduling.parts import gather

X, FLAT, IDS = "float[N,3,4] x", "float[N,4] x", "int32[N,3] i"
SECOND = "t = Transpose<perm=[1,0,2]>(x)"
CODED = "q = QuantizeLinear(x, {{0.1}}); z = Cast<to=2>({{0}})"
SCALED = "{{0.1}}, z"
CODES = "m = Cast<to=2>(w(2, 1, 8))"
ATTENTION = "Attention<num_heads=2>(x, w(4, 12), w(12)"
HEADS = "MultiHeadAttention<num_heads=2>"
TABLES = "w(2, 4), w(9, 4), , w(4), w(4)"
ANGLES = "w(9, 2), w(9, 2)"
FIRST_ONLY = "int32[1,3] m"

INDEPENDENT = {
    "attention": (f"{X}, int32[N,3] m", f"y = @{ATTENTION}, m)"),
    "attention with one bias for all": (X, f"y = @{ATTENTION}, , , w(1, 2, 3, 3))"),
    "heads": (f"{X}, float[N,5,4] k, int32[N,5] m", f"y = @{HEADS}(x, k, k, , m)"),
    "heads with a cache": (f"{X}, float[N,2,5,2] p", f"y, a, b = @{HEADS}(x, x, x, , , , p, p)"),
    "embedding": (IDS, f"y, n = @EmbedLayerNormalization(i, , {TABLES}, i)"),
    "rotation": (f"{X}, int64[N,3] p", f"y = @RotaryEmbedding(x, p, {ANGLES})"),
    "rotation from one offset": (X, f"y = @RotaryEmbedding(x, {{1}}, {ANGLES})"),
    "fused product": (X, "y = @FusedMatMul<transB=1>(x, x)"),
    "fused gemm": (FLAT, 'y = @FusedGemm<activation="Relu">(x, w(4, 2))'),
    "quantised sum": (FLAT, f"{CODED}; y = @QLinearAdd(q, {{{{0.1}}}}, z, q, {{{{0.1}}}}, z, {{{{0.2}}}}, z)"),
    "quantised pool": (X, f"{CODED}; y = @QLinearGlobalAveragePool(q, {SCALED}, {SCALED})"),
    "quantised concat": (X, f"{CODED}; y = @QLinearConcat<axis=1>({SCALED}, q, {SCALED}, q, {SCALED})"),
    "quantise": (
        FLAT,
        f"{CODED}; r = @QuantizeLinear(x, {{{{0.1}}}}, z); y = @DequantizeLinear(r, {{{{0.1}}}}, z)",
    ),
}

MIXING = {
    "attention along the rows": (X, f"{SECOND}; bad = @Attention<num_heads=2>(t, w(4, 12), w(12))"),
    "attention with a cache": (f"{X}, float[2,N,2,5,2] p", f"bad, c = @{ATTENTION}, , p)"),
    "attention with one mask for all": (f"{X}, {FIRST_ONLY}", f"bad = @{ATTENTION}, m)"),
    "attention with ends and starts": (f"{X}, int32[N,2] e", f"m = Reshape(e, {{-1}}); bad = @{ATTENTION}, m)"),
    "heads along the rows": (X, f"{SECOND}; bad = @{HEADS}(t, t, t)"),
    "heads with keys along the rows": (X, f"{SECOND}; bad = @{HEADS}(w(3, 2, 4), t, t)"),
    "heads with one mask for all": (f"{X}, {FIRST_ONLY}", f"bad = @{HEADS}(x, x, x, , m)"),
    "heads with a bias for each row": (X, f"b = Reshape(x, {{-1}}); bad = @{HEADS}(x, x, x, b)"),
    "embedding along the rows": (IDS, f"t = Transpose(i); bad, n = @EmbedLayerNormalization(t, , {TABLES})"),
    "rotation along the rows": (X, f"{SECOND}; bad = @RotaryEmbedding(t, {{0}}, {ANGLES})"),
    "rotation from an offset for each row": (f"{X}, int64[N] p", f"bad = @RotaryEmbedding(x, p, {ANGLES})"),
    "quantised concat of rows": (X, f"{CODED}; bad = @QLinearConcat<axis=0>({SCALED}, q, {SCALED}, q, {SCALED})"),
    "fused product over the rows": (FLAT, "bad = @FusedMatMul<transA=1>(x, x)"),
    "fused gemm of pairs of rows": (FLAT, 'bad = @FusedGemm<activation="Relu", transB=1>(x, x)'),
    "quantised gemm over the rows": (
        FLAT,
        f"{CODED}; m = Cast<to=2>(w(2, 2)); bad = @QGemm<transA=1>(q, {{{{0.1}}}}, z, m, {{{{0.1}}}}, z)",
    ),
    "quantised sum of pairs of rows": (
        "float[N,1] x",
        f"{CODED}; t = Transpose(q); bad = @QLinearAdd(q, {{{{0.1}}}}, z, t, {{{{0.1}}}}, z, {{{{0.2}}}}, z)",
    ),
    "a scale from the rows": (FLAT, f"{CODED}; bad = @QLinearSigmoid(q, x, z, {{{{0.1}}}}, z)"),
    "a scale for each row": (FLAT, f"{CODED}; bad = @DequantizeLinear<axis=0>(q, w(2))"),
    "a bias along the rows": (FLAT, "t = Transpose(x); bad = @FastGelu(t, w(2))"),
    "four bits over the rows": (
        FLAT,
        f"{CODES}; t = Transpose(x); bad = @MatMulBnb4<K=2, N=8, block_size=16, quant_type=1>(t, m, w(1))",
    ),
    "a table made of rows": ("uint8[N,16] x", "bad = @GatherBlockQuantized<block_size=16>(x, {0}, w(2, 2))"),
    "one scale for the whole batch": (FLAT, "m = Cast<to=2>(w(4, 2)); bad = @DynamicQuantizeMatMul(x, m, {{0.1}})"),
}


def planned(inputs, nodes):
    return plan_of(model_of(inputs, nodes.replace("@", "com.microsoft.")))


@pytest.mark.parametrize("name", INDEPENDENT)
def test_rows_that_stay_apart_are_batched_and_give_the_same(name):
    plan = planned(*INDEPENDENT[name])
    assert plan.legs[0].refusal == ""
    assert check_batches(plan, random_calls(plan)) == 1


@pytest.mark.parametrize("name", MIXING)
def test_what_mixes_rows_is_refused_by_name(name):
    (leg,) = planned(*MIXING[name]).legs
    assert leg.batching is None
    assert leg.refusal.startswith("'bad' (")


def test_a_classifier_is_batched_up_to_the_node_that_makes_its_maps():
    model = parse(f"""g (float[N,4] x) => (int64[N] label, seq(map(int64, float)) maps) {{
        label, scores = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints=[0,1]>(x)
        maps = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(scores)
    }}""")
    calls = [np.random.default_rng(rows).random((rows, 4), np.float32) for rows in (1, 3, 2)]
    with ha.compile_model(model, "ORT", max_batch_size=8, executor="immediate") as compiled:
        results = asyncio.run(gather(compiled.infer, calls))
        assert [stage.batch_sizes for stage in compiled.statistics().stages] == [{3: 1}, {1: 3}]
    for result, x in zip(results, calls, strict=True):
        labels, maps = ort_outputs(model, {"x": x})
        assert result["label"].tolist() == labels.tolist()
        assert result["maps"] == [pytest.approx(each, abs=1e-5) for each in maps]
