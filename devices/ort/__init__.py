"""ONNX Runtime, with any of its execution providers."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

import numpy as np

from hetero_async.device import Device, Program, Settings
from hetero_async.errors import DeviceError
from hetero_async.graph.model import Model
from hetero_async.graph.node import Node
from hetero_async.graph.sizes.expressions import Dim
from hetero_async.graph.sizes.site import Site

from .binding import CPU, ort
from .limits import limits
from .program import OrtProgram, start_opening
from .quantisation import quantize
from .support import refusal
from .trust import takes_empty, takes_non_finite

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

    def __init__(self, provider: str = CPU) -> None:
        self.provider = provider
        self.checks_operands = self.updates_in_place = provider == CPU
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

    def fingerprint(self) -> str:
        """An optimised graph has its weights in blocks as wide as the processor's vectors."""
        simd = np.show_config(mode="dicts")["SIMD Extensions"]
        extensions = [*simd.get("baseline", ()), *simd.get("found", ())]
        return " ".join(["onnxruntime", ort.__version__, self.provider, platform.machine(), *extensions])

    def lower_precisions(self) -> Sequence[str]:
        return ("int8",) if self.provider == CPU else ()

    def decline(self, node: Node) -> str | None:
        return refusal(self.provider, node)

    def takes_empty(self, node: Node) -> bool:
        return takes_empty(self.provider, node)

    def takes_non_finite(self, node: Node) -> bool:
        return takes_non_finite(node)

    def limits(self, site: Site) -> Iterable[Dim]:
        return limits(site)

    def compile(self, model: Model, settings: Settings) -> Program:
        return OrtProgram(self.provider, model, settings)

    def start_restoring(self, compiled_form: Callable[[], bytes]) -> AbstractContextManager[None]:
        return start_opening(compiled_form()) if self.provider == CPU else nullcontext()

    def restore(self, compiled_form: bytes, model: Model, settings: Settings) -> Program:
        return OrtProgram(self.provider, model, settings, compiled_form)
