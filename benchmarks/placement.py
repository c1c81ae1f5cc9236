"""Placement by measurement: on real runtimes, on two simulated accelerators, and on a chain that alternates.

`python -m benchmarks.placement [runtimes] [pipelines] [islands]` runs only those parts.
"""

import asyncio
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import openvino as ov

import hetero_async as ha
from benchmarks.load import print_table, race
from benchmarks.openvino_peers import EXACT, AwaitedQueue, floats, transformer
from hetero_async.graph.node import is_computing
from hetero_async.threads import thread_budget
from hetero_devices.simulated import SimulatedDevice
from tests.models import light_network
from tests.runtime.measuring.devices import chain, core_with

X = floats(1, 8)


def ort_peer(source, threads, workers):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names, pool = [port.name for port in session.get_inputs()], ThreadPoolExecutor(workers)
    loop = asyncio.get_running_loop()
    return lambda inputs: loop.run_in_executor(pool, session.run, None, dict(zip(names, inputs, strict=True)))


async def on_runtimes(name, source, requests):
    """Against each runtime set up for a lone caller and for a crowd. benchmarks.serving has the batching peers."""
    cores, core = thread_budget(), ov.Core()
    queues = {
        f"OpenVINO, {hint.lower()} hint": AwaitedQueue(
            core.compile_model(core.read_model(source), "CPU", {**EXACT, "PERFORMANCE_HINT": hint})
        )
        for hint in ("LATENCY", "THROUGHPUT")
    }
    peers = {label: queue.infer for label, queue in queues.items()}
    peers |= {"ORT, all threads": ort_peer(source, cores, 1), "ORT, a pool": ort_peer(source, 1, cores)}
    rows = []
    async with await ha.compile_model_async(source, example_inputs=requests) as compiled:
        expected = (await peers["ORT, a pool"](requests[0]))[0]
        for outputs in await asyncio.gather(*(compiled.infer(requests[0]) for _ in range(8))):
            np.testing.assert_allclose(outputs[0], expected, atol=1e-3 * np.abs(expected).max())
        for callers in (1, 64):
            rates = await race({"ours": compiled.infer, **peers}, requests, callers, 0.3)
            ours, best = rates.pop("ours"), max(rates, key=rates.get)
            rows.append(row(f"{name}, {callers} at once", compiled, ours, best, rates[best], "0.97x"))
    for queue in queues.values():
        queue.queue.wait_all()
    return rows


def row(case, compiled, ours, peer, theirs, target):
    chosen = ", ".join(stage.device for stage in compiled.stages)
    return case, chosen, f"{ours:,.1f}", f"{theirs:,.1f} ({peer})", f"{ours / theirs:.2f}x", target


def runtimes():
    yield from asyncio.run(on_runtimes("MiniLM, 128 tokens", *transformer()))
    for name in ("squeezenet", "shufflenet"):
        source = light_network(name).SerializeToString()
        yield from asyncio.run(on_runtimes(name, source, [[floats(1, 3, 224, 224)] for _ in range(2)]))


def compare(case, ours, peer, theirs, target, callers=8, seconds=0.8):
    with ours, theirs:
        np.testing.assert_allclose(ours.infer_sync(X)[0], theirs.infer_sync(X)[0])
        rates = asyncio.run(race({"ours": ours.infer, peer: theirs.infer}, [X], callers, seconds, rounds=2))
    return row(case, ours, rates["ours"], peer, rates[peer], target)


class Uneven(SimulatedDevice):
    def __init__(self, seconds_by_node):
        super().__init__()
        self.seconds_by_node = seconds_by_node

    def compile(self, model, settings):
        seconds = [self.seconds_by_node[node.name] for node in model.get_ordered_ops() if is_computing(node)]
        return SimulatedDevice(seconds_per_node=sum(seconds) / max(len(seconds), 1)).compile(model, settings)


def ideal_rate(costs):
    """Of the best of all ways to give each node to one device, if crossing between them cost nothing."""
    names = list(costs["A"])

    def busiest(choice):
        return max(sum(costs[d][name] for name, at in zip(names, choice, strict=True) if at == d) for d in costs)

    return 1 / min(map(busiest, itertools.product(costs, repeat=len(names))))


def pipelines():
    model = chain(["Neg"] * 8)
    core = core_with(A=SimulatedDevice(seconds_per_node=0.002), B=SimulatedDevice(seconds_per_node=0.002))
    measured = core.compile_model(model, "A,B", example_inputs=X)
    yield compare("8 equal nodes", measured, "one device", core.compile_model(model, "A"), "1.85x", seconds=2)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        costs = {device: {f"t{n + 1}": rng.uniform(0.001, 0.01) for n in range(8)} for device in "AB"}
        costs["B"] = costs["AB"[seed % 2]]
        core = core_with(**{device: Uneven(seconds) for device, seconds in costs.items()})
        with core.compile_model(model, "A,B", example_inputs=X) as measured:
            np.testing.assert_array_equal(measured.infer_sync(X)[0], X)
            rate = asyncio.run(race({"ours": measured.infer}, [X], 16, 1.5, rounds=2))["ours"]
        case = f"8 random nodes, {'unequal' if seed % 2 else 'equal'} devices"
        yield row(case, measured, rate, "brute force, crossings free", ideal_rate(costs), "0.9x")


def islands():
    """A, which is ten times as fast, runs only every second node."""
    model = chain(["Neg", "Abs"] * 10)
    core = core_with(A=SimulatedDevice(["Neg"], 1e-7), B=SimulatedDevice(seconds_per_node=1e-6))
    for callers in (1, 64):
        measured, plain = (core.compile_model(model, "A,B", example_inputs=each) for each in (X, None))
        peer = f"by priority, {len(plain.stages)} stages"
        yield compare(f"20 alternating nodes, {callers} at once", measured, peer, plain, "1 stage", callers, 0.3)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (runtimes, pipelines, islands)}
    rows = (each for name in sys.argv[1:] or parts for each in parts[name]())
    print_table(["case", "stages chosen", "ours, calls/s", "peer", "ratio", "target"], rows)
