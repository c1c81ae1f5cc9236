"""Finding the parts of a model, and rewiring them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ModelError, suggest
from ..node import Node, Parameter, Result, Value, as_node, as_value, listed

if TYPE_CHECKING:
    from ..model import Model


def by_name(values: Iterable[Value]) -> dict[str, Value]:
    """Tensor names come before the names that nameless tensors take from their nodes. The first of two wins."""
    found: dict[str, Value] = {}
    for value in sorted(values, key=lambda value: not value.names):
        source = value.node.source if isinstance(value.node, Result) else value
        for name in value.names or source.names or (value.name,):
            found.setdefault(name, value)
    return found


class PortFinder:
    """Looks up a model's inputs or outputs by index, name or port."""

    def __init__(self, ports: Sequence[Value], side: str) -> None:
        self._ports, self._side = ports, side
        self._named = by_name(ports)
        self._by_value = {as_value(port): port for port in reversed(ports)} | {port: port for port in ports}

    def __call__(self, key: Any) -> Value:
        ports, hint = self._ports, ""
        if key is None:
            if len(ports) != 1:
                raise ModelError(f"the model has {len(ports)} {self._side}s, so name the one you mean")
            return ports[0]
        if isinstance(key, int | np.integer):
            port = ports[int(key)] if -len(ports) <= key < len(ports) else None
        elif isinstance(key, str):
            port = self._named.get(key)
            hint = "" if port else suggest(key, self._named)
        else:
            port = self._by_value.get(key if isinstance(key, Value) else as_node(key).output())
        if port is None:
            raise ModelError(f"the model has no {self._side} {key!r}, only {[p.name for p in ports]}{hint}")
        return port


def nested(section: Any, path: Sequence[str]) -> Any:
    for key in path:
        section = section.get(key) if isinstance(section, Mapping) else None
    return section


def set_nested(section: dict[str, Any], path: Sequence[str], value: Any) -> None:
    if not path:
        raise ModelError("an rt_info path needs at least one key")
    for key in path[:-1]:
        section = section.setdefault(key, {})
        if not isinstance(section, dict):
            raise ModelError(f"rt_info holds a value at {key!r}, so nothing can be put inside it")
    section[path[-1]] = value


def redirect(old: Value, new: Value, spare: Collection[Node] = ()) -> None:
    """Make the readers of `old` read `new`. A model's outputs keep their names."""
    for reader in [node for node in old.readers if node not in spare]:
        if isinstance(reader, Result) and not reader.outputs[0].names:
            reader.outputs[0].names = old.names or (old.name,)
        reader.inputs = [new if value is old else value for value in reader.inputs]


def replace_node(target: Any, replacement: Any) -> None:
    """Make the readers of a node's outputs read those of another node, or a list of values.

    The replacement takes over the tensor names. It may itself read the target, which inserts it behind that.
    """
    old = as_node(target)
    if isinstance(replacement, Value) and len(old.outputs) > 1:
        replacement = replacement.node
    new = replacement.outputs if isinstance(replacement, Node) else list(map(as_value, listed(replacement)))
    if isinstance(old, Result):
        raise ModelError(f"{old} is a result: replace the node that feeds it, or use remove_result")
    if len(new) != len(old.outputs):
        raise ModelError(f"node {old} has {len(old.outputs)} outputs, but its replacement has {len(new)}")
    replace_values(old.outputs, new)


def replace_values(olds: Sequence[Value], news: Sequence[Value]) -> None:
    own = _built_for(news)
    for old, new in zip(olds, news, strict=True):
        redirect(old, new, spare=own)
        if old is not new and not isinstance(old.node, Parameter) and not isinstance(new.node, Parameter):
            old.names, new.names = (), tuple(dict.fromkeys([*new.names, *old.names]))


def _built_for(values: Sequence[Value]) -> set[Node]:
    """The nodes that serve these values alone. Going no further keeps a long run of edits linear."""
    found = list({value.node: None for value in values})
    own = set(found)
    for node in found:
        for source in [value.node for value in node.inputs if value and value.node not in own]:
            if source not in own and all(reader in own for value in source.outputs for reader in value.readers):
                own.add(source)
                found.append(source)
    return own


def add_outputs(model: Model, outputs: Any) -> list[Value]:
    is_pair = isinstance(outputs, tuple) and len(outputs) == 2 and isinstance(outputs[1], int)
    keys = [outputs] if is_pair else listed(outputs)
    by_text = any(isinstance(key, str) or (isinstance(key, tuple) and isinstance(key[0], str)) for key in keys)
    order = model.get_ordered_ops() if by_text else []
    tensors = by_name(value for node in order for value in node.outputs)
    nodes = {node.name: node for node in reversed(order)}

    def look_up(name: str, known: Mapping[str, Any], kind: str) -> Any:
        if name not in known:
            raise ModelError(f"the model has no {kind} {name!r}{suggest(name, known)}")
        return known[name]

    def find(key: Any) -> Value:
        if isinstance(key, tuple):
            node = look_up(key[0], nodes, "node") if isinstance(key[0], str) else as_node(key[0])
            return as_value(node.output(key[1]))
        return as_value(look_up(key, tensors, "tensor") if isinstance(key, str) else key)

    sources = list(map(find, keys))
    results = {result.source: result for result in reversed(model.results)}
    for source in sources:
        if source not in results:
            results[source] = Result(source)
            model.results.append(results[source])
    return [results[source].outputs[0] for source in sources]


def inline(model: Model, inputs: Sequence[Value]) -> tuple[list[Value], dict[Node, Node]]:
    """Copy a model's nodes onto `inputs`, types as they were. Returns its outputs, and each node's copy."""
    values: dict[Value | None, Any] = {None: None}
    values.update(zip(model.inputs, inputs, strict=True))
    twins = {}
    for node in model.get_ordered_ops():
        if not isinstance(node, (Parameter, Result)):
            twin = twins[node] = node.copy([values[value] for value in node.inputs])
            values.update(zip(node.outputs, twin.outputs, strict=True))
    return [values[result.source] for result in model.results], twins
