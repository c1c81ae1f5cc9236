"""`await compiled.infer(x)` with no options, against every other way to await a model.

Each contender has its own process. Rounds are taken in turn, and the figures are medians. For one row, quickly:
python -m benchmarks.serving wide-perceptron --callers 16 --peers batched --no-latency
"""

import argparse

from benchmarks import peers
from benchmarks.contenders import (
    CONTENDERS,
    LEARNING_SECONDS,
    MEASURED,
    ON_THE_LOOP,
    OURS,
    PEERS,
    best_peer,
    in_turn,
    medians,
    percentiles,
    started,
)
from benchmarks.load import even_arrivals, print_table
from benchmarks.workloads import WORKLOADS

LEVEL = 0.97
HEADER = [
    "Workload",
    "Callers",
    "Requests/s",
    "Best peer",
    "Ratio",
    "To the best on ORT",
    "Target",
    "With example_inputs, to the best of all",
    "Our loop's lag, p99",
    "`session.run` on the loop, and its lag",
]


def race(label, arguments, latency_rows):
    (build, targets), seconds, top_rate = WORKLOADS[label], arguments.seconds, 0
    with started([OURS, *arguments.peers], build()) as processes:
        watched = {name: processes[name] for name in (OURS, ON_THE_LOOP) if name in processes}
        learning = {name: processes[name] for name in (OURS, MEASURED) if name in processes}
        for callers in arguments.callers:
            in_turn(learning, 1, "rate", callers, LEARNING_SECONDS if callers > 1 else seconds)
            in_turn(processes, 1, "rate", callers, seconds * (2 if callers > 1 else 0.5))
            rates = medians(processes, arguments.rounds, "rate", callers, seconds)
            lags = medians(watched, 1, "lag", callers, seconds)
            top_rate = max(top_rate, rates.get(best_peer(rates), 0))
            yield label, callers, *rate_cells(rates, targets.get(callers)), *lag_cells(rates, lags)
        if top_rate and not arguments.no_latency:
            awaited = {name: each for name, each in processes.items() if name == OURS or name in PEERS}
            figures = percentiles(awaited, arguments.rounds, even_arrivals(top_rate / 2, seconds))
            latency_rows.append((label, f"{top_rate / 2:,.0f}", *latency_cells(figures)))


def rate_cells(rates, target):
    if not (best := best_peer(rates)):
        return f"{rates[OURS]:,.0f}", "", "", "", "", ""
    on_ort = best_peer(rates, among=peers.ON_ORT)
    return (
        f"{rates[OURS]:,.0f}",
        f"{rates[best]:,.0f} ({best})",
        f"{rates[OURS] / rates[best]:.2f}x",
        f"{rates[OURS] / rates[on_ort]:.2f}x ({on_ort})" if on_ort else "",
        f"{target}x" if target else f"{LEVEL}x on ORT",
        f"{rates[MEASURED] / rates[best]:.2f}x" if MEASURED in rates else "",
    )


def lag_cells(rates, lags):
    blocking = f"{rates[ON_THE_LOOP]:,.0f}, {1e3 * lags[ON_THE_LOOP]:.1f} ms" if ON_THE_LOOP in rates else ""
    return f"{1e3 * lags[OURS]:.1f} ms", blocking


def latency_cells(figures):
    for column in range(2):
        best = best_peer({name: each[column] for name, each in figures.items()}, min)
        yield from (f"{figures[OURS][column]:.2f}", f"{figures[best][column]:.2f} ({best})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--callers", nargs="+", type=int, default=[1, 4, 16, 64])
    parser.add_argument("--peers", nargs="*", default=[MEASURED, *PEERS, ON_THE_LOOP], choices=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-latency", action="store_true")
    arguments, latency_rows = parser.parse_args(), []
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no workload {min(unknown)!r}: there are {', '.join(WORKLOADS)}")
    labels = arguments.workloads or WORKLOADS
    print_table(HEADER, (row for label in labels for row in race(label, arguments, latency_rows)))
    if latency_rows:
        print("\nMilliseconds, when requests arrive at half the best peer's top rate:\n")
        print_table(["Workload", "Arrivals/s", "Our p50", "Best peer's", "Our p99", "Best peer's"], latency_rows)


if __name__ == "__main__":
    main()
