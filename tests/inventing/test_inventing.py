import logging

import numpy as np
import pytest

import hetero_async as ha
from tests.decoders import tiny as tiny_decoder
from tests.models import minilm, ort_outputs, parse

TABLE = np.ones((50, 4), np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def invented(text, **initializers):
    """They are tried on plain ONNX Runtime, and must be the same from a model and from a compiled one."""
    proto = parse(text, **initializers)
    inputs = ha.random_inputs(ha.read_model(proto))
    ort_outputs(proto, inputs)
    with ha.compile_model(proto, "NUMPY") as compiled:
        np.testing.assert_equal(ha.random_inputs(compiled), inputs)
    return inputs


@pytest.mark.parametrize(
    ("text", "initializers", "shapes"),
    [
        ("g (float[a,b,c,d] x) => (y) { y = Conv(x, w) }", {"w": ones(2, 3, 7, 7)}, [(1, 3, 224, 224)]),
        ("g (float[a,b,c,d] x) => (y) { y = Conv(x, w) }", {"w": ones(2, 1, 3, 3)}, [(1, 1, 224, 224)]),
        ("g (uint8[a,b,c,3] x) => (y) { y = Cast<to=1>(x) }", {}, [(1, 224, 224, 3)]),
        (
            "g (float[n,3,h,w] x) => (y) { c = Conv<strides=[6,6]>(x, k) f = Flatten<axis=2>(c) y = Add(f, p) }",
            {"k": ones(1, 3, 6, 6), "p": ones(49)},
            [(1, 3, 42, 42)],
        ),
        (
            "g (float[n,a,b] x) => (y) { c = Conv<strides=[2], pads=[1,1]>(x, k) y = Add(c, p) }",
            {"k": ones(1, 80, 3), "p": ones(1500)},
            [(1, 80, 3000)],
        ),
        ("g (float[n,k] x) => (y) { y = MatMul(x, w) }", {"w": ones(25088, 1)}, [(1, 25088)]),
        ("g (float[n,k] x) => (y) { y = Add(x, w) }", {"w": ones(5)}, [(1, 5)]),
        ("g (float[n,k] audio) => (y) { y = Neg(audio) }", {}, [(1, 16000)]),
        (
            "g (float[n,k] a, float[n,k] b) => (y, z) { y = MatMul(a, v) z = MatMul(b, w) }",
            {"v": ones(3, 1), "w": ones(7, 1)},
            [(1, 3), (1, 7)],
        ),
        (
            """g (float[n,2,past,4] past_key, float[n,2,new,4] key, float[n,1,total,1] mask) => (y) {
               all = Concat<axis=2>(past_key, key) y = Mul(all, mask) }""",
            {},
            [(1, 2, 0, 4), (1, 2, 224, 4), (1, 1, 224, 1)],
        ),
        (
            """g (float[n,k] x, int64 trips) => (y) { y = Loop(trips, t, x) <body =
               b (int64 i, bool c, float[?,?] v) => (bool d, float[?,?] u) { d = Identity(c) u = Add(v, w) }> }""",
            {"t": np.array(True), "w": ones(4)},
            [(1, 4), ()],
        ),
        ("g (float[n,4] x, int64[2,k] at) => (y) { y = GatherND(x, at) }", {}, [(1, 4), (2, 1)]),
        (
            "g (float[n] x, int64[2] at) => (y) { next = Add(at, one) y = Gather(x, next) }",
            {"one": np.int64(1)},
            [(2,), (2,)],
        ),
        ("g (float[n,past,4] cache) => (y) { y = Gather<axis=1>(cache, i) }", {"i": 0}, [(1, 1, 4)]),
    ],
)
def test_sizes_are_usual_ones_that_the_nodes_accept(text, initializers, shapes):
    assert [array.shape for array in invented(text, **initializers).values()] == shapes


def test_ids_come_from_all_over_their_table_and_masks_are_ones():
    text = """g (int64[n,t] words, int64[n,t] attention_mask, int64[n,t] kinds, int64[n] lengths) => (y, z, m, k) {
        y = Gather(table, words) z = Gather(two, kinds) m = Identity(attention_mask) k = Identity(lengths) }"""
    inputs = invented(text, table=TABLE, two=TABLE[:2])
    assert inputs["words"].shape == (1, 16) and 25 < inputs["words"].max() < 50
    assert inputs["kinds"].max() == 1 and inputs["attention_mask"].all() and inputs["lengths"].tolist() == [16]


def test_a_sentence_is_no_longer_than_the_table_of_positions():
    text = """g (int64[n,t] ids) => (y) { length = Shape<start=1>(ids) end = Squeeze(length)
        positions = Range(zero, end, one) y = Gather(table, positions) }"""
    assert 1 < invented(text, table=TABLE[:8], zero=0, one=1)["ids"].shape[1] <= 8


def test_a_mask_that_is_added_hides_nothing():
    inputs = invented("g (float[n,t] x, float[n,t] mask) => (y) { s = Add(x, mask) y = Softmax(s) }")
    assert inputs["x"].any() and not inputs["mask"].any()


def test_numbers_that_decide_sizes_fit_the_data():
    inputs = invented("g (float[2,3] x, int64[1] shape) => (y) { y = Reshape(x, shape) }")
    assert inputs["shape"].tolist() == [6]


def test_needs_are_followed_across_stages():
    proto = parse("g (float[n,k] x) => (y) { a = Neg(x) y = MatMul(a, w) }", w=ones(37, 1))
    with ha.compile_model(proto, "NUMPY", cuts=["a"]) as compiled:
        assert ha.random_inputs(compiled)["x"].shape == (1, 37)


def test_ports_alone_get_usual_sizes_and_like_overrules_them():
    with ha.compile_model(parse("g (float[n,3,height,width] x) => (y) { y = Neg(x) }"), "NUMPY") as compiled:
        assert ha.random_inputs(compiled.inputs)["x"].shape == (1, 3, 224, 224)
        assert ha.random_inputs(compiled.inputs, like={"n": 2, "width": 5})["x"].shape == (2, 3, 224, 5)
        assert not np.array_equal(ha.random_inputs(compiled, 1)["x"], ha.random_inputs(compiled, 2)["x"])


def test_minilm_gets_a_sentence():
    inputs = ha.random_inputs(ha.read_model(minilm()))
    assert inputs["input_ids"].shape == (1, 16) and 20_000 < inputs["input_ids"].max() < 30_522
    assert inputs["attention_mask"].all() and not inputs["token_type_ids"].any()


@pytest.mark.parametrize("form", ["optimum", "builder"])
def test_a_decoder_gets_a_prompt_and_an_empty_cache(form):
    path = tiny_decoder(form=form) / "model.onnx"
    inputs = ha.random_inputs(ha.read_model(path))
    assert inputs["input_ids"].shape == inputs["attention_mask"].shape == (1, 16)
    assert not any(array.size for name, array in inputs.items() if "past" in name)
    assert np.isfinite(ort_outputs(path, inputs)[0]).all()


@pytest.mark.asyncio
async def test_an_error_says_that_the_inputs_were_invented(caplog):
    proto = parse("g (float[n,k] x) => (y, z) { y = MatMul(x, v) z = MatMul(x, w) }", v=ones(3, 1), w=ones(4, 1))
    with ha.compile_model(proto, "NUMPY") as compiled, caplog.at_level(logging.INFO):
        with pytest.raises(ha.InputError, match=r"invented: x: float32\[1,\d\]. Give real ones with warm_up"):
            await compiled.warm_up()
        with pytest.raises(ha.InputError, match=r"invented: .* with inputs="):
            await ha.benchmark(compiled, iterations=1)
    assert "invented" in caplog.text


@pytest.mark.asyncio
async def test_a_benchmark_says_so_only_if_they_were():
    with ha.compile_model(parse("g (float[n,2] x) => (y) { y = Neg(x) }"), "NUMPY") as compiled:
        assert "invented: x: float32[1,2]" in repr(await ha.benchmark(compiled, iterations=2, warmup=0))
        assert "invented" not in repr(await ha.benchmark(compiled, ones(1, 2), iterations=2, warmup=0))


@pytest.mark.asyncio
async def test_warming_up_calls_no_function_of_the_users_unless_it_has_real_inputs():
    core, seen = ha.Core(), []
    x = ha.ops.parameter([-1, 2], np.float32, "x")
    recorded = ha.ops.python(lambda x: seen.append(x) or x, [ha.ops.relu(x)], "float32[?,2]")
    with core.compile_model(ha.Model([ha.ops.matmul(recorded, ones(2, 1))], [x]), "ORT") as compiled:
        await compiled.warm_up()
        assert not seen and [stage.runs > 0 for stage in compiled.statistics().stages] == [True, False, True]
        await compiled.warm_up(ones(1, 2))
    np.testing.assert_array_equal(seen, [ones(1, 2)])
