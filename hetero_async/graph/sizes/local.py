"""Questions that devices ask of the analysis about one node or one value."""

from ..node import Constant, Node, Parameter, Value
from ..traits import traits_of
from ..transform.lowering import meaning_of
from .analysis import Analysis
from .expressions import LARGEST_SIZE, atoms_in, terms_of
from .facts import Fact, declared
from .site import Site

_MOST_STEPS = 256


def parts_of(site: Site) -> list[Site]:
    """The ONNX nodes that a layer stands for, on its operands. For an ONNX node, that is itself."""
    if site.node.is_onnx:
        return [site]
    if site.node.bodies or (meaning := meaning_of(site.node)) is None:
        return []
    facts = {value: site[position] for value, position in zip(meaning[0].inputs, meaning[1], strict=True)}
    return list(site.analysis.walk(meaning[0].get_ordered_ops(), facts, visiting=False))


def data_positions(node: Node) -> list[int]:
    """The inputs that results are computed from. The others only say where, or how many."""
    given = [position for position, value in enumerate(node.inputs) if value]
    if node.is_onnx or node.bodies or (meaning := meaning_of(node)) is None:
        return [position for position in given if position in traits_of(node).data]
    model, positions = meaning
    data: set[Value | None] = {result.source for result in model.results}
    for inner in reversed(model.get_ordered_ops()):
        if not data.isdisjoint(inner.outputs):
            data.update(inner.inputs[position] for position in data_positions(inner))
    return [position for value, position in zip(model.inputs, positions, strict=True) if value in data]


def is_made_of_sizes(fact: Fact, largest_number: int) -> bool:
    """Whether an integer tensor is arithmetic on nothing but sizes, truth values and numbers up to this."""
    ends = fact.span[:2]
    atoms = list(atoms_in(ends))
    expressions = [*ends, *(operand for atom in atoms for operand in atom.operands)]
    numbers = (number for each in expressions for number in terms_of(each).values())
    return all(abs(number) <= largest_number for number in numbers) and all(
        atom.function or 0 <= atom.low <= atom.high <= LARGEST_SIZE for atom in atoms
    )


def fact_of(value: Value) -> Fact:
    """From the integer arithmetic that leads up to the value, and the types of what that reads."""
    facts: dict[Value, Fact] = {}
    analysis, pending = Analysis(), [value]
    while pending:
        if (each := pending.pop()) in facts:
            continue
        node = each.node
        if isinstance(node, Parameter) and node.stands_for:
            facts[each] = fact_of(node.stands_for)
        elif len(facts) + len(pending) > _MOST_STEPS or not _is_arithmetic(each):
            facts[each] = declared(each)
        elif missing := [operand for operand in node.inputs if operand and operand not in facts]:
            pending += [each, *missing]
        else:
            site = analysis.follow(node, [facts[operand] if operand else None for operand in node.inputs])
            facts.update(zip(node.outputs, site.outputs, strict=True))
    return facts[value]


def _is_arithmetic(value: Value) -> bool:
    is_computed = not (isinstance(value.node, Parameter | Constant) or value.node.bodies)
    return is_computed and value.dtype is not None and value.dtype.kind in "iu"
