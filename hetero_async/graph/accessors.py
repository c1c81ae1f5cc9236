"""The methods by which OpenVINO's users know nodes and their ports. Each is another spelling of an attribute."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy.typing as npt
from attrs import frozen

from ..errors import ModelError
from .arithmetic import Arithmetic
from .layout import Layout
from .types import DType, Shape, TensorType, ValueType, parse_dtype, parse_shape

if TYPE_CHECKING:
    from .node import Node, Value


@frozen
class Input:
    """One input of a node."""

    node: Node
    index: int

    def get_node(self) -> Node:
        return self.node

    def get_index(self) -> int:
        return self.index

    def get_source_output(self) -> Value | None:
        return self.node.inputs[self.index]

    def get_element_type(self) -> DType | None:
        return self.node.get_input_element_type(self.index)

    def get_partial_shape(self) -> Shape:
        return self.node.get_input_partial_shape(self.index)

    def get_shape(self) -> tuple[int, ...]:
        return self.node.get_input_shape(self.index)

    def replace_source_output(self, source: Any) -> None:
        self.node.set_argument(self.index, source)


class _Shared(Arithmetic):
    """OpenVINO's builders return nodes and ours return values, so both answer to these."""

    __slots__ = ()

    def get_node(self) -> Node:
        raise NotImplementedError

    def _port(self) -> Value:
        raise NotImplementedError

    def get_rt_info(self) -> dict[str, Any]:
        return cast("Node | Value", self).rt_info

    def set_rt_info(self, value: Any, key: str) -> None:
        self.get_rt_info()[key] = value

    def output(self, index: int = 0) -> Value:
        node = self.get_node()
        return node.outputs[_checked(index, len(node.outputs), node, "output")]

    @property
    def affinity(self) -> str | None:
        """The device that the node is pinned to."""
        return self.get_node().rt_info.get("affinity") or None

    @affinity.setter
    def affinity(self, device: str | None) -> None:
        if device is None:
            self.get_node().rt_info.pop("affinity", None)
        else:
            self.get_node().rt_info["affinity"] = device

    def get_friendly_name(self) -> str:
        return self.get_node().name

    def set_friendly_name(self, name: str) -> None:
        self.get_node().name = name

    friendly_name = property(get_friendly_name, set_friendly_name)

    def get_element_type(self) -> DType | None:
        return self._port().dtype

    def set_element_type(self, dtype: npt.DTypeLike) -> None:
        self._declare(TensorType(parse_dtype(dtype), self._port().shape))

    element_type = property(get_element_type, set_element_type)

    def get_partial_shape(self) -> Shape:
        return self._port().shape

    def set_partial_shape(self, shape: Any) -> None:
        self._declare(TensorType(self._port().dtype, parse_shape(shape)))

    partial_shape = property(get_partial_shape, set_partial_shape)

    def get_shape(self) -> tuple[int, ...]:
        port = self._port()
        if not port.type.is_static:
            raise ModelError(f"{port.name!r} is {port.type}, which is not static: use get_partial_shape")
        return cast("tuple[int, ...]", port.shape)

    def _declare(self, value_type: ValueType) -> None:
        if self.get_node().op_type != "Parameter":
            raise ModelError(f"only a parameter's type can be set: that of {self.get_node()} is inferred")
        self._port().type = value_type

    def get_layout(self) -> Layout:
        port = self._port()
        source = port.node.input_value(0) if port.node.op_type == "Result" else port
        return Layout(port.rt_info.get("layout") or source.rt_info.get("layout", ""))

    def set_layout(self, layout: Layout | str) -> None:
        port, layout = self._port(), Layout(layout)
        if port.shape is not None:
            layout.spelt_out(len(port.shape))
        if layout.empty:
            port.rt_info.pop("layout", None)
        else:
            port.rt_info["layout"] = str(layout)

    layout = property(get_layout, set_layout)


class ValueAccessors(_Shared):
    __slots__ = ()

    def _port(self) -> Value:
        return cast("Value", self)

    get_tensor = _port
    tensor = property(_port)

    def get_node(self) -> Node:
        return self._port().node

    def get_index(self) -> int:
        return self._port().index

    def get_any_name(self) -> str:
        return self._port().name

    any_name = property(get_any_name)

    def get_names(self) -> set[str]:
        return {self._port().name, *self._port().names}

    def set_names(self, names: Iterable[str]) -> None:
        ordered = [names] if isinstance(names, str) else sorted(names) if isinstance(names, set) else names
        self._port().names = tuple(dict.fromkeys(ordered))

    def add_names(self, names: Iterable[str]) -> None:
        earlier = self._port().names
        self.set_names(names)
        self.set_names([*earlier, *self._port().names])

    def get_target_inputs(self) -> list[Input]:
        readers = self._port().readers
        return [Input(node, i) for node in readers for i, value in enumerate(node.inputs) if value is self]

    target_inputs = property(get_target_inputs)

    def replace(self, replacement: Any) -> None:
        """Make this value's readers read another."""
        from .node import as_value
        from .transform.editing import replace_values

        replace_values([self._port()], [as_value(replacement)])


class NodeAccessors(_Shared):
    __slots__ = ()

    def get_node(self) -> Node:
        return cast("Node", self)

    def _port(self) -> Value:
        node = self.get_node()
        if len(node.outputs) != 1:
            raise ModelError(f"node {node} has {len(node.outputs)} outputs: choose one with output(index)")
        return node.outputs[0]

    def get_name(self) -> str:
        """A name that no other node in this process has. `name` is the friendly one."""
        return f"{self.get_node().op_type}_{self.get_node().serial}"

    def get_type_name(self) -> str:
        return self.get_node().op_type

    def get_attributes(self) -> dict[str, Any]:
        return self.get_node().attributes.copy()

    def set_attribute(self, name: str, value: Any) -> None:
        self.get_node().attributes[name] = tuple(value) if isinstance(value, list) else value

    def get_input_size(self) -> int:
        return len(self.get_node().inputs)

    def get_output_size(self) -> int:
        return len(self.get_node().outputs)

    def input(self, index: int) -> Input:
        return Input(self.get_node(), _checked(index, self.get_input_size(), self.get_node(), "input"))

    def input_value(self, index: int) -> Value:
        if (value := self.input(index).get_source_output()) is None:
            raise ModelError(f"input {index} of node {self} is omitted")
        return value

    def input_values(self) -> list[Value | None]:
        return list(self.get_node().inputs)

    def set_argument(self, index: int, source: Any) -> None:
        inputs = self.input_values()
        inputs += [None] * (index + 1 - len(inputs))
        inputs[index] = source
        self.set_arguments(inputs)

    def set_arguments(self, sources: Iterable[Any]) -> None:
        from .node import as_value

        self.get_node().inputs = [None if source is None else as_value(source) for source in sources]

    def get_input_element_type(self, index: int) -> DType | None:
        return self.input_value(index).dtype

    def get_input_partial_shape(self, index: int) -> Shape:
        return self.input_value(index).shape

    def get_input_shape(self, index: int) -> tuple[int, ...]:
        return self.input_value(index).get_shape()

    get_input_tensor = input_value
    get_output_tensor = _Shared.output

    def get_output_element_type(self, index: int) -> DType | None:
        return self.output(index).dtype

    def get_output_partial_shape(self, index: int) -> Shape:
        return self.output(index).shape

    def get_output_shape(self, index: int) -> tuple[int, ...]:
        return self.output(index).get_shape()

    def validate_and_infer_types(self) -> None:
        from .infer.nodes import infer_node

        infer_node(self.get_node())


def _checked(index: int, count: int, node: Node, side: str) -> int:
    if not -count <= index < count:
        raise ModelError(f"node {node} has no {side} {index}, only {count} in all")
    return index % count
