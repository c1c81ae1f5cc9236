"""From IR's XML and weights to a Model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from attrs import define, field

from ...errors import ModelError
from ...graph.control_flow import If, Loop, MultiSubGraphOp, TensorIterator
from ...graph.infer.nodes import infer_node
from ...graph.ir.node import IR_DOMAIN, IrNode
from ...graph.limits import MAX_NESTING, MAX_NODES
from ...graph.model import Model
from ...graph.names import Names
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.types import TensorType, completed, without_shape
from ...graph.variables import Assign, ReadValue, Variable
from .elements import Element, attributes_of, child, fault, grandchildren, integer, located, text
from .mean import centred
from .port_maps import prefixes, read_port_map
from .rt_info import read_entries, read_model_entries
from .spelling import WIDENED, element_type, parse_dim, parse_dtype, parse_names, parse_operator, parse_shape
from .weights import STORED_AS, WeightsReader
from .xml_text import parsed

FOREIGN_OPSET = "opset"
"""The key in a node's `rt_info` for a `version` that is not "opsetN", as custom operators have."""

_N = TypeVar("_N", bound=Node)
_OWNERS: dict[str, type[If | Loop | TensorIterator]] = {"If": If, "Loop": Loop, "TensorIterator": TensorIterator}
_INPUT_COUNTS = {"Parameter": (0,), "Constant": (0,), "Result": (1,), "ReadValue": (0, 1), "Assign": (1,)}


def read_net(xml: bytes, weights: WeightsReader) -> Model:
    net = parsed(xml)
    if net.getroottree().docinfo.doctype and net.tag == "net":  # type: ignore[attr-defined]
        raise ModelError("it declares a document type, which IR never does; entities are not expanded")
    if net.tag != "net":
        raise fault(net, f"it is not OpenVINO IR: its root is <{net.tag}>, not <net>")
    version = integer(net, "version")
    if version not in (10, 11):
        raise fault(net, f"it is IR version {version}, and only 10 and 11 can be read")
    if (count := net.xpath("count(//layer)")) > MAX_NODES:  # type: ignore[operator]
        raise ModelError(f"it has {count:.0f} layers, and the limit is {MAX_NODES}")  # type: ignore[str-bytes-safe]
    model = _GraphReader(net, version, weights, depth=0).read()
    if not model.results:
        raise fault(net, "the model has no Result layer")
    model.name = net.get("name") or model.name
    model.rt_info.update(read_model_entries(net))
    return model


@define(eq=False)
class _Layer:
    element: Element
    op_type: str
    opset: int
    inputs: list[Element]
    outputs: list[Element]
    sources: dict[int, tuple[_Layer, int]] = field(factory=dict)
    """By input index: the producer, and which of its outputs."""
    node: Node | None = None

    @classmethod
    def of(cls, element: Element) -> _Layer:
        op_type, opset = parse_operator(text(element, "type"), element.get("version", ""))
        inputs, outputs = (grandchildren(element, side, "port") for side in ("input", "output"))
        return cls(element, op_type, opset, inputs, outputs)

    @property
    def data(self) -> Element:
        return child(self.element, "data")


class _GraphReader:
    """Reads the net, or one body."""

    def __init__(self, graph: Element, version: int, weights: WeightsReader, depth: int) -> None:
        if depth > MAX_NESTING:
            raise fault(graph, f"bodies are nested more than {MAX_NESTING} deep")
        self._graph, self._version, self._weights, self._depth = graph, version, weights, depth
        self._layers: dict[int, _Layer] = {}
        for element in grandchildren(graph, "layers", "layer"):
            layer = _Layer.of(element)
            if self._layers.setdefault(integer(element, "id"), layer) is not layer:
                raise fault(element, f"another layer has id {element.get('id')} too")
        self._unused_names = {layer.element.get("name", "") for layer in self._layers.values()} - {""}
        self._names = Names(self._unused_names)
        self._variables: dict[str, Variable] = {}
        self._readers = {text(layer.data, "variable_id"): layer for layer in self._of_type("ReadValue")}
        self._replaced: dict[Value, Value] = {}

    def read(self) -> Model:
        self._link()
        parameters = self._build_all("Parameter", Parameter)
        for section in self._graph.iterchildren("pre-process"):
            with located(section):
                self._replaced |= centred(section, parameters, self._weights, self._names)
        sinks = self._build_all("Assign", Assign)
        model = Model(self._build_all("Result", Result), parameters, sinks=sinks)
        if self._version == 10 and not self._depth:
            self._name_ports_after_layers()
        return model

    def _of_type(self, op_type: str) -> list[_Layer]:
        return [layer for layer in self._layers.values() if layer.op_type == op_type]

    def _link(self) -> None:
        positions: dict[tuple[str, int, int], tuple[_Layer, int]] = {}
        for number, layer in self._layers.items():
            for side, ports in (("to", layer.inputs), ("from", layer.outputs)):
                for position, port in enumerate(ports):
                    positions[side, number, integer(port, "id")] = layer, position

        def end(edge: Element, side: str) -> tuple[_Layer, int]:
            number, port = integer(edge, f"{side}-layer"), integer(edge, f"{side}-port")
            if (side, number, port) in positions:
                return positions[side, number, port]
            if number in self._layers:
                name = self._layers[number].element.get("name")
                raise fault(edge, f"an edge leads {side} port {port}, which layer {name!r} lacks")
            other = self._layers.get(integer(edge, "from-layer" if side == "to" else "to-layer"))
            of = f" of layer {other.element.get('name')!r}" if other else ""
            raise fault(edge, f"an edge{of} leads {side} layer {number}, which does not exist")

        for edge in grandchildren(self._graph, "edges", "edge"):
            source, (reader, index) = end(edge, "from"), end(edge, "to")
            if reader.sources.setdefault(index, source) != source:
                raise fault(edge, f"input {index} of layer {reader.element.get('name')!r} has two edges")

    def _build_all(self, op_type: str, kind: type[_N]) -> list[_N]:
        """The layers of one type in the file's order, built after all that they depend on."""
        roots = self._of_type(op_type)
        for root in roots:
            path = {root: self._needs(root)}
            while path:
                layer = next(reversed(path))
                needed = next((each for each in path[layer] if each.node is None), None)
                if needed is None:
                    path.popitem()
                    with located(layer.element):
                        layer.node = layer.node or self._build(layer)
                elif needed in path:
                    raise fault(needed.element, "it is part of a cycle")
                else:
                    path[needed] = self._needs(needed)
        return [root.node for root in roots if isinstance(root.node, kind)]

    def _needs(self, layer: _Layer) -> Iterator[_Layer]:
        if layer.op_type == "Assign":
            variable_id = text(layer.data, "variable_id")
            if variable_id not in self._readers:
                raise fault(layer.element, f"no ReadValue reads its variable {variable_id!r}")
            yield self._readers[variable_id]
        for index, port in enumerate(layer.inputs):
            if index not in layer.sources:
                raise fault(port, f"no edge leads to its input {index}")
            yield layer.sources[index][0]

    def _build(self, layer: _Layer) -> Node:
        inputs = []
        for index in range(len(layer.inputs)):
            producer, position = layer.sources[index]
            assert producer.node is not None
            value = producer.node.outputs[position]
            inputs.append(self._replaced.get(value, value))
        if layer.op_type in _INPUT_COUNTS:
            too_few = not layer.outputs and layer.op_type not in ("Result", "Assign")
            if len(inputs) not in _INPUT_COUNTS[layer.op_type] or len(layer.outputs) > 1 or too_few:
                raise ModelError(f"it cannot have {len(inputs)} inputs and {len(layer.outputs)} outputs")
        node = self._make(layer, inputs)
        name = layer.element.get("name", "")
        node.name = name if name in self._unused_names else self._names.claim(name or layer.op_type)
        self._unused_names.discard(name)
        node.rt_info.update(read_entries(layer.element))
        for value, port in zip(node.outputs, layer.outputs, strict=False):
            value.names = parse_names(port.get("names"))
            value.rt_info.update(read_entries(port))
        infer_node(node, strict=False)
        return node

    def _make(self, layer: _Layer, inputs: list[Value]) -> Node:
        match layer.op_type:
            case "Parameter":
                dtype, shape = text(layer.data, "element_type"), text(layer.data, "shape")
                return Parameter(TensorType(parse_dtype(dtype), parse_shape(shape)))
            case "Constant":
                return self._constant(layer.data)
            case "Result":
                return _result(layer, inputs[0])
            case "ReadValue":
                return ReadValue(self._variable(layer.data, inputs), *inputs)  # type: ignore[arg-type]
            case "Assign":
                return Assign(self._variables[text(layer.data, "variable_id")], inputs[0])
        node = self._owner(layer, inputs) if layer.op_type in _OWNERS else _operator(layer, inputs)
        declared = tuple(map(_port_type, layer.outputs))
        for value, value_type in zip(node.outputs, declared, strict=True):
            value.type = value_type
        if isinstance(node, IrNode):
            node.declared = declared
        return node

    def _constant(self, data: Element) -> Constant:
        stored_as, shape = element_type(text(data, "element_type")), parse_shape(text(data, "shape"))
        node = Constant(self._weights.read(stored_as, shape, integer(data, "offset"), integer(data, "size")))
        if stored_as in WIDENED:
            node.rt_info[STORED_AS] = stored_as
        return node

    def _variable(self, data: Element, initial: list[Value]) -> Variable:
        shape = data.get("variable_shape")
        stated = TensorType(parse_dtype(data.get("variable_type", "dynamic")), parse_shape(shape or ""))
        if shape is None:
            stated = TensorType(stated.dtype, initial[0].shape if initial else None)
        variable_type = completed(stated, without_shape(initial[0].type)) if initial else stated
        variable_id = text(data, "variable_id")
        return self._variables.setdefault(variable_id, Variable(variable_id, variable_type))

    def _owner(self, layer: _Layer, inputs: list[Value]) -> MultiSubGraphOp:
        node = _OWNERS[layer.op_type]()
        if len(inputs) < len(node.inputs):
            raise ModelError(f"it needs at least {len(node.inputs)} inputs")
        node.inputs = inputs
        node.outputs = tuple(Value(node, index) for index in range(len(layer.outputs)))
        for index, prefix in enumerate(prefixes(node)):
            reader = _GraphReader(
                child(layer.element, f"{prefix}body"), self._version, self._weights, self._depth + 1
            )
            node.functions[index] = reader.read()
            by_id = {number: each.node for number, each in reader._layers.items() if each.node}
            read_port_map(node, index, layer.element, by_id)
        return node

    def _name_ports_after_layers(self) -> None:
        """Version 10 knows an input by its layer, and an output by the layer that computes it."""
        owners: dict[str, Value] = {}
        for layer in (*self._of_type("Parameter"), *self._of_type("Result")):
            producer, index = layer.sources.get(0, (layer, 0))
            assert layer.node is not None and producer.node is not None
            name = producer.element.get("name") or producer.node.name
            name += f".{index}" if len(producer.outputs) > 1 else ""
            source, port = producer.node.outputs[index], layer.node.outputs[0]
            if owners.setdefault(name, source) is not source:
                raise fault(producer.element, f"another input or output is named {name!r} too")
            source.names = port.names = tuple(dict.fromkeys([name, *source.names]))


def _operator(layer: _Layer, inputs: list[Value]) -> IrNode:
    attributes = next(map(attributes_of, layer.element.iterchildren("data")), None)
    node = IrNode(
        layer.op_type, inputs, attributes, outputs=len(layer.outputs), domain=IR_DOMAIN, opset=layer.opset
    )
    if not layer.opset:
        node.rt_info[FOREIGN_OPSET] = layer.element.get("version", "")
    return node


def _result(layer: _Layer, source: Value) -> Result:
    result = Result(source, declared=_port_type(layer.inputs[0]))
    output = result.outputs[0]
    output.names = parse_names(layer.element.get("output_names")) or source.names
    if "layout" in source.rt_info:
        output.rt_info["layout"] = source.rt_info["layout"]
    output.rt_info.update(read_entries(layer.inputs[0]))
    return result


def _port_type(port: Element) -> TensorType:
    """No dimensions may mean a scalar or an unknown rank, so they say nothing."""
    dims = [parse_dim(dim.text or "") for dim in port.iterchildren("dim")]
    return TensorType(parse_dtype(port.get("precision", "dynamic")), dims or None)
