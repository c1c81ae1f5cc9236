"""A compiled subgraph, and how its streams share it."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from hetero_async.device import Cancel, KernelReport, Program, Runner, Settings
from hetero_async.graph.control_flow import Loop
from hetero_async.graph.inference import infer_types
from hetero_async.graph.model import Model
from hetero_async.graph.node import Constant
from hetero_async.graph.types import TensorType

from .binding import bytes_tensor, core
from .convert import convert
from .guards import guards_of
from .kernels import kernels_of
from .loops import mend_loops
from .runner import Executable, LoopRunner, OpenVinoRunner

_LIGHT_BYTES = 2 << 20
_LIGHT_NODES = 200


class OpenVinoProgram(Program):
    """OpenVINO runs a model of one stream on the caller's thread, and one of several on threads of its own.

    That hop costs more than a light model does, so each stream gets its own copy of one. Streams share a
    heavy model, whose weights OpenVINO repacks for each copy.
    """

    def __init__(self, target: str, model: Model, settings: Settings, compiled_form: bytes | None = None) -> None:
        self._target, self._model, self._profiling = target, model, settings.profiling
        self._compiled_form = None if compiled_form is None else bytes_tensor(compiled_form)
        self._guards = guards_of(model)
        nodes = list(model.all_nodes())
        self._has_loops = any(isinstance(node, Loop) for node in nodes)
        weight = sum(node.array.nbytes for node in nodes if isinstance(node, Constant))
        is_light = weight <= _LIGHT_BYTES and len(nodes) <= _LIGHT_NODES
        # Times are kept for each compiled model, and so is the switch that ends its loops.
        apart = target == "CPU" and (is_light or settings.profiling or self._has_loops)
        self._copies = settings.streams if apart else 1
        self._config = _config(target, settings, settings.streams // self._copies)
        self._executables = [self._new_executable()]
        self._runners = 0
        self._lock = threading.Lock()

    def _new_executable(self) -> Executable:
        if self._compiled_form is not None:
            imported = core().import_model(self._compiled_form, self._target, self._config)
            return Executable(imported, [self._compiled_form])
        converted = convert(self._model)
        switch = mend_loops(converted) if self._has_loops else None
        converted.model.validate_nodes_and_infer_types()
        compiled = core().compile_model(converted.model, self._target, self._config)
        return Executable(compiled, converted.borrowed, switch)

    def runner(self) -> Runner:
        with self._lock:
            turn, self._runners = self._runners, self._runners + 1
        executable = self._executables[turn % len(self._executables)]
        if turn and (turn < self._copies or executable.switch is not None):
            executable = self._new_executable()
            if turn < self._copies:
                self._executables.append(executable)
        kind = OpenVinoRunner if executable.switch is None else LoopRunner
        run = kind(executable, self._model, self._guards).run
        return _counting(run, executable) if self._profiling else run

    def export(self) -> bytes | None:
        first = self._executables[0]
        return first.compiled.export_model().getvalue() if first.switch is None else None

    def kernels(self) -> Sequence[KernelReport]:
        return kernels_of(self._executables, self._model)


def _counting(run: Runner, executable: Executable) -> Runner:
    def counted(inputs: Sequence[Any], cancel: Cancel) -> Any:
        outputs = run(inputs, cancel)
        executable.runs += 1
        return outputs

    return counted


def _config(target: str, settings: Settings, streams: int) -> dict[str, str]:
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "PERF_COUNT": settings.profiling,
    }
    if target == "CPU":
        config |= {"INFERENCE_NUM_THREADS": settings.threads * streams, "ENABLE_CPU_PINNING": False}
    if not target.startswith("NPU"):
        config["NUM_STREAMS"] = streams
    given = {**settings.properties, **settings.properties.get("config", {})}
    config |= {key: value for key, value in given.items() if key.isupper() and value is not None}
    if config["INFERENCE_PRECISION_HINT"] == "tf32":
        config["INFERENCE_PRECISION_HINT"] = "f32"  # it permits less precision, and OpenVINO has no such type
    return {key: _spelt(value) for key, value in config.items()}


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return str(value.get_type_name() if hasattr(value, "get_type_name") else getattr(value, "name", value))


class PerRankProgram(Program):
    """OpenVINO compiles no input of unknown rank, so this waits for calls to show the ranks."""

    def __init__(self, model: Model, compile_ranked: Callable[[Model], Program]) -> None:
        @lru_cache(maxsize=8)
        def program(ranks: tuple[int, ...]) -> Program:
            ranked = model.clone()
            for value, rank in zip(ranked.inputs, ranks, strict=True):
                value.type = TensorType(value.dtype, [None] * rank) if value.shape is None else value.type
            infer_types(ranked, strict=False)
            return compile_ranked(ranked)

        self._program = program

    def runner(self) -> Runner:
        runner_for = lru_cache(maxsize=8)(lambda ranks: self._program(ranks).runner())
        return lambda inputs, cancel: runner_for(tuple([array.ndim for array in inputs]))(inputs, cancel)
