"""The slow way through a segment, for a call that its gate has not cleared or that its device has failed on."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from ..device import Cancel, Runner
from ..errors import DeviceError, OperandError
from ..graph.arrays import owned
from ..graph.model import Model
from ..graph.node import Value, constant_of, is_computing
from ..graph.types import type_of
from .checklist import Checklist
from .context import Context
from .gate import Undecided, shapes_of
from .hosts import Host
from .layout import Layout
from .pieces import Values
from .segment import NotCleared, Segment
from .self_check import SelfCheck
from .trimming import SOON

_NAMED_INPUTS = 8


class BadCall(Exception):
    """A node cannot take what the call gives it. The caller gets this text as an InputError."""


class RunsAlone(Exception):
    """The device cannot be trusted with one of the calls in a batch."""


class CarefulRunner:
    """One variant's. Methods that return a segment's outputs return None if other segments have replaced it."""

    def __init__(self, context: Context, model: Model, layout: Layout, self_check: SelfCheck) -> None:
        self._context, self._model, self._layout, self._self_check = context, model, layout, self_check
        self._lock = threading.RLock()
        """Held while a segment is checked or replaced."""

    def run(self, segment: Segment, values: Values, cancel: Cancel, error: Exception) -> Any:
        """`values` are the variant's inputs and all that has been made of them. The quick way raised `error`."""
        failure = None if isinstance(error, NotCleared) else error
        if failure is not None and _is_final(failure, cancel):
            raise failure
        reads = segment.piece.reads
        inputs = segment.on_host([values[value] for value in reads])
        try:
            checklist, broken = segment.gate.judge(inputs)
            if broken and broken.kind == "error":
                raise self._bad_call(broken.message, values, [reads[position] for position in broken.positions])
            if broken:
                return self._on_reference(segment, inputs, cancel)
            if failure is not None:
                return self._after_failure(segment, inputs, cancel, failure)
            return self._on_device(segment, inputs, cancel, checklist)
        except Undecided as undecided:
            with self._lock:
                if self._layout.has(segment):
                    self._layout.decide(segment, undecided.node)
            return None
        except OperandError as refused:
            raise self._bad_call(str(refused), values) from refused

    def _on_device(self, segment: Segment, inputs: Sequence[Any], cancel: Cancel, checklist: Checklist) -> Any:
        """The first call of each kind is compared with the reference, and the others of that kind wait for it."""
        unverified = partial(segment.unverified, checklist, shapes_of(inputs), cancel.callers)
        with self._lock if (kinds := unverified()) or not segment.is_compiled else nullcontext():
            if not segment.is_compiled and self._layout.has(segment):
                self._layout.compile(segment)
            if not self._layout.has(segment):
                return None
            if kinds and (kinds := unverified()):
                return self._verified(segment, inputs, cancel, kinds)
        try:
            return segment.build.run(inputs, cancel)
        except Exception as failure:
            return self._after_failure(segment, inputs, cancel, failure)

    def _verified(self, segment: Segment, inputs: Sequence[Any], cancel: Cancel, kinds: set[str]) -> Any:
        try:
            outputs = segment.run_on_host(inputs, cancel)
        except Exception as failure:
            return self._after_failure(segment, inputs, cancel, failure)
        found = dict(zip(segment.piece.writes, outputs, strict=True))
        if not self._self_check.passes(self._layout, segment, _given(segment, inputs), found):
            return None
        segment.verified |= kinds
        self._layout.save()
        return outputs

    def _after_failure(self, segment: Segment, inputs: Sequence[Any], cancel: Cancel, failure: Exception) -> Any:
        """Raises unless the segment has been repaired."""
        if _is_final(failure, cancel):
            raise failure
        if not segment.verifies:
            if segment.host.device.needs_verifying and self._context.records and cancel.callers == 1:
                self._on_reference(segment, inputs, cancel)  # which tells a bad call from a failed device
            raise failure
        with self._lock:
            if self._layout.has(segment):
                self._self_check.passes(self._layout, segment, _given(segment, inputs), failure)
        return None

    def _on_reference(self, segment: Segment, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        if cancel.callers > 1:
            raise RunsAlone
        if segment.fallback is None:  # two threads may both build it, which beats waiting for a self-check
            reference, nodes = self._context.hosts.reference, self._layout.nodes_of(segment)
            takes, on_own = reference.taker(self._model), partial(_refusing_empty, segment.host)
            segment.fallback = self._layout.cutter.in_turns(
                nodes, lambda node: reference.compile if takes(node) else on_own
            )
        values = segment.fallback(_given(segment, inputs), cancel)
        self._context.trim(SOON)
        return [owned(values.get(value, constant_of(value))) for value in segment.piece.writes]

    def _bad_call(self, message: str, values: Values, about: Sequence[Value] = ()) -> BadCall:
        names = dict(zip(self._model.inputs, self._context.input_names, strict=True))
        to_host = self._context.hosts.own.device.to_host
        ordered = sorted(names, key=lambda value: value not in about)
        given = ", ".join(
            f"{names[value]} ({type_of(to_host(values[value]))})" for value in ordered[:_NAMED_INPUTS]
        )
        given += f" and {len(ordered) - _NAMED_INPUTS} more" if len(ordered) > _NAMED_INPUTS else ""
        return BadCall(f"{message}; given {given}" if given else message)


def _given(segment: Segment, inputs: Sequence[Any]) -> Values:
    return dict(zip(segment.piece.reads, inputs, strict=True))


def _is_final(failure: Exception, cancel: Cancel) -> bool:
    """Whether it says nothing about the call or the kernels."""
    return cancel.requested or isinstance(failure, DeviceError | MemoryError)


def _refusing_empty(host: Host, model: Model) -> Runner:
    """For nodes that the reference lacks, in a call that the device cannot be trusted with."""
    run = host.compile(model)
    fragile = next((n for n in model.all_nodes() if is_computing(n) and not host.device.takes_empty(n)), None)

    def guarded(inputs: Sequence[Any], cancel: Cancel) -> Any:
        if fragile and any(0 in (shape or ()) for shape in shapes_of(inputs)):
            raise OperandError(f"node {fragile} runs only on {host.name}, which may crash on an empty tensor")
        return run(inputs, cancel)

    return guarded
