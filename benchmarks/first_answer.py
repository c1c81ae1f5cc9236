"""What the gate and the self-check cost on ORT, beside ONNX Runtime's own `InferenceSession`.

Each time to a first answer is taken in a new process.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.load import closed_loop, print_table, race

ROUNDS = 3
CALLERS = 8
STARTS = ["checked", "unchecked", "checked, cache hit", "unchecked, cache hit"]
PEER = "ONNX Runtime"


def sentences(rows, length):
    ids = np.random.default_rng(0).integers(1000, 20000, (rows, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def start(who, path, inputs, cache):
    """Runs in the child. Imports are left out, on both sides."""
    feed = dict(np.load(inputs))
    if who == PEER:
        import onnxruntime

        onnxruntime.set_default_logger_severity(3)
        imported = perf_counter()
        session = onnxruntime.InferenceSession(path)
        output, end = session.run(None, feed)[0], perf_counter()
    else:
        import hetero_async as ha
        import hetero_devices.ort

        # It would import these by itself, in the middle of what is timed.
        if who == "checked":
            import hetero_devices.numpy_engine  # noqa: F401
        if "cache" in who:
            import hetero_async.stored
        options = {"verify": who.startswith("checked"), "cache_dir": cache if "cache" in who else None}
        imported = perf_counter()
        output = (compiled := ha.compile_model(path, "ORT", **options)).infer_sync(feed)[0]
        end = perf_counter()
        assert not compiled.plan.notes, compiled.plan.notes
    hit = who != PEER and compiled.loaded_from_cache
    print(json.dumps({"seconds": end - imported, "hit": hit, "output": output.tolist()}))


def in_child(who, path, folder):
    """It may keep bytecode, as an installed package does."""
    command = [sys.executable, "-m", "benchmarks.first_answer", who, path, folder / "inputs.npz", folder / "cache"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    return json.loads(subprocess.check_output(command, env=environment))


def first_answers(name, path, feed, folder):
    np.savez(folder / "inputs.npz", **feed)
    for who in (who for who in STARTS if "cache" in who):
        in_child(who, path, folder)
    runs = {who: [] for who in (PEER, *STARTS)}
    for _ in range(ROUNDS):
        for who, results in runs.items():
            results.append(in_child(who, path, folder))
    seconds = {who: median(run["seconds"] for run in results) for who, results in runs.items()}
    for who, results in runs.items():
        assert all(run["hit"] == ("cache" in who) for run in results)
        # On some CPUs the peer's products of bytes saturate, so it is no judge of a quantised model.
        judge = runs["unchecked" if "quantised" in name and who != PEER else PEER]
        np.testing.assert_allclose(results[0]["output"], judge[0]["output"], rtol=1e-3, atol=1e-3)
        target = {"checked": "3x at most", "checked, cache hit": "as unchecked"}.get(who, "")
        yield [name, who, f"{seconds[who]:.2f} ({seconds[who] / seconds[PEER]:.2f}x)", target]


async def throughput(name, path, feed):
    import onnxruntime

    import hetero_async as ha

    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(path)
    async with ha.compile_model(path, "ORT") as checked, ha.compile_model(path, "ORT", verify=False) as unchecked:
        await checked.warm_up(feed)
        await unchecked.warm_up(feed)
        ours = {"checked": checked.infer, "unchecked": unchecked.infer}
        for infer in ours.values():  # long enough for the batch sizes to settle, and for each to be checked
            await closed_loop(infer, [feed], CALLERS, seconds=3)
        rates = await race(ours, [feed], CALLERS, seconds=0.6)
    # It goes last, since its threads spin after a run and would slow whoever came next.
    peer = {PEER: lambda inputs: asyncio.to_thread(session.run, None, inputs)}
    rates = await race(peer, [feed], CALLERS, seconds=0.6) | rates
    return [name, *(f"{rate:.4g}" for rate in rates.values()), f"{rates['checked'] / rates['unchecked']:.2f}x"]


async def new_shapes(path):
    """A run of milliseconds would drown the difference, so the device repeats an old answer while it is timed."""
    import hetero_async as ha
    from hetero_devices.ort import OrtDevice

    class Idle(OrtDevice):
        answer = None

        def compile(self, model, settings):
            run = super().compile(model, settings).runner()
            return lambda inputs, cancel: self.answer or run(inputs, cancel)

    async def microseconds(feed):
        began = perf_counter()
        await compiled.infer(feed)
        return (perf_counter() - began) * 1e6

    core = ha.Core()
    core.register_device("IDLE", device := Idle())
    async with core.compile_model(path, "IDLE") as compiled:
        device.answer = list((await compiled.infer(known := sentences(2, 4))).values())
        for _ in range(300):
            await compiled.infer(known)
        feeds = [sentences(rows, length) for length in range(5, 105) for rows in range(2, 7)]
        times = [(await microseconds(feed), await microseconds(feed)) for feed in feeds]
        assert not compiled.plan.notes, compiled.plan.notes
    first, again = (median(each) for each in zip(*times, strict=True))
    return [len(feeds), f"{first:.1f}", f"{again:.1f}", f"{median(a - b for a, b in times):.1f}", "under 50"]


def main():
    import onnx

    from tests.models import light_network, minilm

    with tempfile.TemporaryDirectory() as name:
        folder, resnet = Path(name), light_network("resnet50")
        onnx.save(resnet, folder / "resnet50.onnx")
        image = {resnet.graph.input[0].name: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
        models = [
            ("MiniLM", minilm(), sentences(1, 12)),
            ("MiniLM, quantised", minilm("onnx/model_quantized.onnx"), sentences(1, 12)),
            ("ResNet-50", folder / "resnet50.onnx", image),
        ]
        header = ["File to first answer", "Start", "Seconds after imports", "Target"]
        print_table(header, (row for model in models for row in first_answers(*model, folder)))
        print()
        header = [f"Requests per second, {CALLERS} callers", "`to_thread`", "Checked", "Unchecked", "Ratio"]
        print_table(header, (asyncio.run(throughput(*model)) for model in models))
    print()
    header = ["New sets of shapes on MiniLM", "First call, µs", "Second call, µs", "Extra, µs", "Target"]
    print_table(header, [asyncio.run(new_shapes(minilm()))])


if __name__ == "__main__":
    start(*sys.argv[1:]) if sys.argv[1:] else main()
