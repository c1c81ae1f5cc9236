"""The element type `bytes`, from a model's inputs to its outputs."""

import asyncio
import io
import pickle

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.graph.types import BYTES, STRING, parse_type

AWKWARD = [b"\xff\xd8\x00\x00", b"", b"\x00", b"text"]


def objects(items):
    return np.array(items, object)


def lengths(files):
    assert files.dtype == object and all(type(each) is bytes for each in files.flat)
    return np.float32([len(each) for each in files])


def echo(shape="n"):
    x = ops.parameter(shape, "bytes", name="x")
    return ha.Model(ops.identity(x))


def pipeline():
    """Bytes pass through moving nodes and a function, and numbers go on to a runtime."""
    x = ops.parameter("n", bytes, name="x")
    joined = ops.concat([x, ops.constant([b"\xfe\x00"], "bytes"), ops.constant([], "bytes")], axis=0)
    sizes = ops.custom("test::Lengths", [joined], "float32[m]")
    return ha.Model([joined, ops.neg(sizes)])


def core_with(function=lengths):
    core = ha.Core()
    core.register_op("test::Lengths", function)
    return core


def infer(compiled, inputs):
    return compiled.create_infer_request().infer_sync(inputs)


@pytest.mark.parametrize("declared", ["bytes", bytes, np.bytes_, "S4"])
def test_bytes_are_not_strings(declared):
    raw, text = parse_type((declared, ["n"])), parse_type("string[n]")
    assert str(raw) == "bytes[n]" and raw != text and len({raw, text, raw.dtype, text.dtype}) == 4
    assert pickle.loads(pickle.dumps(raw)) == raw and BYTES != STRING


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        ("n", AWKWARD, AWKWARD),
        ("n", objects(AWKWARD), AWKWARD),
        ("n", np.array(AWKWARD, BYTES), AWKWARD),
        ("n", [bytearray(b"a\0"), memoryview(b"b\0")], [b"a\0", b"b\0"]),
        ("n", [memoryview(b"abcd")[::2]], [b"ac"]),
        ("n", np.array([b"\xff\0a", b"b"]), [b"\xff\0a", b"b"]),
        ("n", b"\xff\0", [b"\xff\0"]),
        ("n", [], []),
        ("1,1", bytearray(b"\0"), [[b"\0"]]),
        ("", b"\xff\0", b"\xff\0"),
        ("n,2", [AWKWARD[:2], AWKWARD[2:]], [AWKWARD[:2], AWKWARD[2:]]),
    ],
)
def test_every_form_arrives_whole(shape, given, expected):
    with ha.compile_model(echo(shape)) as compiled:
        result = infer(compiled, {"x": given})[0]
        assert result.dtype == object and result.tolist() == expected
        assert all(type(each) is bytes for each in result.flat)
        if len(given):
            assert infer(compiled, given)[0].tolist() == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("cat.jpg", "given str; encode a text, or read a file"),
        ([b"a", None], "given NoneType"),
        (np.uint8([1, 2]), "given an array of uint8"),
        ([[b"a"], [b"b", b"c"]], "unequal lengths"),
        ([[b"a"]], r"given bytes\[1,1\]"),
    ],
)
def test_what_is_not_bytes_is_refused(given, message):
    with ha.compile_model(echo()) as compiled, pytest.raises(ha.InputError, match=message):
        infer(compiled, {"x": given})


@pytest.mark.parametrize("dtype", ["string", None])
def test_strings_keep_trailing_zeros_and_point_to_bytes(dtype):
    with ha.compile_model(ha.Model(ops.identity(ops.parameter(dtype and "n", dtype))), "NUMPY") as compiled:
        assert infer(compiled, ["a\0", "b"])[0].tolist() == ["a\0", "b"]
        assert infer(compiled, [b"a\0", b"b"])[0].tolist() == ["a\0", "b"]
        with pytest.raises(ha.InputError, match='need the element type "bytes"'):
            infer(compiled, AWKWARD)


GRID = objects(AWKWARD).reshape(2, 2)
MOVES = {
    "gather": (lambda x: ops.gather(x, [1, 0], axis=1), GRID[:, ::-1]),
    "gather_elements": (lambda x: ops.gather_elements(x, [[1, 0]]), [[GRID[1, 0], GRID[0, 1]]]),
    "gather_nd": (lambda x: ops.gather_nd(x, [[0, 0]]), AWKWARD[:1]),
    "scatter_nd": (lambda x: ops.scatter_nd(x, [[0, 1]], [b"\x80\0"]), [[GRID[0, 0], b"\x80\0"], GRID[1]]),
    "scatter_elements": (lambda x: ops.scatter_elements(x, [[1]], [[b"\0\0"]]), [GRID[0], [b"\0\0", b"text"]]),
    "concat": (lambda x: ops.concat([x, x], axis=0), [*GRID, *GRID]),
    "reshape": (lambda x: ops.reshape(x, [-1]), AWKWARD),
    "flatten": (lambda x: ops.flatten(x, axis=0), [AWKWARD]),
    "squeeze": (lambda x: ops.squeeze(ops.unsqueeze(x, [0]), [0]), GRID),
    "transpose": (ops.transpose, GRID.T),
    "slice": (lambda x: ops.slice(x, [0], [1]), GRID[:1]),
    "split": (lambda x: ops.split(x, [1, 1])[0], GRID[:1]),
    "tile": (lambda x: ops.tile(x, [1, 2]), np.tile(GRID, 2)),
    "expand": (lambda x: ops.expand(x, [1, 2, 2]), [GRID]),
    "compress": (lambda x: ops.compress(x, [True, False], axis=0), GRID[:1]),
    "equal": (lambda x: ops.equal(x, b"\0"), [[False, False], [True, False]]),
    "where": (lambda x: ops.where(ops.equal(x, b""), b"\xff\0", x), [[GRID[0, 0], b"\xff\0"], GRID[1]]),
    "shape": (lambda x: ops.shape(x) * ops.size(x), [8, 8]),
    "sequence": (lambda x: ops.concat_from_sequence(ops.sequence_construct(x, x), axis=0), [*GRID, *GRID]),
    "optional": (lambda x: ops.optional_get_element(ops.optional(x)), GRID),
    "nothing": (lambda x: x, GRID),
    "constant": (lambda x: ops.transpose(ops.constant(GRID, "bytes")), GRID.T),
}


@pytest.mark.parametrize("name", MOVES)
def test_nodes_move_bytes_exactly_and_never_on_a_runtime(name):
    move, expected = MOVES[name]
    x = ops.parameter("n,2", "bytes")
    with ha.compile_model(ha.Model(move(x), [x]), "HETERO:OPENVINO,ORT,NUMPY") as compiled:
        assert infer(compiled, GRID)[0].tolist() == objects(expected).tolist()


def test_other_nodes_refuse_bytes():
    x, text = ops.parameter("n", "bytes"), ops.parameter("n", "string")
    for make in (ops.string_concat, ops.add):
        with pytest.raises(ha.ModelError, match="only be moved and compared"):
            make(x, x)
    with pytest.raises(ha.ModelError, match="only be moved and compared"):
        ops.cast(x, "string")
    with pytest.raises(ha.ModelError, match="do not mix"):
        ops.concat([x, text], axis=0)
    with pytest.raises(ha.ModelError, match="no element type for bytes"):
        ops.cast(text, "bytes")
    with pytest.raises(ha.PlacementError, match="ORT: it cannot hold bytes"):
        ha.compile_model(echo(), "ORT")


def test_what_a_function_returns_is_checked():
    x = ops.parameter("n", "bytes")
    model = ha.Model(ops.python(lambda x: [each.decode() for each in x], [x], "bytes[n]"))
    with ha.compile_model(model) as compiled, pytest.raises(ha.StageError, match=r"as bytes\[n\], but is str"):
        infer(compiled, [b"a"])


def test_rowwise_calls_share_a_run_and_are_counted_by_their_contents():
    rows = []

    def reverse(files):
        rows.append(len(files))
        return [bytearray(each[::-1]) for each in files]

    async def main():
        return await asyncio.gather(*map(compiled.infer, AWKWARD))

    x = ops.parameter("batch", "bytes")
    model = ha.Model(ops.python(reverse, [x], "bytes[batch]", rowwise=True))
    with ha.compile_model(model, max_batch_size=4, max_batch_delay=5) as compiled:
        assert [each[0].tolist() for each in asyncio.run(main())] == [[each[::-1]] for each in AWKWARD]
        assert max(rows) > 1
        assert compiled.statistics().stages[0].bytes_in == np.mean(list(map(len, AWKWARD)))


def test_a_buffer_may_be_reused_once_the_call_has_started():
    async def main():
        request, buffer = compiled.create_infer_request(), bytearray(b"ab\0")
        request.start_async([buffer])
        buffer[:] = b"xy"
        await request.wait()
        return [request.results[0].tolist(), *[each[0].tolist() async for each in compiled.map(AWKWARD)]]

    with ha.compile_model(echo()) as compiled:
        assert asyncio.run(main()) == [[b"ab\0"], *([each] for each in AWKWARD)]


@pytest.mark.parametrize("initial", [None, []])
def test_state_holds_bytes(initial):
    x = ops.parameter("n", "bytes")
    seen = ops.concat([ops.read_value(initial, variable := ha.Variable("seen", "bytes[?]")), x], axis=0)
    with ha.compile_model(ha.Model(seen, [x], sinks=[ops.assign(seen, variable)])) as first:
        first.export_model(blob := io.BytesIO())
    with ha.import_model(blob.getvalue()) as compiled:
        request = compiled.create_infer_request()
        request.infer_sync(AWKWARD[:2])
        assert request.infer_sync(AWKWARD[2:])[0].tolist() == AWKWARD
        request.query_state()[0].state = [b"\x80\0"]
        assert request.infer_sync(b"")[0].tolist() == [b"\x80\0", b""]


def check_pipeline(compiled):
    assert [str(port.type).partition("[")[0] for port in compiled.outputs] == ["bytes", "float32"]
    joined, sizes = infer(compiled, AWKWARD).values()
    assert (joined.tolist(), sizes.tolist()) == ([*AWKWARD, b"\xfe\0"], [-4, 0, -1, -4, -2])


def test_exports_and_the_cache_keep_bytes(tmp_path):
    core = core_with()
    with core.compile_model(pipeline()) as compiled:
        compiled.export_model(tmp_path / "model.blob")
    with core.import_model(tmp_path / "model.blob") as compiled:
        check_pipeline(compiled)
    for dtype in ("string", "bytes", "string", "bytes"):
        x = ops.parameter("n", dtype, name="x")
        with ha.compile_model(ha.Model(ops.identity(x, name="y")), cache_dir=tmp_path / "cache") as compiled:
            assert infer(compiled, [b"a"])[0].tolist() == ["a" if dtype == "string" else b"a"]


@pytest.mark.slow
def test_measured_placement_takes_bytes_as_examples():
    with core_with().compile_model(pipeline(), placement="measured", example_inputs={"x": AWKWARD}) as compiled:
        check_pipeline(compiled)


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_formats_without_the_type_refuse_it(name, tmp_path):
    constant = ops.constant(b"\xff", "bytes")
    for model in (echo(), ha.Model(ops.equal(constant, constant), [])):
        with pytest.raises(ha.ModelError, match="no element type for bytes"):
            ha.save_model(model, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_bytes_are_not_invented_but_the_other_stages_are_warmed():
    called = []
    with core_with(called.append).compile_model(pipeline()) as compiled:
        with pytest.raises(ha.InputError, match=r"no value can be invented for input x: bytes\[n\]: give one"):
            ha.random_inputs(compiled)
        asyncio.run(compiled.warm_up())
        assert not called and compiled.statistics().stages[-1].runs
    with ha.compile_model(echo()) as compiled:
        asyncio.run(compiled.warm_up())
