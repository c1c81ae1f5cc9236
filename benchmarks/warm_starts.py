"""From a stored model to its first answer, beside OpenVINO's own cache and a new ONNX Runtime session.

Each start is in a new process, in float32, with its files in the page cache. The clock starts once the library
and its runtime are imported. `python -m benchmarks.warm_starts [ROUNDS]`
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter, process_time, sleep, time

import numpy as np

ROUNDS = 3
PEERS = {"OPENVINO": "OpenVINO's cache", "ORT": "`InferenceSession`"}
TARGETS = {"OPENVINO": "0.9x", "ORT": "1x"}
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}


def starter(who, device, path, stored):
    """How to make the model, and how to call it."""
    if who == "peer" and device == "ORT":
        import onnxruntime

        onnxruntime.set_default_logger_severity(3)
        return lambda: onnxruntime.InferenceSession(path), lambda session, feed: session.run(None, feed)
    if who == "peer":
        import openvino as ov

        config = {**EXACT, "CACHE_DIR": f"{stored}/openvino"}
        return lambda: ov.Core().compile_model(path, "CPU", config), lambda compiled, feed: compiled(feed)
    import hetero_async as ha

    __import__(f"hetero_devices.{device.lower()}")
    if who == "import":
        return lambda: ha.import_model(f"{stored}/model.blob"), ha.CompiledModel.infer_sync
    return lambda: ha.compile_model(path, device, cache_dir=stored), ha.CompiledModel.infer_sync


def start(who, device, path, inputs, stored):
    """Runs in the child."""
    feed, (make, infer) = dict(np.load(inputs)), starter(who, device, path, stored)
    began, cpu = perf_counter(), process_time()
    compiled, made = make(), perf_counter()
    output = infer(compiled, feed)[0]
    seconds = [made - began, perf_counter() - began, process_time() - cpu]
    if who == "export":
        compiled.export_model(f"{stored}/model.blob")
    is_cached = who == "cache" or (who, device) == ("peer", "OPENVINO")
    is_warm = not is_cached or compiled.get_property("LOADED_FROM_CACHE")
    print(json.dumps({"seconds": seconds, "is_warm": is_warm, "output": output.ravel()[:1000].tolist()}))


def in_child(folder, who, device, path):
    """It may keep bytecode, as an installed package does."""
    arguments = [who, device, path, folder / "inputs.npz", folder / "stored"]
    bytecode = os.environ.get("PYTHONPYCACHEPREFIX") or str(folder / "bytecode")
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    return json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, *arguments], env=environment))


def compare(folder, name, device, path, rounds):
    (folder / "stored").mkdir()
    in_child(folder, "export", device, path)
    if device == "OPENVINO":
        in_child(folder, "peer", device, path)
    runs = {who: [] for who in ("peer", "cache", "import")}
    for _ in range(rounds):
        for who, results in runs.items():
            results.append(in_child(folder, who, device, path))
    shutil.rmtree(folder / "stored")
    for run in (run for results in runs.values() for run in results):
        assert run["is_warm"]
        np.testing.assert_allclose(run["output"], runs["peer"][0]["output"], rtol=1e-3, atol=1e-3)
    times = {who: 1000 * np.median([run["seconds"] for run in results], axis=0) for who, results in runs.items()}
    cells = [" / ".join(f"{each:.0f}" for each in three) for three in times.values()]
    ratios = [f"{times['peer'][1] / times[who][1]:.2f}x" for who in ("cache", "import")]
    return [name, device, PEERS[device], *cells, ", ".join(ratios), TARGETS[device]]


def main(rounds=ROUNDS):
    import onnx
    import openvino as ov

    from benchmarks.first_answer import sentences
    from benchmarks.load import print_table
    from tests.models import light_network, minilm

    def rows(folder, name, path, feed):
        np.savez(folder / "inputs.npz", **feed)
        ov.save_model(ov.Core().read_model(path), ir := folder / "model.xml", compress_to_fp16=False)
        yield compare(folder, f"{name}, ONNX", "OPENVINO", settled(path), int(rounds))
        yield compare(folder, f"{name}, IR", "OPENVINO", settled(ir), int(rounds))
        yield compare(folder, f"{name}, ONNX", "ORT", path, int(rounds))

    with tempfile.TemporaryDirectory() as temporary:
        folder, resnet = Path(temporary), light_network("resnet50")
        onnx.save(resnet, folder / "resnet50.onnx")
        image = {resnet.graph.input[0].name: np.random.default_rng(0).random((1, 3, 224, 224), np.float32)}
        models = [("MiniLM", minilm(), sentences(1, 128)), ("ResNet-50", folder / "resnet50.onnx", image)]
        print("Milliseconds until the model is ready / until its first answer / of processor time until then.\n")
        header = ["Model", "Device", "Peer", "Peer's", "`cache_dir`", "`import_model`", "Speed ratios", "Target"]
        print_table(header, (row for model in models for row in rows(folder, *model)))


def settled(path):
    """We hash a file that is less than two seconds old on every start."""
    sleep(max(0, path.stat().st_ctime + 2 - time()))
    return path


if __name__ == "__main__":
    start(*sys.argv[1:]) if sys.argv[2:] else main(*sys.argv[1:])
