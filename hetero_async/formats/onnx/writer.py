"""Writes a Model of ONNX nodes, all valid in one opset, as a protobuf. `to_onnx` takes any Model."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ...graph.control_flow import (
    ConcatOutputDescription,
    InvariantInputDescription,
    MultiSubGraphOp,
    SliceInputDescription,
    TensorIterator,
)
from ...graph.dtypes import is_plain
from ...graph.model import Model
from ...graph.names import Names
from ...graph.node import Constant, Node, Value, is_computing
from ...graph.protos import (
    attribute_to_proto,
    dtype_code,
    metadata_from_rt_info,
    onnx_type,
    schema_of,
    type_to_proto,
)
from ...graph.types import UNKNOWN, Array, without_shape

INLINE_BYTES = 4096
"""Runtimes need to see small constants, such as a Reshape's target, while they load the graph."""


class OnnxWriter:
    """With `weights`, large constants are put there by name, and the protobuf only marks them as external."""

    def __init__(self, opsets: Mapping[str, int], weights: dict[str, Array] | None = None) -> None:
        self._proto = onnx.ModelProto(producer_name="hetero-async")
        self._proto.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
        self._proto.ir_version = max(10, helper.find_min_ir_version_for(self._proto.opset_import, True))
        self._weights = weights
        self._tensor_names = Names()
        self._node_names = Names()
        self._names: dict[Value, str] = {}
        self._held_out: dict[int, str] = {}

    def write(self, model: Model) -> onnx.ModelProto:
        self._write_graph(model, self._proto.graph, {}, is_body=False)
        _describe(self._proto, model.rt_info)
        return self._proto

    def _write_graph(self, model: Model, graph: GraphProto, captured: dict[int, str], *, is_body: bool) -> None:
        graph.name = model.name or "model"
        for index, value in enumerate(model.inputs):
            if index in captured:
                self._names[value] = captured[index]
            else:
                _describe(graph.input.add(name=self._name(value), type=type_to_proto(value.type)), value.rt_info)
        copies = []
        for result in model.results:
            source, output = result.source, result.outputs[0]
            passes_through = not is_body and self._names.get(source) == output.name
            if passes_through and all(output.name != info.name for info in graph.output):
                name = output.name
            else:
                name = self._tensor_names.claim(output.name)
                if is_computing(source.node) and source not in self._names:
                    self._names[source] = name
                else:
                    copies.append((source, name))
            declared = type_to_proto(without_shape(source.type) if is_body else output.type)
            _describe(graph.output.add(name=name, type=declared), source.rt_info | output.rt_info)
        for node in model.get_ordered_ops():
            if isinstance(node, Constant):
                self._write_constant(node, graph)
            elif is_computing(node):
                self._write_node(node, graph)
        for source, name in copies:
            graph.node.add(op_type="Identity", input=[self._names[source]], output=[name])

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self._tensor_names.claim(value.name)
        return self._names[value]

    def _write_constant(self, node: Constant, graph: GraphProto) -> None:
        array, value = node.array, node.outputs[0]
        if array.dtype.hasobject:
            type_to_proto(value.type)  # refuses bytes, which would be written as strings
        # Types that NumPy lacks are packed or aliased in ONNX, so they cannot be handed over as they lie.
        if self._weights is None or array.nbytes <= INLINE_BYTES or not is_plain(array.dtype):
            graph.initializer.append(numpy_helper.from_array(array, self._name(value)))
        elif id(array) in self._held_out:
            self._names[value] = self._held_out[id(array)]
        else:
            name = self._held_out[id(array)] = self._name(value)
            self._weights[name] = array
            tensor = self._proto.graph.initializer.add(
                name=name,
                dims=array.shape,
                data_type=dtype_code(array.dtype),
                data_location=TensorProto.EXTERNAL,
            )
            tensor.external_data.add(key="location", value="weights")

    def _write_node(self, node: Node, graph: GraphProto) -> None:
        schema = schema_of(node)
        inputs = [self._names[value] if value else "" for value in node.inputs]
        proto = graph.node.add(
            op_type=onnx_type(node),
            domain=node.domain,
            name=self._node_names.claim(node.name),
            output=[self._name(value) for value in node.outputs],
        )
        attributes = node.attributes
        if isinstance(node, MultiSubGraphOp):
            inputs = self._write_bodies(node, proto, inputs)
            attributes = _scan_attributes(node) if isinstance(node, TensorIterator) else attributes
        proto.input.extend(inputs)
        if attributes:
            proto.attribute.extend(attribute_to_proto(*item, schema) for item in attributes.items())
        if node.rt_info:
            _describe(proto, node.rt_info)
        if schema is None:
            for value in node.outputs:
                if value.type != UNKNOWN:
                    graph.value_info.add(name=self._names[value], type=type_to_proto(value.type))

    def _write_bodies(self, node: MultiSubGraphOp, proto: NodeProto, inputs: list[str]) -> list[str]:
        """Returns the inputs that remain once the bodies read the invariant ones by name."""
        implicit: set[int] = set()
        for name, body, descriptions in zip(node.body_names, node.bodies, node.input_descriptions, strict=True):
            invariant = [each for each in descriptions if isinstance(each, InvariantInputDescription)]
            implicit.update(each.input_index for each in invariant)
            captured = {each.body_parameter_index: inputs[each.input_index] for each in invariant}
            graph = proto.attribute.add(name=name, type=AttributeProto.GRAPH).g
            self._write_graph(body, graph, captured, is_body=True)
        return [name for index, name in enumerate(inputs) if index not in implicit]


def _scan_attributes(node: TensorIterator) -> dict[str, Any]:
    sliced = [each for each in node.input_descriptions[0] if isinstance(each, SliceInputDescription)]
    joined = [each for each in node.output_descriptions[0] if isinstance(each, ConcatOutputDescription)]
    attributes: dict[str, Any] = {"num_scan_inputs": len(sliced)}
    for side, descriptions in (("input", sliced), ("output", joined)):
        if descriptions:
            attributes[f"scan_{side}_axes"] = tuple(each.axis for each in descriptions)
            attributes[f"scan_{side}_directions"] = tuple(int(each.stride < 0) for each in descriptions)
    return attributes


def _describe(proto: onnx.ModelProto | NodeProto | onnx.ValueInfoProto, rt_info: Mapping[str, Any]) -> None:
    for key, text in metadata_from_rt_info(rt_info).items():
        proto.metadata_props.add(key=key, value=text)
