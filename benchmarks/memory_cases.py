"""What `memory` runs in each child. It is run by its path, and so imports no more than a program would."""

import asyncio
import itertools
import json
import os
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

CALLERS = 16
SECONDS = 2.0


def megabytes():
    """RSS counts a page once for each mapping of it, and PSS once in all. Anonymous pages have no file."""
    lines = (line.split() for line in Path("/proc/self/smaps_rollup").read_text().splitlines())
    sizes = {words[0]: words[1] for words in lines}
    return [int(sizes[key]) * 1024 / 1e6 for key in ("Rss:", "Pss:", "Anonymous:")]


def resident():
    return megabytes()[0]


def threads():
    return len(os.listdir("/proc/self/task"))


def requests_for(kind, name):
    rng = np.random.default_rng(0)
    if kind == "images":
        return [{name: rng.random((1, 3, 224, 224), np.float32)} for _ in range(4)]
    lengths = np.clip(rng.lognormal(np.log(13), 0.6, 1000).round(), 4, 64).astype(int)
    tokens = [rng.integers(1000, 20000, (1, length)) for length in lengths]
    return [{name: ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0} for ids in tokens]


async def closed_loop(infer, requests, callers, seconds):
    """The other benchmarks' load driver is part of our library, which the peer's process must not import."""
    supply, end = itertools.cycle(requests), perf_counter() + seconds

    async def caller():
        while perf_counter() < end:
            await infer(next(supply))

    await asyncio.gather(*(caller() for _ in range(callers)))


async def lone_and_crowded(infer, requests):
    for callers in (1, CALLERS, 1, CALLERS):
        await closed_loop(infer, requests, callers, SECONDS)
    return megabytes()


async def peer_traffic(path, kind):
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(path)
    requests = requests_for(kind, session.get_inputs()[0].name)
    return await lone_and_crowded(lambda feed: asyncio.to_thread(session.run, None, feed), requests)


async def own_traffic(path, kind):
    import hetero_async as ha

    async with ha.compile_model(path, "ORT") as compiled:
        requests = requests_for(kind, compiled.inputs[0].name)
        await compiled.warm_up(requests[0])  # which builds every variant
        figures = await lone_and_crowded(compiled.infer, requests)
        assert not compiled.plan.notes, compiled.plan.notes
    del compiled
    return [*figures, resident()]


def network(text, **weights):
    import onnx.parser

    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in weights.items())
    return proto


async def image_sizes(device, count):
    import hetero_async as ha

    text = """g (float[1,3,h,w] x) => (float[1,2,1,1] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1) b = Relu(a) c = MaxPool<kernel_shape=[2,2]>(b)
        d = Conv(c, w2) y = GlobalAveragePool(d) }"""
    proto = network(text, w1=np.ones((4, 3, 3, 3), np.float32), w2=np.ones((2, 4, 2, 2), np.float32))
    async with ha.compile_model(proto, device) as compiled:
        await compiled.infer(np.ones((1, 3, 96, 96), np.float32))
        before = resident()
        for number in range(int(count)):
            await compiled.infer(np.ones((1, 3, 16 + number // 64, 16 + number % 64), np.float32))
        return resident() - before


async def kept_outputs(device, count):
    import hetero_async as ha

    text = "g (float[4096,1] x) => (float[1,1] y) { t = Transpose(x) a = Add(x, t) b = Sin(a) y = ReduceMax(b) }"

    async def output():
        async with ha.compile_model(network(text), device, verify=False) as compiled:
            return (await compiled.infer(np.ones((4096, 1), np.float32)))[0]

    await output()
    before, kept = resident(), [await output() for _ in range(int(count))]
    assert kept
    return resident() - before


async def many_stages(device, count):
    import hetero_async as ha

    nodes = " ".join(f"x{n + 1} = {'Sin' if n % 2 else 'Cos'}(x{n})" for n in range(int(count)))
    proto = network(f"g (float[n,4] x0) => (float[n,4] x{count}) {{ {nodes} }}")
    options = {"device_properties": {device: {"exclude_ops": ["Cos"]}}, "verify": False}
    x, most = np.ones((1, 4), np.float32), 0

    async def infer(_):
        nonlocal most
        await compiled.infer(x)
        most = max(most, threads())

    with ha.compile_model(network("g (float[n,4] x) => (float[n,4] y) { y = Sin(x) }"), device) as first:
        first.infer_sync(x)  # the threads that a runtime starts once are not the plan's
    before = threads()
    async with ha.compile_model(proto, [device, "NUMPY"], **options) as compiled:
        assert len(compiled.stages) == int(count)
        await closed_loop(infer, [x], CALLERS, 1.0)
    return most - before, threads() - before


if __name__ == "__main__":
    print(json.dumps(asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))))
