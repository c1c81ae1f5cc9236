"""Streams, graphs and tensors that stay on the GPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

import hetero_async as ha
from hetero_async.device import Cancel
from hetero_devices.torch.cuda import Resident
from tests.devices.numpy_engine.running import assert_close, calls
from tests.devices.torch.pretend_cuda import PretendGpu
from tests.devices.torch.running import compiled
from tests.models import parse
from tests.scheduling.parts import gather

NEGATE = parse("g (float[a,b] x) => (float[a,b] y) { y = Neg(x) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def rehearsed(device, *inputs, **properties):
    program = compiled(device, NEGATE, **properties)
    runner = program.runner()
    for each in inputs:
        program.rehearse(runner, [each])
    return program, runner


def test_only_a_rehearsal_captures_and_its_shapes_then_run_as_one_graph(pretend_gpu):
    _, runner = rehearsed(pretend_gpu, X)
    for x in [X + 1, X.T, X.T, X.T, X + 2]:
        assert_close(runner([x], Cancel()), [-x])
    assert (len(pretend_gpu.entries("capture")), len(pretend_gpu.entries("replay"))) == (1, 3)


def test_graphs_are_few_and_outlast_any_number_of_other_shapes(any_gpu):
    shapes = [np.ones((rows, 3), np.float32) for rows in range(1, 20)]
    _, runner = rehearsed(any_gpu, *shapes[:6], recorded_shapes=3)
    for x in [*(x for x in shapes for _ in range(3)), *shapes]:
        assert_close(runner([x], Cancel()), [-x])
    assert len(runner.graphs) == len(runner.recordings.kept) == 3


def test_a_streams_graphs_are_destroyed_together_whichever_models_share_it(monkeypatch):
    gpu = PretendGpu(monkeypatch, pooled_streams=1)
    (first, own), (second, other) = rehearsed(gpu, X), rehearsed(gpu, X, X.T)
    gpu.refuses_capture = True
    second.rehearse(other, [X[:1]])
    del own
    first.close()
    gc.collect()
    assert_close(other([X], Cancel()), [-X])
    assert not gpu.entries("destroy") and not gpu.violations
    del other
    second.close()
    gc.collect()
    assert len(gpu.entries("destroy")) == 4


def test_what_cannot_be_captured_runs_call_by_call(pretend_gpu):
    pretend_gpu.refuses_capture = True
    for outputs in calls(compiled(pretend_gpu, NEGATE), [X], 4):
        assert_close(outputs, [-X])
    assert len(pretend_gpu.failed_captures) == 1


def test_a_call_waits_for_another_models_capture(pretend_gpu):
    _, serving = rehearsed(pretend_gpu)
    with ThreadPoolExecutor(1) as pool:
        started = []

        def call_meanwhile():
            started.append(pool.submit(serving, [X], Cancel()))
            assert not wait(started, 0.05).done

        pretend_gpu.on_capture = call_meanwhile
        rehearsed(pretend_gpu, X)
        assert_close(started[0].result(), [-X])


def test_a_session_of_ort_cuda_is_not_made_during_a_capture(pretend_gpu, monkeypatch):
    pytest.importorskip("onnxruntime")
    from hetero_devices.ort.sessions import Recipe
    from tests.devices.ort.pretend_cuda import CUDA, PretendCuda

    provider = PretendCuda(monkeypatch)
    Recipe(CUDA).start()
    with ThreadPoolExecutor(1) as pool:
        started = []

        def start_meanwhile():
            started.append(pool.submit(Recipe(CUDA).start))
            wait(started, 0.1)
            assert len(provider.sessions) == 1

        pretend_gpu.on_capture = start_meanwhile
        rehearsed(pretend_gpu, X)
        started[0].result()


def test_a_resident_tensor_is_kept_until_its_reader_has_finished(pretend_gpu):
    first, second = (compiled(pretend_gpu, NEGATE, resident=[0]).runner() for _ in range(2))
    (handle,) = first([X], Cancel())
    read, (result,) = weakref.ref(handle.tensor), second([handle], Cancel())
    del handle
    second([X], Cancel())
    assert read() is not None
    second([X], Cancel())[0].ready.synchronize()
    second([X], Cancel())
    assert read() is None
    assert_close(pretend_gpu.to_host(result), X)


@pytest.mark.asyncio
async def test_warming_up_captures_the_sizes_that_batches_are_filled_to(pretend_gpu):
    core = ha.Core()
    core.register_device("PRETEND", pretend_gpu)
    model = parse("g (float[n,3] x) => (y) { y = MatMul(x, w) }", w=X.T)
    with core.compile_model(model, "PRETEND", max_batch_size=8, executor="immediate") as compiled_model:
        await compiled_model.warm_up(X[:1])
        rows = [X[:1] + number for number in range(7)]
        await gather(compiled_model.infer, rows[:2])
        pretend_gpu.log.clear()
        for count in (1, 5, 7):
            for outputs, x in zip(await gather(compiled_model.infer, rows[:count]), rows, strict=False):
                assert_close(outputs[0], x @ X.T)
        assert len(pretend_gpu.entries("replay")) == 3 and not pretend_gpu.entries("capture")


@pytest.mark.asyncio
@pytest.mark.parametrize(("rows", "most", "count"), [(1, 5, 5), (1, 11, 9), (3, 16, 5)])
async def test_no_batch_is_filled_beyond_max_batch_size(pretend_gpu, monkeypatch, rows, most, count):
    core = ha.Core()
    core.register_device("PRETEND", pretend_gpu)
    with core.compile_model(NEGATE, "PRETEND", max_batch_size=most, executor="immediate") as model:
        inputs = [np.full((rows, 3), number, np.float32) for number in range(count)]
        await model.warm_up(inputs[0])
        await gather(model.infer, inputs)
        pretend_gpu.log.clear()
        seen, upload = [], pretend_gpu.launcher_type.upload
        monkeypatch.setattr(
            pretend_gpu.launcher_type, "upload", lambda launcher, x: seen.append(len(x)) or upload(launcher, x)
        )
        assert_close([outputs[0] for outputs in await gather(model.infer, inputs)], [-x for x in inputs])
        assert seen == [most // rows * rows] and len(pretend_gpu.entries("replay")) == 1


def test_a_call_that_ctrl_c_ended_leaves_no_complaint_for_the_next(device, monkeypatch):
    interruptions, exp = [KeyboardInterrupt], torch.exp

    def interrupted(x):
        if interruptions:
            raise interruptions.pop()
        return exp(x)

    monkeypatch.setattr(torch, "exp", interrupted)
    model = parse("g (float[2,3] x, int64[1] at) => (y) { row = Gather(x, at)  y = Exp(row) }")
    runner = compiled(device, model).runner()
    with pytest.raises(KeyboardInterrupt):
        runner([X, np.array([7])], Cancel())
    assert_close(runner([X, np.array([1])], Cancel()), [np.exp(X[1:])])


def test_static_shapes_are_captured_as_the_model_is_compiled(pretend_gpu):
    core = ha.Core()
    core.register_device("PRETEND", pretend_gpu)
    with core.compile_model(parse("g (float[2,3] x) => (y) { y = Neg(x) }"), "PRETEND", verify=False) as model:
        pretend_gpu.log.clear()
        assert_close(model.infer_sync(X)[0], -X)
        assert len(pretend_gpu.entries("replay")) == 1 and not pretend_gpu.entries("capture")


def test_the_reader_of_a_resident_tensor_waits_on_its_stream_and_the_host_does_not(pretend_gpu):
    first, second = compiled(pretend_gpu, NEGATE, resident=[0]).runner(), compiled(pretend_gpu, NEGATE).runner()
    pretend_gpu.log.clear()
    (handle,) = first([X], Cancel())
    assert (handle.shape, handle.dtype, pretend_gpu.log) == (X.shape, X.dtype, [])
    assert_close(second([handle], Cancel()), [X])
    ((stream, event),) = pretend_gpu.entries("wait")
    assert event is handle.ready and stream is not event.stream


def test_a_resident_tensor_outlives_later_replays(any_gpu):
    _, runner = rehearsed(any_gpu, X, resident=[0])
    handles = [runner([X + step], Cancel())[0] for step in range(5)]
    assert all(isinstance(handle, Resident) for handle in handles)
    assert_close([any_gpu.to_host(handle) for handle in handles], [-X - step for step in range(5)])


def test_one_handle_given_for_two_inputs_is_not_recorded_as_one_input(any_gpu):
    first = compiled(any_gpu, NEGATE, resident=[0]).runner()
    second = compiled(any_gpu, parse("g (float[2,3] a, float[2,3] b) => (y) { y = Sub(a, b) }")).runner()
    (one,), (other,) = first([X], Cancel()), first([X + 1], Cancel())
    for _ in range(3):
        second([one, one], Cancel())
    assert_close(second([one, other], Cancel()), [np.ones_like(X)])


def test_a_slow_transposed_product_is_read_only_once_it_is_there(device):
    size = 4096 if device.device.type == "cuda" else 64
    weights = np.eye(size, dtype=np.float32)[::-1]
    producer = parse("g (float[n,m] x) => (float[m,n] y) { p = MatMul(x, w)  y = Transpose(p) }", w=weights)
    first, second = compiled(device, producer, resident=[0]), compiled(device, NEGATE)

    def request(seed):
        produce, consume = first.runner(), second.runner()
        for x in np.random.default_rng(seed).random((4, size // 2, size), np.float32):
            handles = produce([x], Cancel())
            assert_close(consume(handles, Cancel()), [-x[:, ::-1].T])
            assert_close(device.to_host(handles[0]), x[:, ::-1].T)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(request, range(4)))


@pytest.mark.gpu
def test_float32_is_not_computed_as_tf32_whatever_the_process_allows(gpu, allow_tf32):
    allow_tf32(torch.backends.cuda.matmul)
    identity = np.eye(256, dtype=np.float32)
    text = "g (float[4,256,16,256] x) => (y) { c = Conv(x, filters)  y = MatMul(c, identity) }"
    model = parse(text, identity=identity, filters=identity[..., None, None])
    x = np.full((4, 256, 16, 256), 1 + 2**-15, np.float32)
    for outputs in calls(compiled(gpu, model), [x]):
        assert_close(outputs, [x], 1e-6, 0)


@pytest.mark.gpu
def test_a_request_too_large_for_the_gpu_leaves_it_usable(gpu):
    model = parse("g (float[1] x, int64[1] size) => (y) { e = Expand(x, size)  y = Exp(e) }")
    runner, x = compiled(gpu, model).runner(), np.zeros(1, np.float32)
    with pytest.raises(Exception, match="out of memory"):
        runner([x, np.array([1 << 40])], Cancel())
    assert_close(runner([x, np.array([2])], Cancel()), [np.ones(2, np.float32)])
