"""One way to run a stage: for a lone call, for a crowd, or lifted. Its answers are right, or it raises."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import evolve

from ..device import Cancel, KernelReport, Program, Runner, Settings
from ..errors import DeviceError, OperandError
from ..executor import Pool
from ..graph.arrays import owned
from ..graph.model import Model
from ..graph.node import Value, constant_of, is_computing
from ..graph.types import type_of
from .context import Context
from .gate import Shapes, Undecided, shapes_of
from .hosts import Host
from .layout import Layout
from .pieces import Values
from .programs import Build, PerTypes, waits_for_types
from .segment import NotCleared, Segment
from .self_check import SelfCheck

_NAMED_INPUTS = 8


class BadCall(Exception):
    """A node cannot take what the call gives it. The caller gets this text as an InputError."""


class RunsAlone(Exception):
    """The device cannot be trusted with one of the calls in a batch."""


class Variant(ABC):
    run: Runner
    """The quick way. If it raises, `run_carefully` finishes the call."""

    @abstractmethod
    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        """`error` is what `run` raised. This may take long, so it belongs on a worker."""

    def call(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        try:
            return self.run(inputs, cancel)
        except Exception as error:
            return self.run_carefully(inputs, cancel, error)

    @property
    @abstractmethod
    def builds(self) -> list[Build]: ...

    def admits(self, shapes: Shapes) -> bool:
        """False if a call of these shapes must not join a batch."""
        return True

    def prime(self, inputs: Sequence[Any], pool: Pool) -> None:  # noqa: B027
        """Run each stream's runner once, if that is safe without the gate's help."""

    def export(self) -> bytes | None:
        return None

    def kernels(self) -> list[KernelReport] | None:
        reports = [build.program.kernels() if isinstance(build.program, Program) else None for build in self.builds]
        return (
            [kernel for report in reports for kernel in report or ()] if reports and None not in reports else None
        )

    @property
    def is_async(self) -> bool:
        return any(build.is_async for build in self.builds)


def compile_variant(
    context: Context, name: str, model: Model, settings: Settings, form: bytes | None = None
) -> Variant:
    if waits_for_types(context.hosts.own.device, model):
        return _Untyped(context, name, model, settings)
    return _Gated(context, f"{name} on {settings.threads} threads", model, settings, form)


class _Untyped(Variant):
    def __init__(self, context: Context, name: str, model: Model, settings: Settings) -> None:
        def compile_typed(typed: Model) -> Variant:
            types = ", ".join(str(value.type) for value in typed.inputs)
            return compile_variant(context, f"{name} for {types}", typed, settings)

        self._variants = PerTypes(model, compile_typed)
        self.run = self._run

    def _run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        if (variant := self._variants.at_hand(inputs)) is None:
            raise NotCleared
        return variant.run(inputs, cancel)

    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        return self._variants.get(inputs).run_carefully(inputs, cancel, error)

    @property
    def builds(self) -> list[Build]:
        return [build for variant in self._variants.compiled.values() for build in variant.builds]


class _Gated(Variant):
    def __init__(self, context: Context, name: str, model: Model, settings: Settings, form: bytes | None) -> None:
        self._context, self._model = context, model
        self._lock = threading.RLock()
        """Held while a segment is checked or replaced."""
        self._self_check = SelfCheck(context, settings, partial(_trial, context, settings))
        self._layout = Layout(model, context, name, settings, form)
        first = self._layout.segments[0]
        # With one segment, which is usual, a call goes straight to its gate.
        self._only = first if first.is_whole else None
        self.run = first.run if first.is_whole else self._run_quickly

    @property
    def builds(self) -> list[Build]:
        return [segment.build for segment in self._layout.segments.values()]

    def prime(self, inputs: Sequence[Any], pool: Pool) -> None:
        if (segment := self._only) and not segment.gate.judge(segment.on_host(inputs))[1]:
            segment.build.prime(inputs, pool)

    def export(self) -> bytes | None:
        return self._layout.export()

    def admits(self, shapes: Shapes) -> bool:
        first, by_input = self._layout.segments[0], dict(zip(self._model.inputs, shapes, strict=True))
        return first.admits(tuple([by_input[value] for value in first.piece.reads]))

    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        if isinstance(error, _Final):
            raise error.args[0] from error.args[0].__cause__
        if segment := self._only:
            try:
                if (outputs := self._with_care(segment, inputs, cancel, error, None)) is not None:
                    return outputs
            finally:
                if not self._layout.has(segment):
                    self._only, self.run = None, self._run_quickly
        return self._run_segments(inputs, cancel, may_stop=False)

    def _run_quickly(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        try:
            return self._run_segments(inputs, cancel, may_stop=True)
        except NotCleared:
            raise
        except Exception as error:
            raise _Final(error) from None

    def _run_segments(self, inputs: Sequence[Any], cancel: Cancel, *, may_stop: bool) -> list[Any]:
        """Only the first segment may stop the call, since the work of the others would be lost."""
        values = dict(zip(self._model.inputs, map(self._context.hosts.own.device.to_host, inputs), strict=True))
        made, position = set[Value](), 0
        while segment := self._layout.segments.get(position):
            operands = [values[value] for value in segment.piece.reads]
            try:
                outputs = segment.run(operands, cancel)
            except Exception as error:
                if may_stop and not position and isinstance(error, NotCleared):
                    raise
                if (outputs := self._with_care(segment, operands, cancel, error, values)) is None:
                    continue
            values.update(zip(segment.piece.writes, outputs, strict=True))
            made.update(segment.piece.writes)
            position = segment.span.stop
        results = []
        for value in (result.source for result in self._model.results):
            results.append(values[value] if value in made else owned(values.get(value, constant_of(value))))
            made.discard(value)  # a second output of the same value is a copy
        return results

    def _with_care(
        self, segment: Segment, inputs: Sequence[Any], cancel: Cancel, error: Exception, values: Values | None
    ) -> Any:
        """The segment's outputs, or None if other segments have taken its place."""
        failure = None if isinstance(error, NotCleared) else error
        if failure and (cancel.requested or isinstance(failure, DeviceError | MemoryError)):
            raise failure
        inputs = segment.on_host(inputs)
        given = dict(zip(segment.piece.reads, inputs, strict=True))
        try:
            checklist, broken = segment.gate.judge(inputs)
            if broken and broken.kind == "error":
                raise self._bad_call(
                    broken.message, values or given, [segment.piece.reads[i] for i in broken.positions]
                )
            if broken:
                return self._on_reference(segment, given, cancel)
            if failure and not segment.verifies:
                if segment.host.device.needs_verifying and self._context.records and cancel.callers == 1:
                    self._on_reference(segment, given, cancel)  # which tells a bad call from a failed device
                raise failure
            with self._lock:
                if not self._layout.has(segment):
                    return None
                if failure:
                    self._self_check.passes(self._layout, segment, given, failure)
                    return None
                if kinds := segment.unverified(checklist, shapes_of(inputs), cancel.callers):
                    return self._verified(segment, given, cancel, kinds, values)
        except Undecided as undecided:
            with self._lock:
                if self._layout.has(segment):
                    self._layout.decide(segment, undecided.node)
            return None
        except OperandError as refused:
            raise self._bad_call(str(refused), values or given) from refused
        try:
            return segment.build.run(inputs, cancel)
        except Exception as later:
            return self._with_care(segment, inputs, cancel, later, values)

    def _verified(
        self, segment: Segment, given: Values, cancel: Cancel, kinds: set[str], values: Values | None
    ) -> Any:
        inputs = list(given.values())
        try:
            outputs = segment.run_on_host(inputs, cancel)
        except Exception as failure:
            return self._with_care(segment, inputs, cancel, failure, values)
        if not self._self_check.passes(
            self._layout, segment, given, dict(zip(segment.piece.writes, outputs, strict=True))
        ):
            return None
        segment.verified |= kinds
        self._layout.save()
        return outputs

    def _on_reference(self, segment: Segment, given: Values, cancel: Cancel) -> list[Any]:
        if cancel.callers > 1:
            raise RunsAlone
        with self._lock:
            if segment.fallback is None:
                reference, cutter = self._context.hosts.reference, self._layout.cutter
                takes, on_reference = reference.taker(self._model), reference.compile
                on_own = partial(_refusing_empty, segment.host)
                nodes = self._layout.nodes_of(segment)
                segment.fallback = cutter.in_turns(nodes, lambda node: on_reference if takes(node) else on_own)
        values = segment.fallback(given, cancel)
        return [owned(values.get(value, constant_of(value))) for value in segment.piece.writes]

    def _bad_call(self, message: str, values: Values, about: Sequence[Value] = ()) -> BadCall:
        names = dict(zip(self._model.inputs, self._context.input_names, strict=True))
        ordered = sorted(names, key=lambda value: value not in about)
        given = ", ".join(f"{names[value]} ({type_of(values[value])})" for value in ordered[:_NAMED_INPUTS])
        given += f" and {len(ordered) - _NAMED_INPUTS} more" if len(ordered) > _NAMED_INPUTS else ""
        return BadCall(f"{message}; given {given}" if given else message)


class _Final(Exception):
    """Carries an error that has had all the care that there is."""


def _trial(context: Context, settings: Settings, host: Host, model: Model) -> Runner:
    unchecked = Context(context.label, evolve(context.hosts, own=host), [value.name for value in model.inputs])
    return compile_variant(unchecked, "trial", model, evolve(host.settings_like(settings), profiling=False)).call


def _refusing_empty(host: Host, model: Model) -> Runner:
    """For nodes that the reference lacks, in a call that the device cannot be trusted with."""
    run = host.compile(model)
    fragile = next((n for n in model.all_nodes() if is_computing(n) and not host.device.takes_empty(n)), None)

    def guarded(inputs: Sequence[Any], cancel: Cancel) -> Any:
        if fragile and any(0 in (shape or ()) for shape in shapes_of(inputs)):
            raise OperandError(f"node {fragile} runs only on {host.name}, which may crash on an empty tensor")
        return run(inputs, cancel)

    return guarded
