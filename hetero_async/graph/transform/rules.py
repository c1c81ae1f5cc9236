"""Applying a rule to each node of a model, in place. The model must be a copy that shares no node with another."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..model import Model
from ..node import Constant, Node, Value, is_computing, next_serial
from ..order import topological_order
from ..types import UNKNOWN, ValueType

Replacement: TypeAlias = Sequence[Value | None] | None
"""The values that replace a node's outputs, or None to keep the node. An unread output needs none."""
Rule: TypeAlias = Callable[[Node], Replacement]
"""It may build nodes, and rewires none."""

_ORIGINS = "hetero.origins"


def rewrite(model: Model, rule: Rule, replaced: Mapping[Value, Value] | None = None) -> bool:
    """Offer each computing node to `rule`, in order, and tell whether the model changed.

    A node's producers are rewritten first, so patterns match backwards. New nodes take the place in the order of
    the one that they replace. `replaced` holds values to exchange from the start.
    """
    order, gone = model.get_ordered_ops(), list[Node]()
    successors: dict[Value | None, Value] = {}

    def hand_over(old: Value, new: Value) -> None:
        successors[old] = new
        new.readers.update(old.readers)

    for old, new in (replaced or {}).items():
        hand_over(old, new)
    for node in order:
        if successors:
            # Not through `inputs`, which would make every model in the process sort its nodes again.
            node._inputs = tuple([successors.get(value, value) for value in node._inputs])
            node.serial = next_serial()
        if is_computing(node) and (values := rule(node)) is not None:
            gone.append(node)
            for value in filter(None, node._inputs):
                value.readers.pop(node, None)
            for old, successor in zip(node.outputs, values, strict=False):
                if successor:
                    hand_over(old, successor)
    if successors:
        _forget(model, [*order, *[value.node for node in gone for value in node._inputs if value]])
    return bool(successors)


def _forget(model: Model, earlier: Iterable[Node]) -> None:
    """Nodes that no output depends on stop being readers, and let go of their weights."""
    model.set_topological_sort(topological_order)  # which drops the cached order
    live = set(model.get_ordered_ops())
    for node in live:
        for value in node.outputs:
            if not live.issuperset(value.readers):
                value.readers = {reader: None for reader in value.readers if reader in live}
    for node in earlier:
        if isinstance(node, Constant) and node not in live:
            release(node)


def release(constant: Constant) -> None:
    """A node and its outputs refer to each other, so the array would otherwise wait for the garbage collector."""
    vars(constant).pop("_array", None)


def drop_sinks(model: Model) -> None:
    if model.sinks:
        model.sinks = []
        _forget(model, ())


def computing_nodes(model: Model) -> list[Node]:
    return list(filter(is_computing, model.get_ordered_ops()))


def sources(model: Model) -> list[Value]:
    """The values that the results read."""
    return [result.source for result in model.results]


def with_bodies(model: Model) -> Iterator[Model]:
    """The model, then the bodies that it has once the caller is done with it."""
    yield model
    for node in model.get_ordered_ops():
        for body in node.bodies:
            yield from with_bodies(body)


def origins_of(node: Node) -> tuple[str, ...]:
    """The names of the nodes that it stands for."""
    origins: tuple[str, ...] = node.rt_info.get(_ORIGINS, (node.name,))
    return origins


def standing_for(node: Node, parts: Iterable[Node]) -> Node:
    node.rt_info[_ORIGINS] = tuple({origin: None for part in parts for origin in origins_of(part)})
    return node


def in_place_of(node: Node, parts: Sequence[Node]) -> tuple[Value, ...]:
    """The node's outputs, once they have the names and types of the last part's."""
    for value, old in zip(node.outputs, parts[-1].outputs, strict=True):
        value.type, value.names = old.type, (old.name,)
    return standing_for(node, parts).outputs


def fused(
    op_type: str, inputs: Iterable[Value | None], parts: Sequence[Node], domain: str = "", **attributes: Any
) -> tuple[Value, ...]:
    """The outputs of one node that does the work of `parts`. It takes the first one's name."""
    node = Node(op_type, inputs, attributes, outputs=len(parts[-1].outputs), domain=domain, name=parts[0].name)
    return in_place_of(node, parts)


def added(
    op_type: str,
    inputs: Iterable[Value | None],
    name: str,
    value_type: ValueType = UNKNOWN,
    domain: str = "",
    **attributes: Any,
) -> Value:
    """The output of a new node that stands for none of the model's."""
    (output,) = standing_for(Node(op_type, inputs, attributes, domain=domain, name=name), ()).outputs
    output.type = value_type
    return output


def with_operand(node: Node, index: int, value: Value) -> tuple[Value, ...]:
    """The outputs of a copy that differs in one input."""
    return node.copy([*node.inputs[:index], value, *node.inputs[index + 1 :]]).outputs
