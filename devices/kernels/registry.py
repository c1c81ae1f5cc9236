"""Kernels by operator. A kernel's signature is its schema: the namespace, the inputs, then the attributes.

An input that older opsets pass as an attribute needs only to bear that attribute's name. A kernel that names
`outputs` is told how many the node has, and one that names `output_type` the element type of the first. Several
outputs come back as a tuple, and a sequence is a list.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np
from attrs import frozen

from hetero_async.plugin import Node
from hetero_async.plugin.rewriting import operand

from .namespace import FLOAT32, Namespace

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ANY = "**"

HALVES = frozenset([np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)])

_PREPARED: WeakKeyDictionary[Node, Callable[..., Any]] = WeakKeyDictionary()
"""So that the streams of a program share one forest."""


@frozen
class Kernel:
    function: Callable[..., Any]
    since: int
    unless: Callable[[Node], object] | None
    widens: bool
    """It rounds many times, so 16-bit floats should be computed as float32 where the library does not do that."""
    prepares: bool
    """It takes only the attributes, builds tables from them, and returns a function of the inputs."""

    def takes(self, op: Node) -> bool:
        names = _parameters(self.function)
        known = op.attributes.keys() <= names or _ANY in names
        return known and not (self.unless and self.unless(op))

    def bind(self, op: Node, xp: Namespace) -> Callable[..., Any]:
        """A function of the op's inputs."""
        if self.prepares:
            return _PREPARED.get(op) or _PREPARED.setdefault(op, self.function(**op.attributes))
        facts = {"outputs": len(op.outputs), "output_type": op.outputs[0].dtype}
        wanted = {name: fact for name, fact in facts.items() if name in _parameters(self.function)}
        return partial(self.function, xp, **op.attributes, **wanted)


def widened(xp: Namespace, function: Callable[..., Any], op: Node) -> Callable[..., Any]:
    """`function`, computing in float32 when its first input is a 16-bit float."""
    first = operand(op, 0)
    if first is None or (first.dtype is not None and first.dtype not in HALVES):
        return function

    def run(*inputs: Any) -> Any:
        half = xp.dtype(inputs[0])
        if half not in HALVES:
            return function(*inputs)
        result = function(
            *[xp.astype(x, FLOAT32) if x is not None and xp.dtype(x) in HALVES else x for x in inputs]
        )
        results = zip(result if type(result) is tuple else [result], op.outputs, strict=False)
        return tuple(
            xp.astype(y, half if edge.dtype is None else edge.dtype) if xp.dtype(y) == FLOAT32 else y
            for y, edge in results
        )

    return run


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
        unless: Callable[[Node], object] | None = None,
        widens: bool = False,
        prepares: bool = False,
    ) -> Callable[[_Function], _Function]:
        """`since` is the opset that changed the operator's meaning. `unless` picks out nodes that it cannot run."""

        def register(function: _Function) -> _Function:
            for op_type in op_types:
                versions = self._kernels.setdefault((domain, op_type), [])
                versions.append(Kernel(function, since, unless, widens, prepares))
                versions.sort(key=lambda each: -each.since)
            return function

        return register

    def find(self, op: Node) -> Kernel | None:
        for each in self._kernels.get((op.domain, op.op_type), ()):
            if each.since <= op.opset:
                if each.takes(op):
                    return each
                break
        return self._parent.find(op) if self._parent else None


kernel = Registry()
"""The kernels that every array library shares."""
