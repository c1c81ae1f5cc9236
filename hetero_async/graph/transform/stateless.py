"""Variables as extra inputs and outputs, so that devices keep no state.

In a loop's body a variable becomes a carried value, so each iteration reads what the one before assigned.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from ...errors import ModelError
from ..build.nodes import constant, make, select
from ..control_flow import If, MultiSubGraphOp, SubGraphOp
from ..infer.nodes import infer_types
from ..model import Model
from ..names import Names
from ..node import Node, Parameter, Result, Value, next_serial
from ..sizes.patterns import Pattern, Stretch, find_patterns
from ..types import Array, TensorType, ValueType, filler
from ..variables import Assign, ReadValue, VariableOp, checked_type, users_by_variable
from .editing import redirect
from .lowering import credit

_FLAG = TensorType(np.bool_, ())
_WHERE_TYPES = (np.float32, np.float64, np.int32, np.int64)


@frozen(eq=False)
class StateSlot:
    """Where one variable lies among the inputs and outputs of a stateless model."""

    variable_id: str
    type: ValueType
    input_index: int
    output_index: int
    initial: Array
    """The value until the first call, and after a reset. It is read-only. Feed it through `initial_for`."""
    fresh_input_index: int | None = None
    """Where the graph computes the initial value itself: a bool scalar input that tells it to."""
    fresh_output_index: int | None = None
    """Where it does so in a body that may not run: what to feed as that flag next time, instead of False."""
    stretches: tuple[Stretch, ...] = ()
    """The axes along which `initial`, of size 1 there, is to be repeated to the size of an input."""

    def initial_for(self, inputs: Sequence[Any]) -> Array:
        """What to feed on the first call and after a reset, given the model's own inputs in that call."""
        initial = self.initial
        for axis, input_index, input_axis in self.stretches:
            initial = initial.repeat(inputs[input_index].shape[input_axis], axis)
        return initial


@frozen
class _Cell:
    """A variable at one point of the graph."""

    state: Value
    fresh: Value | None
    """Whether the state is still a placeholder for the computed initial value. None if it never is."""


def without_state(model: Model) -> tuple[Model, tuple[StateSlot, ...]]:
    """The model's own inputs and outputs stay first. A model with no variables is returned as it is."""
    if not any(isinstance(node, VariableOp) for node in model.all_nodes()):
        return model, ()
    model = model.rewritten(lambda node, inputs: None)
    names = Names(value.name for node in model.get_ordered_ops() for value in node.outputs)
    patterns = find_patterns(model, _initial_values(model.all_nodes()))
    entering, starts = {}, {}
    for name, users in users_by_variable(model.all_nodes()).items():
        state_type = checked_type(users)
        starts[name], is_computed = _start(users, state_type, patterns)
        entering[name] = _Cell(
            Parameter(state_type, names.claim(f"{name}_state")).outputs[0],
            Parameter(_FLAG, names.claim(f"{name}_fresh")).outputs[0] if is_computed else None,
        )
    leaving = _thread(model, entering)

    def add_input(value: Value) -> int:
        model.parameters.append(value.node)  # type: ignore[arg-type]
        return len(model.parameters) - 1

    def add_output(value: Value, name: str) -> int:
        model.results.append(Result(value, names.claim(name)))
        return len(model.results) - 1

    places = [(add_input(entering[n].state), add_output(leaving[n].state, f"{n}_next_state")) for n in entering]
    slots = []
    for (name, cell), place in zip(entering.items(), places, strict=True):
        fresh, still_fresh = cell.fresh, leaving[name].fresh
        fresh_input = None if fresh is None else add_input(fresh)
        fresh_output = None if still_fresh is None else add_output(still_fresh, f"{name}_next_fresh")
        initial, stretches = starts[name]
        initial.flags.writeable = False
        slots.append(StateSlot(name, cell.state.type, *place, initial, fresh_input, fresh_output, stretches))
    infer_types(model, strict=False)
    return model, tuple(slots)


def _start(
    users: Sequence[VariableOp], state_type: TensorType, patterns: Mapping[Value, Pattern]
) -> tuple[Pattern, bool]:
    """What the first call is fed, and whether that only stands in for what the graph computes."""
    sources = _initial_values(users)
    if len(sources) == 1 and sources[0] in patterns:
        return patterns[sources[0]], False
    shapes = [value.shape for node in users for value in filter(None, node.inputs)]
    shape = next((each for each in (state_type.shape, *shapes) if each is not None), [None])
    return (filler(TensorType(state_type.dtype, shape)), ()), bool(sources)


def _initial_values(nodes: Iterable[Node]) -> list[Value]:
    return [node.initial for node in nodes if isinstance(node, ReadValue) and node.initial]


def _thread(model: Model, entering: Mapping[str, _Cell]) -> dict[str, _Cell]:
    """Wire the model's nodes to `entering` in place of its variables. Returns the variables as it leaves them."""
    order = model.get_ordered_ops()
    current, assigned = dict(entering), {}
    writers: dict[str, Node] = {}

    def write(name: str, cell: _Cell, writer: Node) -> None:
        if writers.setdefault(name, writer) is not writer:
            raise ModelError(f"variable {name!r} is assigned by both {writers[name]} and {writer}")
        assigned[name] = cell

    for node in order:
        if isinstance(node, ReadValue):
            name = node.variable.variable_id
            current[name] = _Cell(_read(node, entering[name]), None)
    seen_by_bodies = current.copy()
    stateful: set[Node] = set()
    for node in order:
        if isinstance(node, Assign):
            write(node.variable.variable_id, _Cell(_bypass(node, node.input_value(0)), None), node)
            stateful.add(node)
        elif users := users_by_variable(each for body in node.bodies for each in body.all_nodes()):
            assert isinstance(node, MultiSubGraphOp)
            for name, cell in _thread_owner(node, {name: seen_by_bodies[name] for name in users}).items():
                if any(isinstance(user, Assign) for user in users[name]):
                    write(name, cell, node)
                elif current[name].fresh:
                    current[name] = cell
            stateful.add(node)
    model.sinks = [sink for sink in model.sinks if sink not in stateful and not isinstance(sink, VariableOp)]
    return current | assigned


def _read(node: ReadValue, cell: _Cell) -> Value:
    if cell.fresh is None or node.initial is None:
        return _bypass(node, cell.state)
    before = next_serial()
    if cell.state.type.is_static and cell.state.dtype in _WHERE_TYPES and node.initial.type.is_static:
        value = make("Where", cell.fresh, node.initial, cell.state)
    else:
        value = select(cell.fresh, node.initial, cell.state)
    credit(node, [value], before)
    redirect(node.outputs[0], value)
    return value


def _bypass(node: Node, value: Value) -> Value:
    """Take the node out. A pinned one stays as an Identity, so that the state passes through its device."""
    if node.affinity:
        before = next_serial()
        value = make("Identity", value)
        credit(node, [value], before)
    for output in node.outputs:
        redirect(output, value)
    return value


def _thread_owner(node: MultiSubGraphOp, outer: Mapping[str, _Cell]) -> dict[str, _Cell]:
    if not isinstance(node, If | SubGraphOp):
        raise ModelError(f"node {node} cannot have variables in its body")
    for output in node.outputs:
        output.names = output.names or (output.name,)  # a default name changes with the number of outputs
    passed = _flattened(outer, like=outer)
    parameters, results = [], []
    for body in node.bodies:
        parameters.append([Parameter(value.type).outputs[0] for value in passed])
        body.add_parameters(parameters[-1])
        leaving = _thread(body, _regrouped(parameters[-1], like=outer))
        results.append(list(map(Result, _flattened(leaving, like=outer))))
        body.add_results(results[-1])
    for value, *ports in zip(passed, *parameters, *results, strict=True):
        if isinstance(node, If):
            node.set_input(value, *ports[:2])
        else:
            node.set_merged_input(ports[0], value, ports[1])
    return _regrouped([node.set_body_outputs(ports) for ports in zip(*results, strict=True)], like=outer)


def _flattened(cells: Mapping[str, _Cell], like: Mapping[str, _Cell]) -> list[Value]:
    flags = [cells[name].fresh or constant(False) for name in like if like[name].fresh]
    return [*(cells[name].state for name in like), *flags]


def _regrouped(values: Sequence[Value], like: Mapping[str, _Cell]) -> dict[str, _Cell]:
    flags = iter(values[len(like) :])
    return {name: _Cell(state, like[name].fresh and next(flags)) for name, state in zip(like, values, strict=False)}
