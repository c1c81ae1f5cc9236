"""Placement by measurement: on two simulated accelerators, and on a chain that alternates between devices.

`python -m benchmarks.placement [pipelines] [islands]` runs only those parts. On real runtimes it is the last column
of `python -m benchmarks.serving`, which races it against every peer on every workload.
"""

import asyncio
import itertools
import sys

import numpy as np

from benchmarks.load import print_table, race
from benchmarks.workloads import floats
from hetero_async.graph.node import is_computing
from hetero_devices.simulated import SimulatedDevice
from tests.measuring.devices import chain, core_with

X = floats(1, 8)


def row(case, compiled, ours, peer, theirs, target):
    chosen = ", ".join(stage.device for stage in compiled.stages)
    return case, chosen, f"{ours:,.1f}", f"{theirs:,.1f} ({peer})", f"{ours / theirs:.2f}x", target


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
    parts = {part.__name__: part for part in (pipelines, islands)}
    rows = (each for name in sys.argv[1:] or parts for each in parts[name]())
    print_table(["case", "stages chosen", "ours, calls/s", "peer", "ratio", "target"], rows)
