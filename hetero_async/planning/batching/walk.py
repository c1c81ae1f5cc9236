"""Following the rows through a model, node by node."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from attrs import evolve

from ...graph.model import Model
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.protos import schema_of
from ...graph.traits import is_random
from . import rules as _rules  # noqa: F401
from .arithmetic import COUNTS, computed
from .edits import Edit
from .facts import Fact, Fork, Refusal, shared
from .indices import INDEX_TYPES, MAKING, NUMBERS, made_index, takes_row_numbers
from .site import RULES, Site

_DATA_DEPENDENT = "has an output whose size depends on the data"
_WHY_NOT = {
    **dict.fromkeys(("Compress", "NonMaxSuppression", "NonZero", "StringSplit", "Unique"), _DATA_DEPENDENT),
    "DynamicQuantizeLinear": "takes its scale from the whole batch",
}
_MOST_BODY_RUNS = 64
"""Each level of nested loops multiplies the work, so the proof gives up on a body that it meets this often."""

Recover = Callable[[Node, Refusal], Sequence[Fact]]


class Walk:
    """One pass, under one set of guesses."""

    def __init__(self, lifting: bool, choices: Mapping[Hashable, int], branches: Mapping[Node, int]) -> None:
        self.lifting = lifting
        self.steps = 0
        self.edits: dict[Node, tuple[Edit, ...]] = {}
        self.options: dict[Hashable, int] = {}
        """How many ways there were to make each guess."""
        self._choices, self._branches = choices, branches
        self._body_runs: dict[Model, int] = {}
        self._loops = 0

    def again(self) -> "Walk":
        return Walk(self.lifting, self._choices, self._branches)

    def run(self, model: Model, inputs: Sequence[Fact], recover: Recover | None = None) -> dict[Value, Fact]:
        """The fact about every value. `recover` supplies those about the outputs of a node that is refused."""
        facts: dict[Value, Fact] = dict(zip(model.inputs, inputs, strict=True))
        for node in model.get_ordered_ops():
            if isinstance(node, Constant):
                facts[node.outputs[0]] = shared(node.outputs[0])
            elif not isinstance(node, (Parameter, Result)):
                self.steps += 1
                try:
                    found = self._visit(Site(self, node, [facts[v] if v else None for v in node.inputs]))
                except Refusal as refusal:
                    refusal.node, refusal.owner = refusal.node or node, node
                    if recover is None:
                        raise
                    found = recover(node, refusal)
                if isinstance(found, Fact):
                    facts[node.outputs[0]] = found
                else:
                    facts.update(zip(node.outputs, found, strict=False))
        return facts

    def _visit(self, site: Site) -> Fact | Sequence[Fact]:
        node, found = site.node, self._step(site)
        if self.lifting and self.edits.setdefault(node, site.edits) != site.edits:
            raise Refusal("is written for one row, in a way that differs from run to run")
        if node.op_type in MAKING and not node.domain and node.outputs and node.outputs[0].dtype in INDEX_TYPES:
            found = found if isinstance(found, Fact) else found[0]
            if (index := made_index(site)) is not None:
                found = evolve(found, index=index)
                if index.stride:
                    return found
        for position, fact in enumerate(site.inputs):
            if fact is not None and fact.index and fact.index.stride and not takes_row_numbers(node, position):
                raise Refusal(NUMBERS)
        return found

    def _step(self, site: Site) -> Fact | Sequence[Fact]:
        node = site.node
        rule = RULES.get(node.qualified_type) if node.is_onnx else None
        if rule is None or node.op_type == "Dropout":
            _check_repeatable(site, has_rule=rule is not None)
        has_rows = counts_rows = is_unranked = False
        for fact in site.inputs:
            if fact is not None:
                has_rows |= fact.axis is not None
                counts_rows |= fact.counts_rows
                is_unranked |= not fact.ranked
        if not (has_rows or node.bodies):
            if not node.outputs:
                return ()
            if (entries := computed(site)) is not None and (counts_rows or not _is_constant(node.outputs[0])):
                return entries
            if not counts_rows:
                return _of_shared(site, is_unranked)
        if rule is None:
            raise Refusal(_WHY_NOT.get(node.op_type, "is not known to keep rows apart") if has_rows else COUNTS)
        if is_unranked and not node.bodies:
            raise Refusal("reads a value whose rank is not known")
        for position, fact in enumerate(site.inputs):
            if fact is not None and fact.axis is not None and position not in rule.rows_at:
                raise Refusal(f"needs one value for the whole batch as input {position}")
            if counts_rows and fact is not None and fact.counts_rows and position not in rule.counts_at:
                raise Refusal(COUNTS)
        found = rule.follow(site)
        if len(node.outputs) > (1 if isinstance(found, Fact) else len(found)):
            raise Refusal("has more outputs than are known")
        return found if node.outputs else ()

    def through(self, body: Model, inputs: Sequence[Fact], *, repeated: bool = False) -> list[Fact]:
        runs = self._body_runs[body] = self._body_runs.get(body, 0) + 1
        if runs > _MOST_BODY_RUNS:
            raise Refusal("is nested too deeply to be followed")
        self._loops += repeated
        try:
            facts = self.run(body, list(map(_without_index, inputs)))
        finally:
            self._loops -= repeated
        return [_without_index(facts[result.source]) for result in body.results]

    def branch_taken(self, node: Node) -> int | None:
        return self._branches.get(node)

    def fork(self, node: Node) -> Exception:
        # In a loop, each iteration may take another branch.
        return Refusal("has branches that treat the rows differently") if self._loops else Fork(node)

    def choose(self, key: Hashable, options: int) -> int:
        self.options[key] = options
        return self._choices.get(key, 0) % options


def _without_index(fact: Fact) -> Fact:
    if fact.numbers_rows:
        raise Refusal(NUMBERS)
    return fact if fact.index is None else evolve(fact, index=None)


def _is_constant(value: Value) -> bool:
    return value.known is not None and value.known.dtype.kind != "O"


def _check_repeatable(site: Site, has_rule: bool) -> None:
    """Even on shared inputs, a node may run once for many calls only if it gives the same each time."""
    node = site.node
    if is_random(node):
        raise Refusal("draws random numbers")
    if not has_rule and (node.bodies or not node.is_onnx or schema_of(node) is None):
        raise Refusal("is not known to keep rows apart")


def _of_shared(site: Site, is_unranked: bool) -> Fact | Sequence[Fact]:
    """Shared inputs give shared outputs. The rule can only tell more of their sizes than type inference has."""
    node, rule = site.node, RULES.get(site.node.qualified_type)
    is_settled = all(map(_is_constant, node.outputs)) or (
        node.op_type not in ("Shape", "Size") and all(value.type.is_static for value in node.outputs)
    )
    if rule is not None and not is_unranked and not is_settled:
        try:
            found = rule.follow(site)
        except Refusal:
            pass
        else:
            if len(node.outputs) <= (1 if isinstance(found, Fact) else len(found)):
                return found
    return [shared(value) for value in node.outputs]
