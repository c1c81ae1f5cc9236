"""What a model needs of its inputs on one device: its operators' needs, and the limits of trust in the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..device import Device
from ..graph.model import Model
from ..graph.node import Node, Value, constant_of, is_computing
from ..graph.sizes.analysis import Analysis
from ..graph.sizes.data_dependence import deciding_values, masks_among
from ..graph.sizes.expressions import Dim, all_of, is_known, less, lowest, symbol, unknown
from ..graph.sizes.facts import Fact, Need
from ..graph.sizes.inputs import Outline, entering
from ..graph.sizes.non_finite import may_leave_domain
from ..graph.sizes.rules.control_flow import truth
from ..graph.sizes.site import RULES, Site
from ..graph.traits import traits_of
from ..graph.types import TensorType
from .checklist import Checklist, ChecklistWriter

_MOST_CUTS_FOR_NAN = 8
"""A model that needs more goes without, since each cut costs time in every call."""


class Survey(NamedTuple):
    checklist: Checklist
    undecided: Node | None
    """The first node with a need that only a run of the nodes before it can decide. The list stops there."""
    wants_example: bool
    """The list is incomplete, because ranks depend on the inputs' sizes."""


def survey(
    device: Device,
    model: Model,
    outlines: Sequence[Outline | None],
    example: Callable[[Any], Any] | None = None,
    *,
    is_last_resort: bool = False,
) -> Survey:
    """On a device of last resort, what cannot be decided beforehand is left to the run."""
    analysis = Analysis(example, lambda site: site.needs.extend(_doubts(device, site)))
    deciding = deciding_values(model)
    facts = {
        value: entering(value, position, outline, decides=value in deciding)
        for position, (value, outline) in enumerate(zip(model.inputs, outlines, strict=True))
    }
    needs: list[Need] = []
    undecided, exposed = None, None if is_last_resort else _first_exposed(device, model)
    for site in analysis.walk(model.get_ordered_ops(), facts):
        if site.node is exposed or (not is_last_resort and _needs_cut(device, site)):
            undecided = site.node
            break
        needs += site.needs
        if any(need.holds == 0 and need.complaint for need in site.needs):
            break  # every call ends here, and later sizes mean nothing

    writer = ChecklistWriter()
    for holds in analysis.assumed:
        writer.add("assumption", holds)
    for need in needs:
        is_left = device.checks_operands and not need.is_limit
        if not is_known(need.holds):
            continue
        if need.complaint:
            writer.add("error", need.holds, is_left, str(need.node), need.complaint, shown=need.shown)
        elif not is_left:
            writer.add("doubt", need.holds)
    for holds in _finite_inputs(device, model):
        writer.add("doubt", holds)
    return Survey(writer.checklist(), undecided, analysis.wants_example)


def _needs_cut(device: Device, site: Site) -> bool:
    """A branch is compared with the reference on its first use, so the gate must see which one a call takes."""
    is_branching = site.node.op_type == "If" and is_computing(site.node.input_value(0).node)
    if is_branching and device.needs_verifying and not is_known(truth(site[0])):
        return True
    return any(_is_undecided(device, need, site) for need in site.needs)


def _is_undecided(device: Device, need: Need, site: Site) -> bool:
    if device.checks_operands and not need.is_limit:
        return False
    # An estimate would send valid calls to the reference. A cut avoids that, but no cut reaches into a body.
    return not is_known(need.holds) or (need.is_estimate and not site.node.bodies)


def _doubts(device: Device, site: Site) -> Iterator[Need]:
    node, conditions = site.node, list(device.limits(site))
    if not device.takes_empty(node):
        operands = [fact for value, fact in zip(node.inputs, site.inputs, strict=True) if _varies(value, fact)]
        is_understood = not node.is_onnx or node.qualified_type in RULES
        results = [f for v, f in zip(node.outputs, site.outputs, strict=True) if is_understood and _varies(v, f)]
        # A result whose rank or size only this node can tell cannot be checked before it.
        conditions.append(all_of([*map(_is_filled, operands), *filter(is_known, map(_is_filled, results))]))
    return (Need(holds, node, is_limit=True) for holds in conditions if holds != 1)


def _varies(value: Value | None, fact: Fact | None) -> bool:
    """An empty constant is how exporters leave an input out. The device has had its say on those."""
    return value is not None and fact is not None and isinstance(value.type, TensorType) and fact.constant is None


def _is_filled(fact: Fact | None) -> Dim:
    if fact is None or fact.dims is None:
        return unknown(0, 1)
    return all_of(less(0, dim) for dim in fact.dims if lowest(dim) < 1)


def _first_exposed(device: Device, model: Model) -> Node | None:
    """The first node that mishandles NaN or infinity, and may be given some that the model itself has made."""
    nodes = list(filter(is_computing, model.get_ordered_ops()))
    if all(_takes_non_finite(device, node) for node in nodes):
        return None
    if not (sources := set(filter(may_leave_domain, nodes))):
        return None
    varying, suspects, exposed = set[Value | None](model.inputs), set[Value | None](), []
    for node in nodes:
        if varying.isdisjoint(node.inputs):
            continue
        results = [value for value in node.outputs if constant_of(value) is None]
        varying.update(results)
        is_reached = not suspects.isdisjoint(node.inputs) and not traits_of(node).reads_shape
        if is_reached and results and not _takes_non_finite(device, node):
            exposed.append(node)
            suspects.clear()  # the gate at the cut sees them all
            is_reached = False
        if is_reached or node in sources:
            suspects.update(value for value in results if value.dtype is None or value.dtype.kind not in "biu")
    return exposed[0] if 0 < len(exposed) <= _MOST_CUTS_FOR_NAN else None


def _takes_non_finite(device: Device, node: Node) -> bool:
    return device.takes_non_finite(node) and all(
        device.takes_non_finite(inner) for body in node.bodies for inner in filter(is_computing, body.all_nodes())
    )


def _finite_inputs(device: Device, model: Model) -> Iterator[Dim]:
    floats = {v: i for i, v in enumerate(model.inputs) if v.dtype is not None and "float" in v.dtype.name}
    if floats and not all(map(device.takes_non_finite, filter(is_computing, model.all_nodes()))):
        masks = masks_among(model)
        for value, position in floats.items():
            yield symbol(("is_below_infinity" if value in masks else "is_finite", position, 0), 0, 1)
