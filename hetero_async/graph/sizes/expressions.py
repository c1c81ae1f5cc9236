"""Integers that are known only as expressions: polynomials in symbols and in a few functions of other expressions.

Each is kept in a normal form, so `==` says that two are surely equal. A truth value is the integer 0 or 1.
"""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, reduce
from operator import attrgetter
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

Bound: TypeAlias = int | float
"""An integer, or infinity."""

LARGEST_SIZE = 2**31 - 1
"""What a size that nobody can read beforehand is taken not to exceed."""

FORMULAS = {
    "+": "{0} + {1}",
    "*": "{0} * {1}",
    "//": "{0} // {1} if {1} else 0",
    "%": "{0} % {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "broadcast": "{1} if {0} == 1 else {0}",
    "== 0": "0 if {0} else 1",
    ">= 0": "1 if {0} >= 0 else 0",
    "?": "{1} if {0} else {2}",
    "same": "{0}",
    "/": "{0} / {1} if {1} else 0.0",
    "float32": "float32({0})",
    "floor": "floor({0})",
    "int": "int({0})",
}
"""Each function in Python. The first seven take any number of operands, two at a time."""

FORMULA_NAMES = {"float32": lambda x: struct.unpack("f", struct.pack("f", x))[0], "floor": math.floor}

_MOST_TERMS = 12
_MOST_FACTORS = 8
_WIDEST = 2**256
_serial = itertools.count().__next__
_by_serial = attrgetter("serial")


class Atom:
    """A symbol, or a function of expressions. Equal atoms are one object."""

    __slots__ = ("__weakref__", "function", "high", "is_known", "low", "operands", "serial", "source")

    def __init__(
        self, function: str, operands: tuple[Dim, ...], low: Bound, high: Bound, source: Hashable = None
    ) -> None:
        self.function, self.operands, self.low, self.high = function, operands, low, high
        self.source = source
        """Where a symbol's value can be read before a run. None if nowhere."""
        self.is_known: bool = all(map(is_known, operands)) if function else source is not None
        self.serial = _serial()

    def __repr__(self) -> str:
        return f"{self.function}{self.operands}" if self.function else f"<{self.source or self.serial}>"


Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    """A sum of products of atoms, each with a coefficient. It is never a plain number."""

    __slots__ = ("_hash", "high", "is_known", "low", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.is_known: bool = all(atom.is_known for monomial in terms for atom in monomial)
        self.low: Bound = 0
        self.high: Bound = 0
        for monomial, coefficient in terms.items():
            ends: tuple[Bound, Bound] = coefficient, coefficient
            for atom in monomial:
                corners = [a * b if a and b else 0 for a in ends for b in (atom.low, atom.high)]
                ends = min(corners), max(corners)
                if ends[0] < -_WIDEST or ends[1] > _WIDEST:  # else each product of products doubles their digits
                    ends = _loosened(ends[0]), -_loosened(-ends[1])
            self.low, self.high = self.low + ends[0], self.high + ends[1]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Size and self._hash == other._hash and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        terms = self.terms.copy()
        for monomial, coefficient in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        terms: dict[Monomial, int] = {}
        for (first, a), (second, b) in itertools.product(self.terms.items(), terms_of(other).items()):
            monomial = tuple(sorted(first + second, key=_by_serial))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self == other else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return remainder(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return remainder(other, self)

    def __repr__(self) -> str:
        return " + ".join("*".join(map(repr, (factor, *atoms))) for atoms, factor in self.terms.items())


Dim: TypeAlias = int | Size


def _loosened(low: Bound) -> Bound:
    return -math.inf if low < -_WIDEST else min(low, _WIDEST)


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Size) else {(): dim} if dim else {}


def _polynomial(terms: dict[Monomial, int]) -> Dim:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    size = Size(terms)
    if len(terms) > _MOST_TERMS or max(map(len, terms)) > _MOST_FACTORS:  # else work grows without bound
        return applied("same", (size,), size.low, size.high)
    return size


def symbol(source: Hashable, low: Bound, high: Bound) -> Size:
    return Size({(Atom("", (), low, high, source),): 1})


def unknown(low: Bound = 0, high: Bound = LARGEST_SIZE) -> Size:
    return symbol(None, low, high)


_applications: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()


def applied(function: str, operands: tuple[Dim, ...], low: Bound = -math.inf, high: Bound = math.inf) -> Dim:
    """The function of these operands, which may be floats too, as it stands. The bounds are the caller's word."""
    if not any(type(operand) is Size for operand in operands):
        return apply(function, operands)
    if low == high:
        return int(low)
    key = function, frozenset(operands) if function in ("min", "max", "broadcast") else operands
    if (atom := _applications.get(key)) is None:
        atom = _applications[key] = Atom(function, operands, low, high)
    return Size({(atom,): 1})


@cache
def _in_python(function: str) -> Callable[..., int]:
    source = f"lambda a, b=0, c=0: {FORMULAS[function].format(*'abc')}"
    compute: Callable[..., int] = eval(source, dict(FORMULA_NAMES))
    return compute


def apply(function: str, numbers: tuple[Any, ...]) -> int:
    compute = _in_python(function)
    return compute(*numbers) if function == "?" or len(numbers) == 1 else reduce(compute, numbers)


def atom_of(dim: Dim) -> Atom | None:
    """The atom, if the expression is nothing more."""
    if isinstance(dim, Size) and len(dim.terms) == 1:
        ((monomial, coefficient),) = dim.terms.items()
        return monomial[0] if coefficient == len(monomial) == 1 else None
    return None


def atoms_in(dims: Iterable[Dim]) -> Iterator[Atom]:
    """Each once, at any depth, and operands before what is made of them."""
    found: set[Atom] = set()
    pending = list(dims)
    while pending:
        for monomial in terms_of(pending.pop()):
            for atom in monomial:
                if atom not in found:
                    found.add(atom)
                    pending += atom.operands
    return iter(sorted(found, key=_by_serial))


def evaluate(dim: Dim, read: Callable[[Any], Any]) -> int:
    """`read` gives a symbol's value from its source."""
    values: dict[Atom, int] = {}

    def total(each: Dim) -> int:
        return sum(factor * math.prod(map(values.__getitem__, atoms)) for atoms, factor in terms_of(each).items())

    for atom in atoms_in([dim]):
        values[atom] = (
            apply(atom.function, tuple(map(total, atom.operands))) if atom.function else read(atom.source)
        )
    return total(dim)


def symbols_in(dims: Iterable[Dim]) -> set[Atom]:
    return {atom for atom in atoms_in(dims) if not atom.function}


def is_known(dim: Dim) -> bool:
    """Whether it can be worked out before a run."""
    return not isinstance(dim, Size) or dim.is_known


def lowest(dim: Dim) -> Bound:
    return dim.low if isinstance(dim, Size) else dim


def highest(dim: Dim) -> Bound:
    return dim.high if isinstance(dim, Size) else dim


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless the form of the two shows that nothing is left over."""
    if divisor == 1:
        return dividend
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor and not dividend % divisor else None
    quotient = _long_division(dividend, divisor)
    return _quotient_of_broadcast(dividend, divisor) if quotient is None else quotient


def _long_division(dividend: Dim, divisor: Dim) -> Dim | None:
    by, left, quotient = terms_of(divisor), dict(terms_of(dividend)), dict[Monomial, int]()
    if not by:
        return None
    lead = max(by, key=_rank)
    while left:
        top = max(left, key=_rank)
        rest = list(top)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        factor, over = divmod(left[top], by[lead])
        if over:
            return None
        quotient[tuple(rest)] = factor
        for monomial, coefficient in by.items():
            key = tuple(sorted((*rest, *monomial), key=_by_serial))
            if value := left.pop(key, 0) - factor * coefficient:
                left[key] = value
    return _polynomial(quotient)


def _quotient_of_broadcast(dividend: Dim, divisor: Dim) -> Dim | None:
    """What several sizes broadcast to is a multiple of each: it is that size, or the size is 1."""
    for atom in _common_atoms(dividend):
        if atom.function == "broadcast":
            whole = Size({(atom,): 1})
            for part in (*atom.operands, *(Size({(each,): 1}) for each in _common_atoms(divisor))):
                is_part = set(members_of(part, "broadcast")) < set(atom.operands)
                if is_part and (rest := _long_division(divisor, part)) is not None:
                    quotient = exact_quotient(_without((atom,), dividend), rest)
                    return None if quotient is None else quotient * applied("//", (whole, part), 1, atom.high)
    return None


def _common_atoms(*dims: Dim) -> Monomial:
    """The positive atoms that are a factor of every term."""
    common: Monomial | None = None
    for dim in dims:
        for monomial in terms_of(dim):
            common = tuple([a for a in dict.fromkeys(monomial if common is None else common) if a in monomial])
            if not common:
                return ()
    return tuple([atom for atom in common or () if atom.low > 0])


def _without(atoms: Monomial, dim: Dim) -> Dim:
    """Divided by some of its common atoms."""
    return _long_division(dim, Size({atoms: 1})) or 0 if atoms else dim


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def divide(dividend: Dim, divisor: Dim) -> Dim:
    """Rounded down. What it gives for a divisor of 0 means nothing."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor if divisor else 0
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if common := _common_atoms(dividend, divisor):
        return divide(_without(common, dividend), _without(common, divisor))
    low, high = lowest(dividend), highest(dividend)
    if isinstance(divisor, int) and divisor > 0:
        # Whole multiples come out, so that `(2 * n + 1) // 2` is `n`.
        whole = _polynomial({m: c // divisor for m, c in terms_of(dividend).items() if not m or not c % divisor})
        if whole != 0:
            return whole + divide(dividend - whole * divisor, divisor)
        ends = [end if math.isinf(end) else end // divisor for end in (low, high)]
        return applied("//", (dividend, divisor), *ends)
    reach = max(-low, high)
    return applied("//", (dividend, divisor), 0 if min(low, lowest(divisor)) >= 0 else -reach, reach)


def remainder(dividend: Dim, divisor: Dim) -> Dim:
    """With the sign of the divisor."""
    if exact_quotient(dividend, divisor) is not None:
        return 0
    if common := _common_atoms(dividend, divisor):
        return Size({common: 1}) * remainder(_without(common, dividend), _without(common, divisor))
    return applied("%", (dividend, divisor), min(0, lowest(divisor) + 1), max(0, highest(divisor) - 1))


def divide_up(dividend: Dim, divisor: Dim) -> Dim:
    return divide(dividend + divisor - 1, divisor) if lowest(divisor) > 0 else -divide(-dividend, divisor)


def absolute(dim: Dim) -> Dim:
    if lowest(dim) >= 0 or highest(dim) <= 0:
        return dim if lowest(dim) >= 0 else -dim
    return applied("max", (dim, -dim), 0, max(-lowest(dim), highest(dim)))


def members_of(dim: Dim, function: str) -> tuple[Dim, ...]:
    """The operands, if the expression is this function of them, or else the expression itself."""
    atom = atom_of(dim)
    return atom.operands if atom and atom.function == function else (dim,)


def minimum(first: Dim, second: Dim) -> Dim:
    return _extreme("min", min, first, second, if_first_is_less=first, otherwise=second)


def maximum(first: Dim, second: Dim) -> Dim:
    return _extreme("max", max, first, second, if_first_is_less=second, otherwise=first)


def _extreme(
    name: str, pick: Callable[[Bound, Bound], Bound], first: Dim, second: Dim, if_first_is_less: Dim, otherwise: Dim
) -> Dim:
    if highest(first) <= lowest(second) or highest(second) <= lowest(first):
        return if_first_is_less if highest(first) <= lowest(second) else otherwise
    gap = second - first
    if lowest(gap) >= 0 or highest(gap) <= 0:
        return if_first_is_less if lowest(gap) >= 0 else otherwise
    members = tuple(dict.fromkeys(members_of(first, name) + members_of(second, name)))
    operands = members if len(members) <= _MOST_TERMS else (first, second)
    return applied(name, operands, pick(lowest(first), lowest(second)), pick(highest(first), highest(second)))


def broadcast(first: Dim, second: Dim) -> Dim:
    """The size of the result, given that the two do broadcast."""
    if first == second or second == 1 or first == 1:
        return second if first == 1 else first
    for dim in sorted((first, second), key=lambda each: (isinstance(each, Size), not is_known(each))):
        if lowest(dim) > 1 or dim == 0:
            return dim
    members = tuple(dict.fromkeys(members_of(first, "broadcast") + members_of(second, "broadcast")))
    low = min(lowest(first), lowest(second), 1)
    return applied("broadcast", members, low, max(highest(first), highest(second)))


def at_most(first: Dim, second: Dim) -> Dim:
    if highest(first) <= lowest(second) or lowest(first) > highest(second):
        return int(highest(first) <= lowest(second))
    gap = second - first
    if lowest(gap) >= 0 or highest(gap) < 0:
        return int(lowest(gap) >= 0)
    # A positive factor has no say in whether a product is at least 0, or at least 1.
    least = int(terms_of(gap).get(()) == -1)
    if common := _common_atoms(gap + least):
        return at_most(least, _without(common, gap + least))
    return applied(">= 0", (gap,), 0, 1)


def less(first: Dim, second: Dim) -> Dim:
    return at_most(first, second - 1) if isinstance(first, Size) else at_most(first + 1, second)


def equal(first: Dim, second: Dim) -> Dim:
    if highest(first) < lowest(second) or highest(second) < lowest(first):
        return 0
    gap = first - second
    if not isinstance(gap, Size) or gap.low > 0 or gap.high < 0:
        return int(gap == 0)
    if common := _common_atoms(gap):
        return equal(_without(common, gap), 0)
    return applied("== 0", (gap if gap.terms[max(gap.terms, key=_rank)] > 0 else -gap,), 0, 1)


def all_of(truths: Iterable[Dim]) -> Dim:
    return reduce(minimum, [1, *truths])


def any_of(truths: Iterable[Dim]) -> Dim:
    return reduce(maximum, [0, *truths])


def implies(condition: Dim, consequence: Dim) -> Dim:
    return 1 if condition == consequence else maximum(1 - condition, consequence)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    if not isinstance(condition, Size) or if_true == if_false:
        return if_true if condition else if_false
    if common := _common_atoms(if_true, if_false):
        return Size({common: 1}) * select(condition, _without(common, if_true), _without(common, if_false))
    ends = min(lowest(if_true), lowest(if_false)), max(highest(if_true), highest(if_false))
    return applied("?", (condition, if_true, if_false), *ends)
