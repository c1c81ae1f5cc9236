"""Compiles a subgraph for NumPy."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hetero_async.plugin import (
    Array,
    Cancel,
    ConfigError,
    KernelReport,
    Model,
    Node,
    PlacementError,
    Program,
    PythonOp,
    Runner,
    Settings,
    Value,
    delays_fork,
    yield_to_fork,
)
from hetero_async.plugin.rewriting import array_at, is_a, rewrite, with_bodies

from ..kernels.control_flow import Stream, bind_control_flow, is_control_flow
from ..kernels.copying import USER, calls_function, label, own_copy
from ..kernels.observation import Profile, dumping, kernel_reports
from ..kernels.optimise import optimise
from ..kernels.steps import Schedule
from ..python import call_function
from . import convolution, fused, pooling, spectra  # noqa: F401  (importing them registers their kernels)
from .chains import Chain, bind_chain, extend_chain
from .limits import Limits
from .namespace import xp
from .passes import choose_layouts, pack_weights
from .reference import by_reference
from .registry import bound, kernel
from .replay import Replayer

_UFUNC_BUFFER = 1024
"""With NumPy's larger default, broadcasting copies operands through more than the first-level cache holds."""


def _numpy_context() -> contextvars.Context:
    """NumPy keeps its settings in a context variable. Entering a context costs a tenth of `np.errstate`."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    context.run(np.setbufsize, _UFUNC_BUFFER)
    return context


def host_function(op: Node, *, reference_fallback: bool = True) -> Callable[..., Any]:
    """A function of the inputs of an op that is not control flow."""
    if found := kernel.find(op):
        return bound(found, op)
    if not reference_fallback:
        raise PlacementError(f"node {label(op)} has no kernel of its own, and `reference_fallback` is off")
    return by_reference(op)


@delays_fork
def evaluate(op: Node, inputs: Sequence[Array | None], *, reference_fallback: bool = True) -> Any:
    yield_to_fork()
    with np.errstate(all="ignore"):
        return host_function(op, reference_fallback=reference_fallback)(*inputs)


class NumpyProgram(Program):
    def __init__(self, model: Model, settings: Settings) -> None:
        properties = settings.properties
        self._settings = settings
        self._limits = Limits(settings.threads, _switch_interval(properties.get("switch_interval")))
        self._fallback = bool(properties.get("reference_fallback", True))
        dumps = bool(properties.get("dump_tensors"))
        if dumps and settings.dump_dir is None:
            raise ConfigError("`dump_tensors` needs a folder: set the option `dump_dir`")
        self._dump_dir = Path(str(settings.dump_dir)) if dumps else None
        self._optimise = bool(properties.get("optimise", True)) and not dumps
        self._output_names = [value.name for value in model.outputs]
        self._profile = Profile()
        self._graph = own_copy(model)
        self._channels_last: set[Value] = set()
        if self._optimise:
            optimise(self._graph, partial(evaluate, reference_fallback=self._fallback))
            for graph in with_bodies(self._graph):
                pack_weights(graph)
                self._channels_last |= choose_layouts(graph, planar_outputs=graph is self._graph)
                rewrite(graph, extend_chain)
        self.calls_function = calls_function(self._graph)
        self._spare = [NumpyRunner(self)]  # binding may fail, and should do so now

    def runner(self) -> Runner:
        try:
            return self._spare.pop()
        except IndexError:
            return NumpyRunner(self)

    def replayer(self, stream: Stream, body: Model | None = None, prefix: str = "") -> Replayer:
        def implement(op: Node) -> Callable[..., Any]:
            if is_control_flow(op):
                bodies = [self.replayer(stream, each, f"{prefix}{op.name}/").run for each in op.bodies]
                function = bind_control_flow(op, xp, bodies, stream)
            elif isinstance(op, PythonOp):
                function = partial(_call_as_caller, stream, op)
            elif isinstance(op, Chain):
                function = bind_chain(op, host_function)
            else:
                function = host_function(op, reference_fallback=self._fallback)
            return dumping(prefix + op.name, function, self._dump_dir, np.asarray) if self._dump_dir else function

        graph = body or self._graph
        return Replayer(
            Schedule.of(graph, implement),
            self._limits,
            isolate=body is None,
            trace=self._optimise and not calls_function(graph),  # a trace that diverges runs its steps again
            observe=self._profile.timed if self._settings.profiling and body is None else None,
        )

    def kernels(self) -> Sequence[KernelReport]:
        return kernel_reports(self._graph, self._output_names, self._profile, _implementation, self._layout)

    def _layout(self, edge: Value) -> str:
        made = edge.node.parts[-1].outputs[0] if isinstance(edge.node, Chain) else edge
        return "channels_last" if made in self._channels_last else "planar"


def _switch_interval(seconds: object) -> float | None:
    if seconds is None or (isinstance(seconds, float) and 1e-6 <= seconds < 1):
        return seconds
    raise ConfigError(f"`switch_interval` must be None, or seconds from 1e-6 to below 1, not {seconds!r}")


def _call_as_caller(stream: Stream, node: PythonOp, *inputs: Any) -> Any:
    return stream.context.run(call_function, node, *inputs)


def _implementation(op: Node) -> str:
    if op.domain == USER:
        return "python"
    if isinstance(op, Chain):
        return "+".join([_implementation(op.parts[0]), *[part.op_type for part in op.parts[1:]]])
    if is_control_flow(op):
        return "control_flow"
    if is_a(op, "Conv") and (weights := array_at(op, 1)) is not None:
        return convolution.method(weights.shape, op.attributes.get("group", 1))
    return "numpy" if kernel.find(op) else "reference"


class NumpyRunner:
    """One stream's calls, plans and arena."""

    def __init__(self, program: NumpyProgram) -> None:
        self._stream = Stream()
        self.replayer = program.replayer(self._stream)
        self._context = _numpy_context()
        self._calls_function = program.calls_function

    def __call__(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        self._stream.cancel = cancel
        if not self._calls_function:
            return self._context.run(self.replayer.run, inputs, cancel)
        self._stream.context = contextvars.copy_context()
        try:
            return self._context.run(self.replayer.run, inputs, cancel)
        finally:
            self._stream.context = contextvars.Context()  # the caller's holds the model, which could not be dropped
