"""Reading and compiling MiniLM for ORT, beside ONNX Runtime's own `InferenceSession`, each in a new process."""

import json
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.load import print_table
from tests.models import minilm

ROUNDS = 7
TARGETS = {"Seconds": "2x at most", "Added peak MB": "1.5x at most", "Longest wait for the GIL, ms": ""}


def kilobytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(who, path):
    import onnxruntime

    import hetero_async as ha
    import hetero_devices.ort  # noqa: F401  (imports are not part of the comparison)

    load = (lambda: ha.compile_model(path, "ORT")) if who == "ours" else lambda: onnxruntime.InferenceSession(path)
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(time.perf_counter())

    (ticker := threading.Thread(target=tick)).start()
    before, start = kilobytes("VmRSS"), time.perf_counter()
    loaded = load()
    end, after = time.perf_counter(), kilobytes("VmHWM")
    done.set()
    ticker.join()
    ids = np.int64([[101, 7592, 2088, 102]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    output = (loaded.infer_sync(feed) if who == "ours" else loaded.run(None, feed))[0]
    longest_wait = np.diff(sorted([start, *ticks, end])).max()
    print(json.dumps([[end - start, (after - before) / 1024, longest_wait * 1000], output.tolist()]))


def main():
    runs = {"ours": [], "peer": []}
    for _ in range(ROUNDS):
        for who, results in runs.items():
            command = [sys.executable, "-m", "benchmarks.reading", who, minilm()]
            results.append(json.loads(subprocess.check_output(command)))
    np.testing.assert_allclose(runs["ours"][0][1], runs["peer"][0][1], atol=1e-4)
    rows = []
    for index, (name, target) in enumerate(TARGETS.items()):
        ours, peer = (median(figures[index] for figures, _ in results) for results in runs.values())
        rows.append([name, f"{ours:.3g}", f"{peer:.3g}", f"{ours / peer:.2f}x", target])
    print_table(["MiniLM", "`compile_model`", "`InferenceSession`", "Ratio", "Target"], rows)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
