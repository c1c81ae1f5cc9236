"""Kernels by operator. A kernel's signature is its schema: the namespace, the inputs, then the attributes.

An input that older opsets pass as an attribute needs only to bear that attribute's name. A kernel that names
`outputs` is told how many the node has. Several outputs come back as a tuple, and a sequence is a list.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from attrs import frozen

from .graph import Op
from .namespace import Namespace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ANY = "**"


@frozen
class Kernel:
    function: Callable[..., Any]
    since: int
    unless: Callable[[Op], object] | None
    widens: bool
    """It rounds many times, so 16-bit floats should be computed as float32 where the library does not do that."""

    def takes(self, op: Op) -> bool:
        names = _parameters(self.function)
        known = op.attributes.keys() <= names or _ANY in names
        return known and not (self.unless and self.unless(op))

    def bind(self, op: Op, xp: Namespace) -> Callable[..., Any]:
        """A function of the op's inputs."""
        count = {"outputs": len(op.outputs)} if "outputs" in _parameters(self.function) else {}
        return partial(self.function, xp, **op.attributes, **count)


@cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(_ANY if each.kind is each.VAR_KEYWORD else each.name for each in parameters)


class Registry:
    """Used as a decorator. Its own kernels come before those of `parent`."""

    def __init__(self, parent: Registry | None = None) -> None:
        self._parent = parent
        self._kernels: dict[tuple[str, str], list[Kernel]] = {}

    def __call__(
        self,
        *op_types: str,
        since: int = 1,
        domain: str = "",
        unless: Callable[[Op], object] | None = None,
        widens: bool = False,
    ) -> Callable[[_Function], _Function]:
        """`since` is the opset that changed the operator's meaning. `unless` picks out nodes that it cannot run."""

        def register(function: _Function) -> _Function:
            for op_type in op_types:
                versions = self._kernels.setdefault((domain, op_type), [])
                versions.append(Kernel(function, since, unless, widens))
                versions.sort(key=lambda each: -each.since)
            return function

        return register

    def find(self, op: Op) -> Kernel | None:
        for each in self._kernels.get((op.domain, op.op_type), ()):
            if each.since <= op.opset:
                if each.takes(op):
                    return each
                break
        return self._parent.find(op) if self._parent else None


kernel = Registry()
"""The kernels that every array library shares."""
