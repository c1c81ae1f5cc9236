"""Finding the few nodes that keep a heavy model from being batched, so that they get a stage of their own."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...graph.model import Model
from ...graph.node import Node, Parameter, Value, is_computing
from ...graph.python_op import calls_function
from ..weights import weights_read
from . import guesses
from .facts import Fact, Fork, Refusal
from .guesses import Label
from .search import Chain, Link, Search

_HEAVY_BYTES = 1 << 19
"""A batch gains by reading weights once. With fewer than these, that saves less than a stage of its own costs."""
_MOST_BATCHED_PARTS = 3
_LEAST_BATCHED_SHARE = 0.5


def set_apart(model: Model) -> Iterable[Node]:
    # A classifier's last node makes a list of maps, which cannot be parted. Its trees are work, but no weights.
    maps = [each.source.node for each in model.results if each.source.node.qualified_type == "ai.onnx.ml::ZipMap"]
    return maps or _around_heavy_parts(model)


def _around_heavy_parts(model: Model) -> Iterable[Node]:
    if model.get_graph_size() < _HEAVY_BYTES:
        return ()
    reads = tuple(f"input {index}" for index in range(len(model.inputs)))
    link = Link(model, reads, tuple(f"output {index}" for index in range(len(model.results))))
    attempt = Search(Chain([link], range(1), {}, {})).run()
    if attempt.refusal is None or attempt.refusal.node is None:
        return ()
    plain, faults = link.model, set[Node]()

    def recover(node: Node, refusal: Refusal) -> list[Fact]:
        faults.add(node)
        return [_guessed(value, attempt.label) for value in node.outputs]

    try:
        facts = attempt.walk.again().run(plain, [attempt.blobs[blob] for blob in reads], recover)
    except Fork:
        return ()
    if all(map(calls_function, faults)):  # those have stages of their own anyway
        return ()
    apart = _apart(plain.get_ordered_ops(), faults, facts)
    if plain is model:
        return apart
    names = {node.rt_info.get("origin", node.name) for node in apart}
    return [node for node in model.get_ordered_ops() if node.name in names]


def _guessed(value: Value, label: Label) -> Fact:
    return guesses.entering(value, guesses.axes_of(value, label, None)[0])


def _apart(order: Sequence[Node], faults: Collection[Node], facts: Mapping[Value, Fact]) -> list[Node]:
    """The nodes outside the heavy parts that can be batched, or none if those are many or not worth it."""
    parts = _parts(order, faults)
    weights = Counter[int]()
    for node, weight in weights_read(order, parts).items():
        weights[parts[node]] += weight
    batched = {part for part, weight in weights.items() if part % 2 == 0 and weight >= _HEAVY_BYTES}
    for node, part in parts.items():
        for value in node.inputs:
            if value and not facts[value].is_partable and parts.get(value.node, part) != part:
                batched -= {part, parts[value.node]}
    gained = sum(weights[part] for part in batched)
    if not 0 < len(batched) <= _MOST_BATCHED_PARTS or gained < _LEAST_BATCHED_SHARE * weights.total():
        return []
    return [node for node, part in parts.items() if part not in batched]


def _parts(order: Sequence[Node], faults: Collection[Node]) -> dict[Node, int]:
    """For each node that depends on an input, the earliest part that it fits: even if it batches, else odd."""
    parts: dict[Node, int] = {}
    for node in filter(is_computing, order):
        sources = [value.node for value in node.inputs if value]
        earlier = [parts.get(each, 0) for each in sources if each in parts or isinstance(each, Parameter)]
        if earlier or node in faults:
            latest = max(earlier, default=0)
            parts[node] = latest + (latest % 2 != (node in faults))
    return parts
