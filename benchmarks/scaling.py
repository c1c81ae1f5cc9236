"""Planning a huge graph, pipelining, a long queue, the loop's lag and the import, each against its target."""

import asyncio
import subprocess
import sys
import tracemalloc
from statistics import median
from time import perf_counter

import numpy as np

import hetero_async as ha
from benchmarks.load import loop_lag, print_table, race
from benchmarks.workloads import perceptron, sentences
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice


def timed(work):
    start = perf_counter()
    work()
    return perf_counter() - start


def residual_chain(nodes):
    value = ops.parameter(["n", 8])
    for index in range(nodes // 2):
        value = value + ops.relu(value)
        value.node.affinity = None if index % 50 else "NUMPY"
    return ha.Model(value)


def planning():
    def mean_seconds(nodes, times):
        """A full collection comes seldom, and walks all that is alive. So take a mean, with one model alive."""
        model = residual_chain(nodes)
        ha.plan_model(model, "ORT,NUMPY")
        return timed(lambda: all(ha.plan_model(model, "ORT,NUMPY") for _ in range(times))) / times

    small, large = mean_seconds(10_000, 30), mean_seconds(100_000, 3)
    return "Planning 100,000 nodes, to 10,000", f"{large / small:.1f}x ({large:.2f} s)", "at most 12x"


async def pipelining():
    def chain(devices):
        core, value = ha.Core(), ops.parameter([1, 8])
        for name in devices:
            core.register_device(name, SimulatedDevice(seconds_per_node=0.005))
            value = ops.neg(value)
            value.node.affinity = name
        return core.compile_model(ha.Model(value), list(devices))

    async with chain("A") as one, chain("ABCD") as four:
        rates = await race({1: one.infer, 4: four.infer}, [np.ones((1, 8), np.float32)], callers=16, seconds=2)
    return "Four simulated 5 ms stages, to the rate of one", f"{rates[4] / rates[1]:.1%}", "95%"


async def long_queue():
    workload = perceptron(16, 32, 4)

    async def serve(callers):
        start = perf_counter()
        await asyncio.gather(*(compiled.infer(workload.requests[0]) for _ in range(callers)))
        return perf_counter() - start

    async def peak_bytes(callers):
        tracemalloc.start()
        await serve(callers)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    async with ha.compile_model(workload.source) as compiled:
        rounds = [(await serve(10_000), await serve(100_000)) for _ in range(5)]
        small, large = map(median, zip(*rounds, strict=True))
        memory = await peak_bytes(100_000) / await peak_bytes(10_000)
    figure = f"{large / small:.1f}x the time ({large:.2f} s), {memory:.1f}x the memory"
    return "100,000 callers at once, to 10,000", figure, "in proportion"


async def lag_under_load():
    workload = sentences([12, 32, 128])
    async with ha.compile_model(workload.source) as compiled:
        lag = await loop_lag(compiled.infer, workload.requests, callers=64, seconds=5)
    return "The loop's lag at p99, under 64 callers of MiniLM", f"{1e3 * lag:.1f} ms", "10 ms"


def importing():
    def seconds(modules):
        source = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", source]))

    ours, base = map(
        median, zip(*[(seconds("hetero_async"), seconds("numpy, onnx")) for _ in range(9)], strict=True)
    )
    return "`import hetero_async`, to `import numpy, onnx`", f"{ours / base:.2f}x ({ours:.2f} s)", "at most 1.5x"


def rows():
    yield importing()
    for measure in (pipelining, lag_under_load, long_queue):
        yield asyncio.run(measure())
    yield planning()


if __name__ == "__main__":
    print_table(["Measure", "Figure", "Target"], rows())
