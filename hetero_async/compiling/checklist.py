"""Conditions on a call's inputs as a short straight-line program. It is plain data, so that it can be stored."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias

from ..graph.sizes.expressions import FORMULA_NAMES, FORMULAS, Atom, Dim, Size, atoms_in, terms_of
from ..graph.sizes.inputs import READINGS
from ..lazy import cached_property

Kind: TypeAlias = Literal["assumption", "error", "doubt"]
"""What it means if a condition is false: the list was made for other calls, the call is bad, or the device cannot
be trusted with it."""

_KINDS = ("assumption", "error", "doubt")

Step: TypeAlias = tuple[Any, ...]
"""("number", a number), (a reading, an input, an index), or (a formula, earlier steps)."""


class Check(NamedTuple):
    kind: Kind
    step: int
    is_left_to_device: bool = False
    """The device raises an error by itself, so contents are read only to explain one."""
    node: str = ""
    complaint: str = ""
    shown: tuple[int, ...] = ()


class Broken(NamedTuple):
    kind: Kind
    message: str
    positions: list[int]
    """Of the inputs that the condition is about."""


Test: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...] | None]
"""Gives the number of the first check that fails, and what that shows."""


class ChecklistWriter:
    def __init__(self) -> None:
        self._steps: dict[Step, int] = {}
        self._atoms: dict[Atom, int] = {}
        self._checks: dict[tuple[Kind, int], Check] = {}

    def add(self, kind: Kind, holds: Dim, *details: Any, shown: Iterable[Dim] = ()) -> None:
        """`details` are the later fields of a Check. Of equal conditions, the first is kept."""
        key = kind, self._step_of(holds)
        if key not in self._checks:
            self._checks[key] = Check(*key, *details, shown=tuple(map(self._step_of, shown)))  # type: ignore[misc]
        elif details and not details[0]:
            self._checks[key] = self._checks[key]._replace(is_left_to_device=False)

    def checklist(self) -> Checklist:
        return Checklist(list(self._steps), sorted(self._checks.values(), key=lambda c: _KINDS.index(c.kind)))

    def _step(self, *step: Any) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _step_of(self, dim: Dim) -> int:
        if isinstance(dim, Size) and not dim.is_known:
            return self._step("number", -1)  # shown beside a condition that is false whatever it is
        if any(atom not in self._atoms for monomial in terms_of(dim) for atom in monomial):
            for atom in atoms_in([dim]):
                if atom not in self._atoms:
                    self._atoms[atom] = self._atom(atom)
        return self._sum(dim)

    def _atom(self, atom: Atom) -> int:
        if not atom.function:
            return self._step(*atom.source)  # type: ignore[misc]
        operands = list(map(self._sum, atom.operands))
        if len(operands) == 1 or atom.function == "?":
            return self._step(atom.function, *operands)
        return self._folded(atom.function, operands)

    def _folded(self, function: str, operands: Iterable[int]) -> int:
        return reduce(lambda first, second: self._step(function, first, second), operands)

    def _sum(self, dim: Dim) -> int:
        if not isinstance(dim, Size):
            return self._step("number", dim)
        products = []
        for monomial, coefficient in dim.terms.items():
            factor = [] if coefficient == 1 and monomial else [self._step("number", coefficient)]
            products.append(self._folded("*", [*factor, *map(self._atoms.__getitem__, monomial)]))
        return self._folded("+", products)


def calculator(sizes: Sequence[Dim]) -> Callable[[Sequence[Any]], tuple[int, ...]]:
    """Works these sizes out from a call's inputs."""
    writer = ChecklistWriter()
    writer.add("error", 0, shown=sizes)  # a check that always fails, and shows them
    test = writer.checklist().on_everything
    return lambda inputs: (test(inputs) or ())[1:]


class Checklist:
    def __init__(self, steps: Sequence[Step], checks: Sequence[Check]) -> None:
        self._steps, self._checks = steps, checks
        self._reads: list[frozenset[Step]] = []
        for step in steps:
            earlier = [self._reads[index] for index in step[1:]] if step[0] in FORMULAS else []
            self._reads.append(frozenset([step] if step[0] in READINGS else []).union(*earlier))

    def to_json(self) -> Any:
        return [self._steps, self._checks]

    @classmethod
    def from_json(cls, data: Any) -> Checklist:
        """Steps become source code, so nothing but numbers and known words may be in them."""
        steps, checks = [tuple(step) for step in data[0]], [Check(*check) for check in data[1]]
        for name, *operands in steps:
            if name != "number" and name not in READINGS and name not in FORMULAS:
                raise ValueError(f"{name!r} is no step of a checklist")
            if not all(type(each) is int or (name == "number" and type(each) is float) for each in operands):
                raise ValueError("a step of a checklist holds something other than numbers")
        if not all(type(step) is int for check in checks for step in (check.step, *check.shown)):
            raise ValueError("a check names something other than steps")
        return cls(steps, checks)

    @cached_property
    def signature(self) -> int:
        """Tells apart the lists of one model, which differ in the way that they take through it."""
        assumed = [check.step for check in self._checks if check.kind == "assumption"]
        return zlib.crc32(json.dumps(self._steps[: max(assumed, default=-1) + 1]).encode())

    @cached_property
    def on_shapes(self) -> Test:
        """Takes the inputs' shapes."""
        return self._compiled(lambda check: not self._reads_contents(check), "inputs[{}][{}]")

    @cached_property
    def on_contents(self) -> Test | None:
        """What is left to check in each call, once its shapes have passed."""

        def is_due(check: Check) -> bool:
            return self._reads_contents(check) and not check.is_left_to_device

        return self._compiled(is_due) if any(map(is_due, self._checks)) else None

    @cached_property
    def on_everything(self) -> Test:
        return self._compiled(lambda check: True)

    def broken(self, inputs: Sequence[Any]) -> Broken | None:
        """The first condition that fails: assumptions before errors, and errors before doubts."""
        if (failure := self.on_everything(inputs)) is None:
            return None
        if failure[0] < 0:
            return Broken("error", "a size that is worked out from the inputs is not a finite number", [])
        check, complaint = self._checks[failure[0]], self._checks[failure[0]].complaint
        for number in failure[1:]:
            complaint = complaint.replace("{}", str(number), 1)
        positions = {step[1] for index in (check.step, *check.shown) for step in self._reads[index]}
        return Broken(check.kind, f"node {check.node} {complaint}", sorted(positions))

    def _reads_contents(self, check: Check) -> bool:
        return any(step[0] != "size" for step in self._reads[check.step])

    def _compiled(self, is_chosen: Callable[[Check], bool], size: str = "inputs[{}].shape[{}]") -> Test:
        lines, written = list[str](), set[int]()

        def write(wanted: Iterable[int], indent: str) -> set[int]:
            due, pending = set[int](), list(wanted)
            while pending:
                if (index := pending.pop()) not in due and index not in written:
                    due.add(index)
                    pending += self._steps[index][1:] if self._steps[index][0] in FORMULAS else ()
            lines.extend(f"{indent}t{index} = {self._source(self._steps[index], size)}" for index in sorted(due))
            return due

        for number, check in enumerate(self._checks):
            if is_chosen(check):
                written |= write([check.step], "  ")
                # What is shown may be read from contents, and a test of shapes has none.
                shown = check.shown if size.endswith("shape[{}]") else ()
                lines.append(f"  if not t{check.step}:")
                write(shown, "   ")
                lines.append(f"   return {number}, {', '.join(f't{index}' for index in shown)}")
        # A scale or a bound that is not finite cannot be rounded to a size.
        source = [
            "def test(inputs):",
            " try:",
            *lines,
            "  pass",
            " except (OverflowError, ValueError):",
            "  return (-1,)",
        ]
        names: dict[str, Any] = {**FORMULA_NAMES, **READINGS}
        exec("\n".join(source), names)
        return names.pop("test")  # type: ignore[no-any-return]

    @staticmethod
    def _source(step: Step, size: str) -> str:
        name, *operands = step
        if name == "number":
            return repr(operands[0])
        if name in READINGS:
            return (size if name == "size" else f"{name}(inputs[{{}}], {{}})").format(*operands)
        return FORMULAS[name].format(*(f"t{index}" for index in operands))
