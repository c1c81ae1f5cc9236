"""Nodes, and the values that flow between them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from attrs import define, field

from ..errors import ModelError, suggest
from .accessors import NodeAccessors, ValueAccessors
from .arithmetic import Arithmetic
from .arrays import as_bytes
from .inlined import InlinedModel
from .types import (
    BYTES,
    STRING,
    UNKNOWN,
    Array,
    DType,
    Shape,
    ValueType,
    as_dtype,
    completed,
    dtype_of,
    shared,
    static_type,
)

if TYPE_CHECKING:
    from .model import Model

OPSET = 21
"""The ONNX opset in which new nodes are written."""

KNOWN_SIZE_LIMIT = 64
"""Type inference follows the contents of tensors up to this many elements."""

next_serial = itertools.count().__next__


@define(eq=False, repr=False)
class Value(ValueAccessors):
    """One output of a node."""

    node: Node
    index: int
    type: ValueType = UNKNOWN
    names: tuple[str, ...] = ()
    known: Array | None = None
    """The contents of a small tensor, if inference knows them. An object array holds dimensions."""
    readers: dict[Node, None] = field(factory=dict)
    """Every node ever wired to this value, whether or not a model reaches it."""
    rt_info: dict[str, Any] = field(factory=dict)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else self.node.default_output_name(self.index)

    @name.setter
    def name(self, name: str) -> None:
        self.names = (name,)

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    def __repr__(self) -> str:
        return f"<Value {self.name}: {self.type}>"


@define(eq=False, repr=False, init=False)
class Node(NodeAccessors):
    """An operator applied to values. An omitted optional input is None.

    Attributes are ints, floats, strings, arrays, value types, or tuples of these.
    """

    rewirings: ClassVar[int] = 0
    """Counts changes to any node's inputs, so that a model knows when its cached order is stale."""

    op_type: str
    domain: str
    opset: int
    name: str
    attributes: dict[str, Any]
    rt_info: dict[str, Any]
    outputs: tuple[Value, ...]
    serial: int
    evidence: list[object] | None
    """What the output types were last inferred from."""
    inlined_by: InlinedModel | None
    """The `ops.call` that made the node. A copy has none."""
    _inputs: tuple[Value | None, ...]

    def __init__(
        self,
        op_type: str,
        inputs: Iterable[Value | None] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        opset: int = OPSET,
        name: str | None = None,
    ) -> None:
        self.op_type = op_type
        self.domain = domain
        self.opset = opset
        self.attributes = dict(attributes) if attributes else {}
        self.rt_info = {}
        self.evidence = self.inlined_by = None
        self.outputs = (Value(self, 0),) if outputs == 1 else tuple([Value(self, i) for i in range(outputs)])
        self._attach(inputs)
        self.name = name or f"{op_type}_{self.serial}"

    def _attach(self, inputs: Iterable[Value | None]) -> None:
        self.serial = next_serial()
        self._inputs = tuple(inputs)
        for value in self._inputs:
            if value is not None:
                value.readers[self] = None

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        return self._inputs

    @inputs.setter
    def inputs(self, inputs: Iterable[Value | None]) -> None:
        for value in filter(None, self._inputs):
            value.readers.pop(self, None)
        self._inputs = tuple(inputs)
        for value in filter(None, self._inputs):
            value.readers[self] = None
        Node.rewirings += 1

    @property
    def qualified_type(self) -> str:
        return f"{self.domain}::{self.op_type}" if self.domain else self.op_type

    def default_output_name(self, index: int) -> str:
        return self.name if len(self.outputs) == 1 else f"{self.name}.{index}"

    def copy(self, inputs: Iterable[Value | None]) -> Self:
        """The same node, with the same names and types, reading other values."""
        twin = object.__new__(type(self))
        if type(self) is not Node:
            vars(twin).update(vars(self))
        twin.op_type, twin.domain, twin.opset, twin.name = self.op_type, self.domain, self.opset, self.name
        twin.attributes = self.attributes.copy()
        twin.rt_info = self.rt_info.copy()
        twin.evidence, twin.inlined_by = self.evidence, None
        twin.outputs = tuple(
            [Value(twin, v.index, v.type, v.names, v.known, {}, v.rt_info.copy()) for v in self.outputs]
        )
        twin._attach(inputs)
        return twin

    # What a kind of node that is not a plain ONNX operator overrides.

    @property
    def bodies(self) -> Sequence[Model]:
        return ()

    @property
    def is_onnx(self) -> bool:
        """Whether the node can be written to ONNX as it stands, its bodies' nodes aside."""
        return True

    def lower(self, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        """Build what a node that is not ONNX means in typed ONNX nodes on `inputs`. None if nothing does."""
        return None

    def shared_meaning(self) -> Model | None:
        """What `lower` builds, on a parameter for each input, if nodes of the same form can share one model."""
        return None

    def own_types(self) -> Sequence[ValueType] | None:
        """The output types, where the node knows them without an ONNX schema or a lowering."""
        return None

    def own_contents(self) -> Sequence[Array | None]:
        """What a node that has `own_types` knows of its outputs' contents."""
        return ()

    def other_evidence(self) -> Iterable[object]:
        """The immutable objects, besides attributes and inputs, on which the output types depend."""
        return ()

    def __str__(self) -> str:
        return f"{self.name!r} ({self.qualified_type})"

    def __repr__(self) -> str:
        return f"<{self.qualified_type} {self.name!r}>"


class Parameter(Node):
    """An input of a model."""

    stands_for: Value | None = None
    """In a node's expansion, the value of the node's own graph whose place it takes."""

    def __init__(self, value_type: ValueType, name: str | None = None) -> None:
        super().__init__("Parameter", name=name)
        self.outputs[0].type = shared(value_type)


class Constant(Node):
    """A weight. Its array is read-only, so copies of a model can share it."""

    def __init__(self, array: Array, name: str | None = None) -> None:
        """Takes the array over: pass one that nobody else will write."""
        super().__init__("Constant", name=name)
        self._hold(array.view())

    def _hold(self, array: Array) -> None:
        array.flags.writeable = False
        self._array, value = array, self.outputs[0]
        value.type = static_type(dtype_of(array), array.shape)
        value.known = array if array.size <= KNOWN_SIZE_LIMIT and array.dtype != STRING else None

    @property
    def array(self) -> Array:
        return self._array

    @array.setter
    def array(self, array: Array) -> None:
        self._hold(own_array(array, BYTES if self.outputs[0].dtype == BYTES else None))

    data = array

    def get_data(self) -> Array:
        return self._array


def own_array(data: Any, dtype: DType | None = None) -> Array:
    """A copy in a form that every device takes."""
    if dtype == BYTES:
        return as_bytes(data)
    array = np.array(data, dtype, order="C")
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    return array.astype(as_dtype(array.dtype), copy=False)


class Result(Node):
    """An output of a model. Unless it is given a name, the output takes that of its source."""

    declared: ValueType
    """What the file says of the output. Shown where inference knows less, and never relied on."""

    def __init__(self, source: Value, output_name: str | None = None, declared: ValueType = UNKNOWN) -> None:
        super().__init__("Result", [source], name=f"{output_name or source.name}_result")
        self.declared = declared
        self.outputs[0].type = completed(source.type, declared)
        if output_name:
            self.outputs[0].name = output_name

    @property
    def source(self) -> Value:
        source = self.inputs[0]
        assert source is not None
        return source

    def default_output_name(self, index: int) -> str:
        return self.source.name

    def other_evidence(self) -> Iterable[object]:
        return [self.declared]

    def own_types(self) -> Sequence[ValueType]:
        return [completed(self.source.type, self.declared)]


class Outputs(Arithmetic):
    """Several values, by index or name. A single one can be used in place of its value."""

    def __init__(self, values: Iterable[Value], names: Mapping[str, int] | None = None) -> None:
        self._values = tuple(values)
        self._names = names or {}

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Value]:
        return iter(self._values)

    def __getitem__(self, key: int | str) -> Value:
        if isinstance(key, str) and key not in self._names:
            raise ModelError(f"there is no output {key!r}, only {list(self._names)}{suggest(key, self._names)}")
        return self._values[self._names[key] if isinstance(key, str) else key]

    output = __getitem__

    @property
    def node(self) -> Node:
        """The node that makes the first value."""
        return self._values[0].node

    @property
    def affinity(self) -> str | None:
        return self.node.affinity

    @affinity.setter
    def affinity(self, device: str | None) -> None:
        self.node.affinity = device

    def __repr__(self) -> str:
        return f"Outputs{self._values}"


GRAPH_PARTS = (Value, Node, Outputs)


def as_value(item: Any) -> Value:
    """The value that a value, a model's output or a node with one output stands for. Data becomes a constant."""
    if not isinstance(item, GRAPH_PARTS):
        return Constant(natural_array(item)).outputs[0]
    if not isinstance(item, Value):
        values = item.outputs if isinstance(item, Node) else tuple(item)
        if len(values) != 1:
            raise ModelError(f"{item!r} has {len(values)} outputs: choose one with output(index)")
        item = values[0]
    return item.node.source if isinstance(item.node, Result) else item


def natural_array(data: Any) -> Array:
    """A copy of an array, or Python data as an array. Python floats become float32."""
    try:
        array = own_array(data)
    except ValueError as error:
        raise ModelError(f"{data!r:.80} is not an array: {error}") from error
    if array.dtype == STRING and not all(isinstance(item, str) for item in array.flat):
        raise ModelError(f"{data!r:.80} is neither a value of a graph nor an array of numbers or strings")
    is_python = not isinstance(data, np.ndarray | np.generic)
    return array.astype(np.float32) if is_python and array.dtype == np.float64 else array


def as_node(item: Any) -> Node:
    if not isinstance(item, GRAPH_PARTS):
        raise ModelError(f"{item!r:.80} is not a node or a value of a graph")
    return item if isinstance(item, Node) else item.node


def listed(items: Any) -> list[Any]:
    """A list, from several items, a single one or None."""
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


_NOT_COMPUTING = (Parameter, Constant, Result)


def is_computing(node: Node) -> bool:
    return not isinstance(node, _NOT_COMPUTING)


def constant_of(value: Value | None) -> Array | None:
    """The contents of a value, if they are the same in every call and at hand."""
    if value is None:
        return None
    if isinstance(value.node, Constant):
        return value.node.array
    return None if value.known is None or value.known.dtype == np.dtype(object) else value.known
