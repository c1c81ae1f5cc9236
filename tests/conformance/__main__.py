"""python -m tests.conformance [ENGINE ...]: how many of ONNX's node cases each engine passes."""

import argparse
import multiprocessing
import re

from tests.conformance.harness import PEERS, cases, report_each

CASE_SECONDS = 120


def failures_of(engine_name, names):
    """In a child process, so that a runtime that crashes or hangs fails one case and no more."""
    context, failures, done = multiprocessing.get_context("spawn"), {}, 0
    while done < len(names):
        results, sender = context.Pipe(duplex=False)
        child = context.Process(target=report_each, args=(engine_name, names[done:], sender))
        child.start()
        sender.close()
        for name in names[done:]:
            done += 1
            try:
                why = results.recv() if results.poll(CASE_SECONDS) else "crash: it hangs"
            except EOFError:
                why = "crash: the process ended"
            if why:
                failures[name] = why
                if why.startswith("crash"):
                    break
        child.kill()
        child.join()
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance")
    parser.add_argument(
        "engines",
        nargs="*",
        default=["default", "NUMPY", *PEERS],
        help=f"'default', a device list, or one of the peers {', '.join(PEERS)}",
    )
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose names match")
    parser.add_argument("-v", action="store_true", help="list each failure with its reason")
    arguments = parser.parse_args()
    names = [name for name in cases() if re.search(arguments.k, name)]
    print(f"| Engine | Passes, of {len(names):,} | Wrong answers | Errors | Crashes |\n|---|---|---|---|---|")
    details = []
    for engine in arguments.engines:
        failures = failures_of(engine, names)
        counts = [sum(why.startswith(kind) for why in failures.values()) for kind in ("wrong", "error", "crash")]
        print(f"| {engine} | {len(names) - len(failures):,} | {' | '.join(map(str, counts))} |", flush=True)
        details += [f"{engine} {name}: {why}" for name, why in failures.items()]
    if arguments.v:
        print("", *details, sep="\n")


if __name__ == "__main__":
    main()
