"""The faults and rewrites that ONNX Runtime and OpenVINO both have."""

from hetero_async.plugin import Constant, DType, Substitute, Value, is_foreign

from .resizing import resize_fault, resize_substitute
from .rules import Table, always

SMALL_LOGARITHMS = "rounds the logarithm of a probability near 1 to zero"

COMMON_FAULTS: Table[str] = {"Resize Upsample": resize_fault, "SoftmaxCrossEntropyLoss": always(SMALL_LOGARITHMS)}
COMMON_REWRITES: Table[Substitute] = {"Resize Upsample": resize_substitute}


def foreign_type(value: Value, dtype: DType | None) -> str | None:
    """The Python bindings cannot pass the types that NumPy lacks, and any but a weight may end up at a cut."""
    is_stuck = dtype is not None and is_foreign(dtype) and not isinstance(value.node, Constant)
    return f"cannot exchange {dtype} tensors" if is_stuck else None
