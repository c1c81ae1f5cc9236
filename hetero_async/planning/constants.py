"""Keeping values that are the same in every call out of the split.

A chain of nodes on constants floats: each stage that reads it gets a copy, so compressed weights stay compressed.
It is computed beforehand only for a device that cannot run it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from attrs import define, field

from ..graph.model import Model
from ..graph.node import Constant, Node, Value, constant_of, is_computing
from ..graph.protos import schema_of
from ..graph.transform.folding import check_constant_size, is_pure
from ..graph.types import Array, TensorType

Evaluator: TypeAlias = Callable[[Model], Sequence[Array] | None]
"""The outputs of a model that has no inputs, or None if they cannot be computed."""


@define
class Constants:
    contents: dict[Value, Array] = field(factory=dict)
    """Values that readers get as constants, whatever node made them."""
    floating: set[Node] = field(factory=set)
    """Nodes that are copied into each stage that reads them."""

    def covers(self, value: Value) -> bool:
        return value.node in self.floating or value in self.contents

    def copy(self) -> "Constants":
        return Constants(self.contents.copy(), self.floating.copy())


def find_constants(order: Sequence[Node]) -> Constants:
    """Shape arithmetic on static shapes counts too, so that a cut never makes a static model dynamic."""
    found = Constants()
    for node in order:
        if isinstance(node, Constant):
            found.floating.add(node)
        elif is_computing(node) and node.outputs:
            if node.outputs[0].known is not None and (known := constant_of(node.outputs[0])) is not None:
                found.contents[node.outputs[0]] = known
            if node.inputs and all(v is None or found.covers(v) for v in node.inputs) and _may_float(node):
                check_constant_size(node)
                found.floating.add(node)
    return found


def settle(
    order: Sequence[Node],
    roots: Sequence[Node],
    constants: Constants,
    devices: Mapping[Node, str],
    can_run: Callable[[Node, str], bool],
    fold: Callable[[Node], Sequence[Array] | None],
) -> list[Node]:
    """The nodes that need a stage, in order. A floating node that its reader declines is folded or anchored."""
    readers: dict[Node, set[str | None]] = {}  # None stands for the caller
    needed, live = set(roots), []
    for node in reversed(order):
        if node not in needed or isinstance(node, Constant):
            continue
        wanted_on = readers.get(node) or {None}
        if node in constants.floating and not all(device and can_run(node, device) for device in wanted_on):
            if (arrays := fold(node)) is not None:
                constants.contents.update(zip(node.outputs, arrays, strict=True))
                continue
            constants.floating.remove(node)
        floats = node in constants.floating
        if not floats and is_computing(node):
            live.append(node)
        for value in node.inputs:
            if value is not None and value not in constants.contents:
                needed.add(value.node)
                if value.node in constants.floating:
                    readers.setdefault(value.node, set()).update(wanted_on if floats else [devices.get(node)])
    return _with_anchored_readers(live[::-1], order, needed, constants)


def _with_anchored_readers(
    live: list[Node], order: Sequence[Node], needed: set[Node], constants: Constants
) -> list[Node]:
    """What reads an anchored node is no longer constant either."""
    staged = set(live)
    for node in order:
        floats = node in constants.floating and node in needed and node.outputs[0] not in constants.contents
        if floats and not all(value is None or constants.covers(value) for value in node.inputs):
            constants.floating.remove(node)
            staged.add(node)
    return live if len(staged) == len(live) else [node for node in order if node in staged]


def _may_float(node: Node) -> bool:
    gives_tensors = all(isinstance(value.type, TensorType) for value in node.outputs)
    return is_pure(node) and gives_tensors and bool(not node.is_onnx or schema_of(node))
