"""Checks many seeds on several devices, in child processes."""

import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, lru_cache

import onnx.printer

import hetero_async as ha
from tests.fuzz.cases import random_case
from tests.fuzz.checking import check
from tests.fuzz.child import Child

IR = "IR"
"""In place of a device list: the model as an IR file, on the default devices."""

_core = cache(ha.Core)
_case = lru_cache(maxsize=1)(random_case)


def check_seed(seed, devices, **options):
    """Nodes that the devices decline go to NUMPY, so that they still run the rest."""
    case = _case(seed)
    if devices == IR:
        return check(case, None, as_ir=True, core=_core(), **options)
    report = check(case, devices, core=_core(), **options)
    if report.ran or "NUMPY" in devices:
        return report
    return check(case, f"HETERO:{devices.removeprefix('HETERO:')},NUMPY", core=_core(), **options)


def fuzz(seeds, device_lists, jobs=1, **options):
    """Yields a seed, a device list and their Report, in order."""
    idle = queue.SimpleQueue()

    def run(seed):
        child = idle.get()
        try:
            return [(seed, devices, child.run(check_seed, seed, devices, **options)) for devices in device_lists]
        finally:
            idle.put(child)

    with ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(Child()))
        threads = ThreadPoolExecutor(jobs)
        stack.callback(threads.shutdown, cancel_futures=True)
        for reports in threads.map(run, seeds):
            yield from reports


def account(seed, devices, report):
    """The first finding of each kind, and the graph."""
    first = {finding.kind: finding.detail for finding in reversed(report.findings)}
    lines = [f"seed {seed} on {devices}: {kind}: {detail}" for kind, detail in first.items()]
    graph = onnx.printer.to_text(random_case(seed).model.graph)
    return "\n".join([*lines, *(f"    {line[:400]}" for line in graph.splitlines())])
