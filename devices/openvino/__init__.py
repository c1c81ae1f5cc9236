"""OpenVINO, on any of its devices, for IR and ONNX models alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, ClassVar, Self

from hetero_async.plugin import (
    Device,
    DeviceError,
    IrNode,
    Loop,
    Model,
    MultiSubGraphOp,
    Node,
    Program,
    Settings,
    constant_of,
    isolated,
)
from hetero_async.plugin.sizes import Dim, Site, parts_of, unknown

from ..machine import digest, processor
from ..runtimes.resizing import resize_limits
from .binding import SWITCHES, core, ov
from .configs import check_precision
from .convert import fits_ir
from .exactness import inexact_nodes, integer_limits
from .faults import fault, loop_fault
from .loops import SHORT_LOOP
from .probe import OpenVinoProbe
from .program import OpenVinoProgram, PerRankProgram, start_importing
from .rewrites import needs_ir, rewritten
from .ties import may_miss_ties
from .trust import EMPTY, EMPTY_ELSEWHERE, NON_FINITE

_LOWER_PRECISIONS = {"bf16": "BF16", "f16": "FP16", "int8": "INT8"}
_SHAPE_KERNELS = (
    *("DEVICE_ARCHITECTURE", "OPTIMIZATION_CAPABILITIES", "GPU_DEVICE_ID", "GPU_UARCH_VERSION"),
    *(
        "GPU_EXECUTION_UNITS_COUNT",
        "GPU_DRIVER_VERSION",
        "NPU_DRIVER_VERSION",
        "NPU_COMPILER_VERSION",
        "NPU_MAX_TILES",
    ),
)


class OpenVinoDevice(Device):
    isolates_outputs = True
    checks_operands = False
    owns_threads = True
    restores_in_place = True
    """`restore` takes any buffer, so it is given the one that the stage's weights already lie in."""
    default_properties: ClassVar[Mapping[str, Any]] = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",  # else it may quantise activations, whatever the precision
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": None,
        "CPU_DENORMALS_OPTIMIZATION": None,
        "ENABLE_CPU_PINNING": None,
        "ENABLE_HYPER_THREADING": None,
        "SCHEDULING_CORE_TYPE": None,
        "config": {},  # any other of OpenVINO's properties
    }

    def __init__(self, target: str = "CPU") -> None:
        self.target = target
        if target != "CPU":
            self.kind = "NPU" if target.startswith("NPU") else "GPU"
            self.streams = 2
        self._probe = OpenVinoProbe(target)

    @property
    def needs_verifying(self) -> bool:
        return True

    @classmethod
    def variants(cls) -> Sequence[str]:
        return [name for name in core().available_devices if name != "CPU"]

    @classmethod
    def open(cls, variant: str | None) -> Self:
        wanted = (variant or "CPU").upper()
        if wanted == "CPU":
            return cls()
        found = core().available_devices
        for name in found:
            if wanted in (name, name.partition(".")[0]):
                return cls(name)
        raise DeviceError(f"OpenVINO finds no device {variant!r} here, only {', '.join(found)}")

    def configured(self, properties: Mapping[str, Any]) -> Device:
        check_precision(self.target, properties)
        return self

    def fingerprint(self) -> str:
        """The processor counts for every target, since constants are folded on it."""
        ask = partial(core().get_property, self.target)
        known = ask("SUPPORTED_PROPERTIES")
        rest = digest([str(ask(key)) for key in _SHAPE_KERNELS if key in known], processor(), SWITCHES.values())
        return " ".join(["openvino", ov.__version__, self.target, ask("FULL_DEVICE_NAME"), rest])

    def lower_precisions(self) -> Sequence[str]:
        capabilities = core().get_property(self.target, "OPTIMIZATION_CAPABILITIES")
        return [ours for ours, theirs in _LOWER_PRECISIONS.items() if theirs in capabilities]

    def reads_natively(self, node: Node) -> bool:
        return isinstance(node, IrNode | MultiSubGraphOp)

    def decline(self, node: Node) -> str | None:
        alone = isolated(node)
        return self.survey(alone)(alone.results[0].source.node)

    def survey(self, model: Model) -> Callable[[Node], str | None]:
        nodes, inexact = set(model.all_nodes()), inexact_nodes(model)
        only_in_ir = cache(partial(needs_ir, model))

        def decline(node: Node) -> str | None:
            if node not in nodes:  # it is part of what a node of the model lowers to
                return self.decline(node)
            if why := fault(node) or inexact.get(node) or self._unstoppable(node):
                return why
            if (why := loop_fault(node)) and only_in_ir():
                return why
            if not isinstance(node, IrNode) and only_in_ir() and not fits_ir(isolated(node)):
                return "it has no equivalent in IR, and the model has layers that only IR can express"
            return None if node.bodies else self._probe.refusal(node)

        return decline

    def _unstoppable(self, node: Node) -> str | None:
        if self.target == "CPU" or not isinstance(node, Loop):
            return None
        count = constant_of(node.inputs[0])
        is_short = count is not None and 0 <= count.item() <= SHORT_LOOP
        return None if is_short else f"a long loop cannot be cancelled on {self.target}"

    def takes_empty(self, node: Node) -> bool:
        return bool((EMPTY if self.target == "CPU" else EMPTY_ELSEWHERE)(node))

    def takes_non_finite(self, node: Node) -> bool:
        return bool(NON_FINITE(node))

    def limits(self, site: Site) -> Iterator[Dim]:
        yield from integer_limits(site)
        if site.node.op_type in ("Interpolate", "Resize", "Upsample"):
            for part in parts_of(site):
                if part.node.op_type in ("Resize", "Upsample"):
                    yield from resize_limits(part, is_rewritten=part is site)
                    if may_miss_ties(part.node):
                        yield unknown(0, 1)

    def compile(self, model: Model, settings: Settings) -> Program:
        model = rewritten(model)
        if any(value.shape is None for value in model.inputs):
            return PerRankProgram(model, lambda ranked: OpenVinoProgram(self.target, ranked, settings))
        return OpenVinoProgram(self.target, model, settings)

    def start_restoring(self, compiled_form: Callable[[], bytes]) -> AbstractContextManager[None]:
        return start_importing(self.target, compiled_form())

    def restore(self, compiled_form: bytes, model: Model, settings: Settings) -> Program:
        return OpenVinoProgram(self.target, rewritten(model), settings, compiled_form)
