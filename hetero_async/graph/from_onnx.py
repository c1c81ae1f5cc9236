"""From an ONNX protobuf to a Model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from ..errors import ModelError
from .control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    GraphOp,
    If,
    InvariantInputDescription,
    MergedInputDescription,
    MultiSubGraphOp,
    SliceInputDescription,
    TensorIterator,
    onnx_loop,
)
from .inference import infer_types
from .model import Model
from .names import Names
from .node import Constant, Node, Parameter, Result, Value
from .protos import type_from_proto
from .types import STRING, Array, without_shape

TensorReader = Callable[[TensorProto], Array]


def from_onnx(proto: onnx.ModelProto, read_tensor: TensorReader = numpy_helper.to_array) -> Model:
    """The model with its types inferred. Local functions must have been inlined."""
    opsets = {_domain(opset.domain): opset.version for opset in proto.opset_import}
    model = _GraphReader(opsets, read_tensor, None).read(proto.graph)
    model.rt_info.update((entry.key, entry.value) for entry in proto.metadata_props)
    infer_types(model, strict=False)
    return model


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _GraphReader:
    """Reads one graph. What a body takes from the graphs around it becomes extra parameters."""

    def __init__(self, opsets: dict[str, int], read_tensor: TensorReader, outer: _GraphReader | None) -> None:
        self._opsets = opsets
        self._read_tensor = read_tensor
        self._outer = outer
        self._values: dict[str, Value] = {}
        self._unread: dict[str, Value] = {}  # stand-ins for tensors that are read before they are made
        self._made_here: set[str] = set()
        self._captured: dict[Value, Parameter] = {}

    def read(self, graph: GraphProto) -> Model:
        self._made_here = {name for node in graph.node for name in node.output}
        given_names = [node.name for node in graph.node]
        names = Names(given_names)
        # Old exporters list every weight among the inputs too. A body's inputs are positional, so all stay.
        weights = set() if self._outer else {tensor.name for tensor in graph.initializer}
        parameters = [
            Parameter(type_from_proto(info.type), names.claim(info.name))
            for info in graph.input
            if info.name not in weights
        ]
        for parameter, name in zip(parameters, (i.name for i in graph.input if i.name not in weights), strict=True):
            self._define(name, parameter.outputs[0])
        arrays = {tensor.name: self._read_tensor(tensor) for tensor in graph.initializer}
        arrays |= {sparse.values.name: self._dense(sparse) for sparse in graph.sparse_initializer}
        for name, array in arrays.items():
            if name not in self._values:
                self._define(name, Constant(array, names.claim(name)).outputs[0])

        unused_names = set(given_names) - {""}
        for position, (proto, name) in enumerate(zip(graph.node, given_names, strict=True)):
            node = self._read_node(proto)
            node.name = name if name in unused_names else names.claim(name or f"{proto.op_type}_{position}")
            unused_names.discard(name)
            node.rt_info.update((entry.key, entry.value) for entry in proto.metadata_props)
            for tensor_name, value in zip(proto.output, node.outputs, strict=False):
                if tensor_name:
                    self._define(tensor_name, value)

        # Recorded shapes go stale when a model is edited. Element types serve where inference has none.
        for info in (*graph.value_info, *graph.output):
            if info.name in self._made_here and not isinstance(self._values[info.name].node, Constant):
                self._values[info.name].type = without_shape(type_from_proto(info.type))
        results = [Result(self._value(i.name), i.name, type_from_proto(i.type)) for i in graph.output]
        for result in results:
            result.name = names.claim(result.name)
        return Model(results, [*parameters, *self._captured.values()], name=graph.name or "model")

    def _define(self, name: str, value: Value) -> None:
        if name in self._values:
            raise ModelError(f"tensor {name!r} is produced twice")
        value.name = name
        self._values[name] = value
        if early := self._unread.pop(name, None):
            for reader in list(early.readers):
                reader.inputs = [value if each is early else each for each in reader.inputs]

    def _value(self, name: str) -> Value:
        if name in self._values:
            return self._values[name]
        if name in self._made_here:
            return self._unread.setdefault(name, Node("Unread").outputs[0])
        if self._outer is None:
            raise ModelError(f"tensor {name!r} is read, but nothing produces it")
        outer = self._outer._value(name)
        self._captured[outer] = Parameter(outer.type, name)
        self._define(name, self._captured[outer].outputs[0])
        return self._values[name]

    def _read_node(self, proto: NodeProto) -> Node:
        domain = _domain(proto.domain)
        if not domain and domain not in self._opsets:
            raise ModelError("the model does not say which ONNX opset it uses")
        inputs = [self._value(name) if name else None for name in _trimmed(proto.input)]
        graphs = {a.name: a.g for a in proto.attribute if a.type == AttributeProto.GRAPH}
        attributes = {a.name: self._attribute(a) for a in proto.attribute if a.name not in graphs}
        outputs = len(_trimmed(proto.output))
        if proto.op_type == "Constant" and not domain:
            return Constant(_constant_array(attributes))
        if graphs:
            node: Node = self._read_owner(proto.op_type, domain, inputs, attributes, graphs, outputs)
        else:
            node = Node(proto.op_type, inputs, attributes, outputs=outputs, domain=domain)
        node.opset = self._opsets.get(domain, 1)
        return node

    def _read_owner(
        self,
        op_type: str,
        domain: str,
        inputs: list[Value | None],
        attributes: dict[str, Any],
        graphs: dict[str, GraphProto],
        outputs: int,
    ) -> MultiSubGraphOp:
        node: MultiSubGraphOp
        match domain, op_type:
            case "", "If":
                node = If()
                node.output_descriptions = [[BodyOutputDescription(i, i) for i in range(outputs)] for _ in range(2)]
            case "", "Loop":
                inputs += [None] * (2 - len(inputs))
                node = onnx_loop(inputs, outputs)
            case "", "Scan" if self._opsets[""] >= 9:
                node = _scan(len(inputs), outputs, attributes)
            case _:
                node = GraphOp(op_type, graphs, domain=domain)
                node.attributes = attributes
        captured_at: dict[Value, int] = {}
        for index, name in enumerate(node.body_names):
            if name not in graphs:
                raise ModelError(f"a {op_type} node has no {name}")
            reader = _GraphReader(self._opsets, self._read_tensor, self)
            node.functions[index] = reader.read(graphs[name])
            for position, outer in enumerate(reader._captured, start=len(graphs[name].input)):
                input_index = captured_at.setdefault(outer, len(inputs) + len(captured_at))
                node.input_descriptions[index].append(InvariantInputDescription(input_index, position))
        node.inputs = [*inputs, *captured_at]
        node.outputs = tuple(Value(node, index) for index in range(outputs))
        return node

    def _attribute(self, proto: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(proto)
        return tuple(map(self._decoded, value)) if isinstance(value, list) else self._decoded(value)

    def _decoded(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="surrogateescape")
            case TensorProto():
                return self._read_tensor(value)
            case SparseTensorProto():
                return self._dense(value)
            case onnx.TypeProto():
                return type_from_proto(value)
        return value

    def _dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self._read_tensor(sparse.values), self._read_tensor(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense


def _trimmed(names: Sequence[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _constant_array(attributes: dict[str, Any]) -> Array:
    if len(attributes) != 1:
        raise ModelError(f"a Constant node needs exactly one value, not {len(attributes)}")
    ((kind, data),) = attributes.items()
    dtypes = {"value_float": np.float32, "value_int": np.int64, "value_string": STRING}
    return np.asarray(data, dtypes.get(kind.removesuffix("s")))  # type: ignore[call-overload, no-any-return]


def _scan(inputs: int, outputs: int, attributes: dict[str, Any]) -> TensorIterator:
    carried = inputs - attributes["num_scan_inputs"]

    def walk(side: str, index: int) -> dict[str, Any]:
        axes, directions = (attributes.get(f"scan_{side}_{what}") for what in ("axes", "directions"))
        backwards = {"start": -1, "stride": -1, "end": 0} if directions and directions[index - carried] else {}
        return {"axis": axes[index - carried] if axes else 0, **backwards}

    scan = TensorIterator()
    scan.input_descriptions[0] += (MergedInputDescription(i, i, i) for i in range(carried))
    scan.input_descriptions[0] += (
        SliceInputDescription(i, i, squeeze=True, **walk("input", i)) for i in range(carried, inputs)
    )
    scan.output_descriptions[0] += (BodyOutputDescription(i, i) for i in range(min(carried, outputs)))
    scan.output_descriptions[0] += (
        ConcatOutputDescription(i, i, stack=True, **walk("output", i)) for i in range(carried, outputs)
    )
    return scan
