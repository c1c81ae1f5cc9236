"""Following the rows through a model, node by node."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from attrs import evolve

from ...graph.model import Model
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.protos import schema_of
from ...graph.sizes.analysis import Analysis
from ...graph.sizes.expressions import is_known
from ...graph.sizes.facts import Misfit, Unknown
from ...graph.traits import is_random, traits_of
from . import rules as _rules  # noqa: F401
from .edits import Edit
from .facts import COUNTS, NUMBERS, UNKNOWN, Fact, Fork, Refusal, placed
from .indices import follow_row_numbers
from .memo import Memo
from .reading import check_needs, check_possible, counted, results
from .site import RULES, Rule, Site

_MOST_BODY_RUNS = 64
"""Each level of nested loops multiplies the work, so the proof gives up on a body that it meets this often."""
_NO_EDITS: tuple[Edit, ...] = ()
_DYNAMIC_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")
_ONE_SCALE = "takes its scale from the whole batch (hetero_devices.ort.quantize makes a model that batches)"

Recover = Callable[[Node, Refusal], Sequence[Fact]]


class Walk:
    """One pass, under one set of guesses."""

    def __init__(self, lifting: bool, choices: Mapping[Hashable, int], branches: Mapping[Node, int]) -> None:
        self.analysis, self.lifting = Analysis(), lifting
        self.steps = 0
        self.edits: dict[Node, tuple[Edit, ...]] = {}
        self.options: dict[Hashable, int] = {}
        """How many ways there were to make each guess."""
        self._choices, self._branches = choices, branches
        self._body_runs: dict[Model, int] = {}
        self._loops = 0
        self._memo = Memo()

    def again(self) -> "Walk":
        return Walk(self.lifting, self._choices, self._branches)

    def run(self, model: Model, inputs: Sequence[Fact], recover: Recover | None = None) -> dict[Value, Fact]:
        """The fact about every value. `recover` supplies those about the outputs of a node that is refused."""
        facts: dict[Value, Fact] = dict(zip(model.inputs, inputs, strict=True))
        for node in model.get_ordered_ops():
            if isinstance(node, Constant):
                facts[node.outputs[0]] = self._memo.holding(node.array)
            elif not isinstance(node, (Parameter, Result)):
                self.steps += 1
                try:
                    found = self.visit(node, [facts[value] if value else None for value in node.inputs])
                except Refusal as refusal:
                    refusal.node, refusal.owner = refusal.node or node, node
                    if recover is None:
                        raise
                    found = recover(node, refusal)
                facts.update(zip(node.outputs, found, strict=False))
        return facts

    def visit(self, node: Node, inputs: list[Fact | None]) -> Sequence[Fact]:
        key, edits = self._memo.key(node, inputs), _NO_EDITS
        if (found := self._memo.found.get(key)) is None:
            site = Site(self, node, inputs)
            try:
                found = _step(site)
                follow_row_numbers(site, found)
            except (Unknown, Misfit) as error:
                raise Refusal(str(error) or UNKNOWN) from None
            edits = site.edits
            if key and not (site.is_lost or edits or node in self.options):
                self._memo.keep(key, found)
        if self.lifting and self.edits.setdefault(node, edits) != edits:
            raise Refusal("is written for one row, in a way that differs from run to run")
        return found

    def through(self, body: Model, inputs: Sequence[Fact], *, repeated: bool = False) -> list[Fact]:
        runs = self._body_runs[body] = self._body_runs.get(body, 0) + 1
        if runs > _MOST_BODY_RUNS:
            raise Refusal("is nested too deeply to be followed")
        self._loops += repeated
        try:
            facts = self.run(body, list(map(_unnumbered, inputs)))
        finally:
            self._loops -= repeated
        return [_unnumbered(facts[result.source]) for result in body.results]

    def branch_taken(self, node: Node) -> int | None:
        return self._branches.get(node)

    def fork(self, node: Node) -> Exception:
        # In a loop, each iteration may take another branch.
        return Refusal("has branches that treat the rows differently") if self._loops else Fork(node)

    def choose(self, key: Hashable, options: int) -> int:
        self.options[key] = options
        return self._choices.get(key, 0) % options


def _unnumbered(fact: Fact) -> Fact:
    """A copy, so that what a body makes up about its elements stays in the body."""
    if fact.numbers_rows:
        raise Refusal(NUMBERS)
    return evolve(fact, numbering=None)


def _step(site: Site) -> Sequence[Fact]:
    node = site.node
    rule = RULES.get(node.qualified_type) if node.is_onnx else None
    if rule is None or node.op_type == "Dropout":
        _check_repeatable(node, has_rule=rule is not None)
    if rule and rule.check and node.bodies:
        return rule.check(site) or ()
    site.follow_sizes()
    check_possible(site)
    if all(fact is None or fact.is_shared for fact in site.inputs):
        return list(map(placed, site.outputs))
    if all(output.entries is not None for output in site.outputs) and not site.is_lost:
        check_needs(site)
        return [counted(site, output) for output in site.outputs]
    if rule is None:
        raise Refusal(_why_not(site))
    _check_inputs(site, rule)
    found = rule.check(site) if rule.check else None
    if site.is_lost:  # the types may be those of a call of one row
        raise Refusal(UNKNOWN)
    found = found or results(site)
    check_needs(site)
    return found


def _check_repeatable(node: Node, has_rule: bool) -> None:
    """Even on shared inputs, a node may run once for many calls only if it gives the same each time."""
    if is_random(node):
        raise Refusal("draws random numbers")
    if not has_rule and (node.bodies or not node.is_onnx or schema_of(node) is None):
        raise Refusal(_ONE_SCALE if node.op_type in _DYNAMIC_QUANTISERS else "is not known to keep rows apart")


def _why_not(site: Site) -> str:
    if all(fact is None or fact.axis is None for fact in site.inputs):
        return COUNTS
    if site.node.op_type in _DYNAMIC_QUANTISERS:
        return _ONE_SCALE
    if traits_of(site.node).steering and not all(is_known(output.count) for output in site.outputs):
        return "has an output whose size depends on the data"
    return "is not known to keep rows apart"


def _check_inputs(site: Site, rule: Rule) -> None:
    for position, fact in enumerate(site.inputs):
        if fact is None:
            continue
        if fact.dims is None:
            raise Refusal("reads a value whose rank is not known")
        if fact.axis is not None and position not in rule.rows_at:
            raise Refusal(f"needs one value for the whole batch as input {position}")
        if fact.counts_rows and position not in rule.counts_at:
            raise Refusal(COUNTS)
