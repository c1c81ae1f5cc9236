"""Each way of calling, on each kind of loop, for a tiny model and a real one, beside the nearest peer."""

import asyncio
import itertools
from functools import partial
from statistics import median

import anyio

import hetero_async as ha
from benchmarks.load import closed_loop, print_table
from benchmarks.peers import ort_session
from benchmarks.workloads import perceptron, sentences, voice_detector
from hetero_async import ops

SECONDS = 0.2
LOOPS = {"asyncio": ("asyncio", {}), "uvloop": ("asyncio", {"use_uvloop": True}), "trio": ("trio", {})}


async def rate(call):
    await anyio.sleep(0.1)  # the peer's pool spins on after its last call
    frames = await call() or 1
    return frames * await closed_loop(lambda _: call(), [None], 1, SECONDS)


def each_time(function, *arguments):
    async def call():
        await function(*arguments)

    return call


def ways(workload, frames):
    """For each interface, our call and the peer's."""
    compiled, inputs = ha.compile_model(workload.source), workload.requests[0]
    request, run = compiled.create_infer_request(), partial(ort_session(workload.source).run, None)

    async def threaded():
        on_asyncio = asyncio._get_running_loop() is not None
        await (asyncio.to_thread if on_asyncio else anyio.to_thread.run_sync)(run, inputs)

    async def started():
        request.start_async(inputs)
        await request.wait()

    async def mapped():
        return len([None async for _ in compiled.map(itertools.repeat(inputs, frames))])

    async def blocking(function):
        function(inputs)

    return {
        "`infer`": (each_time(compiled.infer, inputs), threaded),
        "`request.infer`": (each_time(request.infer, inputs), threaded),
        "`start_async`, `wait`": (started, threaded),
        "`map`": (mapped, threaded),
        "`stage.infer`": (each_time(compiled.stages[0].infer, inputs), threaded),
        "`infer_sync`, to `session.run`": (partial(blocking, compiled.infer_sync), partial(blocking, run)),
    }


def stateful_step():
    workload = voice_detector()
    model, run = ha.read_model(workload.source), ort_session(workload.source).run
    model.make_stateful({"state": "next"})
    request, inputs = ha.compile_model(model).create_infer_request(), dict(workload.requests[0])

    async def by_hand():
        inputs["state"] = (await anyio.to_thread.run_sync(run, None, inputs))[1]

    return {"a stateful step": (each_time(request.infer, inputs["audio"]), by_hand)}


def python_stage():
    workload = perceptron(16, 32, 4)
    (x,), run = workload.requests[0].values(), ort_session(workload.source).run
    doubled = ops.python(lambda x: x * 2, [ops.parameter(["n", 16])], outputs="float32[n,16]")
    compiled = ha.compile_model(ha.Model(ops.call(ha.read_model(workload.source), doubled)))
    by_hand = each_time(anyio.to_thread.run_sync, lambda: run(None, {"x0": x * 2}))
    return {"a Python stage before it": (each_time(compiled.infer, x), by_hand)}


async def compare(ours, theirs):
    rounds = [(await rate(ours), await rate(theirs)) for _ in range(4)][1:]
    our_rate, their_rate = map(median, zip(*rounds, strict=True))
    return f"{our_rate:,.0f} ({our_rate / their_rate:.2f}x)"


def rows():
    models = {
        "16-32-4 perceptron": lambda: ways(perceptron(16, 32, 4), frames=1000) | python_stage(),
        "MiniLM, 12 tokens": lambda: ways(sentences([12]), frames=128),
        "voice detector": stateful_step,
    }
    for model, build in models.items():
        for way, pair in build().items():
            cells = [anyio.run(compare, *pair, backend=name, backend_options=how) for name, how in LOOPS.values()]
            yield model, way, *cells


if __name__ == "__main__":
    print("Calls per second from one task, and the ratio to ONNX Runtime on a thread:\n")
    print_table(["Model", "Interface", *LOOPS], rows())
