"""`tolerance=` on pretrained models and real data, against the best float32 peer and OpenVINO at its defaults.

Half of the examples calibrate and half judge. Speed and accuracy are then measured on other data, which comes from
other photographs. It needs torch, transformers and scikit-image.
"""

import argparse
import asyncio
import re
from decimal import ROUND_UP, Context
from functools import partial
from pathlib import Path

import numpy as np

import hetero_async as ha
from benchmarks import contenders, peers, real_data
from benchmarks.load import print_table
from benchmarks.workloads import Workload
from hetero_async.compiling.closeness import relative_error
from tests.models import minilm

MODELS = {
    "resnet-50": (real_data.resnet50, real_data.images),
    "mobilenet-v2": (real_data.mobilenet_v2, real_data.images),
    "minilm-mixed": (minilm, real_data.sentences),
}
DEFAULT = "OpenVINO at its defaults"
EXAMPLES = 64


def openvino_default(hint, workload):
    import openvino

    core = openvino.Core()
    return peers.AwaitedQueue(core.compile_model(core.read_model(workload.source), "CPU", hint)).infer


def ours(examples, tolerance, workload):
    compiled = ha.compile_model(workload.source, example_inputs=examples, tolerance=tolerance)
    print(*(f"<!-- {note} -->" for note in compiled.plan.notes), sep="\n", flush=True)
    return compiled.infer


def accuracy(found, exact):
    """The worst error by norm, the worst cosine, and for a classifier the share of equal first choices."""
    pairs = [(ours[0].ravel(), theirs[0].ravel()) for ours, theirs in zip(found, exact, strict=True)]
    cosine = min(a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)
    agreement = f"{np.mean([a.argmax() == b.argmax() for a, b in pairs]):.0%}" if exact[0][0].ndim == 2 else ""
    return f"{max(relative_error(a, b) for a, b in pairs):.2g}", f"{cosine:.4f}", agreement


async def error_of_default(workload, session, examples):
    """Its worst on all the data, rounded up to three digits."""
    infer, calls = openvino_default({}, workload), [*examples, *workload.requests]
    worst = max([relative_error((await infer(each))[0], session.run(None, each)[0]) for each in calls])
    return float(Context(3, ROUND_UP).create_decimal(worst))


def rows(label, arguments):
    path, data = MODELS[label][0](), MODELS[label][1]
    session = peers.ort_session(path.read_bytes())
    names = [port.name for port in session.get_inputs()]
    examples, requests = (
        [each if isinstance(each, dict) else {names[0]: each} for each in data(EXAMPLES, held_out=held_out)]
        for held_out in (False, True)
    )
    axes = dict.fromkeys([*names, *(port.name for port in session.get_outputs())], 0)
    workload, exact = Workload(path.read_bytes(), requests, axes), [session.run(None, each) for each in requests]
    defaults = {
        DEFAULT: partial(openvino_default, {}),
        f"{DEFAULT}, for throughput": partial(openvino_default, {"PERFORMANCE_HINT": "THROUGHPUT"}),
    }
    for given in arguments.tolerances:
        tolerance = float(
            asyncio.run(error_of_default(workload, session, examples)) if given == "default" else given
        )
        inexact = {contenders.OURS: partial(ours, examples, tolerance), **(defaults if given == "default" else {})}
        with contenders.started([] if given == "default" else arguments.peers, workload, inexact) as processes:
            (found,) = contenders.in_turn({contenders.OURS: processes[contenders.OURS]}, 1, "answers")[
                contenders.OURS
            ]
            for callers in arguments.callers:
                contenders.in_turn(processes, 1, "rate", callers, arguments.seconds)
                rates = contenders.medians(processes, arguments.rounds, "rate", callers, arguments.seconds)
                own, best = rates.pop(contenders.OURS), max(rates, key=rates.get)
                speed = f"{own:,.1f}", f"{rates[best]:,.1f} ({best})", f"{own / rates[best]:.2f}x"
                yield label, f"{tolerance:.2g}", callers, *speed, *accuracy(found, exact)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tolerances", nargs="+", default=["default", "0.05"], help="default is OpenVINO's error")
    parser.add_argument("--callers", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--peers", nargs="+", choices=contenders.PEERS, default=contenders.PEERS)
    parser.add_argument("--seconds", type=float, default=0.7)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    flags = set(Path("/proc/cpuinfo").read_text().split())
    print("Instructions:", *sorted(each for each in flags if re.search("avx2|avx512f|vnni|bf16|amx", each)), "\n")
    header = [
        "Model",
        "Tolerance",
        "Callers",
        "Requests/s",
        "Best peer",
        "Ratio",
        "Worst error",
        "Worst cosine",
        "Top-1",
    ]
    print_table(header, (row for label in arguments.models for row in rows(label, arguments)))


if __name__ == "__main__":
    main()
