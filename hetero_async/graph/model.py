"""A graph with its inputs and outputs. What needs inference or a runtime is imported when it is called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from operator import attrgetter
from typing import Any, NoReturn, TypeAlias, TypeVar

from attrs import evolve

from ..errors import ModelError, suggest
from .inlined import InlinedModel, tell_apart
from .node import Constant, Node, Parameter, Result, Value, as_node, as_value, listed, next_serial
from .order import check_order, topological_order
from .transform import editing
from .variables import Assign, Variable, VariableOp, check_variables, users_by_variable, variable_of

Rewriter: TypeAlias = Callable[[Node, Sequence[Value | None]], Sequence[Value] | None]
"""Given a node and its inputs in the copy, builds the values that replace its outputs. None keeps the node."""

Sorter: TypeAlias = Callable[[list[Node]], Iterable[Node]]
"""Given a model's parameters, sinks and results, lists them and all that they depend on, producers first."""

_Item = TypeVar("_Item")


class Model:
    """Parameters and variables that are not given are found. Given ones must include all that the graph uses.

    After the results may come parameters, sinks, variables and a name, in any of OpenVINO's orders.
    """

    def __init__(
        self,
        results: Any,
        *others: Any,
        parameters: Any = None,
        sinks: Any = (),
        variables: Iterable[Variable] | None = None,
        name: str = "model",
    ) -> None:
        for other in others:
            if isinstance(other, str):
                name = other
            elif items := listed(other):
                if isinstance(items[0], Variable):
                    variables = items
                elif isinstance(as_node(items[0]), Assign) or as_node(items[0]).bodies:
                    sinks = items
                else:
                    parameters = items
            elif other is not None and parameters is None:
                parameters = []
        self.name, self._serial = name, next_serial()
        self.results = list(map(_as_result, listed(results)))
        self.sinks = list(map(as_node, listed(sinks)))
        self.parameters: list[Parameter] = []
        self.rt_info: dict[str, Any] = {}
        self.owner: int | None = None
        """The serial number of the node from which this model, as a body, has taken its types."""
        self._variables = None if variables is None else list(variables)
        self._sort: Sorter = topological_order
        self._order: list[Node] = []
        self._order_key: object = None
        self.add_parameters(parameters)
        self._adopt_inlined()
        if parameters is None:
            self.parameters = [node for node in self._order if isinstance(node, Parameter)]
            self.parameters.sort(key=attrgetter("serial"))
        if parameters is not None or variables is not None:
            self.check_declarations()

    def _adopt_inlined(self) -> None:
        calls: list[InlinedModel] = []
        while len(found := _inlined_in(self.get_ordered_ops())) > len(calls):  # a sink may lead to further calls
            calls = found
            self.add_sinks(sink for call in calls for sink in call.sinks)
        if len(calls) > 1:
            tell_apart(calls)

    # Inspecting

    def get_friendly_name(self) -> str:
        return self.name

    def set_friendly_name(self, name: str) -> None:
        self.name = name

    friendly_name = property(get_friendly_name, set_friendly_name)

    def get_name(self) -> str:
        """A name that no other model in this process has. `name` is the friendly one."""
        return f"Model_{self._serial}"

    @property
    def inputs(self) -> list[Value]:
        return [parameter.outputs[0] for parameter in self.parameters]

    @property
    def outputs(self) -> list[Value]:
        return [result.outputs[0] for result in self.results]

    def input(self, key: Any = None) -> Value:
        """By index, name or port. With no key, the only one."""
        return editing.PortFinder(self.inputs, "input")(key)

    def output(self, key: Any = None) -> Value:
        return editing.PortFinder(self.outputs, "output")(key)

    def get_parameters(self) -> list[Parameter]:
        return self.parameters.copy()

    def get_results(self) -> list[Result]:
        return self.results.copy()

    def get_sinks(self) -> list[Node]:
        return self.sinks.copy()

    def get_result(self) -> Node:
        return self.output().node

    result = property(get_result)

    def get_output_size(self) -> int:
        return len(self.results)

    def get_output_op(self, index: int) -> Node:
        return self.output(index).node

    def get_output_element_type(self, index: int) -> Any:
        return self.output(index).dtype

    def get_output_partial_shape(self, index: int) -> Any:
        return self.output(index).shape

    def get_output_shape(self, index: int) -> tuple[int, ...]:
        return self.output(index).get_shape()

    def get_parameter_index(self, parameter: Any) -> int:
        node = as_node(parameter)
        return self.parameters.index(node) if isinstance(node, Parameter) and node in self.parameters else -1

    def get_sink_index(self, sink: Any) -> int:
        return self.sinks.index(node) if (node := as_node(sink)) in self.sinks else -1

    def get_result_index(self, result: Any) -> int:
        """Takes a Result, its output or the value that it reads."""
        node = as_node(result)
        if isinstance(node, Result):
            return self.results.index(node) if node in self.results else -1
        source = as_value(result)
        return next((index for index, each in enumerate(self.results) if each.source is source), -1)

    def get_ordered_ops(self) -> list[Node]:
        """Every node, producers before readers."""
        roots = [*self.parameters, *self.sinks, *self.results]
        if self._order_key != (key := (Node.rewirings, roots)):
            order = list(self._sort(roots.copy()))
            if self._sort is not topological_order:
                check_order(order, roots)
            self._order, self._order_key = order, key
        return self._order.copy()

    get_ops = get_ordered_ops

    def set_topological_sort(self, sort: Sorter) -> None:
        self._sort, self._order_key = sort, None

    def all_nodes(self) -> Iterator[Node]:
        """The model's nodes and those of its bodies."""
        for node in self.get_ordered_ops():
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def is_dynamic(self) -> bool:
        self.refresh_types()
        return not all(value.type.is_static for node in self.get_ordered_ops() for value in node.outputs)

    dynamic = property(is_dynamic)

    def get_graph_size(self) -> int:
        """The bytes that the weights take."""
        arrays = {id(node.array): node.array for node in self.all_nodes() if isinstance(node, Constant)}
        return sum(array.nbytes for array in arrays.values())

    def get_rt_info(self, path: str | Sequence[str] = ()) -> Any:
        if not self.has_rt_info(path):
            raise ModelError(f"model {self.name!r} has no rt_info at {path!r}")
        return editing.nested(self.rt_info, listed(path))

    def has_rt_info(self, path: str | Sequence[str]) -> bool:
        *outer, last = listed(path) or [None]
        section = editing.nested(self.rt_info, outer)
        return last is None or (isinstance(section, Mapping) and last in section)

    def set_rt_info(self, value: Any, path: str | Sequence[str]) -> None:
        editing.set_nested(self.rt_info, listed(path), value)

    # State

    @property
    def variables(self) -> list[Variable]:
        return list(self._used_variables().values() if self._variables is None else self._variables)

    def _used_variables(self) -> dict[str, Variable]:
        return {name: variable_of(users) for name, users in users_by_variable(self.all_nodes()).items()}

    def get_variables(self) -> list[Variable]:
        return self.variables

    def get_variable_by_id(self, variable_id: str) -> Variable | None:
        return next((each for each in self.variables if each.variable_id == variable_id), None)

    def make_stateful(self, pairs: Mapping[Any, Any] | Iterable[tuple[Any, Any]]) -> None:
        """Turn each pair of an input and an output into a variable, named after the input."""
        from .transform.stateful import make_stateful

        make_stateful(self, dict(pairs))

    # Editing. Adding and removing neither validates the model nor deletes nodes.

    def add_parameters(self, parameters: Any) -> None:
        added = [*self.parameters, *map(_as_parameter, listed(parameters))]
        if len(set(added)) < len(added):
            raise ModelError(f"model {self.name!r} is given the same parameter twice")
        self.parameters = added

    def add_results(self, results: Any) -> None:
        self.results += map(_as_result, listed(results))

    def add_sinks(self, sinks: Any) -> None:
        self.sinks = list(dict.fromkeys([*self.sinks, *map(as_node, listed(sinks))]))

    def add_variables(self, variables: Variable | Iterable[Variable]) -> None:
        self._variables = list(dict.fromkeys([*self.variables, *listed(variables)]))

    def add_outputs(self, outputs: Any) -> list[Value]:
        """Each is a tensor's name, a pair of a node's name and an output index, or a value."""
        return editing.add_outputs(self, outputs)

    def remove_parameter(self, parameter: Any) -> None:
        self.parameters = _without(self.parameters, as_node(parameter))

    def remove_result(self, result: Any) -> None:
        if (index := self.get_result_index(result)) >= 0:
            del self.results[index]

    def remove_sink(self, sink: Any) -> None:
        self.sinks = _without(self.sinks, as_node(sink))

    def remove_variable(self, variable: Variable) -> None:
        self._variables = _without(self.variables, variable)

    def replace_node(self, target: Any, replacement: Any) -> None:
        """`replace_node`, and the replacement of a sink is a sink."""
        editing.replace_node(target, replacement)
        if (old := as_node(target)) in self.sinks:
            self.sinks[self.sinks.index(old)] = as_node(listed(replacement)[0])

    def replace_parameter(self, index: int, parameter: Any) -> None:
        old, new = self.input(index), _as_parameter(parameter)
        editing.redirect(old, new.outputs[0])
        self.parameters[self.get_parameter_index(old)] = new

    def reshape(self, shapes: Any, variables_shapes: Mapping[str, Any] | None = None) -> None:
        """Takes one shape, a list of them, or a mapping by name, index or port. A failure changes nothing."""
        from .transform.reshaping import reshape

        reshape(self, shapes, variables_shapes or {})

    def check_declarations(self) -> None:
        declared = set(self.parameters)
        if stray := [n.name for n in self.get_ordered_ops() if isinstance(n, Parameter) and n not in declared]:
            raise ModelError(f"model {self.name!r} reads {stray}, not among its parameters")
        if self._variables is not None:
            known = [variable.variable_id for variable in self._variables]
            for name in self._used_variables().keys() - known:
                raise ModelError(
                    f"model {self.name!r} uses {name!r}, not among its variables{suggest(name, known)}"
                )

    def validate_nodes_and_infer_types(self) -> None:
        from .infer.nodes import infer_types

        self.check_declarations()
        infer_types(self)
        check_variables(self.all_nodes())

    def refresh_types(self) -> None:
        """Infer again the types of those nodes that an edit has reached."""
        from .infer.nodes import infer_types

        infer_types(self, strict=False)

    def evaluate(self, inputs: Any) -> Any:
        """The outputs of one call on NUMPY, with every variable at its initial value."""
        from ..core import compile_model

        unpinned = self.clone()
        for node in unpinned.all_nodes():
            node.affinity = None
        with compile_model(unpinned, "NUMPY", executor="immediate") as compiled:
            return compiled.create_infer_request().infer_sync(inputs)

    # Copying

    def clone(self) -> Model:
        """A copy that shares only the weights."""
        twin = self.rewritten(lambda node, inputs: None)
        nodes = list(twin.all_nodes())
        parts: list[Node | Value] = [*nodes, *(value for node in nodes for value in node.outputs)]
        for part in filter(attrgetter("rt_info"), parts):
            part.rt_info = deepcopy(part.rt_info)
        users = [node for node in nodes if isinstance(node, VariableOp)]
        variables = {each: evolve(each) for each in (*(self._variables or ()), *(n.variable for n in users))}
        for node in users:
            node.variable = variables[node.variable]
        if self._variables is not None:
            twin._variables = [variables[each] for each in self._variables]
        return twin

    def __deepcopy__(self, memo: Any) -> Model:
        return self.clone()

    def __copy__(self) -> Model:
        vars(twin := object.__new__(type(self))).update(vars(self))
        return twin

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"model {self.name!r} cannot be pickled: write it with save_model, and pass the path")

    def rewritten(self, rewrite: Rewriter) -> Model:
        """A copy in which `rewrite` may replace each node other than a Parameter or Result."""
        values: dict[Value | None, Any] = {None: None}
        twins: dict[Node, Any] = {}
        for node in self.get_ordered_ops():
            inputs = [values[value] for value in node.inputs]
            outputs = None if isinstance(node, (Parameter, Result)) else rewrite(node, inputs)
            if outputs is None:
                twin = twins[node] = node.copy(inputs)
                outputs = twin.outputs
            elif outputs:
                twins[node] = outputs[0].node
            values.update(zip(node.outputs, outputs, strict=False))
        for result in self.results:
            if twins[result].outputs[0].name != result.outputs[0].name:
                twins[result].outputs[0].names = result.source.names or (result.source.name,)
        model = Model((), name=self.name)
        model.parameters = [twins[parameter] for parameter in self.parameters]
        model.results = [twins[result] for result in self.results]
        model.sinks = [twins[sink] for sink in self.sinks if sink in twins]
        model.rt_info = deepcopy(self.rt_info)
        return model

    def _repr_html_(self) -> str:
        from ..report.graphs import draw_model

        return draw_model(self).html()

    def _repr_svg_(self) -> str:
        from ..report.graphs import draw_model

        return draw_model(self).svg()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{value.name}: {value.type}" for value in values) for values in (self.inputs, self.outputs)
        )
        return f"<Model {self.name!r} ({inputs}) -> ({outputs})>"


def _inlined_in(nodes: Iterable[Node]) -> list[InlinedModel]:
    return list({node.inlined_by: None for node in nodes if node.inlined_by})


def _as_result(item: Any) -> Result:
    node = as_node(item)
    return node if isinstance(node, Result) else Result(as_value(item))


def _as_parameter(item: Any) -> Parameter:
    if not isinstance(node := as_node(item), Parameter):
        raise ModelError(f"node {node} is not a parameter")
    return node


def _without(items: list[_Item], unwanted: object) -> list[_Item]:
    return [item for item in items if item is not unwanted]
