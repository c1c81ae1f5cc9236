"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from hetero_async.device import Cancel, Device, Program, Runner, Settings
from hetero_async.errors import DeviceError
from hetero_async.graph.lowering import isolated
from hetero_async.graph.model import Model
from hetero_async.graph.node import Constant, Node
from hetero_async.graph.protos import schema_of
from hetero_async.graph.to_onnx import to_onnx
from hetero_async.graph.types import UNKNOWN, Array, TensorType, without_shape

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the runtime loads

import onnxruntime as ort

_MAX_OPSET = 28
_CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_NOT_DEVICES = {_CPU, "AzureExecutionProvider"}  # the second one calls a remote service
_NPU_PROVIDERS = {"CANN", "QNN", "VitisAI"}
_CPU_PROVIDERS = {"CPU", "Dnnl", "OpenVINO", "Xnnpack"}
_FULL_PRECISION = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_FATAL_ONLY = 4  # every failure reaches us as an exception, so the runtime need not print it too


class OrtDevice(Device):
    isolates_outputs = True
    default_properties: ClassVar[Mapping[str, Any]] = {"provider_options": {}, "session_config": {}}

    def __init__(self, provider: str = _CPU) -> None:
        self.provider = provider
        if (short := provider.removesuffix(_SUFFIX)) not in _CPU_PROVIDERS:
            self.kind = "NPU" if short in _NPU_PROVIDERS else "GPU"
            self.streams = 1 if short == "Dml" else 2
        self._verdicts: dict[tuple[Any, ...], str | None] = {}

    @classmethod
    def variants(cls) -> Sequence[str]:
        return [name.removesuffix(_SUFFIX) for name in ort.get_available_providers() if name not in _NOT_DEVICES]

    @classmethod
    def open(cls, variant: str | None) -> Self:
        known = {name.casefold(): name for name in ("CPU", *cls.variants())}
        wanted = (variant or "CPU").casefold().removesuffix(_SUFFIX.casefold())
        if wanted not in known:
            raise DeviceError(
                f"this build of ONNX Runtime has no provider {variant!r}, only {', '.join(known.values())}"
            )
        return cls(known[wanted] + _SUFFIX)

    def fingerprint(self) -> str:
        return f"onnxruntime {ort.__version__} {self.provider}"

    def decline(self, node: Node) -> str | None:
        types = tuple([value and without_shape(value.type) for value in (*node.inputs, *node.outputs)])
        modes = tuple(
            [(name, value if isinstance(value, str) else None) for name, value in node.attributes.items()]
        )
        key = (node.op_type, node.domain, node.opset, types, modes)
        if key not in self._verdicts:
            self._verdicts[key] = _foreign_type(node) or (None if node.bodies else self._probe(node))
        return self._verdicts[key]

    def _probe(self, node: Node) -> str | None:
        """The runtime's list of kernels leaves out many that work, so try the node itself."""
        model = isolated(node)
        untyped = any(value.type == UNKNOWN for value in model.inputs)
        if untyped and schema_of(node):
            return None  # it will be compiled once a call shows the types
        for value in model.inputs:
            value.type = TensorType(np.float32) if value.type == UNKNOWN else without_shape(value.type)
        for value in (*model.outputs, *(result.source for result in model.results)):
            value.type = UNKNOWN
        try:
            _OrtProgram(self.provider, model, Settings(), optimise=False)
        except Exception as error:
            message = str(error)
            if "is not a registered function/op" in message or "No Op registered" in message:
                return "unknown operator"
            if "ValidateOpsetForDomain" in message:
                return f"opset {node.opset} is too new"
            if untyped:
                return None
            if "NOT_IMPLEMENTED" in message:
                return f"no kernel for {next(filter(None, node.inputs), node.outputs[0]).dtype}"
            return message.rpartition(" : ")[2].strip()
        return None

    def compile(self, model: Model, settings: Settings) -> Program:
        return _OrtProgram(self.provider, model, settings)


def _foreign_type(node: Node) -> str | None:
    """The Python binding cannot pass the types that NumPy lacks, and any tensor may end up at a cut."""
    for value in filter(None, (*node.inputs, *node.outputs)):
        if value.dtype is not None and value.dtype.isbuiltin == 2 and not isinstance(value.node, Constant):
            return f"cannot exchange {value.dtype} tensors"
    return None


class _OrtProgram(Program):
    def __init__(self, provider: str, model: Model, settings: Settings, *, optimise: bool = True) -> None:
        self._provider = provider
        self._settings = settings
        self._optimise = optimise
        weights: dict[str, Array] = {}
        proto = to_onnx(model, weights=weights, max_opset=_MAX_OPSET)
        for output in proto.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")  # the runtime infers its own, and may disagree
        self._inputs = [info.name for info in proto.graph.input]
        self._outputs = [info.name for info in proto.graph.output]
        self._serialised = proto.SerializeToString()
        self._weights = {
            name: ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array)) for name, array in weights.items()
        }
        self._sessions = [self._new_session()]
        self._runners = 0
        self._lock = threading.Lock()

    def _new_session(self) -> Any:
        settings = self._settings
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings.threads
        options.log_severity_level = _FATAL_ONLY
        if not self._optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        config = {"session.force_spinning_stop": "1", **settings.properties.get("session_config", {})}
        for key, value in config.items():
            options.add_session_config_entry(key, str(value))
        # Only with both calls does the runtime use our arrays instead of copying them.
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        for name, weight in self._weights.items():
            options.add_initializer(name, weight)
        provider_options = _FULL_PRECISION.get(self._provider, {}) | settings.properties.get("provider_options", {})
        session = ort.InferenceSession(
            self._serialised, options, providers=[(self._provider, provider_options)], enable_fallback=False
        )
        if self._provider not in session.get_providers():
            raise DeviceError(f"{self._provider} did not start")
        return session

    def runner(self) -> Runner:
        with self._lock:
            # A session owns its thread pool, so streams share one only when they use no pool.
            wanted = self._settings.streams if self._settings.threads > 1 else 1
            if self._runners == len(self._sessions) < wanted:
                self._sessions.append(self._new_session())
            session = self._sessions[self._runners % len(self._sessions)]
            self._runners += 1
        return _OrtRunner(self, session).run


class _OrtRunner:
    def __init__(self, program: _OrtProgram, session: Any) -> None:
        self._program = program  # the session reads its weights
        self._inputs, self._outputs = program._inputs, program._outputs
        self._run = session._sess.run  # the public wrapper repeats checks that cost as much as a small model
        self._renew_options()

    def _renew_options(self) -> None:
        options = self._options = ort.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        self._terminate = lambda: setattr(options, "terminate", True)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        cancel.interrupt = self._terminate
        try:
            if cancel.requested:
                raise InterruptedError
            return self._run(self._outputs, dict(zip(self._inputs, inputs, strict=False)), self._options)
        finally:
            cancel.interrupt = None
            if cancel.requested:
                self._renew_options()  # the flag may yet be set on the old ones
