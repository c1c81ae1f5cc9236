"""Making typed ONNX nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ..control_flow import If
from ..descriptions import BodyOutputDescription, InvariantInputDescription
from ..infer.nodes import infer_node
from ..model import Model
from ..node import OPSET, Constant, Node, Parameter, Value, is_computing, own_array
from ..protos import dtype_code
from ..types import as_dtype

_OLDEST_WRITTEN = 11


def main_opset(model: Model) -> int:
    """The one in which to add nodes, so that none of the model's own has to be converted for their sake."""
    return max([_OLDEST_WRITTEN, *(n.opset for n in model.all_nodes() if is_computing(n) and not n.domain)])


def constant(data: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None) -> Value:
    return Constant(own_array(data, as_dtype(dtype)), name).outputs[0]


def make_node(op_type: str, *inputs: Value | None, outputs: int = 1, opset: int = OPSET, **attributes: Any) -> Node:
    """An ONNX node with its types inferred. Attributes that are None are left out."""
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in attributes.items() if v is not None}
    node = Node(op_type, inputs, given, outputs=outputs, opset=opset)
    infer_node(node)
    return node


def make(op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
    """The output of a new ONNX node that has only one."""
    return make_node(op_type, *inputs, **attributes).outputs[0]


def cast(value: Value, dtype: npt.DTypeLike) -> Value:
    wanted = np.dtype(dtype)
    return (
        value if value.dtype is not None and value.dtype == wanted else make("Cast", value, to=dtype_code(wanted))
    )


def onnx_if(condition: Value | None, branches: Sequence[tuple[Model, Sequence[Value | None]]]) -> If:
    """An If in ONNX's form, from its two bodies, each with what feeds its parameters."""
    node = If(condition)
    input_indices: dict[Value | None, int] = {}
    for index, (body, captured) in enumerate(branches):
        sources = [input_indices.setdefault(value, 1 + len(input_indices)) for value in captured]
        node.set_function(index, body)
        node.set_input_descriptions(index, map(InvariantInputDescription, sources, range(len(sources))))
        node.set_output_descriptions(index, (BodyOutputDescription(i, i) for i in range(len(body.results))))
    node.inputs = [condition, *input_indices]
    infer_node(node)
    return node


def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """One of two values, whose shapes need not agree as they must for Where."""
    return onnx_if(condition, [(Model(Parameter(value.type)), [value]) for value in (if_true, if_false)]).outputs[0]
