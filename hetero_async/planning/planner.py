"""From a model to a Plan: prepare it, place its nodes, split it, and wire the stages together."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise

from attrs import evolve

from ..config import Options
from ..errors import ConfigError, ModelError, suggest
from ..graph.model import Model
from ..graph.node import Node, Parameter, Value, is_computing
from ..graph.python_op import Function, PythonOp, calls_function
from ..graph.transform.defaults import defaults_of
from ..graph.transform.stateless import without_state
from ..graph.types import Array
from .batching import plan_legs, set_apart
from .caching import has_caches
from .constants import Constants, Evaluator, find_constants, settle
from .device_list import DeviceList
from .halves import widened
from .islands import absorb_islands
from .legs import form_legs
from .memory import spread
from .placement import Placement, place, unplaceable
from .plan import Plan
from .splitter import split
from .subgraph import Subgraph, carve
from .support import Support, verdict_of
from .wiring import Group, wire


class Planner:
    """Holds what every plan for one model has in common. The model is only read."""

    def __init__(
        self,
        model: Model,
        devices: DeviceList,
        options: Options,
        functions: Mapping[str, Function],
        fold: Evaluator,
    ) -> None:
        model.refresh_types()
        self._given = model
        supplied = _with_functions(model, functions)
        self.source = supplied.clone() if defaults_of(supplied) else None
        stateless, self._states = without_state(supplied)
        self._widened = widened(stateless, devices)
        self.model = self._widened.model
        self.devices = devices
        self.options = options
        self.support = Support(self.model, devices)
        self.notes: list[str] = []
        self._evaluate = fold
        self._order = self.model.get_ordered_ops()
        self._constants = find_constants(self._order)
        self.nodes = [node for node in self._order if is_computing(node)]
        declared = set(self.model.parameters)
        for node in self._order:
            if isinstance(node, Parameter) and node not in declared:
                raise ModelError(f"the model reads {node}, which is not among its parameters")

    def place(self) -> Placement:
        """By pins and priority, within memory limits, and with no light island left on an accelerator."""
        constants = self._constants
        optional = constants.floating | {v.node for v in constants.contents if len(v.node.outputs) == 1}
        manual = self.options.placement == "manual"
        placement = place(self.nodes, self.devices, self.support, optional=optional, manual=manual)
        self._widened.place_casts(placement, self.support)
        if len(set(placement.devices.values())) > 1:
            absorb_islands(placement, self.staged(), self.devices, self.support)
        if any("memory_limit" in properties for properties in self.options.device_properties.values()):
            spread(placement, self.staged(), self.devices, self.support, constants)
        return placement

    @property
    def constants(self) -> Constants:
        return self._constants

    def staged(self) -> list[Node]:
        """The nodes that need a stage whatever the placement, in order."""
        needed: set[Node] = {*self.model.sinks, *self.model.results}
        for node in reversed(self._order):
            if node in needed:
                needed.update(value.node for value in node.inputs if value and not self._constants.covers(value))
        return [node for node in self.nodes if node in needed]

    def plan(self, placement: Placement, extra_cuts: Collection[Value] = ()) -> Plan:
        constants = self._constants.copy()
        roots = [*self.model.sinks, *self.model.results]
        nodes = settle(self._order, roots, constants, placement.devices, self._can_run, self._fold)
        if homeless := [node for node in nodes if node not in placement.devices]:
            raise unplaceable(dict.fromkeys(homeless, self.devices.names), self.devices, self.support)
        stays_whole = self.options.max_batch_size == 1 or has_caches(self._states)  # which grow in one stage
        apart = set() if stays_whole else set(set_apart(self.model))
        keys: list[Hashable] = [
            node if calls_function(node) else (placement.devices[node], node in apart) for node in nodes
        ]
        cuts = {*self._named_cuts(), *extra_cuts}
        groups = split(nodes, keys, cuts, constants.contents)
        reasons = ["", *(self._reason(placement, cuts, apart, *pair) for pair in pairwise(groups))]
        explained = [Group(g, placement.devices[g[0]], why) for g, why in zip(groups, reasons, strict=False)]
        skipped = [f"{name} was skipped: {why}" for name, why in self.devices.failures.items()]
        plan = wire(self.model, explained, constants, self.devices.names)
        plan = evolve(plan, states=self._states, notes=(*skipped, *self.notes), source=self.source)
        return with_legs(plan, self.options, self.devices)

    def carve(self, nodes: Sequence[Node]) -> Model:
        return carve(nodes, self._constants)

    def _can_run(self, node: Node, device: str) -> bool:
        return self.support.refusal(node, device) is None

    def _fold(self, node: Node) -> Sequence[Array] | None:
        unfolded = Constants({v: a for v, a in self._constants.contents.items() if v.node is not node})
        unfolded.floating = self._constants.floating
        outputs = {value: f"output_{value.index}" for value in node.outputs}
        return self._evaluate(Subgraph([node], unfolded).model(outputs, "constants"))

    def _named_cuts(self) -> list[Value]:
        if not self.options.cuts:
            return []
        named = {name: v for node in self._order for v in node.outputs for name in v.names or [v.name]}
        # A variable's value is gone from the graph by now: it enters as an input, which is cut already.
        known = {
            name for node in self._given.get_ordered_ops() for v in node.outputs for name in (v.name, *v.names)
        }
        for name in self.options.cuts:
            if name not in known and name not in named:
                raise ConfigError(f"cuts names {name!r}, which is no tensor of the model{suggest(name, named)}")
        sources = {each.outputs[0]: self._widened.read_by_nodes(each.source) for each in self.model.results}
        return [sources.get(named[name], named[name]) for name in self.options.cuts if name in named]

    def _reason(
        self, placement: Placement, cuts: set[Value], apart: set[Node], before: list[Node], group: list[Node]
    ) -> str:
        node, device, previous = group[0], placement.devices[group[0]], placement.devices[before[0]]
        if isinstance(node, PythonOp):
            return f"{node} is a Python function, which has a stage of its own"
        if caller := next(filter(calls_function, [node, before[0]] if device == previous else [node]), None):
            return f"{caller} calls a Python function, so it has a stage of its own"
        if device == previous:
            if cut := next((value for each in group for value in each.inputs if value in cuts), None):
                if not self.options.cuts:
                    return f"a cut at {cut.name!r} lets branches run at the same time"
                return f"a cut was asked for at {cut.name!r}"
            return f"{node if node in apart else before[0]} cannot be batched, so it is set apart"
        if node in placement.reasons:
            return placement.reasons[node]
        if node.affinity:
            return f"{node} is pinned to {node.affinity}"
        ahead = self.devices.names[: self.devices.names.index(device)]
        refusals = [
            f"{name} cannot run {node}: {why}" for name in ahead if (why := self.support.refusal(node, name))
        ]
        return "; ".join(refusals) or f"{device} is the first in the list that can run {node}"


def with_legs(plan: Plan, options: Options, devices: DeviceList) -> Plan:
    def objection(model: Model, name: str) -> str | None:
        verdict = verdict_of(devices[name], model, devices.properties(name)["exclude_ops"])
        nodes = filter(is_computing, model.get_ordered_ops())
        return next((f"{node}: {why}" for node in nodes if (why := verdict(node))), None)

    if plan.lone:
        plan = evolve(plan, lone=evolve(with_legs(plan.lone, options, devices), options=None, source=None))
    if options.max_batch_size != 1:
        return evolve(plan_legs(plan, options.pad or {}, objection), options=options)
    legs = tuple(evolve(leg, refusal="max_batch_size is 1") for leg in form_legs(plan, [0] * len(plan.stages)))
    return evolve(plan, legs=legs, options=options)


def _with_functions(model: Model, functions: Mapping[str, Function]) -> Model:
    """A copy in which each operator that the user supplied is a PythonOp, or the model itself if there is none."""

    def is_supplied(node: Node) -> bool:
        return node.qualified_type in functions and not isinstance(node, PythonOp)

    def supply(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if node.bodies and not is_supplied(node):
            twin = node.copy(inputs)
            twin.functions = [_with_functions(body, functions) for body in twin.bodies]  # type: ignore[attr-defined]
            return twin.outputs
        if not is_supplied(node):
            return None
        op = PythonOp(functions[node.qualified_type], inputs, [value.type for value in node.outputs], node.name)
        op.op_type, op.domain, op.attributes = node.op_type, node.domain, node.attributes.copy()
        op.rt_info = node.rt_info.copy()
        for old, new in zip(node.outputs, op.outputs, strict=True):
            new.names = old.names
        return op.outputs

    return model.rewritten(supply) if functions and any(map(is_supplied, model.all_nodes())) else model
