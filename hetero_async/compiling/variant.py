"""One way to run a stage: for one call, for many, lifted or packed. Its answers are right, or it raises."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import define, evolve, field

from ..device import Cancel, KernelReport, Program, Runner, Settings
from ..executor import Pool
from ..graph.arrays import owned
from ..graph.model import Model
from ..graph.node import Value, constant_of
from .careful import BadCall, CarefulRunner, RunsAlone
from .context import Context
from .gate import Shapes
from .hosts import Host
from .layout import Layout
from .programs import Build, PerTypes, waits_for_types
from .relaying import checks_for
from .segment import NotCleared, Segment
from .self_check import SelfCheck

__all__ = ["BadCall", "RunsAlone", "Variant", "compile_variant"]

PACKED = "packed"


class Variant(ABC):
    run: Runner
    """The quick way. If it raises, `run_carefully` finishes the call."""

    shares_work = True
    """False for a packed variant that could only run its calls in turn."""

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
    if (device := context.hosts.own.device).is_proxy:
        return Relayed(context, name, model, settings, form)
    if waits_for_types(device, model):
        return _Untyped(context, name, model, settings)
    return _Gated(context, f"{name} on {settings.threads} threads", model, settings, form)


class Relayed(Variant):
    """Its device is a proxy, so the gate and the checks are at the far end."""

    def __init__(
        self, context: Context, name: str, model: Model, settings: Settings, form: bytes | None, packing: Any = None
    ) -> None:
        checks = evolve(checks_for(context, f"{name} on {settings.threads} threads"), packing=packing)
        self._build = Build(context.hosts.own.device, model, evolve(settings, checks=checks), form)
        self.run = self._build.run

    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        raise error

    @property
    def builds(self) -> list[Build]:
        return [self._build]

    def prime(self, inputs: Sequence[Any], pool: Pool) -> None:
        self._build.prime(inputs, pool)

    def export(self) -> bytes | None:
        return program.export() if isinstance(program := self._build.program, Program) else None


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


@define
class _Progress:
    """How far one call has come through the segments."""

    values: dict[Value, Any]
    made: set[Value] = field(factory=set)
    position: int = 0

    def advance(self, segment: Segment, outputs: Sequence[Any]) -> None:
        self.values.update(zip(segment.piece.writes, outputs, strict=True))
        self.made.update(segment.piece.writes)
        self.position = segment.span.stop


class _Paused(NotCleared):
    """A segment has raised. The call goes on from there, so that the work of the earlier ones is kept."""

    def __init__(self, progress: _Progress, segment: Segment, error: Exception) -> None:
        self.progress, self.segment, self.error, self.__cause__ = progress, segment, error, error


class _Gated(Variant):
    def __init__(self, context: Context, name: str, model: Model, settings: Settings, form: bytes | None) -> None:
        self._context, self._model = context, model
        self._layout = Layout(model, context, name, settings)
        self._layout.compile_all(form)
        self_check = SelfCheck(context, settings, partial(_trial, context, settings))
        self._careful = CarefulRunner(context, model, self._layout, self_check)
        first = self._layout.segments[0]
        # With one segment, which is usual, a call goes straight to its gate.
        self._only = first if first.is_whole else None
        self.run = first.run if first.is_whole else self._run_segments

    @property
    def builds(self) -> list[Build]:
        return [segment.build for segment in self._layout.segments.values() if segment.is_compiled]

    def prime(self, inputs: Sequence[Any], pool: Pool) -> None:
        if (segment := self._only) and not segment.gate.judge(segment.on_host(inputs))[1]:
            segment.build.prime(inputs, pool)

    def export(self) -> bytes | None:
        return self._layout.export()

    def admits(self, shapes: Shapes) -> bool:
        first, by_input = self._layout.segments[0], dict(zip(self._model.inputs, shapes, strict=True))
        return first.admits(tuple([by_input[value] for value in first.piece.reads]))

    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        if segment := self._only:
            try:
                values = dict(zip(self._model.inputs, inputs, strict=True))
                if (outputs := self._careful.run(segment, values, cancel, error)) is not None:
                    return outputs
            finally:
                if not self._layout.has(segment):
                    self._only, self.run = None, self._run_segments
        paused = error if isinstance(error, _Paused) else None
        progress = paused.progress if paused else self._start(inputs)
        while True:
            if paused:
                outputs = self._careful.run(paused.segment, progress.values, cancel, paused.error)
                if outputs is not None:
                    progress.advance(paused.segment, outputs)
            if (paused := self._go_on(progress, cancel)) is None:
                return self._results(progress)

    def _run_segments(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        if paused := self._go_on(progress := self._start(inputs), cancel):
            try:
                raise paused
            finally:
                del paused  # its traceback holds this frame, and the cycle would keep the call's arrays
        return self._results(progress)

    def _start(self, inputs: Sequence[Any]) -> _Progress:
        on_host = map(self._context.hosts.own.device.to_host, inputs)
        return _Progress(dict(zip(self._model.inputs, on_host, strict=True)))

    def _go_on(self, progress: _Progress, cancel: Cancel) -> _Paused | None:
        """The quick way, for as far as it leads."""
        while segment := self._layout.segments.get(progress.position):
            try:
                outputs = segment.run([progress.values[value] for value in segment.piece.reads], cancel)
            except Exception as error:
                return _Paused(progress, segment, error)
            progress.advance(segment, outputs)
        return None

    def _results(self, progress: _Progress) -> list[Any]:
        results, values = [], progress.values
        for value in (result.source for result in self._model.results):
            results.append(
                values[value] if value in progress.made else owned(values.get(value, constant_of(value)))
            )
            progress.made.discard(value)  # a second output of the same value is a copy
        return results


def _trial(context: Context, settings: Settings, host: Host, model: Model) -> Runner:
    names = [value.name for value in model.inputs]
    unchecked = Context(context.label, evolve(context.hosts, own=host), names, is_gated=context.is_gated)
    # What a family shares stays as long as the stage does, so a trial joins none.
    settings = evolve(host.settings_like(settings), profiling=False, family="")
    return compile_variant(unchecked, "trial", model, settings).call
