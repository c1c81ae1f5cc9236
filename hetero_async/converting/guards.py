"""What an export assumed of its inputs' sizes. ONNX keeps none of it, so a branch on a size would go unnoticed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..graph.model import Model
from ..graph.types import Bounds

Symbol: TypeAlias = Any
"""SymPy's, for a size that the export left open."""
Sizes: TypeAlias = Mapping[Symbol, int]

_NEAR = 16
_LARGEST = 1 << 31


class Guards:
    def __init__(self, program: Any, shapes: Sequence[Sequence[int]]) -> None:
        """`program` is an `ExportedProgram`, traced at `shapes`."""
        traced = _input_shapes(program)
        self.dims = [[dim if isinstance(dim, int) else _simplest(dim) for dim in shape] for shape in traced]
        """For each axis of each input, a number or an expression."""
        pairs = (pair for both in zip(self.dims, shapes, strict=True) for pair in zip(*both, strict=True))
        self.traced: Sizes = {dim: size for dim, size in pairs if getattr(dim, "is_Symbol", False)}
        self._conditions: list[Any] = []
        for dim in [dim for shape in traced for dim in shape if not isinstance(dim, int)][:1]:
            known = dim.node.shape_env
            asserted = (each for group in known.deferred_runtime_asserts.values() for each in group)
            conditions = dict.fromkeys(known.replace(each.expr) for each in (*known.guards, *asserted))
            for symbol in self.traced:
                limits = known.var_to_range[symbol]
                conditions[symbol >= limits.lower] = None
                if limits.upper < _LARGEST:
                    conditions[symbol <= limits.upper] = None
            self._conditions = [each for each in conditions if each.free_symbols <= self.traced.keys()]

        for position in range(len(self._conditions)):
            self._derive(self._conditions[position])

    def _derive(self, condition: Any) -> None:
        """A size that equals a function of others, as a mask over past and new tokens does, changes with them."""
        if getattr(condition, "rel_op", None) != "==":
            return
        for symbol, value in (condition.args, condition.args[::-1]):
            if symbol in self.traced and value.free_symbols and symbol not in value.free_symbols:
                swap = {symbol: value}
                self.dims = [[d if isinstance(d, int) else d.xreplace(swap) for d in dims] for dims in self.dims]
                self._conditions = [each.xreplace(swap) for each in self._conditions]
                self.traced = {each: size for each, size in self.traced.items() if each != symbol}
                return

    def shapes(self, sizes: Sizes) -> list[tuple[int, ...]]:
        """The inputs' shapes when these sizes differ from the traced ones."""
        every = {**self.traced, **sizes}
        return [tuple(d if isinstance(d, int) else int(d.xreplace(every)) for d in dims) for dims in self.dims]

    def axes_of(self, symbols: Sequence[Symbol]) -> set[tuple[int, int]]:
        return {
            (position, axis)
            for position, dims in enumerate(self.dims)
            for axis, dim in enumerate(dims)
            if not isinstance(dim, int) and not dim.free_symbols.isdisjoint(symbols)
        }

    def edges(self, symbols: Sequence[Symbol]) -> dict[int, set[Symbol]]:
        """The nearest sizes, above and below, at which each condition fails as these equal sizes change together.

        With each come all the symbols of the conditions that fail there.
        """
        edges: dict[int, set[Symbol]] = {}
        for condition in self._conditions:
            if condition.free_symbols.isdisjoint(symbols):
                continue
            sizes = list(self._edges_of(condition, symbols))
            if getattr(condition, "rel_op", None) == "!=":
                # It may fail at one size only, which is where its two sides change order.
                orders = (condition.lhs < condition.rhs, condition.lhs > condition.rhs)
                crossings = (n for each in orders if self._holds(each, {}) for n in self._edges_of(each, symbols))
                sizes += (size for size in crossings if not self._holds(condition, dict.fromkeys(symbols, size)))
            for size in sizes:
                edges.setdefault(size, set()).update(condition.free_symbols)
        return edges

    def _holds(self, condition: Any, sizes: Sizes) -> bool:
        try:
            return bool(condition.xreplace({**self.traced, **sizes}))
        except (ArithmeticError, AssertionError, TypeError, ValueError):
            return False

    def _edges_of(self, condition: Any, symbols: Sequence[Symbol]) -> Iterator[int]:
        def holds(size: int) -> bool:
            return self._holds(condition, dict.fromkeys(symbols, size))

        start = self.traced[symbols[0]]
        numbers = {abs(int(each)) for each in condition.atoms() if each.is_Integer}
        landmarks = {*range(start - _NEAR, start + _NEAR), *(1 << power for power in range(31))}
        landmarks |= {
            size for n in numbers if n for size in (n - 1, n, n + 1, start // n * n, (start // n + 1) * n)
        }
        ordered = sorted(size for size in landmarks if 0 < size < _LARGEST)
        for way in ([n for n in ordered if n > start], [n for n in reversed(ordered) if n < start]):
            good = start
            for size in way:
                if holds(size):
                    good = size
                    continue
                while abs(size - good) > 1:
                    middle = (size + good) // 2
                    good, size = (middle, size) if holds(middle) else (good, middle)
                yield size
                break


def keep_ranges(program: Any, model: Model) -> None:
    """Bounds the model's inputs as those of the `ExportedProgram` that it was made from."""
    shapes = _input_shapes(program)
    if len(shapes) != len(model.inputs):
        return
    for value, shape in zip(model.inputs, shapes, strict=True):
        dims = list(value.shape or ())
        for axis, dim in enumerate(shape):
            if not isinstance(dim, int) and (limits := program.range_constraints.get(dim.node.expr)):
                # PyTorch states a least size of 2 where it takes 0 and 1 as well.
                low = int(limits.lower) if limits.lower > 2 else 0
                high = int(limits.upper) if limits.upper < _LARGEST else None
                dims[axis] = Bounds(low, high) if low or high else dims[axis]
        if dims != list(value.shape or ()):
            model.reshape({value: dims})


def _input_shapes(program: Any) -> list[Any]:
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    inputs = map(traced.get, program.graph_signature.user_inputs)
    return [each.shape for each in inputs if each is not None and hasattr(each, "shape")]


def _simplest(dim: Any) -> Any:
    expression = dim.node.expr
    return expression if expression.free_symbols else int(expression)
