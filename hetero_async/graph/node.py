"""Nodes, and the values that flow between them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from attrs import define, field

from .types import STRING, UNKNOWN, Array, DType, Shape, TensorType, ValueType, completed

if TYPE_CHECKING:
    from .model import Model

OPSET = 21
"""The ONNX opset in which new nodes are written."""

KNOWN_SIZE_LIMIT = 64
"""Type inference follows the contents of tensors up to this many elements."""

next_serial = itertools.count().__next__


@define(eq=False, repr=False)
class Value:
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
class Node:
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
        self.attributes = dict(attributes or ())
        self.rt_info = {}
        self.outputs = tuple([Value(self, index) for index in range(outputs)])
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
    def affinity(self) -> str | None:
        """The device that this node is pinned to."""
        return self.rt_info.get("affinity") or None

    @affinity.setter
    def affinity(self, device: str | None) -> None:
        if device is None:
            self.rt_info.pop("affinity", None)
        else:
            self.rt_info["affinity"] = device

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

    def own_types(self) -> Sequence[ValueType] | None:
        """The output types, where the node knows them without an ONNX schema or a lowering."""
        return None

    def __str__(self) -> str:
        return f"{self.name!r} ({self.qualified_type})"

    def __repr__(self) -> str:
        return f"<{self.qualified_type} {self.name!r}>"


class Parameter(Node):
    """An input of a model."""

    def __init__(self, value_type: ValueType, name: str | None = None) -> None:
        super().__init__("Parameter", name=name)
        self.outputs[0].type = value_type


class Constant(Node):
    """A weight. Its array is read-only, so copies of a model can share it."""

    array: Array

    def __init__(self, array: Array, name: str | None = None) -> None:
        """Takes the array over: pass one that nobody else will write."""
        super().__init__("Constant", name=name)
        self.array = array.view()
        self.array.flags.writeable = False
        self.outputs[0].type = TensorType(array.dtype, array.shape)
        if array.size <= KNOWN_SIZE_LIMIT and array.dtype != STRING:
            self.outputs[0].known = self.array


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

    def own_types(self) -> Sequence[ValueType]:
        return [completed(self.source.type, self.declared)]


def is_computing(node: Node) -> bool:
    return not isinstance(node, Parameter | Constant | Result)


def constant_of(value: Value | None) -> Array | None:
    """The contents of a value, if they are the same in every call and at hand."""
    if value is None:
        return None
    if isinstance(value.node, Constant):
        return value.node.array
    return None if value.known is None or value.known.dtype == np.dtype(object) else value.known
