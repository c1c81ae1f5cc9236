"""Comparing a device with a reference, and finding the fewest nodes that show a difference.

Rounding can be amplified without bound, and random numbers differ by right. So only what a device computes *from
the same inputs* counts against it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial

import numpy as np
from attrs import evolve, frozen

from ..device import Cancel, Runner
from ..errors import DeviceError
from ..graph.node import Node, Value
from ..graph.traits import traits_of
from .closeness import REDUCED, Tolerance, distance, is_float, mismatch, relative_error
from .narrowing import gist, named, narrowest
from .pieces import Compile, Cutter, Piece, Values
from .rounding import amplified, draws, jumps, nudged, quantises, step_of, unrounded

__all__ = ["Comparison", "Difference", "named"]

_AMPLIFIED = 3
"""Two right results of a quantised model are about equally far from the reference."""
_FEW_CODES = 0.01
"""The error, by norm, that a few codes make when they round the other way."""


@frozen
class Difference:
    nodes: Sequence[Node]
    tensor: Value | None
    """None if the run fails."""
    detail: str
    is_narrowed: bool = False
    """The nodes go wrong on the reference's values, and without the first of them they do not."""

    def __str__(self) -> str:
        what = f"gave a wrong {self.tensor.name!r}" if self.tensor else "went wrong"
        return f"{named(self.nodes)} {what} ({self.detail})"


@frozen
class _Subject:
    """What one comparison is about."""

    nodes: Sequence[Node]
    plain: list[Node]
    """Those that the reference can run, and that draw no random numbers."""
    given: Values
    leaving: list[Value]


class Comparison:
    """An error of the reference passes through. It keeps a few compiled pieces, so drop it when done."""

    def __init__(
        self,
        cutter: Cutter,
        on_device: Compile,
        on_reference: Compile,
        reference_takes: Callable[[Node], bool],
        tolerance: Tolerance,
        cancel: Cancel,
    ) -> None:
        """Once `cancel` is requested, InterruptedError follows."""
        self._cutter, self._tolerance, self._cancel = cutter, tolerance, cancel
        self._on_device, self._on_reference, self._reference_takes = on_device, on_reference, reference_takes
        self._compiled = lru_cache(maxsize=3)(partial(_compiled, cutter))
        self.has_differed = False
        """Results have differed where no rounding is amplified, and that has not been explained yet."""

    def difference(
        self, nodes: Sequence[Node], given: Values, found: Values | Exception | None, *, thorough: bool = False
    ) -> Difference | None:
        """`found` is what the device made of these nodes, or how it failed. None has them compiled and run here.

        A comparison or an ArgMax can hide a wrong value on these inputs. `thorough` looks before each of them too.
        """
        plain = [node for node in nodes if self._reference_takes(node) and not draws(node)]
        if not plain:
            return None
        subject = _Subject(nodes, plain, given, self._cutter.leaving(nodes))
        expected = (
            self._run(self._on_reference, nodes, subject.leaving, given) if len(plain) == len(nodes) else None
        )
        if found is None and expected is not None:
            found = self._try(nodes, subject.leaving, given)
        if isinstance(found, Exception):
            self.has_differed = True
            return self._located(subject) or _failed(nodes, found)
        if expected is not None and found is not None:
            if not (self._first_wrong(subject.leaving, found, expected) or (thorough and any(map(jumps, nodes)))):
                return None
            moved = _following([node for node in nodes if any(amplified([node], [node]))], nodes)
            steady = [value for value in subject.leaving if value.node not in moved]
            self.has_differed = bool(self._first_wrong(steady, found, expected))
        difference = self._by_stretches(subject, found, expected)
        self.has_differed = difference is not None
        return difference

    def leaves_range(self, nodes: Sequence[Node], given: Values) -> bool:
        """Whether these inputs lead to NaN or to plus infinity. Minus infinity is usual in a mask."""
        floats = filter(is_float, self._every_value(nodes, given).values())
        return any(not (array.real < np.inf).all() for array in floats)

    def _by_stretches(self, subject: _Subject, found: Values | None, expected: Values | None) -> Difference | None:
        """The device shows its values wherever rounding may be amplified, and the reference goes on from those."""
        nodes, plain, used = subject.nodes, set(subject.plain), self._cutter.used(subject.nodes)
        breaks, excused, leaving = (
            set(used).intersection(amplified(nodes, plain)),
            set[Value](),
            set(subject.leaving),
        )
        while True:
            shown = [value for value in used if value in breaks or value in leaving]
            probe = found if found is not None and breaks <= leaving else self._try(nodes, shown, subject.given)
            if isinstance(probe, Exception):
                return self._located(subject) or _failed(nodes, probe)
            values: Values = {**subject.given, **probe}
            judged = [value for value in shown if value.node in plain and value not in excused]
            wanted = [*judged, *unrounded(judged, plain)]
            continued = self._run(self._on_reference, subject.plain, wanted, values, breaks) if judged else {}
            if not (wrong := self._first_wrong(judged, probe, continued)):
                is_real = found is None or probe is found
                return None if is_real else self._across_breaks(subject, found or {}, probe, expected)
            stretch = _leading_to(wrong[0], subject.plain, breaks)
            values = self._every_value(stretch, values)
            if (difference := self._narrowed(stretch, values)) is None:  # it goes wrong only beside other nodes
                is_slight = relative_error(probe[wrong[0]], continued[wrong[0]]) <= _FEW_CODES
                if not (is_slight and any(value and quantises(value.node) for n in stretch for value in n.inputs)):
                    return self._located(subject) or Difference(nodes, *wrong)
                excused.add(wrong[0])  # the device quantised twice, and went on from other codes than it showed
                continue
            if not self._is_rounding(difference, values):
                return difference
            # Rounding is amplified after the first of those nodes, so the next round goes on from there too.
            first = self._cutter.used(difference.nodes[:1])
            if len(difference.nodes) == 1 or breaks.issuperset(first):
                excused.update(first)
            breaks.update(first)

    def _across_breaks(
        self, subject: _Subject, found: Values, probe: Values, expected: Values | None
    ) -> Difference | None:
        """The probe is right. But showing a value may have stopped a fusion that the real program has."""
        nodes = subject.nodes
        drawn = _following([node for node in nodes if draws(node)], nodes)
        outputs = [value for value in subject.leaving if value.node not in drawn]
        if not self._first_wrong(outputs, found, probe):
            return None
        if has_codes := any(map(quantises, nodes)):
            right = expected or self._every_value(nodes, subject.given, ())
            if all(distance(found[v], right[v]) <= _AMPLIFIED * distance(probe[v], right[v]) for v in outputs):
                return None
        values = self._every_value(nodes, subject.given)
        if difference := self._narrowed(subject.plain, values):
            return None if self._is_rounding(difference, values) else difference
        # The same nodes are right when compiled afresh, so the program is wrong through what it has run before.
        wrong = None if has_codes or expected is None else self._first_wrong(outputs, found, expected)
        return wrong and Difference(nodes, *wrong)

    def _located(self, subject: _Subject) -> Difference | None:
        return self._narrowed(subject.plain, self._every_value(subject.nodes, subject.given))

    def _narrowed(self, nodes: Sequence[Node], values: Values) -> Difference | None:
        """`values` are the reference's, of all that the nodes read and make."""

        def differs(window: Sequence[Node]) -> Difference | None:
            leaving = self._cutter.leaving(window)
            if isinstance(found := self._try(window, leaving, values), Exception):
                return _failed(window, found)
            wrong = self._first_wrong(leaving, found, values)
            return wrong and Difference(window, *wrong)

        difference = narrowest(nodes, differs)
        return difference and evolve(difference, is_narrowed=True)

    def _is_rounding(self, difference: Difference, values: Values) -> bool:
        """Whether the reference's own result moves as far when its inputs move by no more than rounding."""
        nodes, tensor = difference.nodes, difference.tensor
        if tensor is None or (len(nodes) == 1 and traits_of(nodes[0]).jumps):
            return False  # on the very same operands, such a node has only one right result
        leaving = self._cutter.leaving(nodes)
        found = self._try(nodes, leaving, values)
        if isinstance(found, Exception) or not self._first_wrong([tensor], found, values):
            return False  # a second run rounds as the first did, so the first read memory that it had not written
        error = distance(found[tensor], values[tensor])
        reads = self._piece(self._on_reference, nodes, [tensor])[0].reads
        for seed, sign in ((0, 1), (0, -1), (None, 1), (None, -1)):
            others = {value: nudged(values[value], sign * self._tolerance.rounding, seed) for value in reads}
            try:
                moved = self._run(self._on_reference, nodes, [tensor], others)[tensor]
            except InterruptedError:
                raise
            except Exception:
                continue
            if error <= distance(moved, values[tensor]):
                return True
        return False

    def _first_wrong(self, values: Iterable[Value], found: Values, expected: Values) -> tuple[Value, str] | None:
        for value in values:
            step = step_of(value, found[value], expected)
            # The codes inside a body cannot be shown, so its results are judged as those of a lower precision.
            is_coarse = value.node.bodies and not self._tolerance.by_norm and quantises(value.node)
            if detail := mismatch(found[value], expected[value], REDUCED if is_coarse else self._tolerance, step):
                return value, detail
        return None

    def _every_value(self, nodes: Sequence[Node], given: Values, wanted: Collection[Value] | None = None) -> Values:
        """As the reference has them. The device supplies what the reference cannot."""

        def compile_for(node: Node) -> Compile:
            return self._on_reference if self._reference_takes(node) else self._on_device

        run = self._cutter.in_turns(nodes, compile_for, self._cutter.used(nodes) if wanted is None else wanted)
        return run(given, self._cancel)

    def _piece(
        self, where: Compile, nodes: Sequence[Node], writes: Sequence[Value], fed: Collection[Value] = ()
    ) -> tuple[Piece, Runner]:
        if self._cancel.requested:
            raise InterruptedError
        return self._compiled(where, tuple(nodes), tuple(writes), frozenset(fed))

    def _run(
        self,
        where: Compile,
        nodes: Sequence[Node],
        writes: Sequence[Value],
        given: Values,
        fed: Collection[Value] = (),
    ) -> Values:
        piece, run = self._piece(where, nodes, writes, fed)
        return piece.call(run, given, self._cancel)

    def _try(self, nodes: Sequence[Node], writes: Sequence[Value], given: Values) -> Values | Exception:
        try:
            return self._run(self._on_device, nodes, writes, given)
        except DeviceError:
            raise
        except Exception as error:
            if self._cancel.requested:
                raise InterruptedError from None
            return error.with_traceback(None)


def _compiled(
    cutter: Cutter, where: Compile, nodes: Sequence[Node], writes: Sequence[Value], fed: Collection[Value]
) -> tuple[Piece, Runner]:
    piece = cutter.piece(nodes, writes, fed)
    return piece, where(piece.model)


def _failed(nodes: Sequence[Node], error: Exception) -> Difference:
    return Difference(nodes, None, gist(error))


def _leading_to(value: Value, nodes: Sequence[Node], breaks: Collection[Value]) -> list[Node]:
    needed = {value.node}
    for node in reversed(nodes):
        if node in needed:
            needed.update(each.node for each in node.inputs if each and each not in breaks)
    return [node for node in nodes if node in needed]


def _following(sources: Collection[Node], nodes: Iterable[Node]) -> set[Node]:
    reached = set(sources)
    for node in nodes if sources else ():
        if any(value and value.node in reached for value in node.inputs):
            reached.add(node)
    return reached
