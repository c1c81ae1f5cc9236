"""Dividing a model's nodes into those that all calls share and those that run for each call by itself."""

from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from ...graph.model import Model
from ...graph.node import Node, Parameter, Value, is_computing
from ...graph.sizes.expressions import Dim, Size
from ...graph.sizes.facts import Fact
from ..batching.facts import Refusal
from ..batching.search import in_known_operators
from ..weights import weights_read
from .positions import Positions
from .sizes import Hint, follow_sizes, form_of, holds_sizes
from .unfusing import unfused


@frozen(eq=False)
class Division:
    model: Model
    facts: Mapping[Value, Fact]
    varying: frozenset[Value]
    """The values that may differ from call to call."""
    rounds: Mapping[Node, int]
    """When each node that varies runs, in order. Shared nodes have the odd numbers, and the others the even ones.

    A node that only works out sizes has none, since those are known before the run.
    """
    conditions: Sequence[Dim]
    """What each call's sizes must meet."""
    shared_weights: int
    shares_products: bool
    """A shared node multiplies by a matrix of weights."""
    own_weights: Mapping[Node, int]
    """For each node that runs call by call, the bytes of weights that it reads again each time."""

    @property
    def shares_work(self) -> bool:
        return any(number % 2 for number in self.rounds.values())


def divide(source: Model, hints: Sequence[Hint] = ()) -> Division:
    """Raises Refusal if a value would have to pass between rounds, and its size is not known before the run."""
    model, earlier = unfused(in_known_operators(source), hints)
    facts, conditions = follow_sizes(model, hints)
    conditions += earlier
    order, varying = model.get_ordered_ops(), varying_values(model, facts)
    nodes = needed_nodes(model, facts, varying)
    weights, positions = weights_read(order, set(nodes)), Positions(facts, varying)
    position_wise = {node: found for node in nodes if (found := positions.conditions(node)) is not None}
    products = [node for node in position_wise if weights[node] and _reads_matrix(node)]
    shared = _worth_sharing(position_wise.keys(), products)
    rounds = _rounds(nodes, shared, facts)
    _check_passing(model, rounds, facts, varying)
    conditions += (condition for node in shared for condition in position_wise[node])
    own = {node: weights[node] for node in nodes if node not in shared}
    shared_weights = sum(map(weights.__getitem__, shared))
    return Division(model, facts, varying, rounds, conditions, shared_weights, bool(products), own)


def varying_values(model: Model, facts: Mapping[Value, Fact]) -> frozenset[Value]:
    varying: set[Value] = set()
    for node in model.get_ordered_ops():
        if isinstance(node, Parameter) or (is_computing(node) and not varying.isdisjoint(node.inputs)):
            varying.update(value for value in node.outputs if not _is_number(facts[value]))
    return frozenset(varying)


def _is_number(fact: Fact) -> bool:
    return holds_sizes(fact) and not any(isinstance(entry, Size) for entry in fact.entries.flat)  # type: ignore[union-attr]


def needed_nodes(model: Model, facts: Mapping[Value, Fact], varying: frozenset[Value]) -> list[Node]:
    """The nodes that vary, without those that serve only to work out sizes."""
    wanted, nodes = {result.source for result in model.results}, []
    for node in filter(is_computing, reversed(model.get_ordered_ops())):
        if any(value in wanted and value in varying and not holds_sizes(facts[value]) for value in node.outputs):
            wanted.update(filter(None, node.inputs))
            nodes.append(node)
    return nodes[::-1]


def _worth_sharing(position_wise: Iterable[Node], products: Sequence[Node]) -> dict[Node, None]:
    """Those that are joined to a product with weights, if there is one. Sharing the others would cost copies."""
    able = dict.fromkeys(position_wise)
    pending = list(products or able)
    reached = set(pending)
    while pending:
        node = pending.pop()
        for other in (*_sources(node), *_readers(node)):
            if other in able and other not in reached:
                reached.add(other)
                pending.append(other)
    # A runtime makes one integer kernel of a node with its quantisers, so each stays beside that node.
    beside = {"DequantizeLinear": _readers, "QuantizeLinear": _sources}
    return {
        node: None
        for node in able
        if node in reached and (node.op_type not in beside or not reached.isdisjoint(beside[node.op_type](node)))
    }


def _reads_matrix(node: Node) -> bool:
    shapes = (value.shape or () for value in node.inputs if value and value.type.is_static)
    return any(sum(size != 1 for size in shape) > 1 for shape in shapes)


def _sources(node: Node) -> list[Node]:
    return [value.node for value in node.inputs if value]


def _readers(node: Node) -> list[Node]:
    return [reader for value in node.outputs for reader in value.readers]


def _rounds(nodes: Sequence[Node], shared: Mapping[Node, None], facts: Mapping[Value, Fact]) -> dict[Node, int]:
    """A shared node runs as early as it can. Any other runs as late as it can, so that few values are kept."""
    earlier = {node: [v.node for v in node.inputs if v and not holds_sizes(facts[v])] for node in nodes}
    rounds: dict[Node, int] = {}
    for node in nodes:
        latest = max((rounds.get(source, 0) for source in earlier[node]), default=0)
        rounds[node] = latest + (latest % 2 != (node in shared))
    wanted_by: dict[Node, int] = {}
    for node in reversed(nodes):
        if node not in shared and node in wanted_by:
            rounds[node] = wanted_by[node] - wanted_by[node] % 2
        for source in earlier[node]:
            wanted_by[source] = min(rounds[node], wanted_by.get(source, rounds[node]))
    return rounds


def _check_passing(
    model: Model, rounds: Mapping[Node, int], facts: Mapping[Value, Fact], varying: frozenset[Value]
) -> None:
    passing = [result.source for result in model.results]
    passing += (v for node, own in rounds.items() for v in node.inputs if v and rounds.get(v.node) != own)
    for value in passing:
        if value in varying and form_of(facts[value]) is None:
            raise Refusal("gives a value whose size is not known before the run", value.node)
