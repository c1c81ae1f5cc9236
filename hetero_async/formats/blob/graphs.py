"""Models as JSON, with all that inference found, so that reading one infers nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...errors import ModelError, suggest
from ...graph.control_flow import GraphOp, If, Loop, MultiSubGraphOp, TensorIterator
from ...graph.infer.bodies import check_ports
from ...graph.ir.node import IrNode
from ...graph.limits import MAX_NESTING, check_node_count
from ...graph.model import Model
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.python_op import Function, PythonOp
from ...graph.types import Array, ValueType
from ...graph.variables import Assign, ReadValue
from .values import Decoder, Encoder, check_fields

_BODIES = ("body_names", "functions", "input_descriptions", "output_descriptions")
_FIELDS: dict[type[Node], tuple[str, ...]] = {
    **dict.fromkeys((Node, Parameter), ()),
    **dict.fromkeys((Result, IrNode), ("declared",)),
    **dict.fromkeys((ReadValue, Assign), ("variable",)),
    **dict.fromkeys((GraphOp, If, TensorIterator), _BODIES),
    Constant: ("array",),
    PythonOp: ("function", "declared"),
    Loop: (*_BODIES, "iteration_parameter", "condition_parameter", "condition_result", "negative_is_unlimited"),
}
"""What each kind of node holds beyond what all do."""
_KINDS = {kind.__name__: kind for kind in _FIELDS}
_ARITY = {Parameter: (0, 1), Constant: (0, 1), Result: (1, 1)}


class UnknownFunction(ModelError):
    """The file is sound, but a function that it names is not at hand."""


class GraphEncoder(Encoder):
    def __init__(self, place: Callable[[Array], Sequence[object]], functions: Mapping[str, Function]) -> None:
        super().__init__(place)
        self._functions = functions

    def encode(self, value: Any) -> Any:
        return {"model": self.model(value)} if isinstance(value, Model) else super().encode(value)

    def model(self, model: Model) -> dict[str, Any]:
        nodes = {node: number for number, node in enumerate(model.get_ordered_ops())}
        values: dict[Value | None, int | None] = {None: None}
        types: dict[ValueType, int] = {}
        rows = []
        for node in nodes:
            outputs = []
            for value in node.outputs:
                values[value] = len(values) - 1
                known = None if isinstance(node, Constant) else self.encode(value.known)
                outputs.append([types.setdefault(value.type, len(types)), value.names, known, self._notes(value)])
            try:
                rows.append([*self._operator(node), [values[value] for value in node.inputs], outputs])
            except ModelError as error:
                raise ModelError(f"node {node}: {error}") from error
        roots = {
            part: [nodes[node] for node in getattr(model, part)] for part in ("parameters", "results", "sinks")
        }
        described = {"name": model.name, "rt_info": self._notes(model), "types": self.encode(tuple(types))}
        return {**described, "nodes": rows, **roots}

    def _operator(self, node: Node) -> list[Any]:
        kind = next(each for each in type(node).__mro__ if each in _FIELDS)
        if kind is Node and type(node) is not Node:
            raise ModelError(f"a {type(node).__name__} is code, which cannot be stored")
        fields = [self._function(node) if f == "function" else self.encode(getattr(node, f)) for f in _FIELDS[kind]]
        attributes = {name: self.encode(value) for name, value in node.attributes.items()}
        return [
            kind.__name__,
            node.op_type,
            node.domain,
            node.opset,
            node.name,
            attributes,
            self._notes(node),
            fields,
        ]

    def _function(self, node: Any) -> dict[str, str]:
        own, functions = node.function, self._functions
        if names := [name for name, function in functions.items() if function.call == own.call]:
            return {"function": min(names, key=lambda name: (functions[name] != own, name != node.qualified_type))}
        raise ModelError("a Python function is stored by name only, so give it one with core.register_op(name, fn)")

    def _notes(self, owner: Model | Node | Value) -> dict[str, Any]:
        """Users may put anything in `rt_info`. What is not data is left out."""
        notes = {}
        for name, value in owner.rt_info.items():
            with suppress(ModelError):
                notes[str(name)] = self.encode(value)
        return notes


class GraphDecoder(Decoder):
    def __init__(self, payloads: Sequence[memoryview], functions: Mapping[str, Function]) -> None:
        super().__init__(payloads)
        self._functions = functions
        self._depth = 0

    def _tagged(self, kind: str, content: Any) -> Any:
        if kind == "model":
            return self.model(content)
        if kind != "function":
            return super()._tagged(kind, content)
        if content not in self._functions:
            raise UnknownFunction(
                f"it calls the Python operator {content!r}, which is not registered; "
                f"supply it with core.register_op first{suggest(content, self._functions)}"
            )
        return self._functions[content]

    def model(self, data: dict[str, Any]) -> Model:
        check_node_count(len(data["nodes"]))
        if self._depth > MAX_NESTING:
            raise ModelError(f"bodies are nested more than {MAX_NESTING} deep")
        self._depth += 1
        types, values = self.decode(data["types"]), {None: None}
        if not all(isinstance(each, ValueType) for each in types):
            raise ModelError("a value's type is not a type")
        nodes = [self._node(row, types, values) for row in data["nodes"]]
        self._depth -= 1
        parameters, results, sinks = ([nodes[n] for n in data[part]] for part in ("parameters", "results", "sinks"))
        if not all(isinstance(result, Result) for result in results):
            raise ModelError("an output of a graph is not a Result")
        model = Model(results, parameters=parameters, sinks=sinks, name=_text(data["name"]))
        model.rt_info = self._each(data["rt_info"])
        return model

    def _node(self, row: list[Any], types: Sequence[ValueType], values: dict[Any, Any]) -> Node:
        kind_name, op_type, domain, opset, name, attributes, rt_info, fields, inputs, outputs = row
        kind = _KINDS[kind_name]
        node = object.__new__(kind)
        Node.__init__(
            node,
            _text(op_type),
            [values[number] for number in inputs],
            attributes and self._each(attributes),
            outputs=len(outputs),
            domain=_text(domain),
            opset=int.__index__(opset),
            name=_text(name),
        )
        if kind in _ARITY and (_ARITY[kind] != (len(inputs), len(outputs)) or None in inputs):
            raise ModelError(f"node {node} has the wrong number of inputs or outputs")
        node.rt_info = self._each(rt_info) if rt_info else {}
        for value, (type_number, names, known, notes) in zip(node.outputs, outputs, strict=True):
            value.type, value.names, value.rt_info = types[type_number], tuple(map(_text, names)), self._each(notes)
            value.known = known and self.decode(known).view()
            values[len(values) - 1] = value
        if isinstance(node, Constant):
            node._hold(self.decode(fields[0]))
        elif kind not in (Node, Parameter):
            held = dict(zip(_FIELDS[kind], self.decode(fields), strict=True))
            check_fields(kind, held)
            vars(node).update(held)
            if isinstance(node, MultiSubGraphOp):
                check_ports(node)
        return node

    def _each(self, entries: dict[str, Any]) -> dict[str, Any]:
        return {name: value if type(value) is str else self.decode(value) for name, value in entries.items()}


_text: Callable[[Any], str] = str.__str__  # raises TypeError for anything but a string
