"""Tables of rules by operator: a runtime's faults, its rewrites, and what it is trusted with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

from hetero_async.plugin import Node, Value

_T = TypeVar("_T")

Inputs: TypeAlias = Sequence[Value | None]
Rule: TypeAlias = Callable[[Node], _T | None]
"""None if it has nothing to say about the node."""
Table: TypeAlias = Mapping[str, Rule[_T]]
"""A key names one or more operators, with spaces between them."""


class Rules(Generic[_T]):
    """The first answer that a rule for the node's operator gives, in the order of the tables."""

    def __init__(self, *tables: Table[_T]) -> None:
        self._rules: dict[str, list[Rule[_T]]] = {}
        for table in tables:
            for operators, rule in table.items():
                for operator in operators.split():
                    self._rules.setdefault(operator, []).append(rule)

    def __call__(self, node: Node) -> _T | None:
        for rule in self._rules.get(node.qualified_type, ()):
            if (answer := rule(node)) is not None:
                return answer
        return None

    def __iter__(self) -> Iterator[str]:
        return iter(self._rules)


def always(answer: _T) -> Rule[_T]:
    return lambda node: answer


def when(holds: Callable[[Node], object], answer: _T) -> Rule[_T]:
    return lambda node: answer if holds(node) else None


def layers(names: str) -> str:
    """The key for these layers of IR."""
    return " ".join(f"openvino::{name}" for name in names.split())
