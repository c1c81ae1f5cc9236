"""A layer read from OpenVINO IR."""

from collections.abc import Sequence

from ..node import Node, Value

IR_DOMAIN = "openvino"


class IrNode(Node):
    """`domain` is IR_DOMAIN, `opset` is the N of "opsetN", and `attributes` are the strings of `<data>`."""

    @property
    def is_onnx(self) -> bool:
        return False

    def lower(self, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        return None
