"""Comparing a device with a reference, and finding the fewest nodes that show a difference.

Rounding can be amplified without bound, and random numbers differ by right. So only what a device computes *from
the same inputs* counts against it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from attrs import evolve, frozen

from ..device import Cancel, Runner
from ..errors import DeviceError
from ..graph.node import Node, Value, constant_of
from ..graph.traits import is_random, traits_of
from .closeness import Tolerance, distance, is_float, mismatch
from .pieces import Compile, Cutter, Piece, Values

_AMPLIFIED = 3
"""Two right results of a quantised model are about equally far from the reference."""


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


def named(nodes: Sequence[Node]) -> str:
    return f"node {nodes[0]}" if len(nodes) == 1 else f"the nodes from {nodes[0]} to {nodes[-1]}"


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
        """Results have differed, and that has not been explained yet."""

    def difference(
        self, nodes: Sequence[Node], given: Values, found: Values | Exception | None
    ) -> Difference | None:
        """`found` is what the device made of these nodes, or how it failed. None has them compiled and run here."""
        opaque = {node for node in nodes if self._is_opaque(node)}
        plain, leaving = [node for node in nodes if node not in opaque], self._cutter.leaving(nodes)
        if not plain:
            return None
        expected = None if opaque else self._run(self._on_reference, nodes, leaving, given)
        if found is None and expected is not None:
            found = self._try(nodes, leaving, given)
        if isinstance(found, Exception):
            self.has_differed = True
            return self._narrowed(plain, self._every_value(nodes, given)) or _unexplained(nodes, found)
        if expected is not None and found is not None:
            if not self._first_wrong(leaving, found, expected):
                return None
            self.has_differed = True
        difference = self._by_stretches(nodes, plain, given, found, expected)
        self.has_differed = difference is not None
        return difference

    def _by_stretches(
        self, nodes: Sequence[Node], plain: list[Node], given: Values, found: Values | None, expected: Values | None
    ) -> Difference | None:
        """The device shows its values wherever rounding may be amplified, and the reference goes on from those."""
        leaving, made = self._cutter.leaving(nodes), set(self._cutter.used(nodes))
        breaks = made.intersection(_amplified(nodes, set(plain)))
        excused: set[Value] = set()
        while True:
            shown = [value for value in self._cutter.used(nodes) if value in breaks or value in leaving]
            probe = found if found is not None and breaks.issubset(leaving) else self._try(nodes, shown, given)
            if isinstance(probe, Exception):
                return self._narrowed(plain, self._every_value(nodes, given)) or _unexplained(nodes, probe)
            values, inside = {**given, **probe}, set(plain)
            judged = [value for value in shown if value.node in inside and value not in excused]
            continued = self._run(self._on_reference, plain, judged, values, breaks) if judged else {}
            if not (wrong := self._first_wrong(judged, probe, continued)):
                break
            stretch = _leading_to(wrong[0], plain, breaks)
            values = self._every_value(stretch, values)
            if (difference := self._narrowed(stretch, values)) is None:  # it goes wrong only beside other nodes
                return self._narrowed(plain, self._every_value(nodes, given)) or Difference(nodes, *wrong)
            if not self._is_rounding(difference, values):
                return difference
            first = self._cutter.used(difference.nodes[:1])
            excused.update(first if len(difference.nodes) == 1 or breaks.issuperset(first) else ())
            breaks.update(first)
        return (
            None
            if found is None or probe is found
            else self._across_breaks(nodes, plain, given, found, probe, expected)
        )

    def _across_breaks(
        self,
        nodes: Sequence[Node],
        plain: list[Node],
        given: Values,
        found: Values,
        probe: Values,
        expected: Values | None,
    ) -> Difference | None:
        """The probe is right. But showing a value may have stopped a fusion that the real program has."""
        drawn = _following([node for node in nodes if draws(node)], nodes)
        outputs = [value for value in self._cutter.leaving(nodes) if value.node not in drawn]
        if not self._first_wrong(outputs, found, probe):
            return None
        if any(traits_of(node).quantises for node in nodes):
            expected = expected or self._every_value(nodes, given, ())
            if all(
                distance(found[v], expected[v]) <= _AMPLIFIED * distance(probe[v], expected[v]) for v in outputs
            ):
                return None
        values = self._every_value(nodes, given)
        difference = self._narrowed(plain, values)
        return None if difference is None or self._is_rounding(difference, values) else difference

    def _narrowed(self, nodes: Sequence[Node], values: Values) -> Difference | None:
        """Bisects for the last node that is needed to show a difference, and then for the first."""

        def differs(start: int, stop: int) -> Difference | None:
            window = nodes[start:stop]
            leaving = self._cutter.leaving(window)
            if isinstance(found := self._try(window, leaving, values), Exception):
                return _unexplained(window, found)
            wrong = self._first_wrong(leaving, found, values)
            return wrong and Difference(window, *wrong)

        if (difference := differs(0, len(nodes))) is None:
            return None
        right, stop = 0, len(nodes)
        while stop - right > 1:
            if shorter := differs(0, middle := (right + stop) // 2):
                difference, stop = shorter, middle
            else:
                right = middle
        start, right = 0, stop
        while right - start > 1:
            if shorter := differs(middle := (start + right) // 2, stop):
                difference, start = shorter, middle
            else:
                right = middle
        return evolve(difference, is_narrowed=True)

    def _is_rounding(self, difference: Difference, values: Values) -> bool:
        """Whether the reference's own result moves as far when its inputs move by no more than rounding."""
        nodes, tensor = difference.nodes, difference.tensor
        if tensor is None or (len(nodes) == 1 and traits_of(nodes[0]).jumps):
            return False  # on the very same operands, such a node has only one right result
        leaving = self._cutter.leaving(nodes)
        if isinstance(found := self._try(nodes, leaving, values), Exception):
            return False
        error, reads = (
            distance(found[tensor], values[tensor]),
            self._piece(self._on_reference, nodes, [tensor])[0].reads,
        )
        for seed, sign in ((0, 1), (0, -1), (None, 1), (None, -1)):
            nudged = {value: _nudged(values[value], sign * self._tolerance.rounding, seed) for value in reads}
            try:
                moved = self._run(self._on_reference, nodes, [tensor], nudged)[tensor]
            except InterruptedError:
                raise
            except Exception:
                continue
            if error <= distance(moved, values[tensor]):
                return True
        return False

    def _first_wrong(self, values: Iterable[Value], found: Values, expected: Values) -> tuple[Value, str] | None:
        for value in values:
            if detail := mismatch(found[value], expected[value], self._tolerance, _step(value)):
                return value, detail
        return None

    def _is_opaque(self, node: Node) -> bool:
        return draws(node) or not self._reference_takes(node)

    def _every_value(self, nodes: Sequence[Node], given: Values, wanted: Collection[Value] | None = None) -> Values:
        """As the reference has them. The device supplies what the reference cannot."""

        def compile_for(node: Node) -> Compile:
            return self._on_reference if self._reference_takes(node) else self._on_device

        return self._cutter.in_turns(nodes, compile_for, self._cutter.used(nodes) if wanted is None else wanted)(
            given, self._cancel
        )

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


def _unexplained(nodes: Sequence[Node], error: Exception) -> Difference:
    return Difference(nodes, None, str(error).strip().rpartition("\n")[2][-200:] or type(error).__name__)


def draws(node: Node) -> bool:
    if not node.is_onnx and (meaning := node.shared_meaning()) and any(map(is_random, meaning.all_nodes())):
        return True
    return is_random(node) or any(draws(inner) for body in node.bodies for inner in body.get_ordered_ops())


def _amplified(nodes: Iterable[Node], plain: Collection[Node]) -> Iterable[Value | None]:
    for node in nodes:
        if node not in plain:
            yield from (*node.inputs, *node.outputs)
        elif traits_of(node).quantises:  # its input is often fused away, and its codes never are
            yield from node.outputs
        elif jumps(node):
            yield from (value for value in node.inputs if value and "float" in str(value.dtype))


def jumps(node: Node) -> bool:
    if not node.is_onnx:
        return bool((meaning := node.shared_meaning()) and any(map(jumps, meaning.get_ordered_ops())))
    is_widening = node.op_type in ("Cast", "CastLike") and node.outputs[0].dtype in (np.float32, np.float64)
    return traits_of(node).jumps and not is_widening


def _step(value: Value) -> float:
    """The distance between two codes, if the value holds a quantiser's."""
    node = value.node
    if not traits_of(node).quantises or value.dtype is None:
        return 0
    if node.is_onnx:
        return "float" not in value.dtype.name
    low, high = map(constant_of, node.inputs[3:5])
    return 0 if low is None or high is None else np.abs(high - low).max() / (int(node.attributes["levels"]) - 1)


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


def _nudged(value: Any, share: float, seed: int | None) -> Any:
    """With a seed, each element moves its own way."""
    if not is_float(value):
        return value
    signs = 1 if seed is None else np.random.default_rng(seed).choice([-1, 1], value.shape)
    return np.asarray(value * (1 + share * signs), value.dtype)
