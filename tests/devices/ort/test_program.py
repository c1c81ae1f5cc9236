import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state

from hetero_async.device import Cancel, Settings
from hetero_async.errors import DeviceError
from hetero_async.formats import read_model
from hetero_devices.ort import OrtDevice
from hetero_devices.ort.sessions import CONFIG, EXACT_BYTE_PRODUCTS
from tests.devices.ort.running import program, random, run
from tests.models import ort_outputs, parse

DOUBLE = parse("g (float[n,m] x) => (float[n,m] y) { y = Add (x, x) }")
COUNT = parse("""g (int64 trips, float x) => (float y) {
    go = Constant <value = bool {1}> ()
    y = Loop (trips, go, x) <body = b (int64 i, bool on, float a) => (bool still, float next) {
        still = Identity (on)
        one = Constant <value = float {1}> ()
        next = Add (a, one)
    }>
}""")


@pytest.mark.parametrize(("before", "after"), [(None, "1"), ("0", "0")])
def test_telemetry_is_switched_off_before_the_runtime_loads_unless_the_user_chose(before, after):
    script = """if True:
        import os, sys
        class Spy:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
                    os._exit(0)
        sys.meta_path.insert(0, Spy())
        import hetero_devices.ort
    """
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    environment |= {"ORT_DISABLE_TELEMETRY": before} if before else {}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip() == after


def test_the_runtime_knows_each_of_our_config_keys():
    """It accepts a misspelt one in silence."""
    library = Path(onnxruntime_pybind11_state.__file__).read_bytes()
    assert [key for key in CONFIG | EXACT_BYTE_PRODUCTS if key.encode() + b"\0" not in library] == []


@pytest.mark.parametrize("opset", [6, 7, 28, 29])
def test_opsets_outside_the_range_of_the_runtime_run(opset):
    proto = parse("g (float[2] x) => (float[2] y) { y = Add (x, x) }", opset=opset)
    assert run(proto, np.float32([1, 2]))[0].tolist() == [2, 4]


def test_outputs_share_memory_with_nothing():
    weight = random(64, 64)
    proto = parse(
        """g (float[64,64] x) => (float[64,64] x, float[64,64] same, float[4096] flat, float[64,64] held,
                float[64,64] a, float[64,64] a, float[64,64] b, float[64,64] c) {
            same = Identity (x)
            flat = Reshape (x, size)
            held = Identity (w)
            a = Relu (x)
            b = Relu (x)
            c = Identity (a)
        }""",
        w=weight,
        size=[4096],
    )
    x, runner = random(64, 64, seed=1), program(proto).runner()
    arrays = [x, *runner([x], Cancel()), *runner([x], Cancel())]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])
    for output in arrays[1:]:
        output[...] = 0
    np.testing.assert_array_equal(runner([x], Cancel())[3], weight)


def test_the_items_of_a_sequence_share_memory_with_nothing():
    proto = parse("g (float[3] x) => (seq(float[3]) y) { y = SequenceConstruct (x, x) }")
    x = random(3)
    [[first, second]] = run(proto, x)
    assert not (np.shares_memory(first, x) or np.shares_memory(first, second))


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: np.broadcast_to(x[0], (3, 4)), lambda x: x[:0]])
def test_strided_read_only_and_empty_inputs_are_read_as_they_look(view):
    x = view(random(3, 4))
    x.flags.writeable = False
    np.testing.assert_array_equal(run(DOUBLE, x)[0], 2 * x)


def test_a_weight_that_the_optimiser_transposes_is_used_transposed():
    proto = parse(
        """g (float[1,16,16,16] x) => (float[1,16,16,16] y) {
            last = Transpose <perm=[0,2,3,1]> (x)
            sum = Add (last, w)
            y = Transpose <perm=[0,3,1,2]> (sum)
        }""",
        w=(w := random(1, 16, 16, 16)),
    )
    x = random(1, 16, 16, 16, seed=1)
    np.testing.assert_array_equal(run(proto, x)[0], x + w.transpose(0, 3, 1, 2))


def test_large_weights_are_read_in_place():
    model = read_model(parse("g (int64[1] i) => (float[1,64] y) { y = Gather (w, i) }", w=random(64, 64)))
    node, table = model.results[0].source.node, np.zeros((64, 64), np.float32)
    node.inputs = [type(node.inputs[0].node)(table).outputs[0], node.inputs[1]]
    runner = OrtDevice().compile(model, Settings()).runner()
    table[3] = 7
    assert (runner([np.array([3])], Cancel())[0] == 7).all()


def test_a_runner_keeps_its_weights_alive():
    weight = random(512, 512)
    runner = program(parse("g (int64[1] i) => (float[1,512] y) { y = Gather (w, i) }", w=weight)).runner()
    gc.collect()
    litter = [np.ones((512, 512), np.float32) for _ in range(8)]
    np.testing.assert_array_equal(runner([np.array([5])], Cancel())[0][0], weight[5])
    del litter


@pytest.mark.parametrize("resize", ['<mode="cubic"> (first, , , whole)', "<axes=[2,3]> (first, , , plane)"])
def test_a_resize_between_transpositions_survives_the_optimiser(resize):
    text = """g (float[1,8,8,3] x) => (float[1,4,4,3] y) {
        first = Transpose <perm=[0,3,1,2]> (x)
        small = Resize %s
        y = Transpose <perm=[0,2,3,1]> (small)
    }"""
    proto, x = parse(text % resize, whole=[1, 3, 4, 4], plane=[4, 4]), random(1, 8, 8, 3)
    np.testing.assert_allclose(run(proto, x)[0], ReferenceEvaluator(proto).run(None, {"x": x})[0], atol=1e-5)


@pytest.fixture(params=["this processor", "one that saturates"])
def processor(request, monkeypatch):
    if request.param != "this processor":
        for module in ("sessions", "rewrites"):
            monkeypatch.setattr(f"hetero_devices.ort.{module}.saturates", lambda: True)


def test_quantised_weights_do_not_bring_quantised_activations(processor):
    codes = np.random.default_rng(0).integers(-127, 128, (128, 64), np.int8)
    proto = parse(
        """g (float[8,128] x) => (float[8,64] y) {
            w = DequantizeLinear <axis=0, block_size=32> (codes, scales)
            y = MatMul (x, w)
        }""",
        codes=codes,
        scales=np.full((4, 64), 0.01, np.float32),
    )
    x = random(8, 128)
    np.testing.assert_allclose(run(proto, x)[0], x @ (codes * 0.01), atol=1e-4)


def test_products_of_extreme_bytes_do_not_saturate(processor):
    text = "g (uint8[4,64] x) => (int32[4,64] y) { y = MatMulInteger (x, w) }"
    [y] = run(parse(text, w=np.full((64, 64), 127, np.int8)), np.full((4, 64), 255, np.uint8))
    assert (y == 255 * 127 * 64).all()


@pytest.mark.parametrize("threads", [1, 2])
def test_streams_get_their_own_answers_at_varying_shapes(threads):
    compiled = program(DOUBLE, threads=threads, streams=2)

    def stream(seed):
        runner, inputs = compiled.runner(), [random(1 + i % 7, 9, seed=seed + i) for i in range(50)]
        return all(np.array_equal(runner([x], Cancel())[0], 2 * x) for x in inputs)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(stream, range(0, 400, 100)))


class Watched(Cancel):
    """Says when the runner has made its last check before entering the runtime."""

    def __init__(self):
        self.checked, self._requested = threading.Event(), False
        super().__init__()

    @property
    def requested(self):
        answer = self._requested
        self.checked.set()
        return answer

    @requested.setter
    def requested(self, value):
        self._requested = value


@pytest.mark.parametrize("profiling", [False, True])
def test_a_runaway_loop_is_cancelled_and_the_runner_lives_on(profiling):
    runner, cancel = program(COUNT, profiling=profiling).runner(), Watched()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(runner, [np.array(2**62), np.array(0, np.float32)], cancel)
        cancel.checked.wait()
        cancel.request()
        assert "terminate" in str(call.exception())
    assert runner([np.array(3), np.array(0, np.float32)], Cancel())[0] == 3


def test_a_cancelled_call_does_not_start():
    cancel = Cancel()
    cancel.request()
    with pytest.raises(InterruptedError):
        program(COUNT).runner()([np.array(2**62), np.array(0, np.float32)], cancel)


def test_an_interrupt_that_comes_late_spares_the_next_call():
    class Late(Cancel):
        def __setattr__(self, name, value):
            if name == "interrupt" and value is None and getattr(self, "interrupt", None):
                self.requested, self.pending = True, self.interrupt
            super().__setattr__(name, value)

    runner, late, x = program(DOUBLE).runner(), Late(), random(2, 2)
    runner([x], late)
    late.pending()
    np.testing.assert_array_equal(runner([x], Cancel())[0], 2 * x)


def test_a_failure_is_raised_and_not_printed(capfd):
    proto = parse("g (int64[1] i) => (float[1] y) { y = Gather (w, i) }", w=random(4))
    with pytest.raises(Exception, match="out of data bounds"):
        run(proto, np.array([9]))
    assert capfd.readouterr() == ("", "")


def test_a_provider_that_this_build_lacks_is_an_error_and_not_the_cpu():
    with pytest.raises(DeviceError, match="no provider 'Nowhere', only CPU"):
        OrtDevice.open("Nowhere")
    absent = next(name for name in onnxruntime.get_all_providers() if name.startswith("CANN"))
    with pytest.warns(UserWarning), pytest.raises(DeviceError, match="did not start"):
        OrtDevice(absent).compile(read_model(DOUBLE), Settings())


def test_the_provider_that_calls_a_remote_service_is_no_device():
    assert "Azure" not in OrtDevice.variants()
    with pytest.raises(DeviceError):
        OrtDevice.open("Azure")


def test_session_config_reaches_the_runtime():
    proto = parse("g (float[2,3] x) => (float[2,3] y) { a = Gemm (x, w) y = Relu (a) }", w=random(3, 3))
    unfused = {"session_config": {"optimization.disable_specified_optimizers": "GemmActivationFusion"}}
    assert [kernel.layer_type for kernel in program(proto).kernels()] == ["FusedGemm"]
    assert [kernel.layer_type for kernel in program(proto, properties=unfused).kernels()] == ["Gemm", "Relu"]
    x = random(2, 3)
    np.testing.assert_allclose(run(proto, x, properties=unfused)[0], ort_outputs(proto, {"x": x})[0], rtol=1e-6)
