"""From a Model to IR version 11."""

from collections.abc import Sequence

from attrs import frozen
from lxml import etree

from ...errors import ModelError
from ...graph.build.nodes import constant
from ...graph.control_flow import If, Loop, MultiSubGraphOp, TensorIterator
from ...graph.model import Model
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.types import UNKNOWN, Array, TensorType
from ...graph.variables import Assign, ReadValue
from .elements import Element
from .equivalents import in_ir_layers
from .port_maps import prefixes, write_port_map
from .reader import FOREIGN_OPSET
from .rt_info import write_entries, write_model_entries
from .spelling import precision_of, spell_dtype, spell_names, spell_shape
from .weights import STORED_AS, WeightsWriter, packed
from .xml_text import with_controls

_OPSETS: dict[type[Node], int] = {
    **dict.fromkeys((Parameter, Constant, Result, TensorIterator), 1),
    **dict.fromkeys((ReadValue, Assign), 6),
    Loop: 5,
    If: 8,
}
_INLINE_BYTES = 4096
"""OpenVINO needs to see small constants, such as a Reshape's target, while it reads the graph."""


@frozen
class HeldOut:
    """A constant that was written as a Parameter, after the model's own."""

    element_type: str
    shape: tuple[int, ...]
    data: Array


class IrWriter:
    """With `held_out`, large constants are put there by reference, and not among the weights."""

    def __init__(self, held_out: list[HeldOut] | None = None) -> None:
        self.weights = WeightsWriter()
        self._held_out = held_out

    def write(self, model: Model) -> bytes:
        try:
            net = etree.Element("net", name=model.name, version="11")
            self._write_graph(in_ir_layers(model), net, is_body=False)
            write_model_entries(etree.SubElement(net, "rt_info"), model.rt_info)
        except ValueError as error:
            raise ModelError(f"the model cannot be written as XML: {error}") from error
        return with_controls(etree.tostring(net, encoding="utf-8", xml_declaration=True, pretty_print=True))

    def _write_graph(self, model: Model, graph: Element, *, is_body: bool) -> dict[Node, int]:
        # The order of Parameters and of Results in the file is that of the model's inputs and outputs.
        inner = [node for node in model.get_ordered_ops() if not isinstance(node, Parameter | Result)]
        read = {node.variable.variable_id for node in inner if isinstance(node, ReadValue)}
        unread = [n.variable for n in inner if isinstance(n, Assign) and n.variable.variable_id not in read]
        nodes = [*model.parameters, *map(ReadValue, unread), *inner, *model.results]
        ids = {node: number for number, node in enumerate(nodes)}
        layouts = {
            r.source: r.outputs[0].rt_info["layout"] for r in model.results if "layout" in r.outputs[0].rt_info
        }
        layers, edges = etree.SubElement(graph, "layers"), etree.SubElement(graph, "edges")
        for node, number in ids.items():
            try:
                layer = etree.SubElement(layers, "layer", id=str(number), name=node.name)
                self._write_layer(node, layer, layouts, is_body=is_body)
                for index, value in enumerate(_inputs(node)):
                    source = {"from-layer": ids[value.node], "from-port": len(value.node.inputs) + value.index}
                    ends = {**source, "to-layer": number, "to-port": index}
                    etree.SubElement(edges, "edge", {key: str(end) for key, end in ends.items()})
            except (ModelError, ValueError) as error:
                raise ModelError(f"node {node} cannot be written as IR: {error}") from error
        return ids

    def _write_layer(self, node: Node, layer: Element, layouts: dict[Value, str], *, is_body: bool) -> None:
        op_type, data = self._constant(node, is_body) if isinstance(node, Constant) else (node.op_type, _data(node))
        opset = _OPSETS.get(type(node), node.opset)
        layer.set("type", op_type)
        layer.set("version", f"opset{opset}" if opset else node.rt_info.get(FOREIGN_OPSET, "extension"))
        if data:
            etree.SubElement(layer, "data", data)
        write_entries(layer, {k: v for k, v in node.rt_info.items() if k not in (FOREIGN_OPSET, STORED_AS)})
        if node.inputs:
            ports = etree.SubElement(layer, "input")
            for index, value in enumerate(_inputs(node)):
                _write_port(ports, index, node.outputs[0] if isinstance(node, Result) else value)
        if isinstance(node, Result):
            if not is_body:
                layer.set(
                    "output_names", spell_names(node.outputs[0].names or node.source.names or [node.source.name])
                )
            return
        ports = etree.SubElement(layer, "output")
        for index, value in enumerate(node.outputs, start=len(node.inputs)):
            port = _write_port(ports, index, value)
            if names := value.names or ([value.name] if isinstance(node, Parameter) and not is_body else []):
                port.set("names", spell_names(names))
            write_entries(port, {"layout": layouts[value], **value.rt_info} if value in layouts else value.rt_info)
        if isinstance(node, MultiSubGraphOp):
            self._write_bodies(node, layer)

    def _constant(self, node: Constant, is_body: bool) -> tuple[str, dict[str, str]]:
        element_type, stored = packed(node)
        data = {"element_type": element_type, "shape": spell_shape(node.array.shape)}
        if self._held_out is None or is_body or len(stored) <= _INLINE_BYTES or element_type == "string":
            return "Const", {**data, "offset": str(self.weights.add(stored)), "size": str(len(stored))}
        self._held_out.append(HeldOut(element_type, node.array.shape, stored))
        return "Parameter", data

    def _write_bodies(self, owner: MultiSubGraphOp, layer: Element) -> None:
        node = owner.copy([None] * len(owner.inputs))
        if isinstance(node, Loop) and node.condition_result is None:
            node.condition_result = len(node.bodies[0].results)
            node.bodies[0].results.append(Result(constant(True)))
        node.functions = [in_ir_layers(body) for body in node.bodies]
        for index, prefix in enumerate(prefixes(node)):
            body = etree.Element(f"{prefix}body")
            write_port_map(node, index, layer, self._write_graph(node.bodies[index], body, is_body=True))
            layer.append(body)


def _inputs(node: Node) -> Sequence[Value]:
    if None in node.inputs:
        raise ModelError("IR cannot leave an input out")
    return node.inputs  # type: ignore[return-value]


def _data(node: Node) -> dict[str, str]:
    match node:
        case Parameter():
            value = node.outputs[0]
            if not isinstance(value.type, TensorType):
                raise ModelError(f"IR has no type for {value.type}")
            return {"shape": spell_shape(value.shape), "element_type": spell_dtype(value.dtype)}
        case ReadValue(variable=variable) if variable.type != UNKNOWN:
            dtype, shape = spell_dtype(variable.type.dtype), spell_shape(variable.type.shape)
            return {"variable_id": variable.variable_id, "variable_type": dtype, "variable_shape": shape}
        case ReadValue() | Assign():
            return {"variable_id": node.variable.variable_id}
    return {name: str(value) for name, value in node.attributes.items()}


def _write_port(ports: Element, number: int, value: Value) -> Element:
    port = etree.SubElement(ports, "port", id=str(number), precision=precision_of(spell_dtype(value.dtype)))
    for dim in value.shape or ():
        etree.SubElement(port, "dim").text = str(dim) if isinstance(dim, int) else "-1"
    return port
