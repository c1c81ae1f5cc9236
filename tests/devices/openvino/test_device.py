import gc
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import ml_dtypes
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import hetero_async as ha
from hetero_async.device import Cancel, Settings
from hetero_async.errors import DeviceError, InputError
from hetero_async.formats.ir import read_ir
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.build.nodes import make
from hetero_async.graph.model import Model
from hetero_async.graph.node import Constant, is_computing
from hetero_async.planning.support import verdict_of
from hetero_devices.openvino import OpenVinoDevice
from hetero_devices.openvino.convert import convert
from tests.formats.ir.models import EXAMPLES, floats, iterator, loop, perceptron, run_lowered, saved
from tests.models import minilm, ort_outputs, parse

DEVICE = OpenVinoDevice()
LAYER = "g (float[N,W] x) => (y) { a = MatMul(x, w) y = Relu(a) }"


def onnx_model(text, **initializers):
    return read_onnx(parse(text, **initializers))


def refusals(model):
    verdict = verdict_of(DEVICE, model)
    return {node.name: why for node in model.get_ordered_ops() if is_computing(node) and (why := verdict(node))}


def caller(model, **settings):
    assert refusals(model) == {}
    run = DEVICE.compile(model, Settings(**settings)).runner()
    return lambda *inputs: run([np.asarray(each) for each in inputs], Cancel())


def gated(text, **initializers):
    """A caller through the public API. Without the self-check, what it gets right is the gate's doing."""
    compiled = ha.compile_model(parse(text, **initializers), "OPENVINO", verify=False)
    return lambda *inputs: compiled.infer_sync([np.asarray(each) for each in inputs])


@pytest.mark.parametrize("example", EXAMPLES)
def test_ir_runs_natively_and_agrees_with_its_lowering(example, tmp_path):
    source, inputs = example()
    model = read_ir(saved(source, tmp_path))
    assert all(node.is_onnx or DEVICE.reads_natively(node) for node in model.all_nodes())
    for ours, expected in zip(caller(model)(*inputs), run_lowered(model, inputs), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("op_type", ["Neg", "Softsign"])
def test_ir_and_onnx_nodes_share_a_stage_whether_or_not_ir_has_an_equivalent(op_type, tmp_path):
    source, inputs = perceptron()
    model = read_ir(saved(source, tmp_path))
    mixed = Model([make(op_type, model.results[0].source)], model.parameters)
    np.testing.assert_allclose(caller(mixed)(*inputs)[0], run_lowered(mixed, inputs)[0], rtol=1e-5)


def test_minilm_is_taken_whole_and_matches_onnx_runtime():
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 12))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    outputs = caller(read_onnx(minilm()))(*feed.values())
    np.testing.assert_allclose(outputs[0], ort_outputs(minilm(), feed)[0], atol=1e-4)


@pytest.mark.parametrize("dialect", ["onnx", "ir"])
def test_large_weights_are_passed_by_reference(dialect, tmp_path):
    x, weight = ops.parameter([1, 64], np.float32), floats(64, 64)
    source = ov.Model([ops.matmul(x, weight, False, False)], [x])
    model = onnx_model(LAYER, w=weight) if dialect == "onnx" else read_ir(saved(source, tmp_path))
    (ours,) = [node.array for node in model.get_ordered_ops() if isinstance(node, Constant)]
    converted = convert(model)
    (theirs,) = [node.data for node in converted.model.get_ops() if node.get_type_name() == "Constant"]
    assert np.shares_memory(ours, theirs)


def test_packed_weights_outlive_the_conversion(tmp_path):
    x, codes = ops.parameter([1, 256], np.float32), np.random.default_rng(0).integers(0, 16, (256, 256))
    weight = ops.convert(ops.constant(codes, ov.Type.u4), "f32")
    run = caller(read_ir(saved(ov.Model([ops.matmul(x, weight, False, True)], [x]), tmp_path)))
    gc.collect()
    np.testing.assert_allclose(run(floats(1, 256))[0], floats(1, 256) @ codes.T, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("width", [8, 1024], ids=["light", "heavy"])
@pytest.mark.parametrize("rows", ["N", "1"])
def test_concurrent_calls_get_their_own_answers(width, rows):
    model = onnx_model(LAYER.replace("N,W", f"{rows},{width}"), w=np.eye(width, dtype=np.float32))
    program, most = DEVICE.compile(model, Settings(streams=2)), 3 if rows == "N" else 1

    def work(seed):
        run = program.runner()
        inputs = [np.full((1 + call % most, width), seed * 100 + call, np.float32) for call in range(40)]
        outputs = [run([x], Cancel())[0] for x in inputs]
        return all(map(np.array_equal, inputs, outputs))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_inputs_are_never_written_and_outputs_share_nothing():
    run = caller(onnx_model("g (float[N] x) => (y, z, x) { y = Identity(x) z = Dropout(x) }"))
    given = [floats(size) + n for n, size in enumerate((4, 100_000, 100_000, 4, 4, 0))]
    given += [
        floats(200_000)[::-2],
        np.broadcast_to(np.float32(3), 50_000),
        np.frombuffer(floats(50_000).tobytes(), "f"),
    ]
    originals, results = [x.copy() for x in given], [run(x) for x in given]
    for x, original, outputs in zip(given, originals, results, strict=True):
        assert len(outputs) == 3
        for index, output in enumerate(outputs):
            np.testing.assert_array_equal(output, original)
            assert output.flags.writeable
            assert not any(np.shares_memory(output, other) for other in (x, *outputs[:index]))
        np.testing.assert_array_equal(x, original)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("restored", [False, True])
def test_a_failed_call_is_an_error_and_spoils_no_other(threads, restored):
    model, settings = onnx_model("g (float[N] a, float[M] b) => (y) { y = MatMul(a, b) }"), Settings(threads)
    program = DEVICE.compile(model, settings)
    program = DEVICE.restore(program.export(), model, settings) if restored else program
    runners = [program.runner(), program.runner()]
    for call, (n, m) in enumerate([(2, 3), (2, 2), (2, 3), (2, 2), (2, 3), (3, 2), (3, 3)]):
        if n == m:
            (y,) = runners[call % 2]([floats(n), floats(m)], Cancel())
            np.testing.assert_allclose(y, floats(n) @ floats(m), rtol=1e-5)
        else:
            with pytest.raises(RuntimeError):
                runners[call % 2]([floats(n), floats(m)], Cancel())


def test_a_cancelled_call_of_another_shape_spoils_no_other():
    body = " ".join(f"p{n} = MatMul(x{n}, w) x{n + 1} = Softmax(p{n})" for n in range(12))
    model = onnx_model(f"g (float[N,256] x0) => (x12) {{ {body} }}", w=floats(256, 256))
    run, cancel = DEVICE.compile(model, Settings()).runner(), Cancel()
    expected = run([floats(3, 256)], Cancel())
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(run, [floats(2000, 256)], cancel)
        wait([call], timeout=0.01)
        cancel.request()
    np.testing.assert_array_equal(run([floats(3, 256)], Cancel()), expected)


def test_bfloat16_keeps_its_label():
    x = np.array([1, -2.5], ml_dtypes.bfloat16)
    (y,) = caller(onnx_model("g (bfloat16[2] x) => (y) { y = Add(x, x) }"))(x)
    assert (y.dtype, y.tolist()) == (x.dtype, [2, -5])


def test_an_input_of_unknown_rank_is_compiled_for_each_rank():
    run = caller(onnx_model("g (float[] x) => (y) { y = Abs(x) }"))
    for x in (floats(3), floats(2, 2), floats()):
        np.testing.assert_array_equal(run(x)[0], abs(x))


def test_a_rank_that_follows_from_a_list_of_sizes_is_compiled_for_each_length():
    run = caller(onnx_model("g (float[] x, int64[N] sizes) => (y) { y = Reshape(x, sizes) }"))
    assert [run(floats(6), sizes)[0].shape for sizes in ([2, 3], [1, 6, 1], [3, 2])] == [(2, 3), (1, 6, 1), (3, 2)]


def test_an_integer_sum_along_a_middle_axis_can_be_computed_on():
    text = """g (bool[3,4,5] x) => (y, top) {
        c = Cast<to = 7>(x) n = ReduceSum(c, one) y = Sub(n, one) top = ReduceMax(c, one) }"""
    x = floats(3, 4, 5) > 0
    less, top = caller(onnx_model(text, one=[1]))(x)
    np.testing.assert_array_equal([less + 1, top], [x.sum(1, keepdims=True), x.max(1, keepdims=True)])


def test_equal_elements_stay_in_order_in_top_k():
    x = floats(5, 40).round()
    indices = caller(onnx_model("g (float[5,40] x) => (y, i) { y, i = TopK(x, k) }", k=[9]))(x)[1]
    np.testing.assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :9])


@pytest.mark.parametrize(
    ("signature", "body", "reason"),
    [
        ("string[2] x", "y = Identity(x)", "string"),
        ("float[2] x", "y = com.example.Blur(x)", "unknown operator"),
        ("float[N] x", "y, z = Split<axis = 1, num_outputs = 2>(x)", "unevenly"),
    ],
)
def test_what_cannot_be_exchanged_or_read_is_declined(signature, body, reason):
    model = onnx_model(f"g ({signature}) => (y) {{ {body} }}")
    assert reason in refusals(model)["y"]
    assert DEVICE.decline(model.results[0].source.node)


def test_indices_that_nothing_reads_need_not_be_exact():
    text = "g (float[N,64,112,112] x) => ({}) {{ y, i = MaxPool<kernel_shape = [2, 2]>(x) }}"
    assert "32 bits" in refusals(onnx_model(text.format("y, i")))["y"]
    x = floats(1, 64, 112, 112)
    np.testing.assert_array_equal(
        caller(onnx_model(text.format("y")))(x)[0], ort_outputs(parse(text.format("y")), {"x": x})[0]
    )


def test_arithmetic_on_shapes_masks_and_positions_is_taken():
    text = """g (float[B,T,4] x, int64[B,T] ids) => (y, positions) {
        shape = Shape(x) b = Gather(shape, zero) t = Gather(shape, one) rows = Mul(b, t) half = Div(rows, two)
        target = Concat<axis = 0>(half, rest) flat = Reshape(x, target) y = Slice(flat, one, end)
        padding = Equal(ids, one) real = Not(padding) mask = Cast<to = 7>(real)
        count = CumSum(mask, axis) kept = Mul(count, mask) positions = Add(kept, one) }"""
    proto = parse(text, zero=[0], one=[1], two=[2], rest=[-1], end=[2**63 - 1], axis=1)
    feed = {"x": floats(2, 3, 4), "ids": np.array([[5, 6, 1], [7, 1, 1]])}
    for ours, theirs in zip(caller(read_onnx(proto))(*feed.values()), ort_outputs(proto, feed), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def random_integer_graph(rng):
    names, lines = ["a", "b", "small", "large"], ["a = Clip(p, low, high) b = Cast<to = 7>(q)"]
    for name in ("c", "d", "y"):
        first, second = rng.choice([names[0], *names[4:]]), rng.choice(names)
        lines.append(
            rng.choice(
                [
                    *(f"{name} = {op}({first}, {second})" for op in ("Add", "Sub", "Mul", "Max", "Min")),
                    *(f"{name} = {op}({first}, small)" for op in ("Div", "Mod")),
                    *(
                        f"{name} = {op}({first})"
                        for op in ("Abs", "Neg", "Sign", "ReduceSum", "ReduceMax", "ArgMax")
                    ),
                    f"{name}_ = Less({first}, {second}) {name} = Where({name}_, {first}, {second})",
                    f"{name}_ = Cast<to = {rng.choice([2, 3, 5, 6])}>({first}) {name} = Cast<to = 7>({name}_)",
                ]
            )
        )
        names.append(name)
    limit = rng.choice([100, 2**15, 2**24 - 1, 2**29 + 1])
    text = f"g (int64[9] p, uint8[9] q) => (y) {{ {' '.join(lines)} }}"
    proto = parse(text, low=-limit, high=limit, small=rng.choice([3, -7, 41]), large=123456789)
    p = np.array([limit - 1, limit, -limit, 1 - limit, *(rng.randint(-limit, limit) for _ in range(5))])
    return proto, {"p": p, "q": np.arange(15, 256, 30, dtype=np.uint8)}


def test_integer_arithmetic_is_exact_or_declined():
    taken = 0
    for seed in range(150):
        proto, feed = random_integer_graph(random.Random(seed))
        if not refusals(model := read_onnx(proto)):
            taken += 1
            np.testing.assert_array_equal(caller(model)(*feed.values())[0], ort_outputs(proto, feed)[0], str(seed))
    assert 50 < taken < 150


@pytest.mark.parametrize("size", [2, 100])
def test_int64_inputs_keep_all_their_bits(size):
    run = gated("g (int64[N] x) => (y) { y = Unsqueeze(x, axes) }", axes=[0])
    for value in (2**31 - 1, -(2**31), 2**40 + 5, 2**31, -(2**31) - 1):
        assert run(np.resize([0, value], size))[0][0, :2].tolist() == [0, value]


def test_arithmetic_on_a_size_is_exact_past_32_bits():
    run = gated("g (float[N] x) => (y) { n = Shape(x) y = Mul(n, rate) }", rate=44100)
    assert [run(floats(size))[0].item() for size in (3, 100_000)] == [3 * 44100, 100_000 * 44100]


def test_a_slices_open_end_may_be_an_input():
    run = caller(onnx_model("g (float[4] x, int64[1] end) => (y) { y = Slice(x, start, end) }", start=[1]))
    np.testing.assert_array_equal(run(floats(4), [2**63 - 1])[0], floats(4)[1:])


def test_an_index_past_the_table_is_an_error_and_not_zeros():
    run = gated("g (int32[N] x) => (y) { i = Cast<to = 7>(x) y = Gather(table, i) }", table=floats(10))
    np.testing.assert_array_equal(run(np.int32([9, -10]))[0], floats(10)[[9, 0]])
    with pytest.raises(
        InputError, match=r"'y' \(Gather\) .* out of range.* to 10, and must lie from -10 to 9.*'x'"
    ):
        run(np.int32([1, 10]))


def test_an_empty_sequence_gives_no_garbage():
    text = "g (float[T,1,2] x) => (y, h) { y, h = LSTM<hidden_size = 1>(x, w, r) }"
    run = gated(text, w=floats(1, 4, 2), r=floats(1, 4, 1))
    assert run(floats(3, 1, 2))[1].all()
    outputs = run(floats(0, 1, 2))
    assert (outputs[0].shape, outputs[1].tolist()) == ((0, 1, 1, 1), [[[0]]])


def test_an_input_that_has_been_replaced_is_never_written_to():
    run = DEVICE.compile(onnx_model("g (float[N,4] x) => (y) { y = Cast<to = 1>(x) }"), Settings()).runner()
    tensors = []
    for call, rows in enumerate([3, 2, 5, 1, 4, 2]):
        assert run([np.full((rows, 4), call, np.float32)], Cancel())[0].tolist() == [[call] * 4] * rows
        tensors.append(run.__self__._request.get_input_tensor(0))
    assert [np.unique(tensor.data).tolist() for tensor in tensors] == [[call] for call in range(6)]
    assert not run.__self__._executable.passes_through()


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_a_cast_to_16_bits_and_back_rounds(code, dtype):
    x = np.float32([0, 2049, 2051, 65519, 65520, -(2**-25), *(floats(900) * 10.0 ** (np.arange(900) % 15 - 9))])
    (y,) = caller(onnx_model(f"g (float[N] x) => (y) {{ h = Cast<to = {code}>(x) y = Cast<to = 1>(h) }}"))(x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, x.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("reader", ["Relu(a)", "ReduceMax(a)", "Exp(a)"])
@pytest.mark.parametrize("source", ["Sqrt(x)", "Log(x)", "Div(x, x)", "Reciprocal(x)", "Exp(x)", "Pow(x, half)"])
def test_nan_and_infinity_that_the_model_makes_are_not_lost(source, reader):
    text, x = f"g (float[N] x) => (y) {{ a = {source} y = {reader} }}", np.float32([-1, 0, 2, 100])
    with ha.compile_model(parse(text, half=np.float32(0.5)), "NUMPY") as reference:
        np.testing.assert_allclose(gated(text, half=np.float32(0.5))(x)[0], reference.infer_sync(x)[0], rtol=1e-5)


def test_a_gather_within_a_batch_of_one_row_is_right(tmp_path):
    x, at = ops.parameter([1, 1, 2, 8], np.float32), ops.parameter([1], np.int32)
    source = ov.Model([ops.gather(x, ops.abs(at), 2, batch_dims=1)], [x, at])
    (y,) = caller(read_ir(saved(source, tmp_path)))(floats(1, 1, 2, 8), np.int32([1]))
    np.testing.assert_array_equal(y, floats(1, 1, 2, 8)[:, :, 1])


def test_products_of_bytes_do_not_saturate():
    text = """g (float[N,64] x) => (y) { codes = QuantizeLinear(x, one, zero) a = DequantizeLinear(codes, one, zero)
        b = DequantizeLinear(w, one) y = MatMul(a, b) }"""
    model = onnx_model(text, one=np.float32(1), zero=np.uint8(0), w=np.full((64, 8), 127, np.int8))
    assert (caller(model)(np.full((2, 64), 255, np.float32))[0] == 255 * 127 * 64).all()


ONNX_LOOP = """g (int64 count, float[1,2] x) => (y%s) { y%s = Loop(count, "", x)
    <body = b (int64 i, bool c, float[1,2] v)
    => (bool go, float[1,2] w%s) { go = Identity(c) w = Add(v, one) %s }> }"""


def loop_model(dialect, folder, joins=True):
    if dialect == "onnx":
        parts = (", z", ", z", ", float[2] s", "s = Squeeze(w)") if joins else ("",) * 4
        return onnx_model(ONNX_LOOP % parts, one=np.float32(1))
    return read_ir(saved(loop(counter=False)[0], folder))


@pytest.mark.parametrize("dialect", ["onnx", "ir"])
def test_a_loop_of_no_iterations_returns_nothing_stale(dialect, tmp_path):
    run = caller(loop_model(dialect, tmp_path))
    for start, count in enumerate([2, 0, 1, -1 if dialect == "onnx" else 0]):
        last, steps = run(count, np.full((1, 2), start, np.float32))
        assert last.tolist() == [[start + max(count, 0)] * 2]
        assert steps.tolist() == [[start + step + 1] * 2 for step in range(count)]


@pytest.mark.parametrize("dialect", ["onnx", "ir"])
def test_cancelling_ends_a_runaway_loop_and_no_other(dialect, tmp_path):
    program = DEVICE.compile(loop_model(dialect, tmp_path, joins=False), Settings())
    run, other, x, cancel = program.runner(), program.runner(), np.zeros((1, 2), np.float32), Cancel()
    with ThreadPoolExecutor(1) as pool:
        runaway = pool.submit(run, [np.array(2**63 - 1), x], cancel)
        assert other([np.array(20_000), x], Cancel())[0][0, 0] == 20_000
        late = cancel.interrupt
        cancel.request()
        assert runaway.exception(timeout=30)
    assert other([np.array(5), x], Cancel())[0][0, 0] == 5
    stop = threading.Event()
    nuisance = threading.Thread(target=lambda: [late() for _ in iter(stop.is_set, True) if late])
    assert run([np.array(5), x], Cancel())[0][0, 0] == 5
    nuisance.start()
    try:
        assert run([np.array(20_000), x], Cancel())[0][0, 0] == 20_000
    finally:
        stop.set()


def test_slices_of_part_of_an_axis_follow_the_specification(tmp_path):
    source, (x, first) = iterator(start=-2, end=1)
    last, _ = caller(read_ir(saved(source, tmp_path)))(x, first)
    np.testing.assert_allclose(last, first + x[:, 1:5].sum(1, keepdims=True), rtol=1e-5)


def test_an_exported_program_is_restored_without_its_model_being_read(monkeypatch):
    model = onnx_model(LAYER, w=floats(64, 64))
    program = DEVICE.compile(model, Settings())
    monkeypatch.setattr("hetero_devices.openvino.program.convert", None)
    restored = DEVICE.restore(program.export(), model, Settings(streams=2))
    expected = program.runner()([floats(2, 64)], Cancel())
    for _ in range(2):
        np.testing.assert_array_equal(restored.runner()([floats(2, 64)], Cancel()), expected)
    assert ov.__version__ in DEVICE.fingerprint()


def test_kernels_are_linked_and_timed_in_float32():
    text = "g (float[64,512] x) => (y) { a = MatMul(x, w) b = Relu(a) y = Softmax(b) }"
    program = DEVICE.compile(onnx_model(text, w=floats(512, 512)), Settings(streams=2, profiling=True))
    assert {(kernel.runs, kernel.seconds) for kernel in program.kernels()} == {(0, 0)}
    for run in (program.runner(), program.runner()):
        run([floats(64, 512)], Cancel())
    first, last = program.kernels()
    assert (set(first.origins), last.origins) == ({"a", "b"}, ("y",))
    assert (first.inputs, first.outputs, last.outputs) == (("x",), last.inputs, ("y",))
    assert (first.runs, first.precision, first.seconds > 0) == (2, "f32", True)


@pytest.mark.parametrize("restored", [False, True])
def test_defaults_are_exact_and_users_properties_reach_openvino(restored):
    def effective(**properties):
        model, settings = (
            onnx_model(LAYER, w=floats(4, 4)),
            Settings(properties=DEVICE.default_properties | properties),
        )
        program = DEVICE.compile(model, settings)
        program = DEVICE.restore(program.export(), model, settings) if restored else program
        return program._copies[0].executable.compiled.get_property

    get = effective()
    assert (get("INFERENCE_PRECISION_HINT"), get("DYNAMIC_QUANTIZATION_GROUP_SIZE")) == (ov.Type.f32, 0)
    assert (get("ENABLE_CPU_PINNING"), get("NUM_STREAMS")) == (False, 0)
    get = effective(DYNAMIC_QUANTIZATION_GROUP_SIZE=64, config={"KV_CACHE_PRECISION": ov.Type.u8})
    assert (get("DYNAMIC_QUANTIZATION_GROUP_SIZE"), get("KV_CACHE_PRECISION")) == (64, ov.Type.u8)


def test_a_device_that_openvino_lacks_does_not_start():
    assert OpenVinoDevice.open("cpu").kind == "CPU"
    with pytest.raises(DeviceError, match="no device 'TPU' here, only CPU"):
        OpenVinoDevice.open("TPU")


def test_telemetry_is_off_before_the_import(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    environment = {key: value for key, value in os.environ.items() if key != "OPENVINO_TELEMETRY_OPTOUT"}
    command = [sys.executable, "-c", "import hetero_devices.openvino"]
    subprocess.run(command, env={**environment, "PYTHONPATH": str(tmp_path)}, check=True)
