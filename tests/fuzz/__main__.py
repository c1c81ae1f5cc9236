"""Runs random graphs on devices, and prints every fault that it finds."""

import argparse
import sys
from collections import Counter, defaultdict
from time import perf_counter

from tests.fuzz.child import silence_telemetry
from tests.fuzz.running import account, check_seed, fuzz


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument(
        "--devices", nargs="+", default=["ORT", "OPENVINO"], help="device lists; IR means an IR file on the default"
    )
    parser.add_argument("--jobs", type=int, default=2, help="how many child processes")
    parser.add_argument("--seed", type=int, help="replay this one graph, in this process")
    parser.add_argument("--no-verify", action="store_true", help="compile with verify=False")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    silence_telemetry()
    options = {"verify": False} if arguments.no_verify else {}
    if (seed := arguments.seed) is not None:
        reports = ((seed, devices, check_seed(seed, devices, **options)) for devices in arguments.devices)
    else:
        seeds = range(arguments.first, arguments.first + arguments.graphs)
        reports = fuzz(seeds, arguments.devices, arguments.jobs, **options)
    started, ran, batched, faulty = perf_counter(), Counter(), Counter(), defaultdict(list)
    for seed, devices, report in reports:
        ran[devices] += report.ran
        batched[devices] += report.shared_a_run
        for kind in {finding.kind for finding in report.findings}:
            faulty[devices, kind].append(seed)
        if report.findings:
            print(account(seed, devices, report), flush=True)
    print(f"\nFinished in {perf_counter() - started:.0f} s.")
    for devices in arguments.devices:
        print(f"{devices}: {ran[devices]} graphs ran, and in {batched[devices]} calls shared a run")
        for (where, kind), found in sorted(faulty.items()):
            if where == devices:
                print(
                    f"  {kind}: {len(found)} (seeds {' '.join(map(str, found[:12]))}{' ...' * (len(found) > 12)})"
                )
    return bool(faulty)


if __name__ == "__main__":
    sys.exit(main())
