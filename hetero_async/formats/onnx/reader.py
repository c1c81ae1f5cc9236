"""From an ONNX protobuf to a Model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from attrs import define
from onnx import (
    AttributeProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    inliner,
    numpy_helper,
    version_converter,
)

from ...errors import ModelError
from ...graph import limits
from ...graph.control_flow import (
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
from ...graph.infer.nodes import infer_types
from ...graph.model import Model
from ...graph.names import Names
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.protos import array_from_raw, rt_info_of, type_from_proto
from ...graph.transform.defaults import mark_as_default
from ...graph.types import STRING, Array, TensorType, filler, smallest_shape, without_shape
from .well_formed import check_opset, check_texts, malformation

TensorReader = Callable[[TensorProto], Array]


_OLDEST_OPSET = 7
_FIRST_IR_WITH_DEFAULTS = 4
"""Before it, every initializer had to be listed among the inputs, and none could be given."""


def from_onnx(
    proto: onnx.ModelProto,
    read_tensor: TensorReader = numpy_helper.to_array,
    raw_data: Mapping[str, Array] | None = None,
) -> Model:
    """The model with its types inferred. `raw_data` is what `wire.parse_model` left out of the protobuf."""
    for imported in proto.opset_import:
        check_opset(imported.domain, imported.version)
    has_defaults = proto.ir_version >= _FIRST_IR_WITH_DEFAULTS
    if proto.functions:
        limits.check_inlined_size(proto)
        proto = inliner.inline_local_functions(proto, convert_version=True)
    if (opset := _opsets(proto).get("", _OLDEST_OPSET)) < _OLDEST_OPSET:
        proto = _modernised(proto, opset)
    reader = _GraphReader(_Source(_opsets(proto), read_tensor), None)
    model = reader.read(proto.graph, raw_data or {}, has_defaults=has_defaults)
    model.rt_info = rt_info_of(proto)
    check_texts(model)
    infer_types(model, strict=False)
    return model


def _opsets(proto: onnx.ModelProto) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in proto.opset_import}


def _modernised(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if all(node.domain == "ai.onnx.ml" for node in proto.graph.node):
        return proto  # converters of classical models state opset 1, and do not use it
    try:
        return version_converter.convert_version(proto, _OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(
            f"the model uses ONNX opset {opset} and cannot be converted to {_OLDEST_OPSET}, the oldest that is "
            f"supported; export it again with a later one ({error})"
        ) from error


@define
class _Source:
    """What the readers of one file's graphs share."""

    opsets: dict[str, int]
    read_tensor: TensorReader
    nodes: int = 0
    densified_bytes: int = 0

    def tensor(self, proto: TensorProto, raw_data: Array | None = None) -> Array:
        limits.check_dims(proto.dims[:], proto.name)
        return self.read_tensor(proto) if raw_data is None else array_from_raw(raw_data, proto)

    def dense(self, sparse: SparseTensorProto) -> Array:
        dims, name = tuple(sparse.dims), sparse.values.name
        limits.check_dims(dims, name)
        values, indices = self.tensor(sparse.values), self.tensor(sparse.indices)
        self.densified_bytes += math.prod(dims) * values.itemsize
        if self.densified_bytes > limits.MAX_DENSIFIED_BYTES:
            limit = f"{limits.MAX_DENSIFIED_BYTES >> 30} GiB"
            raise ModelError(
                f"sparse tensor {name!r} of shape {list(dims)} takes dense ones beyond the limit of {limit}"
            )
        dense = filler(TensorType(values.dtype, dims))
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dims)] = values
        return dense


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _GraphReader:
    """Reads one graph. What a body takes from the graphs around it becomes extra parameters."""

    def __init__(self, source: _Source, outer: _GraphReader | None) -> None:
        self._source = source
        self._opsets = source.opsets
        self._outer = outer
        self._depth: int = outer._depth + 1 if outer else 0
        self._values: dict[str, Value] = {}
        self._unread: dict[str, Value] = {}  # stand-ins for tensors that are read before they are made
        self._made_here: set[str] = set()
        self._captured: dict[Value, Parameter] = {}

    def read(self, graph: GraphProto, raw_data: Mapping[str, Array], *, has_defaults: bool = False) -> Model:
        self._source.nodes += len(graph.node)
        limits.check_node_count(self._source.nodes)
        if self._depth > limits.MAX_NESTING:
            raise ModelError(f"bodies are nested more than {limits.MAX_NESTING} deep, which is the limit")
        protos = list(graph.node)
        output_names = [_trimmed(proto.output) for proto in protos]
        self._made_here = {name for outputs in output_names for name in outputs if name}
        given_names = [proto.name for proto in protos]
        names = Names(given_names)
        arrays = {
            tensor.name: self._source.tensor(tensor, raw_data.get(tensor.name)) for tensor in graph.initializer
        }
        arrays |= {sparse.values.name: self._source.dense(sparse) for sparse in graph.sparse_initializer}
        # An input that has a default is a constant. A body's inputs are positional, so all stay.
        parameters = [
            self._parameter(info, names) for info in graph.input if self._outer or info.name not in arrays
        ]
        listed = {info.name: info for info in graph.input} if has_defaults else {}
        for name, array in arrays.items():
            if name not in self._values:
                self._define(name, (constant := Constant(array, names.claim(name))).outputs[0])
                if name in listed:
                    mark_as_default(constant, type_from_proto(listed[name].type))

        unused_names = set(given_names) - {""}
        for position, (proto, name, outputs) in enumerate(zip(protos, given_names, output_names, strict=True)):
            node = self._read_node(proto, len(outputs))
            node.name = name if name in unused_names else names.claim(name or f"{proto.op_type}_{position}")
            unused_names.discard(name)
            if proto.metadata_props:
                node.rt_info = rt_info_of(proto)
            if len(outputs) > len(node.outputs):
                raise ModelError(f"node {node} lists {len(outputs)} outputs, but has only {len(node.outputs)}")
            for tensor_name, value in zip(outputs, node.outputs, strict=False):
                if tensor_name:
                    self._define(tensor_name, value)

        # Recorded shapes go stale when a model is edited. Element types serve where inference has none.
        for info in (*graph.value_info, *graph.output):
            if info.name in self._made_here and not isinstance(self._values[info.name].node, Constant):
                self._values[info.name].type = without_shape(type_from_proto(info.type))
        results = [Result(self._value(i.name), i.name, type_from_proto(i.type)) for i in graph.output]
        for result, info in zip(results, graph.output, strict=True):
            result.name, result.outputs[0].rt_info = names.claim(result.name), rt_info_of(info)
        return Model(results, [*parameters, *self._captured.values()], name=graph.name or "model")

    def _parameter(self, info: ValueInfoProto, names: Names) -> Parameter:
        parameter = Parameter(type_from_proto(info.type), names.claim(info.name))
        value = parameter.outputs[0]
        limits.check_dims(smallest_shape(value.shape or ()), info.name)
        value.rt_info = rt_info_of(info)
        self._define(info.name, value)
        return parameter

    def _define(self, name: str, value: Value) -> None:
        if name in self._values:
            raise ModelError(f"tensor {name!r} is produced twice")
        value.names = (name,)
        self._values[name] = value
        if self._unread and (early := self._unread.pop(name, None)):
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

    def _read_node(self, proto: NodeProto, outputs: int) -> Node:
        domain = _domain(proto.domain)
        if not domain and domain not in self._opsets:
            raise ModelError("the model does not say which ONNX opset it uses")
        inputs = [self._value(name) if name else None for name in _trimmed(proto.input)]
        op_type, opset = proto.op_type, self._opsets.get(domain, 1)
        graphs, attributes, kinds = {}, {}, {}
        for attribute in proto.attribute:
            name = attribute.name
            kind = kinds[name] = attribute.type
            if kind == AttributeProto.GRAPH:
                graphs[name] = attribute.g
            else:
                attributes[name] = self._attribute(attribute)
        if op_type == "Loop" and not domain:
            inputs += [None] * (2 - len(inputs))
        if fault := malformation((op_type, opset, domain), tuple(map(bool, inputs)), outputs, tuple(kinds.items())):
            raise ModelError(f"node {proto.name or [*proto.output, ''][0]!r} ({op_type}) {fault}")
        if op_type == "Constant" and not domain:
            return Constant(_constant_array(attributes))
        if graphs:
            node: Node = self._read_owner(op_type, domain, inputs, attributes, graphs, outputs)
        else:
            node = Node(op_type, inputs, attributes, outputs=outputs, domain=domain)
        node.opset = opset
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
            reader = _GraphReader(self._source, self)
            node.functions[index] = reader.read(graphs[name], {})
            for position, outer in enumerate(reader._captured, start=len(graphs[name].input)):
                input_index = captured_at.setdefault(outer, len(inputs) + len(captured_at))
                node.input_descriptions[index].append(InvariantInputDescription(input_index, position))
        node.inputs = [*inputs, *captured_at]
        node.outputs = tuple(Value(node, index) for index in range(outputs))
        return node

    def _attribute(self, proto: AttributeProto) -> Any:
        if proto.type == AttributeProto.INTS:
            return tuple(proto.ints[:])
        if proto.type == AttributeProto.FLOATS:
            return tuple(proto.floats[:])
        if proto.type == AttributeProto.STRINGS:
            return tuple(map(cache(self._decoded), proto.strings[:]))  # a forest repeats a few, millions of times
        if proto.type in (AttributeProto.UNDEFINED, AttributeProto.GRAPHS):
            raise ModelError(f"attribute {proto.name!r} has no type that an operator takes")
        value = onnx.helper.get_attribute_value(proto)
        return tuple(map(self._decoded, value)) if isinstance(value, list) else self._decoded(value)

    def _decoded(self, value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="surrogateescape")
            case TensorProto():
                return self._source.tensor(value)
            case SparseTensorProto():
                return self._source.dense(value)
            case onnx.TypeProto():
                return type_from_proto(value)
        return value


def _trimmed(names: Sequence[str]) -> list[str]:
    kept = list(names[:])
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _constant_array(attributes: dict[str, Any]) -> Array:
    if len(attributes) != 1:
        raise ModelError(f"a Constant node needs exactly one value, not {len(attributes)}")
    ((kind, data),) = attributes.items()
    if isinstance(data, np.ndarray):
        return data
    dtypes: dict[str, Any] = {"value_float": np.float32, "value_int": np.int64, "value_string": STRING}
    return np.array(data, dtypes[kind.removesuffix("s")])


def _scan(inputs: int, outputs: int, attributes: dict[str, Any]) -> TensorIterator:
    if attributes.get("num_scan_inputs") not in range(1, inputs + 1):
        raise ModelError(
            f"a Scan node with {inputs} inputs cannot scan {attributes.get('num_scan_inputs')} of them"
        )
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
