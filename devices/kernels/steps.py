"""A graph bound to a flat list of calls on numbered slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from hetero_async.plugin import (
    Array,
    Cancel,
    HeteroError,
    Model,
    Node,
    OperandError,
    Value,
    delays_fork,
    pending_forks,
    yield_to_fork,
)
from hetero_async.plugin.rewriting import array_of, computing_nodes, sources

from .copying import USER, label

_OMITTED, _UNREAD = 0, 1
"""The slot that always holds None, and the one that takes what nobody reads."""


class KernelError(HeteroError):
    """A node failed while it ran."""


def blamed(op: Node, error: Exception) -> Exception:
    """The error to raise when `op` has raised `error`."""
    is_built_in = op.domain != USER
    if isinstance(error, KernelError | InterruptedError) or (is_built_in and isinstance(error, OperandError)):
        return error
    is_refusal = is_built_in and isinstance(error, IndexError | ValueError | ZeroDivisionError)
    named = (OperandError if is_refusal else KernelError)(f"node {label(op)}: {str(error) or type(error).__name__}")
    named.__cause__ = error
    return named


class Step(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    last_reads: tuple[int, ...]
    """The slots to empty afterwards."""
    op: Node


@frozen
class Schedule:
    steps: list[Step]
    initial: list[Any]
    """The slots before a call: constants, and None elsewhere."""
    inputs: list[tuple[int, int]]
    """The position and slot of each input that is read."""
    outputs: list[int]

    @classmethod
    def of(
        cls,
        graph: Model,
        implement: Callable[[Node], Callable[..., Any]],
        upload: Callable[[Array], Any] = lambda array: array,
    ) -> Schedule:
        """`implement` gives a function of an op's inputs. `upload` turns a constant into the library's array."""
        initial: list[Any] = [None, None]
        slots: dict[Value | None, int] = {None: _OMITTED}

        def slot(edge: Value | None) -> int:
            if edge not in slots:
                slots[edge] = len(initial)
                initial.append(None if (array := array_of(edge)) is None else upload(array))
            return slots[edge]

        outputs = [slot(edge) for edge in sources(graph)]
        steps = []
        for op in reversed(computing_nodes(graph)):  # backwards, an edge is first met at its last reader
            known = len(initial)
            inputs = tuple([slot(edge) for edge in op.inputs])
            results = tuple([slots.get(edge, _UNREAD) for edge in op.outputs])
            last_reads = tuple([each for each in range(known, len(initial)) if initial[each] is None])
            steps.append(Step(implement(op), inputs, results, last_reads, op))
        read = [(at, slots[edge]) for at, edge in enumerate(graph.inputs) if edge in slots]
        return cls(steps[::-1], initial, read, outputs)

    def load(self, inputs: Sequence[Any]) -> list[Any]:
        slots = self.initial.copy()
        for position, slot in self.inputs:
            slots[slot] = inputs[position]
        return slots

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        """Outputs may share memory with inputs, constants and each other."""
        slots = self.load(inputs)
        run_steps(self.steps, slots, cancel)
        return [slots[slot] for slot in self.outputs]


@delays_fork
def run_steps(steps: Sequence[Step], slots: list[Any], cancel: Cancel) -> None:
    for function, inputs, outputs, last_reads, op in steps:
        if cancel.requested:
            raise InterruptedError
        if pending_forks:
            yield_to_fork()
        try:
            result = function(*[slots[slot] for slot in inputs])
        except Exception as error:
            raise blamed(op, error)  # noqa: B904  (it has its cause)
        if type(result) is tuple:
            for slot, each in zip(outputs, result, strict=False):
                slots[slot] = each
        else:
            slots[outputs[0]] = result
        for slot in last_reads:
            slots[slot] = None
