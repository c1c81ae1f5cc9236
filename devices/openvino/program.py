"""A compiled subgraph, and how its streams share it."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any

from hetero_async.plugin import (
    Array,
    Constant,
    KernelReport,
    Loop,
    Model,
    Program,
    Runner,
    Settings,
    TensorType,
    delays_fork,
    infer_types,
    yield_to_fork,
)

from ..early_loading import EarlyLoads
from .binding import bytes_tensor, core, end_idle_threads
from .configs import config_for
from .convert import convert
from .exactness import bound_inputs
from .forms import exported, parted
from .kernels import kernels_of
from .loops import mend_loops
from .mending import copy_results, mend
from .narrow_loops import narrow_loops
from .runner import Copy, DynamicRunner, Executable, LoopRunner, OpenVinoRunner
from .saturation import IN_FLOATS, may_saturate

_LIGHT_BYTES = 2 << 20
_LIGHT_NODES = 200
_MOST_SIZES = 6
_BYTES_IN_COPIES = 1 << 30
_KERNELS_PER_NODE, _FEWEST_KERNELS, _MOST_KERNELS = 8, 128, 1024
"""OpenVINO compiles kernels for each new shape. By default it keeps 5,000 of each kind, of up to 100 KB each."""

_early_loads = EarlyLoads[Executable]()


class OpenVinoProgram(Program):
    """On the CPU each stream has its own copy of the model, which runs on the caller's thread.

    OpenVINO repacks the weights for each copy. So streams share a heavy static model, at the cost of a hop to
    OpenVINO's threads. A dynamic one is never shared (see DynamicRunner), and has fewer and wider copies if heavy.
    """

    def __init__(self, target: str, model: Model, settings: Settings, compiled_form: bytes | None = None) -> None:
        self._model, self._profiling = model, settings.profiling
        self._bounds = bound_inputs(model)
        nodes = list(model.all_nodes())
        has_loops = any(isinstance(node, Loop) for node in nodes)
        is_static = all(value.type.is_static for node in nodes for value in node.outputs)
        self._is_dynamic = target == "CPU" and (has_loops or not is_static)
        weight = sum(node.array.nbytes for node in nodes if isinstance(node, Constant))
        is_light = weight <= _LIGHT_BYTES and len(nodes) <= _LIGHT_NODES
        if self._is_dynamic or (target == "CPU" and (is_light or settings.profiling)):  # times are kept by copy
            self._most_copies = min(settings.streams, 1 + _BYTES_IN_COPIES // (weight + 1))
            config = config_for(target, settings, 1, settings.threads * settings.streams // self._most_copies)
        else:
            self._most_copies = 1
            config = config_for(target, settings, settings.streams, settings.threads * settings.streams)
        if target == "CPU" and config["EXECUTION_MODE_HINT"] == "ACCURACY" and may_saturate(model):
            config = IN_FLOATS | config
        if self._is_dynamic:
            kept = min(max(_KERNELS_PER_NODE * len(nodes), _FEWEST_KERNELS), _MOST_KERNELS)
            config = {"CPU_RUNTIME_CACHE_CAPACITY": str(kept)} | config
        self._has_threads = target == "CPU" and config["INFERENCE_NUM_THREADS"] != "1"
        self._config, first = config, None
        if compiled_form is None:
            self._make = partial(_compile, model, has_loops, target, config)
        else:
            self._make = partial(_import, target, parted(compiled_form)[0], config)
            first = _early_loads.take(compiled_form, config)
        self._copies = [Copy(self._make, first)]
        if compiled_form is None and is_light and self._most_copies > 1 and (form := self.export()):
            self._make = partial(_import, target, parted(form)[0], config)  # a fifth of a compilation's time
        self._turns = itertools.count()

    def runner(self) -> Runner:
        turn, has_switch = next(self._turns), self._copies[0].executable.switch is not None
        if turn and (turn < self._most_copies or has_switch):
            copy = Copy(self._make)
            if turn < self._most_copies:
                self._copies.append(copy)
        else:
            copy = self._copies[turn % len(self._copies)]
        kind = LoopRunner if has_switch else DynamicRunner if self._is_dynamic else OpenVinoRunner
        return kind(copy, self._model, self._bounds).run

    def export(self) -> bytes | None:
        first = self._copies[0].executable
        return exported(first.compiled, self._config) if first.switch is None else None

    def spare_weights(self) -> Iterable[Array]:
        return [node.array for node in self._model.all_nodes() if isinstance(node, Constant)]

    @delays_fork  # a child must not inherit the idle threads
    def close(self) -> None:
        yield_to_fork()
        self._copies = []
        if self._has_threads:
            end_idle_threads()

    def kernels(self) -> Sequence[KernelReport]:
        return kernels_of([copy.executable for copy in self._copies], self._model, self._profiling)


def _compile(model: Model, has_loops: bool, target: str, config: dict[str, str]) -> Executable:
    converted = convert(model)
    mend(converted.model, is_onnx=converted.is_onnx)
    switch = mend_loops(converted) if has_loops else None
    if has_loops and target == "CPU":
        narrow_loops(converted.model, config["INFERENCE_PRECISION_HINT"])

    def load() -> Executable:
        converted.model.validate_nodes_and_infer_types()
        compiled = _reporting_errors(partial(core().compile_model, converted.model, target), target, config)
        return Executable(compiled, converted.borrowed, switch)

    executable = load()
    # A new shape needs a new input tensor, and OpenVINO would go on writing to the old one after it is freed.
    if target == "CPU" and converted.model.is_dynamic() and executable.passes_through():
        copy_results(converted.model)
        executable = load()
    return executable


def start_importing(target: str, compiled_form: bytes) -> AbstractContextManager[None]:
    own_form, config = parted(compiled_form)
    if config is None:
        return nullcontext()
    return _early_loads.loading(compiled_form, config, partial(_import, target, own_form, config))


def _import(target: str, own_form: Any, config: dict[str, str]) -> Executable:
    tensor = bytes_tensor(own_form)
    return Executable(_reporting_errors(partial(core().import_model, tensor, target), target, config), [tensor])


@delays_fork  # compiling takes locks that belong to the whole process
def _reporting_errors(load: Callable[[dict[str, str]], Any], target: str, config: dict[str, str]) -> Any:
    """A CPU model of one stream and one thread swallows every error. One of no streams runs alike, and does not."""
    yield_to_fork()
    if target != "CPU":
        return load(config)
    if config["INFERENCE_NUM_THREADS"] != "1":
        compiled = load(config)
        if compiled.get_property("INFERENCE_NUM_THREADS") != 1:  # it may grant fewer than it is asked for
            return compiled
    return load({**config, "NUM_STREAMS": "0"})


class PerRankProgram(Program):
    """OpenVINO compiles no tensor of unknown rank, so this waits for calls to show the inputs' ranks, and the
    lengths of the lists of sizes from which other ranks follow."""

    def __init__(self, model: Model, compile_ranked: Callable[[Model], Program]) -> None:
        @lru_cache(maxsize=8)
        def program(outlines: tuple[tuple[int | None, ...], ...]) -> Program:
            ranked = model.clone()
            for value, outline in zip(ranked.inputs, outlines, strict=True):
                if value.shape is None or None not in outline:
                    value.type = TensorType(value.dtype, outline)
            infer_types(ranked, strict=False)
            return compile_ranked(ranked)

        self._program = program

    def runner(self) -> Runner:
        runner_for = lru_cache(maxsize=8)(lambda outlines: self._program(outlines).runner())
        return lambda inputs, cancel: runner_for(tuple(map(_outline, inputs)))(inputs, cancel)

    @delays_fork
    def close(self) -> None:
        yield_to_fork()
        self._program.cache_clear()
        end_idle_threads()


def _outline(array: Array) -> tuple[int | None, ...]:
    may_be_sizes = array.ndim == 1 and array.dtype.kind == "i" and 0 < len(array) <= _MOST_SIZES
    return array.shape if may_be_sizes else (None,) * array.ndim
