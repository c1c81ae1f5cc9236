"""The variant that runs calls of different shapes at once. Each input and output is a list, with one per call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

from attrs import evolve

from ..device import Cancel, Settings
from ..graph.model import Model
from ..graph.node import Value, constant_of
from ..planning.packing import Hint, Packing, added_operators, follow_sizes, hints_about, packing_of
from .careful import RunsAlone
from .context import Context
from .gate import Undecided
from .layout import Layout
from .packed_ports import PackedPorts
from .pieces import Piece
from .programs import Build, waits_for_types
from .segment import Segment
from .variant import PACKED, Relayed, Variant, compile_variant

_Call = Sequence[Any]


def compile_packed(context: Context, model: Model, settings: Settings, hints: Sequence[Hint] = ()) -> Variant:
    settings = evolve(settings, resident_outputs=frozenset())
    if context.hosts.own.device.is_proxy:
        return Relayed(context, PACKED, model, settings, None, hints)
    return _Packed(context, model, settings, hints)


class _Part(Protocol):
    variant: Variant

    def run(self, calls: Sequence[_Call], cancel: Cancel) -> Sequence[_Call]: ...


class _Packed(Variant):
    """It has a part for each segment that the gate needs, so that the gate sees each call before a device does."""

    def __init__(self, context: Context, model: Model, settings: Settings, hints: Sequence[Hint]) -> None:
        self._model, self._to_host = model, context.hosts.own.device.to_host
        if waits_for_types(context.hosts.own.device, model):
            raise TypeError("its inputs' types are not known before a call")
        segments = Layout(model, evolve(context, records=None), PACKED, settings).planned
        facts = {} if segments[0].is_whole else follow_sizes(model, hints)[0]
        self._parts: list[tuple[Piece, _Part]] = []
        for segment in segments:
            own = hints if segment.is_whole else hints_about(map(facts.__getitem__, segment.piece.reads))
            self._parts.append((segment.piece, _part(context, segment, settings, own)))
        self.shares_work = any(isinstance(part, _Together) for _, part in self._parts)

    @property
    def builds(self) -> list[Build]:
        return [build for _, part in self._parts for build in part.variant.builds]

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        values: dict[Value, Sequence[Any]] = dict(zip(self._model.inputs, inputs, strict=True))
        count = len(inputs[0])
        for piece, part in self._parts:
            calls = [[self._to_host(values[value][index]) for value in piece.reads] for index in range(count)]
            values.update(zip(piece.writes, zip(*part.run(calls, cancel), strict=True), strict=True))
        sources = (result.source for result in self._model.results)
        return [list(values[value]) if value in values else [constant_of(value)] * count for value in sources]

    def run_carefully(self, inputs: Sequence[Any], cancel: Cancel, error: Exception) -> Any:
        raise error  # each part has been careful already


def _part(context: Context, segment: Segment, settings: Settings, hints: Sequence[Hint]) -> _Part:
    host, model, name = segment.host, segment.piece.model, f"{PACKED} from node {segment.span.start}"
    settings = settings if host is context.hosts.own else host.settings_like(settings)
    context = evolve(context, hosts=evolve(context.hosts, own=host))

    def in_turn() -> _InTurn:
        return _InTurn(compile_variant(evolve(context, input_names=_names(model)), name, model, settings))

    # The device is not asked about the model's own nodes again, since it knows nothing of the sizes in the table.
    packing = packing_of(model, hints, only_products=bool(hints)) if host.takes(added_operators()) else None
    if packing is None:
        return in_turn()
    ungated = evolve(context, input_names=_names(packing.model), is_gated=False)
    variant = compile_variant(ungated, f"{name}, together", packing.model, settings)
    return _Together(segment, packing, variant, cache(in_turn))


def _names(model: Model) -> list[str]:
    return [repr(value.name) for value in model.inputs]


class _InTurn:
    """For nodes that have nothing to share."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant

    def run(self, calls: Sequence[_Call], cancel: Cancel) -> list[_Call]:
        own = Cancel()  # each runs as a lone call would, which may be on the reference
        cancel.interrupt = own.request
        try:
            if cancel.requested:
                raise InterruptedError
            return [self.variant.call(inputs, own) for inputs in calls]
        finally:
            cancel.interrupt = None


class _Together:
    def __init__(
        self, segment: Segment, packing: Packing, variant: Variant, in_turn: Callable[[], _InTurn]
    ) -> None:
        self.variant, self._gate, self._ports, self._in_turn = variant, segment.gate, PackedPorts(packing), in_turn

    def run(self, calls: Sequence[_Call], cancel: Cancel) -> list[_Call]:
        try:
            broken = [found for inputs in calls if (found := self._gate.judge(inputs)[1])]
        except Undecided:
            raise RunsAlone from None
        # A doubt about every call comes from the model itself, such as from a logarithm of 0 before this part.
        if [each.kind for each in broken] == ["doubt"] * len(calls):
            return self._in_turn().run(calls, cancel)
        sizes = [] if broken else [each for each in map(self._ports.sizes_of, calls) if each is not None]
        if len(sizes) < len(calls):
            raise RunsAlone
        joined = self._ports.join(calls, sizes)
        return self._ports.part(self.variant.call(joined, cancel), sizes)
