"""For a device whose runtime reads OpenVINO IR."""

from ..formats.ir.equivalents import in_ir_layers
from ..formats.ir.spelling import spell_dtype
from ..formats.ir.weights import packed
from ..formats.ir.writer import HeldOut, IrWriter

__all__ = ["HeldOut", "IrWriter", "in_ir_layers", "packed", "spell_dtype"]
