import ml_dtypes
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.models import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def echo(*types, device="ORT"):
    parameters = [ops.parameter(shape, dtype, name=name) for name, (shape, dtype) in zip("ab", types, strict=False)]
    return ha.compile_model(ha.Model([ops.identity(each) for each in parameters]), device)


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
def test_every_way_to_hold_the_same_numbers_gives_the_same_answer(device):
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    arrays = [X.astype(np.float64), X.astype(">f4"), np.asfortranarray(X), X[::-1].copy()[::-1], frozen, unaligned]
    with echo((["n", 3], "f32"), device=device) as compiled:
        forms = [X, [X], (X,), {"a": X}, {0: X}, {compiled.inputs[0]: X}, X.tolist(), [X.tolist()], list(X)]
        for given in [*forms, *arrays, X.astype(int).tolist(), X.astype(ml_dtypes.bfloat16)] * 2:
            np.testing.assert_array_equal(compiled.infer_sync(given)[0], X, strict=True)
        assert compiled.infer_sync([[1, 2, 3]])[0].shape == compiled.infer_sync([X[0]])[0].shape == (1, 3)


def test_scalars_integers_and_strings_are_converted():
    with echo(([], "i32"), ([2], "string")) as compiled:
        for number, text in [
            (7, ["é", ""]),
            (np.uint64(7), np.array(["é".encode(), b""])),
            ([7][0], np.array(["é", ""])),
        ]:
            outputs = compiled.infer_sync([number, text])
            assert (outputs[0].dtype, outputs[0].item(), outputs[1].tolist()) == (np.int32, 7, ["é", ""])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": X}, r"missing input 'b' \(int32\[2..4\]\)"),
        ({"a": X, "bb": [1, 2]}, "unknown input 'bb'.*did you mean 'b'"),
        ({"a": X, 0: X}, "twice"),
        ([X, [1, 2], 3], "expected 2 inputs.*given 3"),
        (X, "missing input 'b'"),
        ([X.T, [1, 2]], r"expected float32\[n,3\], given float32\[3,2\]"),
        ([X, [1]], r"expected int32\[2..4\], given int64\[1\]"),
        ([X, [1, 2**40]], "1099511627776, which does not fit"),
        ([X, [1, 2**70]], "input 'b'"),
        ([X, [1.5, 2]], "given float64"),
        ([X.astype(float) * 1e300, [1, 2]], "does not fit"),
        ([X.astype(complex), [1, 2]], "given complex128"),
        ([[["1", "2", "3"]], [1, 2]], "given string"),
        ([[[1, 2, 3], [4]], [1, 2]], "input 'a'"),
        ([None, [1, 2]], "given NoneType"),
    ],
)
def test_a_bad_input_shows_what_was_expected_and_given(inputs, message):
    with echo((["n", 3], "f32"), ([(2, 4)], "i32"), device="NUMPY") as compiled:
        compiled.infer_sync([X, [1, 2]])
        with pytest.raises(ha.InputError, match=message):
            compiled.infer_sync(inputs)


@pytest.mark.parametrize("dtype", ["S2", object, ">U2"])
def test_text_that_fills_its_elements_or_is_held_as_bytes_arrives_whole(dtype):
    with echo(([2], "string")) as compiled:
        assert compiled.infer_sync(np.array([b"ab", b"cd"], dtype))[0].tolist() == ["ab", "cd"]


def test_openvino_neither_reuses_an_omitted_input_nor_truncates_a_fraction():
    with echo(([1], "f32"), ([1], "i32"), device="OPENVINO") as compiled:
        request = compiled.create_infer_request()
        assert request.infer_sync({"a": [1], "b": [2]})[1] == 2
        with pytest.raises(ha.InputError, match="missing input 'b'"):
            request.infer_sync({"a": [1]})
        with pytest.raises(ha.InputError, match="given float32"):
            request.infer_sync({"a": [1], "b": np.float32([1.7])})


def test_a_sequence_is_a_list():
    model = parse("g (seq(float[n]) s) => (seq(float[n]) t) { t = Identity(s) }")
    with ha.compile_model(model) as compiled:
        for given in ([X[0], X[1]], [[X[0], X[1]]], {"s": X.tolist()}):
            assert [item.tolist() for item in compiled.infer_sync(given)["t"]] == X.tolist()


@pytest.mark.parametrize("devices", ["ORT", "OPENVINO", "NUMPY", "ORT,NUMPY"])
def test_unused_inputs_and_outputs_that_compute_nothing_keep_their_names_order_and_own_memory(devices):
    text = """g (float[3] x, float[1] unused) => (float[3] x, float[3] c, float[3] r, float[3] again, float[3] n) {
        r = Relu(x) again = Identity(r) n = Neg(r) }"""
    model, x = ha.read_model(parse(text, c=X[1])), np.array([-1, 0, 2], np.float32)
    model.output("n").node.source.node.affinity = devices.split(",")[-1]
    model.add_results(ha.Result(model.output("r").node.source, "repeat"))
    with ha.compile_model(model, devices) as compiled:
        for _ in range(2):
            outputs = compiled.infer_sync([x, [0]])
            assert list(outputs) == ["x", "c", "r", "again", "n", "repeat"]
            relu = [0, 0, 2]
            assert [each.tolist() for each in outputs.values()] == [
                [-1, 0, 2],
                [3, 4, 5],
                relu,
                relu,
                [0, 0, -2],
                relu,
            ]
            for index, each in enumerate(arrays := [x, *outputs.values()]):
                assert not any(np.shares_memory(each, other) for other in arrays[:index])
            for each in outputs.values():
                each.fill(9)


async def test_a_model_that_computes_nothing_has_no_stage():
    x = ops.parameter([2], name="x")
    async with ha.compile_model(ha.Model(x)) as compiled:
        assert compiled.stages == ()
        assert (await compiled.infer([1, 2]))["x"].tolist() == [1, 2]
        assert [each[0].tolist() async for each in compiled.map([[3, 4]])] == [[3, 4]]


def test_outputs_are_a_mapping_by_name_index_and_port():
    with ha.compile_model(
        parse("g (float[1] x) => (float[1] z, float[1] y) { y = Neg(x) z = Abs(x) }")
    ) as compiled:
        outputs = compiled.infer_sync([2])
        assert dict(outputs) == {"z": 2, "y": -2}
        assert outputs[1] is outputs[-1] is outputs["y"] is outputs[compiled.output("y")]
        assert "w" not in outputs
        with pytest.raises(KeyError, match="only"):
            outputs["w"]


async def test_sizes_of_one_name_may_differ_as_far_as_the_operators_allow():
    model = ha.Model(ops.parameter(["n"], name="a") + ops.parameter(["n"], name="b"))
    with ha.compile_model(model) as compiled:
        assert compiled.infer_sync([[1], [1, 2]])[0].tolist() == [2, 3]
        for infer in (compiled.infer, compiled.create_infer_request().infer):
            with pytest.raises(ha.InputError, match=r"sizes 2 and 3; given 'a' .*\[2\].* 'b' .*\[3\]"):
                await infer([[1, 2], [1, 2, 3]])


def test_two_outputs_of_one_name_are_both_kept():
    x = ops.parameter([1])
    outputs = ha.Model([ops.neg(x, name="y"), ops.abs(x, name="y")]).evaluate([2])
    assert [each.item() for each in outputs.values()] == [-2, 2]
