"""How a variant's nodes are divided into segments, and the two ways to change that: a cut, and a move."""

from __future__ import annotations

import json
import logging
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..device import Program, Settings
from ..errors import ConfigError, DeviceError
from ..graph.build.nodes import make
from ..graph.model import Model
from ..graph.node import Node, Parameter
from ..graph.types import TensorType
from ..lazy import cached_property
from .context import Context
from .gate import Gate, OpenGate, Undecided
from .hosts import Host
from .narrowing import gist, named, narrowest
from .pieces import Cutter, Piece
from .programs import compile_on
from .segment import Segment

_log = logging.getLogger("hetero_async")

_JOINED_FORMS = b"hetero-async segments\n"
_EVERYTHING = range(1 << 62)
"""The span of a whole model, so that its nodes need not be counted."""


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    """A cycle would keep a dropped variant's programs until the collector comes by."""
    reference = weakref.WeakMethod(method)
    return lambda: alive() if (alive := reference()) else None


class Layout:
    """Segments are only ever divided, so a call that is under way finds one wherever the last one stopped."""

    def __init__(self, model: Model, context: Context, name: str, settings: Settings) -> None:
        """As the record of this name has it, or else with the cuts that the gate needs. Nothing is compiled yet."""
        self._model, self._context, self._name, self._settings = model, context, name, settings
        self._hosts = context.hosts
        self.segments: dict[int, Segment] = {}
        """By the position of their first node."""
        self._notes: list[str] = []
        self._last_resorts: set[int] = set()
        self._as_restored = self._restored(context.records.get(name) if context.records else {})
        self.planned = self._as_restored or self._gated(None, self._hosts.own)

    def compile_all(self, form: bytes | None) -> None:
        compiled: list[Segment] = []
        for segment, own_form in zip(self.planned, self._forms(form, self.planned), strict=True):
            # While the list has other devices, the planner moves the nodes that fail.
            compiled += self._compiled(segment, own_form, may_repair=not self._hosts.later)
        self.segments = {segment.span.start: segment for segment in compiled}
        if compiled != self._as_restored:
            self.save()
        self.planned = self._as_restored = []

    @cached_property
    def cutter(self) -> Cutter:
        return Cutter(self._model)

    # Keeping

    def note(self, text: str) -> None:
        if (note := f"{self._context.label}: {text}") not in self._notes and self._context.records:
            self._notes.append(note)
            _log.warning("%s", note)
            self.save()

    def save(self) -> None:
        if self._context.records and self.segments:
            segments = [
                [*self._place(each), start in self._last_resorts, sorted(each.verified), each.gate.to_json()]
                for start, each in self.segments.items()
            ]
            others = self._other_hosts(self.segments.values())
            self._context.records.put(self._name, segments=segments, others=others, notes=self._notes.copy())

    def _other_hosts(self, segments: Iterable[Segment]) -> dict[str, str]:
        """Those that a repair gave nodes to. The records' own fingerprint covers only the stage's device."""
        hosts = {each.host.name: each.host for each in segments if each.host is not self._hosts.own}
        return {name: host.fingerprint() for name, host in hosts.items()}

    def _place(self, segment: Segment) -> list[Any]:
        return [None if segment.is_whole else [segment.span.start, segment.span.stop], segment.host.name]

    def _restored(self, record: Mapping[str, Any]) -> list[Segment]:
        """Empty if there is no record, or if it cannot be used here."""
        segments: list[Segment] = []
        try:
            for span, host, is_last_resort, verified, checklists in record["segments"]:
                start = span[0] if span else 0
                if start != (segments[-1].span.stop if segments else 0):
                    raise ValueError("the segments do not follow one another")
                self._last_resorts.update([start] if is_last_resort else [])
                segments.append(self._segment(span and range(*span), self._hosts.named(host)))
                segments[-1].verified = set(map(str, verified))
                segments[-1].gate.restore(checklists)
            if not segments[-1].is_whole and segments[-1].span.stop != len(self.cutter.nodes):
                raise ValueError("the segments leave nodes out")
            if record.get("others", {}) != self._other_hosts(segments):
                raise ValueError("a device that took over nodes has changed")
            self._notes = list(record["notes"])
        except (AttributeError, LookupError, TypeError, ValueError):
            self._last_resorts.clear()
            return []
        return segments

    # Changing

    def cut(self, segment: Segment, after: Node) -> None:
        self._replace(self._cut(segment, after))

    def move(self, segment: Segment, nodes: Sequence[Node]) -> Host | None:
        """Give these consecutive nodes to the next device that takes them, if there is one."""
        if host := self._next_host(self._span(nodes), segment.host):
            self._replace(self._moved(segment, nodes, host))
        return host

    def decide(self, segment: Segment, undecided: Node) -> None:
        """Arrange for the gate to see what a node needs, now that a call has shown that it cannot."""
        parts = self._divided(segment, undecided)
        # The same call may well divide them again, so each is compiled only once it has passed its gate.
        self._install([new for part in parts for new in self._gated(part.span, part.host)])

    def compile(self, segment: Segment) -> None:
        self._replace([segment])

    def nodes_of(self, segment: Segment) -> list[Node]:
        return self.cutter.nodes[segment.span.start : segment.span.stop]

    def has(self, segment: Segment) -> bool:
        return self.segments[segment.span.start] is segment

    def span_of(self, segment: Segment) -> range:
        return range(len(self.cutter.nodes))[segment.span.start : segment.span.stop]

    def _span(self, nodes: Sequence[Node]) -> range:
        return range(self.cutter.nodes.index(nodes[0]), self.cutter.nodes.index(nodes[-1]) + 1)

    def _cut(self, segment: Segment, after: Node) -> list[Segment]:
        span, position = self.span_of(segment), self.cutter.nodes.index(after) + 1
        parts = range(span.start, position), range(position, span.stop)
        return [new for part in parts for new in self._gated(part, segment.host)]

    def _moved(self, segment: Segment, nodes: Sequence[Node], host: Host) -> list[Segment]:
        span, moved = self.span_of(segment), self._span(nodes)
        before, after = range(span.start, moved.start), range(moved.stop, span.stop)
        parts = (before, segment.host), (moved, host), (after, segment.host)
        return [new for part, where in parts if part for new in self._gated(part, where)]

    def _replace(self, segments: Sequence[Segment]) -> None:
        self._install([new for segment in segments for new in self._compiled(segment)])

    def _install(self, segments: Sequence[Segment]) -> None:
        self.segments = dict(sorted((self.segments | {each.span.start: each for each in segments}).items()))
        self.save()

    def _gated(self, span: range | None, host: Host) -> list[Segment]:
        """Segments for these nodes, or for the whole model, cut wherever sizes or indices depend on the data."""
        segments, pending = [], [self._segment(span, host)]
        while pending:
            try:
                (segment := pending.pop()).gate.prepare()
                segments.append(segment)
            except Undecided as error:
                pending += reversed(self._divided(segment, error.node))
        return segments

    def _divided(self, segment: Segment, undecided: Node) -> list[Segment]:
        """Cut before the node. If it is the first already, the trouble is inside it, so it moves on."""
        span, host = self.span_of(segment), segment.host
        undecided = segment.piece.copies[undecided] if segment.piece.copies else undecided
        if undecided not in self.cutter.nodes:  # it works on constants alone, so no cut or move would help
            self._last_resorts.add(span.start)
            return [self._segment(span, host)]
        position = self.cutter.nodes.index(undecided)
        if position > span.start:
            return [
                self._segment(range(span.start, position), host),
                self._segment(range(position, span.stop), host),
            ]
        first, rest = span[:1], [self._segment(span[1:], host)] if len(span) > 1 else []
        if other := self._next_host(first, host):
            self.note(
                f"{undecided} runs on {other.name}: what it needs cannot be checked before {host.name} runs it"
            )
        else:
            self._last_resorts.add(position)
        return [self._segment(first, other or host), *rest]

    def _next_host(self, span: range, host: Host) -> Host | None:
        model = self.cutter.piece(self.cutter.nodes[span.start : span.stop]).model
        return next((other for other in self._hosts.after(host) if other.takes(model)), None)

    def _segment(self, span: range | None, host: Host) -> Segment:
        if span is None:
            span, piece = _EVERYTHING, Piece.whole(self._model)
        else:
            piece = self.cutter.piece(self.cutter.nodes[span.start : span.stop])
        kind = Gate if self._context.is_gated else OpenGate
        gate = kind(host.device, piece.model, _weakly(self.save), is_last_resort=span.start in self._last_resorts)
        return Segment(span, piece, host, gate, verifies=self._context.verify_seconds > 0)

    # Compiling

    def _compiled(self, segment: Segment, form: bytes | None = None, *, may_repair: bool = True) -> list[Segment]:
        """The segment, or those that take its place if its device fails to compile it."""
        try:
            segment.compile(self._settings_of(segment), form)
            return [segment]
        except (ConfigError, DeviceError, MemoryError):
            raise
        except Exception:
            is_repaired = (
                may_repair and form is None and self._context.records and segment.host.device.needs_verifying
            )
            if not (is_repaired and (parts := self._around_failure(segment))):
                raise
        return [new for part in parts for new in self._compiled(part)]

    def _settings_of(self, segment: Segment) -> Settings:
        return self._settings if segment.is_whole else segment.host.settings_like(self._settings)

    def _around_failure(self, segment: Segment) -> list[Segment]:
        """Empty if no nodes cause the failure, as when the device compiles nothing under its properties."""
        settings = segment.host.settings_like(self._settings)

        def failure(model: Model) -> str | None:
            try:
                compile_on(segment.host.device, model, settings)
            except Exception as error:
                return gist(error)
            return None

        def fault_of(nodes: Sequence[Node]) -> tuple[Sequence[Node], str] | None:
            return (nodes, why) if (why := failure(self.cutter.piece(nodes).model)) else None

        x = Parameter(TensorType(np.float32, (1,)), "x")
        if not self.cutter.nodes or failure(Model([make("Neg", x.outputs[0])], [x])):
            return []
        if (fault := narrowest(self.nodes_of(segment), fault_of)) is None:
            return []
        nodes, what = fault[0], f"{named(fault[0])} failed to compile ({fault[1]})"
        if len(nodes) > 1:
            self.note(f"{what}; repaired by a cut after {nodes[0]}")
            return self._cut(segment, nodes[0])
        if host := self._next_host(self._span(nodes), segment.host):
            self.note(f"{what}; repaired by a move to {host.name}")
            return self._moved(segment, nodes, host)
        return []

    def export(self) -> bytes | None:
        """The device's own form for one segment. For several, theirs in a row after a line that says where."""
        segments = list(self.segments.values())
        programs = [each.build.program if each.is_compiled else None for each in segments]
        forms = [program.export() if isinstance(program, Program) else None for program in programs]
        if segments[0].is_whole or not any(forms):
            return forms[0]
        index = [[self._place(each), form and len(form)] for each, form in zip(segments, forms, strict=True)]
        return b"".join([_JOINED_FORMS, json.dumps(index).encode(), b"\n", *filter(None, forms)])

    def _forms(self, form: bytes | None, segments: Sequence[Segment]) -> list[bytes | None]:
        """A form serves only the segment that it was made for."""
        forms: dict[str, bytes] = {}
        if form is not None and bytes(form[: len(_JOINED_FORMS)]) == _JOINED_FORMS:
            line = bytes(form[len(_JOINED_FORMS) : 1 << 20]).partition(b"\n")[0]
            start = len(_JOINED_FORMS) + len(line) + 1
            for place, size in json.loads(line):
                if size:
                    forms[json.dumps(place)], start = bytes(form[start : start + size]), start + size
        elif form is not None:
            forms[json.dumps([None, self._hosts.own.name])] = form
        return [forms.get(json.dumps(self._place(segment))) for segment in segments]
