"""Whether a model's running time follows from the shapes of its inputs, whatever they hold."""

from ..errors import ModelError
from ..graph.lowering import lowered
from ..graph.model import Model
from ..graph.node import Value
from ..graph.types import STRING, TensorType

_SIZED_BY_EVERY_INPUT = {
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
    *("Compress", "ConstantOfShape", "ImageDecoder", "NonMaxSuppression", "NonZero", "Range", "Unique"),
    *("MaxRoiPool", "RoiAlign"),
}
_SIZED_BY_LATER_INPUTS = {
    *("AffineGrid", "CenterCropPad", "Col2Im", "DFT", "Expand", "MaxUnpool", "OneHot", "Pad", "Reshape", "Resize"),
    *("STFT", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"),
}
_SEQUENCE_LENGTHS = {"GRU": 4, "LSTM": 4, "RNN": 4}


def is_steady(model: Model) -> bool:
    try:
        nodes = lowered(model).get_ordered_ops()
    except ModelError:
        return False
    varying: set[Value | None] = set(model.inputs)
    for node in nodes:
        if node.bodies or node.domain not in ("", "ai.onnx.ml"):
            return False
        if not all(isinstance(v.type, TensorType) and v.dtype != STRING for v in node.outputs):
            return False
        if not varying.isdisjoint(node.inputs[_sizing_inputs(node.op_type)]):
            return False
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return True


def _sizing_inputs(op_type: str) -> slice:
    if op_type in _SIZED_BY_EVERY_INPUT:
        return slice(None)
    if op_type in _SIZED_BY_LATER_INPUTS or op_type.startswith("Reduce"):
        return slice(1, None)
    position = _SEQUENCE_LENGTHS.get(op_type)
    return slice(0) if position is None else slice(position, position + 1)
