"""Us on the OPENVINO device against OpenVINO's own AsyncInferQueue and HETERO. Both sides compute in f32.

`python -m benchmarks.openvino_peers [queue] [hetero]` runs only those parts.
"""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import openvino as ov

import hetero_async as ha
from benchmarks.load import background_work, closed_loop, print_table, race
from benchmarks.peers import EXACT, AwaitedQueue
from benchmarks.workloads import RNG, floats
from hetero_devices.openvino import OpenVinoDevice
from tests.models import light_network, minilm, parse


def perceptron(layers, width=64):
    body = " ".join(f"p{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(p{n})" for n in range(layers))
    weights = {f"w{n}": floats(width, width) / np.float32(width**0.5) for n in range(layers)}
    proto = parse(f"g (float[1,{width}] x0) => (float[1,{width}] x{layers}) {{ {body} }}", **weights)
    return proto.SerializeToString(), [[floats(1, width)] for _ in range(8)]


def resnet():
    return light_network("resnet50").SerializeToString(), [[floats(1, 3, 224, 224)] for _ in range(2)]


def transformer():
    ids = [RNG.integers(1000, 20000, (1, 128)) for _ in range(2)]
    return minilm().read_bytes(), [[each, np.ones_like(each), np.zeros_like(each)] for each in ids]


def as_ir(folder, name, source, requests):
    ov.save_model(ov.Core().read_model(source), folder / f"{name}.xml", compress_to_fp16=False)
    return folder / f"{name}.xml", requests


async def settle(compiled, requests):
    """What a crowd or a batch needs is compiled in the background once one comes. Rates are taken after that."""
    await compiled.warm_up(requests[0])
    await closed_loop(compiled.infer, requests, 16, 0.3)
    await background_work()


async def compare(label, compiled, core, model, device, requests, targets, seconds):
    """The peer gets the better of its two hints at each number of callers."""
    peers = {
        hint: AwaitedQueue(core.compile_model(model, device, {**EXACT, "PERFORMANCE_HINT": hint}))
        for hint in ("LATENCY", "THROUGHPUT")
    }
    expected = (await peers["LATENCY"].infer(requests[0]))[0]
    for outputs in await asyncio.gather(*(compiled.infer(requests[0]) for _ in range(8))):
        np.testing.assert_allclose(outputs[0], expected, atol=1e-3 * np.abs(expected).max())
    await settle(compiled, requests)
    contenders = {"ours": compiled.infer, **{hint: peer.infer for hint, peer in peers.items()}}
    rows = []
    for callers, target in targets.items():
        rates = await race(contenders, requests, callers, seconds, rounds=2)
        ours, theirs = rates.pop("ours"), max(rates.values())
        rows.append([label, callers, f"{ours:,.1f}", f"{theirs:,.1f}", f"{ours / theirs:.2f}x", f"{target}x"])
    for peer in peers.values():
        peer.queue.wait_all()
    await compiled.aclose()
    return rows


def on_one_device(models):
    for name in ("perceptron, 3 layers", "ResNet-50", "MiniLM, 128 tokens"):
        (path, requests), is_small = models[name], name.startswith("perceptron")
        targets, seconds = dict.fromkeys((1, 64), 3 if is_small else 0.97), 0.2 if is_small else 0.4
        compiled = ha.compile_model(path, "OPENVINO")
        yield from asyncio.run(compare(name, compiled, ov.Core(), path, "CPU", requests, targets, seconds))


def pin(theirs, ours, stages):
    """The same runs of nodes to the same two devices on both sides. The rest follow a neighbour."""
    computing = [op for op in theirs.get_ordered_ops() if op.inputs() and op.get_type_name() != "Result"]
    devices = {
        op.friendly_name: ("CPU", "CPU2")[n * stages // len(computing) % 2] for n, op in enumerate(computing)
    }
    for op in theirs.get_ordered_ops():
        near = op.input_value(0).node if op.inputs() else next(iter(op.output(0).get_target_inputs())).get_node()
        op.rt_info["affinity"] = devices.get(op.friendly_name) or devices[near.friendly_name]
    for node in ours.get_ordered_ops():
        node.affinity = {"CPU": "OPENVINO", "CPU2": "CPU2"}.get(devices.get(node.name))


def across_two_devices(models, folder):
    library = next(Path(ov.__file__).parent.rglob("*openvino_intel_cpu_plugin*"))
    their_core, our_core = ov.Core(), ha.Core()
    their_core.register_plugin(shutil.copy(library, folder / f"libsecond{library.suffix}").as_posix(), "CPU2")
    our_core.register_device("CPU2", OpenVinoDevice())
    for name, target, seconds in (("perceptron, 40 layers", 2, 0.2), ("ResNet-50", 1, 0.4)):
        path, requests = models[name]
        for stages in (3, 40):
            theirs, ours = their_core.read_model(path), our_core.read_model(path)
            pin(theirs, ours, stages)
            compiled = our_core.compile_model(ours, "OPENVINO,CPU2")
            label, device = f"{name}, {stages} runs of nodes, {len(compiled.stages)} stages", "HETERO:CPU,CPU2"
            yield from asyncio.run(
                compare(label, compiled, their_core, theirs, device, requests, {64: target}, seconds)
            )


def main(parts):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = {
            "perceptron, 3 layers": as_ir(folder, "shallow", *perceptron(3)),
            "perceptron, 40 layers": as_ir(folder, "deep", *perceptron(40)),
            "ResNet-50": as_ir(folder, "resnet", *resnet()),
            "MiniLM, 128 tokens": as_ir(folder, "minilm", *transformer()),
        }
        tables = {
            "queue": (["callers", "ours, calls/s", "AsyncInferQueue"], on_one_device(models)),
            "hetero": (["callers", "ours, calls/s", "OpenVINO HETERO"], across_two_devices(models, folder)),
        }
        for part in parts or tables:
            columns, rows = tables[part]
            print_table(["model", *columns, "speed ratio", "target"], rows)
            print()


if __name__ == "__main__":
    main(sys.argv[1:])
