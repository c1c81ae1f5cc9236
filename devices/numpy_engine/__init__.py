"""The NUMPY device: always installed, and the last resort of every default device list."""

from collections.abc import Mapping
from typing import Any, ClassVar

from hetero_async.plugin import Device, Model, Node, PythonOp, Settings

from ..kernels.control_flow import is_control_flow
from ..kernels.legacy import is_known
from .program import NumpyProgram
from .reference import refusal
from .registry import kernel


class NumpyDevice(Device):
    isolates_outputs = True
    keeps_bytes = True
    default_properties: ClassVar[Mapping[str, Any]] = {
        "optimise": True,
        "reference_fallback": True,
        "dump_tensors": False,
        "switch_interval": None,
    }

    def reads_natively(self, node: Node) -> bool:
        return isinstance(node, PythonOp)

    def decline(self, node: Node) -> str | None:
        if isinstance(node, PythonOp):
            return "an async def needs a stage of its own on PYTHON" if node.function.is_async else None
        if not is_known(node):
            return "unknown operator"
        return None if kernel.find(node) or is_control_flow(node) else refusal(node)

    def compile(self, model: Model, settings: Settings) -> NumpyProgram:
        return NumpyProgram(model, settings)
