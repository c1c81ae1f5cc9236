"""The fuzzer's own graphs, which share no code with the library's, and their ONNX form."""

import numpy as np
from attrs import define, field, frozen
from onnx import helper, numpy_helper


@frozen
class Input:
    name: str
    dtype: type
    dims: tuple
    """Sizes, or the names of dynamic ones."""
    span: tuple = (-3, 4)
    """The range of an integer input's ordinary values."""
    odd_values: tuple = ()
    """What a careless caller might put in it."""


@frozen
class Step:
    op_type: str
    inputs: tuple
    outputs: tuple
    attributes: dict


@define
class Graph:
    """A body reads the names of the graphs around it, and keeps its constants in the outermost."""

    inputs: list = field(factory=list)
    steps: list = field(factory=list)
    outputs: list = field(factory=list)
    """Each is described like an input."""
    constants: dict = field(factory=dict)


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def to_model(graph, opset):
    return helper.make_model(_to_proto(graph), ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def _to_proto(graph):
    inputs, outputs = (
        [helper.make_tensor_value_info(port.name, element_type(port.dtype), port.dims) for port in ports]
        for ports in (graph.inputs, graph.outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    return helper.make_graph([_to_node(step) for step in graph.steps], "random", inputs, outputs, constants)


def _to_node(step):
    attributes = {
        key: _to_proto(value) if isinstance(value, Graph) else value for key, value in step.attributes.items()
    }
    return helper.make_node(step.op_type, step.inputs, step.outputs, f"make_{step.outputs[0]}", **attributes)
