"""The NUMPY engine beside ONNX Runtime and `onnx.reference`, each on one thread, alone and next to a busy loop."""

import asyncio
import os
import statistics
import time
from functools import partial

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.load import print_table
from benchmarks.peers import ort_session
from hetero_async.device import Cancel
from hetero_async.formats import read_model
from hetero_async.formats.onnx.conversion import to_onnx
from tests.devices.numpy_engine import mobile
from tests.devices.numpy_engine.running import compiled, plans
from tests.models import light_network, minilm

ROUNDS = 21
BUSY_ROUNDS = 5
CALLBACK_SECONDS = 0.01


def tokens(rng):
    ids = rng.integers(1000, 30000, (1, 128))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def image(rng):
    return [rng.normal(size=(1, 3, 224, 224)).astype(np.float32)]


MODELS = {
    "MiniLM, 128 tokens": (lambda: onnx.load(minilm()), tokens, 1.5),
    "ResNet-50": (partial(light_network, "resnet50"), image, 2),
    "MobileNetV2": (mobile.mobilenet_v2, image, 5),
    "MobileNetV3-Small": (mobile.mobilenet_v3_small, image, 5),
    "EfficientNet-B0": (mobile.efficientnet_b0, image, 5),
    "ShuffleNet": (partial(light_network, "shufflenet"), image, 5),
}


def timed(run, inputs):
    start = time.perf_counter()
    output = run(inputs)[0]
    return (time.perf_counter() - start) * 1e3, output


def check(output, expected):
    np.testing.assert_allclose(output, expected, atol=1e-4 * np.abs(expected).max())


async def beside_busy_loop(run, inputs):
    """Milliseconds on a worker thread, while the loop runs nothing but long Python callbacks."""
    calls = asyncio.get_running_loop().run_in_executor(
        None, lambda: [timed(run, inputs)[0] for _ in range(BUSY_ROUNDS)]
    )
    while not calls.done():
        end = time.perf_counter() + CALLBACK_SECONDS
        while time.perf_counter() < end:
            pass
        await asyncio.sleep(0)
    return statistics.median(calls.result())


def row(name, load, make_inputs, target):
    proto, rng = load(), np.random.default_rng(0)
    model = read_model(proto)
    names = [port.name for port in model.inputs]
    session = ort_session(proto.SerializeToString(), threads=1)
    runner = compiled(model, threads=1, reference_fallback=False).runner()
    evaluator = ReferenceEvaluator(to_onnx(model, min_opset=19))  # it is wrong on some older opsets

    def by_name(engine):
        return lambda inputs: engine.run(None, dict(zip(names, inputs, strict=True)))

    engines, times = (lambda inputs: runner(inputs, Cancel()), by_name(session)), []
    for _ in range(ROUNDS):
        inputs = make_inputs(rng)
        (ours, output), (peer, expected) = (timed(engine, inputs) for engine in engines)
        check(output, expected)
        times.append((ours, peer))
    ours, peer = np.median(times, 0)
    with threadpool_limits(1, "blas"):
        reference, output = timed(by_name(evaluator), inputs)
    check(output, expected)
    busy, peer_busy = (asyncio.run(beside_busy_loop(engine, inputs)) for engine in engines)
    memory = plans(runner)[0].memory
    return (
        name,
        f"{ours:.1f}",
        f"{peer:.1f}",
        f"{ours / peer:.2f}x (at most {target}x)",
        f"{times[0][0]:.1f}",
        f"{reference:,.0f}",
        f"{busy:.0f}",
        f"{peer_busy:.0f}",
        f"{memory.size / 2**20:.1f} MiB, {memory.size / memory.lower_bound:.2f}x (at most 1.1x)",
    )


def main():
    blas = next((each for each in threadpool_info() if each["user_api"] == "blas"), {})
    print(
        f"Milliseconds. BLAS: {blas.get('internal_api')} {blas.get('version')}, {blas.get('architecture')} kernels."
    )
    if "OPENBLAS_CORETYPE" in os.environ:
        print(
            "OPENBLAS_CORETYPE chose them. ONNX Runtime uses the processor's best, so unset it for an even match."
        )
    print()
    alone = ["Model", "NUMPY", "ONNX Runtime", "Ratio (target)", "NUMPY, first call", "onnx.reference"]
    header = [*alone, "NUMPY, busy loop", "ONNX Runtime, busy loop", "Arena, over its lower bound (target)"]
    print_table(header, (row(name, *details) for name, details in MODELS.items()))


if __name__ == "__main__":
    main()
