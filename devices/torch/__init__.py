"""The TORCH device: PyTorch on this process's cores or on a CUDA GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import torch

from hetero_async.plugin import (
    Device,
    DeviceError,
    MapType,
    Model,
    Node,
    OptionalType,
    SequenceType,
    Settings,
    ValueType,
)
from hetero_async.plugin.rewriting import is_a

from ..kernels.control_flow import is_control_flow
from ..kernels.legacy import is_known
from ..kernels.namespace import is_integer
from .caches import TorchBuffer
from .cuda import CudaLauncher, Resident
from .launcher import Launcher
from .program import TorchProgram
from .registry import kernel
from .tensors import TORCH_DTYPES

_FLOATS_ONLY = ("Einsum", "Erf", "Gemm", "MatMul", "Shrink")
"""CUDA has no product of integers, and the others would pass through float32."""
_TRANSFORMS = ("DFT", "STFT")
_NEED_ELEMENTS = (
    *("Attention", "Conv", "ConvInteger", "ConvTranspose", "QLinearConv", "AveragePool", "LpPool", "MaxPool"),
    *("GroupNormalization", "InstanceNormalization", *_TRANSFORMS),
)
"""PyTorch's own kernels for these refuse some empty tensors, or give the wrong shape."""


class TorchDevice(Device):
    isolates_outputs = True
    updates_in_place = True
    default_properties: ClassVar[Mapping[str, Any]] = {"INFERENCE_PRECISION_HINT": "f32", "recorded_shapes": 64}

    def __init__(self, device: str = "cpu") -> None:
        self.device = torch.device(device)
        self.launcher_type = Launcher
        if self.device.type == "cuda":
            self.kind, self.streams, self.memory, self.launcher_type = (
                "GPU",
                2,
                f"torch.{self.device}",
                CudaLauncher,
            )
            self.captures = True

    @classmethod
    def variants(cls) -> Sequence[str]:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]

    @classmethod
    def open(cls, variant: str | None) -> Self:
        if variant is None or variant.lower() == "cpu":
            return cls()
        if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", variant.lower())):
            raise DeviceError(f"it has no variant {variant!r}, only cpu, cuda and cuda:<index>")
        if not torch.backends.cuda.is_built():
            raise DeviceError(f"PyTorch {torch.__version__} is built without CUDA")
        index, count = int(match[1] or 0), torch.cuda.device_count()
        if index >= count:
            raise DeviceError(f"there is no CUDA device {index}: PyTorch sees {count}")
        try:
            torch.cuda.init()
        except RuntimeError as error:
            raise DeviceError(f"CUDA did not start: {error}") from error
        return cls(f"cuda:{index}")

    def fingerprint(self) -> str:
        hardware = torch.backends.cpu.get_cpu_capability()
        if self.device.type == "cuda":
            gpu = torch.cuda.get_device_name(self.device), torch.cuda.get_device_capability(self.device)
            hardware += f" {gpu} CUDA {torch.version.cuda} cuDNN {torch.backends.cudnn.version()}"
        return f"torch {torch.__version__} {hardware}"

    def lower_precisions(self) -> Sequence[str]:
        return ("tf32", "f16") if self.kind == "GPU" else ()

    def decline(self, node: Node) -> str | None:
        if not is_known(node):
            return "unknown operator"
        values = [value for value in (*node.inputs, *node.outputs) if value]
        if foreign := next(filter(None, (_foreign(value.type) for value in values)), None):
            return f"no kernels for {foreign}"
        if is_a(node, *_FLOATS_ONLY) and (dtype := values[0].dtype) is not None and is_integer(dtype):
            return f"no kernel for {dtype}"
        return None if kernel.find(node) or is_control_flow(node) else "no kernel for it, or for these attributes"

    @property
    def needs_verifying(self) -> bool:
        return True

    def takes_empty(self, node: Node) -> bool:
        return node.op_type not in _NEED_ELEMENTS

    def takes_non_finite(self, node: Node) -> bool:
        if node.op_type == "Softmax":  # fused into attention, it gives 0 for NaN where all scores are -infinity
            return not any(reader.op_type == "MatMul" for reader in node.outputs[0].readers)
        return node.op_type not in (*_TRANSFORMS, "Erf", "Gelu")  # with AVX-512, GELU makes NaN of infinity

    def compile(self, model: Model, settings: Settings) -> TorchProgram:
        return TorchProgram(model, settings, self.device, self.launcher_type)

    def new_buffer(self, shape: tuple[int, int, int, int]) -> TorchBuffer:
        return TorchBuffer(shape, self.device)

    def to_host(self, handle: Any) -> Any:
        return handle.to_host() if isinstance(handle, Resident) else handle


def _foreign(value_type: ValueType) -> str | None:
    if isinstance(value_type, SequenceType | OptionalType):
        return _foreign(value_type.element)
    if isinstance(value_type, MapType):
        return "maps"
    dtype = value_type.dtype
    return None if dtype is None or dtype in TORCH_DTYPES else "strings" if dtype.hasobject else dtype.name
