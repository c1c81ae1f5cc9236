"""A pretend accelerator, for tests and experiments."""

import threading
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

from hetero_async.plugin import (
    Cancel,
    ConfigError,
    Device,
    KernelReport,
    Model,
    Node,
    Program,
    Runner,
    Settings,
    is_computing,
)

from .numpy_engine import NumpyDevice


class SimulatedDevice(Device):
    """NUMPY's arithmetic, stretched to `seconds_per_node` per node and request. Batching saves nothing."""

    isolates_outputs = True
    keeps_bytes = True

    def __init__(
        self, op_types: Iterable[str] | None = None, seconds_per_node: float = 0.0, streams: int = 1
    ) -> None:
        if seconds_per_node < 0 or streams < 1:
            raise ConfigError("seconds_per_node must be 0 or more, and streams 1 or more")
        self.op_types = (
            None if op_types is None else frozenset([op_types] if isinstance(op_types, str) else op_types)
        )
        self.seconds_per_node = seconds_per_node
        self.streams = streams
        self._engine = NumpyDevice()

    def decline(self, node: Node) -> str | None:
        if self.op_types is not None and self.op_types.isdisjoint((node.op_type, node.qualified_type)):
            return "not among its op_types"
        return self._engine.decline(node)

    def fingerprint(self) -> str:
        return str(self.op_types and sorted(self.op_types))

    def compile(self, model: Model, settings: Settings) -> Program:
        own = Settings(1, settings.streams, self._engine.default_properties, settings.profiling)
        nodes = sum(map(is_computing, model.get_ordered_ops()))
        return _Stretched(self._engine.compile(model, own), self.seconds_per_node * nodes)


class _Stretched(Program):
    def __init__(self, program: Program, seconds: float) -> None:
        self._program = program
        self._seconds = seconds

    def runner(self) -> Runner:
        compute = self._program.runner()

        def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
            end = perf_counter() + self._seconds * cancel.callers
            outputs = compute(inputs, cancel)
            if self._seconds:
                interrupted = threading.Event()
                cancel.interrupt = interrupted.set
                if not cancel.requested:
                    interrupted.wait(end - perf_counter())
                cancel.interrupt = None
            return outputs

        return run

    def kernels(self) -> Sequence[KernelReport] | None:
        return self._program.kernels()
