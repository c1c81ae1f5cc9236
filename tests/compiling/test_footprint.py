"""The memory and threads that a compiled model takes, and gives back."""

import asyncio
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import hetero_async as ha
from hetero_async import memory
from hetero_async.compiling.builder import builder
from tests.models import ort_outputs, parse
from tests.resident import anonymous_megabytes, resident_megabytes, thread_ids

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"), pytest.mark.asyncio]

RUNTIMES = ["ORT", "OPENVINO"]
WIDTH, LAYERS, WEIGHT_MEGABYTES = 1024, 12, 50
X = np.random.default_rng(0).standard_normal((1, 3, WIDTH), np.float32)


def heavy(layers):
    """It has a lone, a crowd's and a packed variant."""
    weights = np.random.default_rng(0).random((layers, WIDTH, WIDTH), np.float32) / WIDTH
    products = " ".join(f"a{n + 1} = MatMul(a{n}, w{n})" for n in range(layers))
    ports = f"(float[n,length,{WIDTH}] x) => (float[n,length,{WIDTH}] a{layers})"
    text = f"g {ports} {{ a0 = Softmax<axis=1>(x) {products} }}"
    return parse(text, **{f"w{n}": each for n, each in enumerate(weights)})


async def settled(compiled):
    while builder.is_busy_with(compiled.parts.dispatcher.stages):
        await asyncio.sleep(0.01)


@pytest.fixture(autouse=True)
def no_collector():
    """Memory must come back without it."""
    gc.collect()
    memory.return_freed_memory()
    gc.disable()
    yield
    gc.enable()


def measured_apart(function, argument):
    """The figures that it prints in a new process. How much glibc holds back depends on what was freed before."""
    environment, root = os.environ | {"MALLOC_TRIM_THRESHOLD_": "1000000"}, Path(__file__).parents[2]
    command = [sys.executable, "-m", __name__, function.__name__, argument]
    return map(float, subprocess.check_output(command, cwd=root, env=environment).split())


async def serve_and_close(path):
    """Prints the growth while serving, and once closed."""
    folder = Path(path)
    async with ha.compile_model(heavy(4), "ORT", threads=2) as first:  # it pays for the libraries
        await first.warm_up(X)
    before = resident_megabytes()
    async with ha.compile_model(folder / "model.onnx", "ORT", threads=2) as compiled:
        for file in folder.iterdir():
            file.write_bytes(b"overwritten")
        await compiled.warm_up(X)
        assert len(compiled.parts.dispatcher.stages[0].variants()) == 3
        results = await asyncio.gather(*(compiled.infer(X[:, : 3 - n % 3]) for n in range(12)))
        await settled(compiled)
        serving = resident_megabytes()
    print(serving - before, resident_megabytes() - before, results[0][0].sum())


@pytest.mark.parametrize("is_external", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_variants_hold_one_copy_of_the_weights_until_closed(tmp_path, is_external):
    if not memory._folder_on_disk():
        pytest.skip("the temporary folder is in memory")
    [expected] = ort_outputs(proto := heavy(LAYERS), {"x": X})
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=is_external)
    serving, closed, total = measured_apart(serve_and_close, tmp_path)
    assert serving < 1.3 * WEIGHT_MEGABYTES and closed < 0.3 * WEIGHT_MEGABYTES
    assert total == pytest.approx(expected.sum(), rel=1e-4)


async def keep_outputs(device):
    """Prints the growth, and the outputs of three closed models."""
    text = "g (float[n,1] x) => (float[1,1] y) { t = Transpose(x) a = Add(x, t) b = Neg(a) y = ReduceMax(b) }"

    async def output():
        async with ha.compile_model(parse(text), device, verify=False) as compiled:
            return (await compiled.infer(np.ones((3000, 1), np.float32)))[0]

    await output()
    before, kept = anonymous_megabytes(), [await output() for _ in range(3)]
    print(anonymous_megabytes() - before, *(each.item() for each in kept))


@pytest.mark.parametrize("device", [*RUNTIMES, "NUMPY"])
async def test_an_output_keeps_none_of_a_runtimes_memory(device):
    growth, *kept = measured_apart(keep_outputs, device)
    assert growth < 10 and kept == [-2] * 3


@pytest.mark.parametrize(
    ("device", "count"),
    [("ORT", 70), ("OPENVINO", 36), *(pytest.param(each, 1000, marks=pytest.mark.slow) for each in RUNTIMES)],
)
async def test_threads_do_not_grow_with_the_stages_and_none_outlive_closing(device, count):
    nodes = " ".join(f"x{n + 1} = {'Sin' if n % 2 else 'Cos'}(x{n})" for n in range(count))
    proto, x = parse(f"g (float[n,4] x0) => (float[n,4] x{count}) {{ {nodes} }}"), np.ones((1, 4), np.float32)
    options = {"device_properties": {device: {"exclude_ops": ["Cos"]}}, "verify": False, "threads": 2}
    before = thread_ids()
    async with ha.compile_model(proto, [device, "NUMPY"], **options) as compiled:
        assert len(compiled.stages) == count
        await asyncio.gather(*(compiled.infer(x) for _ in range(8)))
        assert len(thread_ids() - before) < 32 + os.cpu_count()
    deadline = time.monotonic() + 1  # a joined thread is listed for a moment longer
    # OpenVINO's TBB starts up to one worker per core for the whole process.
    while len(thread_ids() - before) > (os.cpu_count() if device == "OPENVINO" else 0):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("device", RUNTIMES)
async def test_memory_stops_growing_with_the_number_of_shapes(device):
    text = """g (float[1,3,h,w] x) => (float[1,2,1,1] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1) b = MaxPool<kernel_shape=[2,2]>(a)
        c = Conv(b, w2) y = GlobalAveragePool(c) }"""
    proto = parse(text, w1=np.ones((4, 3, 3, 3), np.float32), w2=np.ones((2, 4, 2, 2), np.float32))
    async with ha.compile_model(proto, device) as compiled:
        sizes = []
        for number in range(4000):
            await compiled.infer(np.ones((1, 3, 16 + number // 64, 16 + number % 64), np.float32))
            sizes += [] if number % 1999 else [resident_megabytes()]
    assert sizes[2] - sizes[0] < 100 and sizes[2] - sizes[1] < 20


if __name__ == "__main__":
    gc.disable()
    asyncio.run(globals()[sys.argv[1]](sys.argv[2]))
