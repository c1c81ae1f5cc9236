"""`convert_model` and then `await compiled.infer(x)`, against the eager module behind `asyncio.to_thread`.

Each contender has its own process. The module runs with PyTorch's own threads, and with one thread for each call.
python -m benchmarks.converting minilm --seconds 0.5 --rounds 1
"""

import argparse
import asyncio
from functools import partial

import hetero_async as ha
from benchmarks.contenders import LEARNING_SECONDS, OURS, in_turn, medians, started
from benchmarks.load import print_table
from benchmarks.workloads import MIXED_LENGTHS, Workload
from tests.converting.published import PUBLISHED, converted

# The size of each request, the numbers of callers, and the target.
RACES = {"minilm": (MIXED_LENGTHS, [64], 1.5), "resnet-50": ([224] * 4, [1, 8], 1.0)}


def eager(name, threads, workload):
    import torch

    module = PUBLISHED[name].load()
    if threads:
        torch.set_num_threads(threads)

    def run(request):
        with torch.inference_mode():
            outputs = module(**{key: torch.from_numpy(array) for key, array in request.items()})
        return [tensor.numpy() for tensor in outputs.values()]

    return partial(asyncio.to_thread, run)


def race(name, seconds, rounds):
    sizes, crowds, target = RACES[name]
    workload = Workload(converted(name).read_bytes(), [PUBLISHED[name].inputs(1, size) for size in sizes], None)
    peers = {"eager": partial(eager, name, None), "eager, one thread": partial(eager, name, 1)}
    with ha.compile_model(workload.source) as compiled:
        expected = [list(compiled.infer_sync(request).values()) for request in workload.requests[:2]]
    with started([OURS], workload, peers) as processes:
        in_turn(processes, 1, "check", expected)
        for callers in crowds:
            in_turn({OURS: processes[OURS]}, 1, "rate", callers, LEARNING_SECONDS if callers > 1 else seconds)
            rates = medians(processes, rounds, "rate", callers, seconds)
            ratio = rates[OURS] / max(rates[peer] for peer in peers)
            yield [name, callers, *(f"{rates[each]:,.1f}" for each in (OURS, *peers)), f"{ratio:.2f}", target]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--seconds", type=float, default=1.0)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    header = ["Model", "Callers", "Requests/s", "Eager", "Eager, one thread", "Ratio to the better", "Target"]
    print_table(
        header, (row for name in arguments.models for row in race(name, arguments.seconds, arguments.rounds))
    )


if __name__ == "__main__":
    main()
