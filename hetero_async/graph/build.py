"""Making typed ONNX nodes."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .inference import infer_node
from .node import OPSET, Constant, Node, Value
from .types import as_dtype


def constant(data: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None) -> Value:
    array = np.array(data, dtype)
    return Constant(array.astype(as_dtype(array.dtype), copy=False), name).outputs[0]


def make_node(op_type: str, *inputs: Value | None, outputs: int = 1, opset: int = OPSET, **attributes: Any) -> Node:
    """An ONNX node with its types inferred. Attributes that are None are left out."""
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in attributes.items() if v is not None}
    node = Node(op_type, inputs, given, outputs=outputs, opset=opset)
    infer_node(node)
    return node


def make(op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
    """The output of a new ONNX node that has only one."""
    return make_node(op_type, *inputs, **attributes).outputs[0]
