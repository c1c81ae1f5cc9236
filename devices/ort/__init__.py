"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, ClassVar, Self

from hetero_async.plugin import (
    Buffer,
    ConfigError,
    Device,
    DeviceError,
    Model,
    Node,
    Program,
    Settings,
    cached_property,
)
from hetero_async.plugin.sizes import Dim, Site

from ..machine import digest, processor
from .binding import CPU, SWITCHES, ort, saturates
from .buffers import MEMORIES, DeviceBuffer, Memory
from .dimension_names import NameCheckedProgram
from .hardware import accelerator, loaded_libraries
from .limits import limits
from .program import start_opening
from .quantisation import quantize
from .sessions import Provider, Recipe
from .support import refusal
from .trust import DROPS_NON_FINITE, EMPTY, EMPTY_ELSEWHERE

__all__ = ["OrtDevice", "quantize"]

_SUFFIX = "ExecutionProvider"
_NOT_VARIANTS = {CPU, "AzureExecutionProvider"}  # the second one calls a remote service
_NPU_PROVIDERS = {"CANN", "QNN", "VitisAI"}
_CPU_PROVIDERS = {"CPU", "Dnnl", "OpenVINO", "Xnnpack"}


class OrtDevice(Device):
    isolates_outputs = True
    restores_in_place = True
    owns_threads = True
    default_properties: ClassVar[Mapping[str, Any]] = {"provider_options": {}, "session_config": {}}

    def __init__(self, provider: str = CPU, options: tuple[tuple[str, str], ...] = ()) -> None:
        self.provider, self._with_options = provider, Provider(provider, options)
        self._lacked: tuple[list[str], str] | None = None
        """The libraries with which the provider last failed to load, and the error."""
        self.checks_operands = provider == CPU  # a GPU's kernels cannot raise, and give zeros for a bad index
        self.updates_in_place = provider == CPU or provider in MEMORIES
        if (short := provider.removesuffix(_SUFFIX)) not in _CPU_PROVIDERS:
            self.kind = "NPU" if short in _NPU_PROVIDERS else "GPU"
            self.streams = 1 if short == "Dml" else 2

    @property
    def needs_verifying(self) -> bool:
        return True

    @classmethod
    def variants(cls) -> Sequence[str]:
        return [name.removesuffix(_SUFFIX) for name in ort.get_available_providers() if name not in _NOT_VARIANTS]

    @classmethod
    def open(cls, variant: str | None) -> Self:
        known = {name.casefold(): name for name in ("CPU", *cls.variants())}
        wanted = (variant or "CPU").casefold().removesuffix(_SUFFIX.casefold())
        if wanted not in known:
            raise DeviceError(
                f"this build of ONNX Runtime has no provider {variant!r}, only {', '.join(known.values())}"
            )
        return cls(known[wanted] + _SUFFIX)

    def configured(self, properties: Mapping[str, Any]) -> Device:
        if not isinstance(given := properties.get("provider_options", {}), Mapping):
            raise ConfigError(f"provider_options must be a dict, not {given!r}")
        if self.provider == CPU:
            return self
        options = dict(self._with_options.options) | {str(key): str(value) for key, value in given.items()}
        for key in options:
            if "cuda_graph" in key and options[key].lower() not in ("0", "false"):
                raise ConfigError(f"{key} replays a run on the same memory, and each call here brings its own")
        # The runtime logs each failure to load, so another try waits until the process has other libraries.
        libraries = loaded_libraries() if self.provider in MEMORIES else None
        if self._lacked and self._lacked[0] == libraries:
            raise DeviceError(self._lacked[1])
        try:
            return _started(self, tuple(sorted(options.items())))
        except DeviceError as error:
            if libraries is not None and error.__cause__ is None:  # with a cause, it did load
                self._lacked = libraries, str(error)
            raise

    def fingerprint(self) -> str:
        """The processor counts for every provider, since the runtime folds constants and runs some nodes on it."""
        number = self._with_options.device_id
        hardware = [] if self.provider == CPU else [f"device {number}", *accelerator(self.provider, number)]
        rest = digest(ort.get_build_info(), processor(), saturates(), SWITCHES.values(), self._with_options.options)
        return " ".join(["onnxruntime", ort.__version__, self.provider, *hardware, rest])

    def lower_precisions(self) -> Sequence[str]:
        return ("int8",) if self.provider == CPU else ()

    def decline(self, node: Node) -> str | None:
        return refusal(self._with_options, node)

    def takes_empty(self, node: Node) -> bool:
        return bool((EMPTY if self.provider == CPU else EMPTY_ELSEWHERE)(node))

    def takes_non_finite(self, node: Node) -> bool:
        return not DROPS_NON_FINITE(node)

    def limits(self, site: Site) -> Iterable[Dim]:
        return limits(site)

    def compile(self, model: Model, settings: Settings) -> Program:
        return NameCheckedProgram(self._with_options, model, settings)

    def new_buffer(self, shape: tuple[int, int, int, int]) -> Buffer | None:
        return DeviceBuffer(self._memory, shape) if self.provider in MEMORIES else None

    @cached_property
    def _memory(self) -> Memory:
        return Memory(self._with_options)

    def start_restoring(self, compiled_form: Callable[[], bytes]) -> AbstractContextManager[None]:
        return start_opening(compiled_form()) if self.provider == CPU else nullcontext()

    def restore(self, compiled_form: bytes, model: Model, settings: Settings) -> Program:
        return NameCheckedProgram(self._with_options, model, settings, compiled_form)


@cache
def _started(device: OrtDevice, options: tuple[tuple[str, str], ...]) -> OrtDevice:
    """One instance for each set of options, so that its models share workers. A failure is tried again."""
    Recipe(device.provider, provider_options=dict(options)).start()
    return type(device)(device.provider, options) if options else device
