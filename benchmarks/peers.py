"""The other ways to await a model. Each is built on the running loop, and gives `infer(inputs) -> outputs`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from hetero_async.threads import thread_budget

EXACT = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}


def ort_session(source, threads=0):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or thread_budget(), 3
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def to_thread(workload):
    return partial(asyncio.to_thread, ort_session(workload.source).run, None)


def on_the_loop(workload):
    """It blocks the loop. It yields after each run, as a handler would between requests."""
    run = ort_session(workload.source).run

    async def infer(inputs):
        outputs = run(None, inputs)
        await asyncio.sleep(0)
        return outputs

    return infer


def pool(workload):
    run = ort_session(workload.source, threads=1).run
    return partial(asyncio.get_running_loop().run_in_executor, ThreadPoolExecutor(thread_budget()), run, None)


def run_async(workload):
    session, loop = ort_session(workload.source, max(2, thread_budget())), asyncio.get_running_loop()

    def finished(outputs, done, error):
        loop.call_soon_threadsafe(done.set_result, outputs)

    def infer(inputs):
        session.run_async(None, inputs, finished, done := loop.create_future())
        return done

    return infer


def _padded(arrays, axis):
    longest = max(array.shape[-1] for array in arrays)
    if all(array.shape[-1] == longest for array in arrays):
        return np.concatenate(arrays, axis)
    padded = np.zeros((len(arrays), longest), arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: array.shape[-1]] = array
    return padded


def _run_padded(session, axes, requests):
    feed = {name: _padded([each[name] for each in requests], axes[name]) for name in requests[0]}
    outputs = zip((axes[port.name] for port in session.get_outputs()), session.run(None, feed), strict=True)
    return list(zip(*[np.expand_dims(np.moveaxis(each, axis, 0), axis + 1) for axis, each in outputs], strict=True))


def batched(workload):
    """32 rows or 1 ms. Sentences of unequal length are padded to the longest."""
    import batched.aio

    session = ort_session(workload.source)

    @batched.aio.dynamically(batch_size=32, timeout_ms=1)
    def infer(requests):
        return _run_padded(session, workload.batch_axes, requests)

    return infer


def sorted_by_length(workload):
    """As embedding servers do: sort all that waits, and pad within batches of like lengths. One runs per core."""
    session, loop = ort_session(workload.source, threads=1), asyncio.get_running_loop()
    workers, waiting, idle = ThreadPoolExecutor(thread_budget()), [], thread_budget()

    def start():
        nonlocal idle
        while idle and waiting:
            # The oldest call, and those whose lengths are within a quarter of its own.
            length = waiting[0][0]
            near = sorted(waiting, key=lambda call: abs(call[0] - length))[:32]
            calls = [call for call in near if abs(call[0] - length) <= length / 4]
            taken = set(map(id, calls))
            waiting[:], idle = [call for call in waiting if id(call) not in taken], idle - 1
            run = loop.run_in_executor(workers, _run_padded, session, workload.batch_axes, [c[1] for c in calls])
            run.add_done_callback(partial(finish, calls))

    def finish(calls, run):
        nonlocal idle
        for (*_, done), outputs in zip(calls, run.result(), strict=True):
            done.set_result(outputs)
        idle += 1
        start()

    def infer(inputs):
        waiting.append((next(iter(inputs.values())).shape[-1], inputs, done := loop.create_future()))
        start()
        return done

    return infer


class AwaitedQueue:
    """AsyncInferQueue behind `await`. `start_async` blocks while no request is idle, so callers wait for one."""

    def __init__(self, compiled):
        import openvino

        self.queue = openvino.AsyncInferQueue(
            compiled, 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        )
        self.idle = asyncio.Semaphore(len(self.queue))
        loop, outputs = asyncio.get_running_loop(), range(len(compiled.outputs))
        self.queue.set_callback(
            lambda request, done: loop.call_soon_threadsafe(
                done.set_result, [request.get_output_tensor(index).data.copy() for index in outputs]
            )
        )

    async def infer(self, inputs):
        async with self.idle:
            done = asyncio.get_running_loop().create_future()
            self.queue.start_async(inputs, done, share_inputs=True)
            return await done


def openvino_queue(device, hint, workload):
    import openvino

    core = openvino.Core()
    compiled = core.compile_model(core.read_model(workload.source), device, {**EXACT, "PERFORMANCE_HINT": hint})
    return AwaitedQueue(compiled).infer


ON_ORT = {
    "to_thread": to_thread,
    "pool": pool,
    "run_async": run_async,
    "batched": batched,
    "sorted": sorted_by_length,
}
ON_OPENVINO = {
    "OpenVINO latency": partial(openvino_queue, "CPU", "LATENCY"),
    "OpenVINO throughput": partial(openvino_queue, "CPU", "THROUGHPUT"),
    "OpenVINO HETERO": partial(openvino_queue, "HETERO:CPU", "THROUGHPUT"),
}
