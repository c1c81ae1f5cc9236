"""Comparing an export with its module at other sizes, to find the sizes for which it is right."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Literal, TypeAlias

import numpy as np
from attrs import evolve

from ..compiling.closeness import REDUCED, Tolerance, is_float, mismatch
from ..errors import HeteroError, ModelError
from ..graph.types import Array, Bounds
from .guards import Guards, Symbol
from .signature import FlatModule

Axis: TypeAlias = tuple[int, int]
"""An input's position, and one of its axes."""
Run: TypeAlias = Callable[[list[Array]], Sequence[Array]]

_CLOSE = Tolerance(by_norm=1e-3)
_AFFORDABLE_ROWS, _AFFORDABLE_SIZE, _AFFORDABLE_GROWTH = 17, 1025, 4


def resized(example: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
    """The example repeated or cut, so that ids and masks stay valid. Floats vary, so that no two rows are alike."""
    generator, arrays = np.random.default_rng(0), []
    for array, shape in zip(example, shapes, strict=True):
        source = array if array.size else np.zeros([1] * array.ndim, array.dtype)
        tiled = np.asarray(
            source[np.ix_(*(np.arange(new) % old for new, old in zip(shape, source.shape, strict=True)))]
        )
        if is_float(tiled):
            factors = generator.uniform(0.5, 1, shape)
            tiled = np.asarray(tiled * factors if tiled.any() else factors).astype(array.dtype)
        arrays.append(tiled)
    return arrays


def _unusual(array: Array) -> Array:
    """Larger floats of both signs, and a mask that hides something. An example may be too tame to show a branch."""
    if array.ndim and array.shape[-1] > 1 and np.all(array == 1):
        return np.concatenate([array[..., 1:], np.zeros_like(array[..., :1])], -1)
    if is_float(array):
        return np.asarray(array * np.random.default_rng(0).uniform(-16, 16, array.shape)).astype(array.dtype)
    return array


def _inputs_at(module: FlatModule, shapes: Sequence[Sequence[int]], unusual: bool) -> list[Array]:
    arrays = resized(module.example, shapes)
    return list(map(_unusual, arrays)) if unusual else arrays


def answer_at(module: FlatModule, shapes: Sequence[Sequence[int]], *, unusual: bool = False) -> list[Array] | None:
    """None if the module refuses these shapes."""
    try:
        return module.run(_inputs_at(module, shapes, unusual))
    except Exception:
        return None


class Reference:
    """The module, as the judge of an export's answers."""

    def __init__(self, module: FlatModule, seed: Callable[[int], object]) -> None:
        self.module = module
        answers = []
        for number in (0, 0, 1):
            seed(number)
            answers.append(module.run(module.example))
        self._expected = answers[0]
        if mismatch(answers[1], answers[0]):
            raise ModelError(f"{module.name} keeps state between calls in eval mode, which changes its answer")
        self._is_random = [mismatch(*pair) is not None for pair in zip(answers[2], answers[0], strict=True)]
        is_narrow = any(is_float(each) and each.itemsize < 4 for each in (*module.example, *answers[0]))
        self._tolerance = REDUCED if is_narrow else _CLOSE

    def fault_on_example(self, run: Run) -> str | None:
        try:
            return self._difference(run(self.module.example), self._expected)
        except HeteroError as error:
            return str(error)

    def judge(
        self, run: Run, shapes: Sequence[Sequence[int]], *, unusual: bool = False
    ) -> Literal["same", "wrong", "raises", "no answer"]:
        if (expected := answer_at(self.module, shapes, unusual=unusual)) is None:
            return "no answer"
        try:
            return "wrong" if self._difference(run(_inputs_at(self.module, shapes, unusual)), expected) else "same"
        except HeteroError:
            return "raises"

    def _difference(self, found: Sequence[Array], expected: Sequence[Array]) -> str | None:
        if len(found) != len(expected):
            return f"{len(found)} outputs, expected {len(expected)}"
        for name, is_random, *pair in zip(self.module.output_names, self._is_random, found, expected, strict=True):
            first, second = map(np.zeros_like, pair) if is_random else pair
            if detail := mismatch(first, second, self._tolerance):
                return f"output {name!r}: {detail}"
        return None


class Survey:
    """What an export's open sizes may be."""

    def __init__(self, reference: Reference, guards: Guards, run: Run) -> None:
        self._reference, self._guards, self._run = reference, guards, run
        self._verdicts: dict[tuple[tuple[int, ...], ...], str] = {}
        # Where unusual values differ at the traced sizes too, they say nothing of branches.
        self._tries_unusual = reference.judge(run, guards.shapes({}), unusual=True) == "same"
        self.bounds: dict[Symbol, Bounds] = {}
        self.unsound: set[Symbol] = set()
        """Those that must be fixed, in a new export."""
        self.varying: set[Symbol] = set()
        """Those for which some other size gave the module's answer."""
        self.independent: set[Symbol] = set()
        """Those that may grow while all others stay."""
        for symbols in self._groups():
            self._try_edges(symbols)
            self._try_ordinary_size(symbols)
        self._try_tied_axes()
        for symbol in guards.traced.keys() - self.varying:
            self.bounds[symbol] = Bounds(guards.traced[symbol], guards.traced[symbol])
        for symbol, bounds in self.bounds.items():
            axes = guards.axes_of([symbol])
            is_plain = all(guards.dims[position][axis] == symbol for position, axis in axes)
            has_example = all(reference.module.example[position].shape[axis] in bounds for position, axis in axes)
            if not (is_plain and has_example):
                self.unsound.add(symbol)

    def _groups(self) -> Iterator[list[Symbol]]:
        """Each size alone, then the equal ones together, as of tokens and their mask, or an image's sides."""
        traced = self._guards.traced
        yield from ([symbol] for symbol in traced)
        for size in dict.fromkeys(traced.values()):
            if len(equal := [symbol for symbol in traced if traced[symbol] == size]) > 1:
                yield equal

    def _try_edges(self, symbols: list[Symbol]) -> None:
        """Most conditions only choose between equal ways to compute, so a broken one is not yet a fault."""
        start = self._guards.traced[symbols[0]]
        # Tracing takes a size not to be 1 without always recording that.
        edges = {1: set(symbols)} | self._guards.edges(symbols)
        for edge in sorted(edges, key=lambda size: abs(size - start)):
            if not self._is_open(symbols, edge):
                continue
            is_affordable = edge <= self._most_affordable(symbols)
            if is_affordable and not self._is_wrong_beyond(symbols, edge):
                continue
            if is_affordable and len(edges[edge]) > 1:
                self.unsound |= edges[edge]  # no range of one size describes a condition on several
                continue
            for symbol in symbols:
                bounds = self.bounds.get(symbol, Bounds())
                self.bounds[symbol] = (
                    evolve(bounds, high=edge - 1) if edge > start else evolve(bounds, low=edge + 1)
                )

    def _is_wrong_beyond(self, symbols: list[Symbol], edge: int) -> bool:
        """Also further on, since two ways to compute may part only gradually."""
        upwards = edge > self._guards.traced[symbols[0]]
        further = min(2 * edge, self._most_affordable(symbols)) if upwards else edge // 2
        return any(
            self._first_verdict(symbols, _round_sizes(n, upwards), once=n != edge) == "wrong"
            for n in (edge, further)
        )

    def _try_ordinary_size(self, symbols: list[Symbol]) -> None:
        """The exporter's own translation may hold only for the traced size."""
        start = self._guards.traced[symbols[0]]
        verdict = self._first_verdict(symbols, [*_round_sizes(start + 1, upwards=True), 2 * start, start - 1])
        if verdict == "wrong":
            self.unsound.update(symbols)
        elif verdict == "same" and len(symbols) == 1:
            self.independent.update(symbols)

    def _try_tied_axes(self) -> None:
        """Tracing ties sizes that it compared and found equal, but a call may give them apart."""
        traced = self._guards.shapes({})
        for symbol in self._guards.traced:
            axes = self._guards.axes_of([symbol])
            for (position, axis), step in product(axes if len(axes) > 1 else (), (1, -1)):
                shapes = list(map(list, traced))
                shapes[position][axis] += step
                if symbol not in self.unsound and self._verdict(shapes) == "wrong":
                    self.unsound.add(symbol)

    def _first_verdict(self, symbols: list[Symbol], sizes: Iterable[int], *, once: bool = False) -> str:
        for size in sizes:
            if not size or not self._is_open(symbols, size):
                continue
            shapes = tuple(self._guards.shapes(dict.fromkeys(symbols, size)))
            if shapes not in self._verdicts:
                self._verdicts[shapes] = self._verdict(shapes, once=once)
            if self._verdicts[shapes] == "same":
                self.varying.update(symbols)
            if self._verdicts[shapes] != "no answer":
                return self._verdicts[shapes]
        return "no answer"

    def _verdict(self, shapes: Sequence[Sequence[int]], *, once: bool = False) -> str:
        """`once` leaves out the unusual values, for sizes that are slow to run."""
        judge = partial(self._reference.judge, self._run, shapes)
        if (verdict := judge()) != "same" or once or not self._tries_unusual:
            return verdict
        return "wrong" if judge(unusual=True) == "wrong" else verdict

    def _is_open(self, symbols: list[Symbol], size: int) -> bool:
        return all(each not in self.unsound and size in self.bounds.get(each, Bounds()) for each in symbols)

    def _most_affordable(self, symbols: list[Symbol]) -> int:
        counts_rows = any(axis == 0 for _, axis in self._guards.axes_of(symbols))
        least = _AFFORDABLE_ROWS if counts_rows else _AFFORDABLE_SIZE
        return max(least, _AFFORDABLE_GROWTH * self._guards.traced[symbols[0]])


def _round_sizes(size: int, upwards: bool) -> list[int]:
    """The size, and the nearest round ones beyond it, since a module may take only those."""
    steps = (1 << power for power in range(7))
    return [-(-size // step) * step if upwards else size // step * step for step in steps]
