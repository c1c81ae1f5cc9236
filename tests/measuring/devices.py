"""Models and simulated devices for measuring."""

import threading
import time

import hetero_async as ha
from hetero_async.graph.node import is_computing
from hetero_devices.simulated import SimulatedDevice
from tests.models import parse


def chain(op_types, **initializers):
    """Node i is named `ti`. An entry such as "MatMul w" reads an initializer too."""
    nodes = [
        f"t{i + 1} = {op}({', '.join([f't{i}', *rest])})" for i, (op, *rest) in enumerate(map(str.split, op_types))
    ]
    return parse(f"chain (float[n,8] t0) => (float[n,8] t{len(nodes)}) {{ {' '.join(nodes)} }}", **initializers)


def core_with(**devices):
    core = ha.Core()
    for name, device in devices.items():
        core.register_device(name, device)
    return core


class Paced(SimulatedDevice):
    """A run sleeps for `fixed`, and for each call `seconds` a node, or those of a dict by node name."""

    def __init__(self, seconds=0.0, op_types=None, *, fixed=0.0, on_cores=False, alter=lambda output: output):
        super().__init__(op_types)
        self.seconds, self.fixed, self.alter, self.streams = seconds, fixed, alter, None if on_cores else 1
        self.calls = 0

    def compile(self, model, settings):
        names = [node.name for node in model.get_ordered_ops() if is_computing(node)]
        seconds = sum(self.seconds[name] if isinstance(self.seconds, dict) else self.seconds for name in names)
        runner, lock = super().compile(model, settings).runner(), threading.Lock()

        def run(inputs, cancel):
            self.calls += cancel.callers
            if delay := self.fixed + seconds * cancel.callers:
                time.sleep(delay)
            with lock:
                return [self.alter(output) for output in runner(inputs, cancel)]

        return run
