"""Following sizes through a model, node by node, and collecting what the nodes need."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from attrs import evolve

from ..model import Model
from ..node import Constant, Node, Parameter, Result, Value
from ..transform.lowering import meaning_of
from . import rules as _rules  # noqa: F401
from .arithmetic import REPEATING, entries_of, is_arithmetic, repeated
from .expressions import Dim, Size, equal, evaluate, is_known, unknown
from .facts import Fact, Misfit, Need, Unknown, declared, holding
from .site import RULES, Site
from .spans import columns_of, span_of, wrapped


class Analysis:
    """It may rest on an example call, where ranks depend on sizes. It then holds for calls that meet `assumed`."""

    def __init__(
        self, example: Callable[[Any], Any] | None = None, visit: Callable[[Site], object] | None = None
    ) -> None:
        """`example` gives a symbol's value from its source. `visit` sees each node, and may add to its needs."""
        self._example, self._visit = example, visit
        self.assumed: dict[Dim, None] = {}
        self.wants_example = False
        """Without one, something was left unknown that a call would have shown."""

    def settle(self, dim: Dim) -> int:
        if not isinstance(dim, Size):
            return dim
        if self._example is None or not dim.is_known:
            self.wants_example |= dim.is_known
            raise Unknown
        number = evaluate(dim, self._example)
        self.assumed[equal(dim, number)] = None
        return number

    def follow(self, node: Node, inputs: Sequence[Fact | None], *, visiting: bool = True) -> Site:
        site, visit = Site(self, node, inputs), self._visit
        if not visiting:
            self._visit = None
        try:
            if node.is_onnx:
                self._by_rule(site)
            else:
                self._by_meaning(site)
        finally:
            self._visit = visit
        if visit and visiting:
            visit(site)
        return site

    def walk(self, nodes: Iterable[Node], facts: dict[Value, Fact], *, visiting: bool = True) -> Iterable[Site]:
        """`facts` has those about the inputs, and gains the others."""
        for node in nodes:
            if isinstance(node, Constant):
                facts[node.outputs[0]] = holding(node.array)
            elif not isinstance(node, Parameter | Result):
                inputs = [facts[value] if value else None for value in node.inputs]
                site = self.follow(node, inputs, visiting=visiting)
                facts.update(zip(node.outputs, site.outputs, strict=True))
                yield site

    def through(
        self, body: Model, inputs: Sequence[Fact], *, visiting: bool = True
    ) -> tuple[list[Fact], list[Need]]:
        """The facts about a model's results, and all that its nodes need."""
        facts = dict(zip(body.inputs, inputs, strict=True))
        needs = [
            need for site in self.walk(body.get_ordered_ops(), facts, visiting=visiting) for need in site.needs
        ]
        return [facts[result.source] for result in body.results], needs

    def _by_rule(self, site: Site) -> None:
        node, found = site.node, None
        try:
            found = follow(site) if (follow := RULES.get(node.qualified_type)) else None
        except Misfit as misfit:
            site.need(0, str(misfit))
        except (Unknown, ArithmeticError, LookupError, TypeError, ValueError):  # the latter if attributes are amiss
            site.doubt(unknown(0, 1))
        outcomes = found if isinstance(found, list) else [found]
        outcomes += [None] * (len(node.outputs) - len(outcomes))
        for value, outcome in zip(node.outputs, outcomes, strict=False):
            fact = Fact(outcome, value.dtype) if isinstance(outcome, tuple) else outcome
            site.outputs.append(fact or declared(value))
            site.is_lost |= fact is None
        if follow and not node.bodies:
            for index, fact in enumerate(site.outputs):
                self._follow_contents(site, index, fact)

    def _follow_contents(self, site: Site, index: int, fact: Fact) -> None:
        if fact.entries is None and is_arithmetic(site.node.op_type):
            fact.entries = entries_of(site, index, fact)
        if fact.is_integer and fact.known_span is None and not _has_known_entries(fact):
            with suppress(Unknown, Misfit, OverflowError):
                if (span := span_of(site, index)) is None and fact.entries is not None:
                    span = fact.span  # sizes that only a run shows still have bounds
                fact.known_span = wrapped(span, fact)
                if fact.known_span is span and fact.dtype != bool:  # else the columns have changed too
                    fact.columns = columns_of(site)
        if fact.repeated is None and site.node.qualified_type in REPEATING:
            fact.repeated = repeated(site, fact)

    def _by_meaning(self, site: Site) -> None:
        node = site.node
        if (meaning := meaning_of(node)) is None:
            site.outputs = list(map(declared, node.outputs))
            return
        model, positions = meaning
        # A device runs a layer whole, so the nodes that stand for it are not visited. Those of a body are.
        site.outputs, needs = self.through(model, [site[each] for each in positions], visiting=bool(node.bodies))
        site.needs += (need if node.bodies else evolve(need, node=node) for need in needs)


def _has_known_entries(fact: Fact) -> bool:
    return fact.entries is not None and all(map(is_known, fact.entries.flat))
