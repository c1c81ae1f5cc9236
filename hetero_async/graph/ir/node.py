"""A layer read from OpenVINO IR."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from ...errors import ModelError
from ..model import Model
from ..node import Node, Parameter, Value, next_serial
from ..types import UNKNOWN, Array, TensorType, ValueType, completed
from .table import Inexpressible, find_lowering

IR_DOMAIN = "openvino"

_Operand: TypeAlias = tuple[ValueType, tuple[Any, ...] | None, bool] | None
"""An input's type, its contents if they are known, and whether those hold symbolic sizes."""


class IrNode(Node):
    """`domain` is IR_DOMAIN, `opset` is the N of "opsetN", and `attributes` are the strings of `<data>`."""

    declared: tuple[TensorType, ...] = ()
    """The file's output ports. Only their element types and ranks are trusted: dimensions go stale when the
    model is reshaped, and OpenVINO never reads them, so some files have wrong ones."""

    @property
    def is_onnx(self) -> bool:
        return False

    def lower(self, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        inputs_end = next_serial()
        try:
            outputs = _build(self.op_type, self.opset, self.attributes, inputs, len(self.outputs))
        except ModelError as error:
            raise ModelError(f"node {self}: {error}") from error
        for index, value in enumerate(outputs or ()):
            if value.node.serial > inputs_end:
                value.type = self._completed(value.type, index)
        return outputs

    def own_types(self) -> Sequence[ValueType]:
        meaning = self.shared_meaning()
        types = [result.source.type for result in meaning.results] if meaning else [UNKNOWN] * len(self.outputs)
        return [self._completed(value_type, index) for index, value_type in enumerate(types)]

    def own_contents(self) -> Sequence[Array | None]:
        meaning = self.shared_meaning()
        return [result.source.known for result in meaning.results] if meaning else ()

    def shared_meaning(self) -> Model | None:
        attributes, operands = tuple(self.attributes.items()), tuple(map(_operand, self.inputs))
        try:
            return _meaning(self.op_type, self.opset, attributes, operands, len(self.outputs))
        except ModelError as error:
            given = ", ".join(str(value.type) for value in filter(None, self.inputs))
            raise ModelError(f"node {self} cannot take ({given}): {error}") from error

    def _completed(self, inferred: ValueType, index: int) -> ValueType:
        if inferred.shape is not None or index >= len(self.declared):
            return inferred
        port = self.declared[index]
        return completed(inferred, TensorType(port.dtype, [None] * len(port.shape) if port.shape else None))


def _build(
    op_type: str, opset: int, attributes: dict[str, str], inputs: Sequence[Value | None], count: int
) -> Sequence[Value] | None:
    lowering = find_lowering(op_type, opset)
    if lowering is None or any(value is not None and value.dtype is None for value in inputs):
        return None
    try:
        outputs = lowering(inputs, attributes)
    except Inexpressible:
        return None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"its inputs and attributes do not fit together: {error}") from error
    if len(outputs) < count:
        raise ModelError(f"it has {count} outputs, and the operator gives {len(outputs)}")
    return outputs[:count]


def _operand(value: Value | None) -> _Operand:
    if value is None:
        return None
    if value.known is None:
        return value.type, None, False
    return value.type, tuple(value.known.ravel().tolist()), value.known.dtype.hasobject


@lru_cache(maxsize=8192)
def _meaning(
    op_type: str, opset: int, attributes: tuple[tuple[str, str], ...], operands: tuple[_Operand, ...], count: int
) -> Model | None:
    """Graphs repeat themselves, so each distinct node is lowered only once to learn its types and sizes."""
    inputs = [_stand_in(operand) for operand in operands]
    outputs = _build(op_type, opset, dict(attributes), inputs, count)
    return None if outputs is None else Model(outputs, [value.node for value in inputs if value])


def _stand_in(operand: _Operand) -> Value | None:
    if operand is None:
        return None
    value_type, contents, is_symbolic = operand
    value = Parameter(value_type).outputs[0]
    if contents is not None:
        value.known = np.array(contents, object if is_symbolic else value.dtype).reshape(value.shape)  # type: ignore[arg-type]
        value.known.flags.writeable = False
    return value
