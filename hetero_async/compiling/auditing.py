"""The self-check's comparison without its repairs, for those who want to know whether a device is right."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from attrs import evolve

from ..device import Cancel, Runner, Settings
from ..graph.model import Model
from .closeness import Tolerance
from .comparison import Comparison, Difference
from .context import Context
from .hosts import Host, Hosts
from .pieces import Compile, Cutter, Piece
from .variant import Variant, compile_variant


def compile_unchecked(hosts: Hosts, model: Model, settings: Settings) -> Variant:
    """Behind the gate, so that no input can crash it, but with the device's own faults left in."""
    context = Context(hosts.own.name, hosts, [repr(value.name) for value in model.inputs])
    return compile_variant(context, "unchecked", model, settings)


class Audit:
    """One stage's. It keeps a few compiled pieces, so drop it when done."""

    def __init__(
        self,
        model: Model,
        hosts: Hosts,
        settings: Settings,
        references: Sequence[Host],
        tolerance: Tolerance,
        cancel: Cancel,
    ) -> None:
        """Each node is compared with the first of the references that can run it."""
        cutter, takers = Cutter(model), [(host, host.taker(model)) for host in references]
        self._whole, self._nodes = Piece.whole(model), cutter.nodes

        def compile_on(host: Host, piece: Model) -> Runner:
            if host is hosts.reference:
                return host.compile(piece)
            return compile_unchecked(evolve(hosts, own=host), piece, host.settings_like(settings)).call

        def on_reference(piece: Model) -> Runner:
            if host := next((each for each in references if len(references) == 1 or each.takes(piece)), None):
                return compile_on(host, piece)
            return _in_turns(piece, {each: partial(compile_on, each) for each in references})

        self.foreign = [node for node in cutter.nodes if not any(takes(node) for _, takes in takers)]
        """The nodes that no reference can run, which go unchecked."""
        foreign = set(self.foreign)
        self._comparison = Comparison(
            cutter, partial(compile_on, hosts.own), on_reference, lambda n: n not in foreign, tolerance, cancel
        )

    @property
    def has_differed(self) -> bool:
        return self._comparison.has_differed

    def difference(self, inputs: Sequence[Any], outputs: Sequence[Any] | Exception) -> Difference | None:
        """`outputs` is what the device made of these inputs, or how it failed."""
        reads, writes = self._whole.reads, self._whole.writes
        found = outputs if isinstance(outputs, Exception) else dict(zip(writes, outputs, strict=True))
        return self._comparison.difference(self._nodes, dict(zip(reads, inputs, strict=True)), found)


def _in_turns(model: Model, compilers: Mapping[Host, Compile]) -> Runner:
    cutter, whole = Cutter(model), Piece.whole(model)
    takers = [(host.taker(model), compile_piece) for host, compile_piece in compilers.items()]
    run = cutter.in_turns(cutter.nodes, lambda node: next(each for takes, each in takers if takes(node)))

    def run_whole(inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        values = run(dict(zip(whole.reads, inputs, strict=True)), cancel)
        return [values[value] for value in whole.writes]

    return run_whole
