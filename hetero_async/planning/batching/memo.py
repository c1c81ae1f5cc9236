"""Most of a model is the same few layers over again, so a walk remembers what it found for each kind of node."""

from collections.abc import Hashable, Sequence

from ...graph.node import KNOWN_SIZE_LIMIT, Node
from ...graph.sizes.expressions import is_known
from ...graph.sizes.facts import holding
from ...graph.types import Array
from .facts import Fact, placed

_ABSENT = object()


class Memo:
    def __init__(self) -> None:
        self.found: dict[Hashable, Sequence[Fact]] = {}
        self._kinds: dict[Hashable, object] = {}
        self._constants: dict[Hashable, Fact] = {}

    def holding(self, array: Array) -> Fact:
        if array.size > KNOWN_SIZE_LIMIT:
            return Fact(array.shape, array.dtype, constant=array)
        key = array.shape, array.dtype, array.tobytes()
        if key not in self._constants:
            self._constants[key] = placed(holding(array))
        return self._constants[key]

    def key(self, node: Node, inputs: Sequence[Fact | None]) -> Hashable:
        """Equal for nodes of which the same is to be said. None if this one must be looked at."""
        kinds = [(fact.kind or self._kind(fact)) if fact else _ABSENT for fact in inputs]
        if None in kinds or node.bodies:
            return None
        key = node.op_type, node.domain, node.opset, len(node.outputs), *kinds, *node.attributes.items()
        if node.op_type == "ConstantOfShape" and (fill := node.attributes.get("value")) is not None:
            key = node.op_type, node.domain, *kinds, fill.dtype, fill.tobytes()
        try:
            hash(key)
        except TypeError:  # an attribute is a tensor
            return None
        return key

    def keep(self, key: Hashable, outputs: Sequence[Fact]) -> None:
        if all(map(self._kind, outputs)):
            self.found[key] = outputs

    def _kind(self, fact: Fact) -> object:
        """None if the fact has an unknown or may come to have one, since two values must not share that."""
        entries = () if fact.entries is None else tuple(fact.entries.flat)
        if fact.dims is None or not all(map(is_known, fact.dims + entries)):
            return None
        if fact.entries is None and (fact.is_integer or (fact.constant is not None and fact.is_small)):
            return None  # its span or its elements may matter
        fact.kind = self._kinds.setdefault((fact.dims, fact.dtype, fact.outer, entries), object())
        return fact.kind
