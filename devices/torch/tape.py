"""Recording the PyTorch calls of one run, to make them again for inputs of the same shapes.

Whatever follows from shapes alone is done once, while recording. What is left runs wholly on the device and never
waits for it, which is what a CUDA graph needs.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from attrs import frozen
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from hetero_async.plugin import UNKNOWN, Model, Node, Parameter
from hetero_async.plugin.rewriting import array_of, computing_nodes, fixed

from ..kernels.namespace import Tensor
from ..kernels.steps import Schedule
from .namespace import TorchNamespace

_LONGEST = 50_000
_KEPT_BYTES = 1 << 20
"""A larger result is computed in each call even if it is always the same."""
_DESCRIPTIONS = frozenset(["__get__", "__len__", "dim", "is_complex", "numel", "size", "stride"])
"""The calls that give no tensor, and still tell nothing of a tensor's contents."""


@frozen
class Tape:
    schedule: Schedule
    held_bytes: int
    """Of the tensors that it keeps, weights aside."""


class _Hole:
    """Stands among a call's arguments for a tensor that differs between runs."""


def _leaves(arguments: Any) -> Iterator[Any]:
    for item in arguments:
        if type(item) in (list, tuple):
            yield from _leaves(item)
        else:
            yield item


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    return type(item)([_mapped(function, each) for each in item]) if type(item) in (list, tuple) else function(item)


def _call_on(
    function: Callable[..., Any], template: tuple[Any, ...], keywords: dict[str, Any]
) -> Callable[..., Any]:
    """A function of the tensors that fill the template's holes."""
    count = sum(item is _Hole for item in _leaves(template))
    if all(item is _Hole for item in template[:count]):
        rest = template[count:]
        return lambda *tensors: function(*tensors, *rest, **keywords)

    def call(*tensors: Tensor) -> Any:
        given = iter(tensors)
        return function(*_mapped(lambda item: next(given) if item is _Hole else item, template), **keywords)

    return call


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """Sees this thread's PyTorch calls while it is entered. Each input must be an object of its own."""

    def __init__(self, inputs: Sequence[Any], xp: TorchNamespace) -> None:
        super().__init__()
        self._xp = xp
        self._inputs = [Parameter(UNKNOWN).outputs[0] for _ in inputs]
        self._length = 0
        self._edges = WeakIdKeyDictionary(
            [(x, edge) for x, edge in zip(inputs, self._inputs, strict=True) if isinstance(x, torch.Tensor)]
        )
        self._is_repeatable = True

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}))
        if self._is_repeatable and function is not torch.as_tensor:  # that is an upload, which is done once
            self._note(function, arguments, keywords or {}, result)
        return result

    def _varies(self, item: Any) -> bool:
        return isinstance(item, torch.Tensor) and item in self._edges

    def _note(self, function: Any, arguments: Any, keywords: dict[str, Any], result: Any) -> None:
        results = result if isinstance(result, tuple) and result else (result,)
        if not isinstance(results[0], torch.Tensor):
            if function.__name__ not in _DESCRIPTIONS and any(map(self._varies, _leaves(arguments))):
                self._is_repeatable = False  # contents were read, so other contents may lead to other calls
            return
        inputs = [self._edges[item] for item in _leaves(arguments) if self._varies(item)]
        if any(map(self._varies, _leaves(keywords.values()))) or self._length == _LONGEST:
            self._is_repeatable = False
        elif inputs or any(_is_large_and_new(each, arguments) for each in results):
            template = _mapped(lambda item: _Hole if self._varies(item) else item, arguments)
            held = [item for item in _leaves([template, *keywords.values()]) if isinstance(item, torch.Tensor)]
            call = {"function": _call_on(function, template, keywords), "fixed": held}
            source = self._xp.op
            op_type, name = (source.op_type, source.name) if source else (function.__name__, None)
            op = Node(op_type, inputs, call, outputs=len(results), name=name)
            self._length += 1
            self._edges.update(zip(results, op.outputs, strict=True))

    def tape(self, outputs: Sequence[Any], weights: Container[int]) -> Tape | None:
        """None if the calls depended on what the inputs hold. `weights` has the `id` of each."""
        if not self._is_repeatable or any(output is None or type(output) is list for output in outputs):
            return None
        # A Constant holds only arrays, so an empty one stands for each output that is always the same.
        results = [self._edges[x] if self._varies(x) else fixed(np.empty(0), "fixed") for x in outputs]
        tensors = {id(array_of(edge)): x for edge, x in zip(results, outputs, strict=True)}
        graph = Model(results, parameters=self._inputs)
        kept = [x for op in computing_nodes(graph) for x in op.attributes["fixed"]] + [
            x for x in outputs if not self._varies(x)
        ]
        held = sum({id(x): x.nbytes for x in kept if id(x) not in weights}.values())
        return Tape(
            Schedule.of(graph, lambda op: op.attributes["function"], lambda array: tensors[id(array)]), held
        )


def _is_large_and_new(result: Tensor, arguments: Any) -> bool:
    return result.nbytes > _KEPT_BYTES and not any(result is item for item in arguments)
