"""Resident memory and threads, beside a plain ONNX Runtime session. Each case runs in a new process, on Linux.

`python -m benchmarks.memory [traffic] [leaks]` runs those parts, or by default both.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from benchmarks.load import print_table
from tests.models import kept, light_network, minilm
from tests.text_models import real

STAGES, IMAGE_SIZES, CLOSED_MODELS = 1000, 4000, 10


def in_child(case, *arguments):
    command = [sys.executable, Path(__file__).with_name("memory_cases.py"), case, *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def models(folder):
    sources = {
        "MiniLM": (minilm(), "sentences"),
        "BERT-base": (real("bert-ner"), "sentences"),
        "ResNet-50": (kept("light-resnet50", lambda path: onnx.save(light_network("resnet50"), path)), "images"),
    }
    for name, (path, kind) in sources.items():
        yield name, "embedded", path, kind
        external = folder / f"{name}.onnx"
        onnx.save(onnx.load(path), external, save_as_external_data=True, location=f"{name}.data")
        yield name, "external", external, kind


def traffic():
    def row(name, weights, path, kind):
        peer, (*ours, closed) = in_child("peer_traffic", path, kind), in_child("own_traffic", path, kind)
        pairs = (f"{own:.0f} / {other:.0f} ({own / other:.2f}x)" for own, other in zip(ours, peer, strict=True))
        return [name, weights, *pairs, f"{closed:.0f}"]

    with tempfile.TemporaryDirectory() as folder:
        header = ["MB, ours / plain", "Weights", "RSS (1.3x at most)", "PSS", "Anonymous", "RSS once closed"]
        print_table(header, (row(*model) for model in models(Path(folder))))


def leaks():
    def row(device):
        counts = (in_child("many_stages", device, count) for count in (10, STAGES))
        growth = in_child("image_sizes", device, IMAGE_SIZES), in_child("kept_outputs", device, CLOSED_MODELS)
        return [device, *map(round, growth), *(f"{most}, {left}" for most, left in counts)]

    header = [
        "Added on",
        f"MB by {IMAGE_SIZES:,} image sizes",
        f"MB by the outputs of {CLOSED_MODELS} closed models",
        "Threads of 10 stages: open, closed",
        f"Of {STAGES:,} stages",
    ]
    print_table(header, map(row, ["ORT", "OPENVINO"]))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["traffic", "leaks"]:
        {"traffic": traffic, "leaks": leaks}[part]()
        print()
