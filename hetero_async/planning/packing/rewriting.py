"""Writing the model that runs several calls at once.

Every value that varies is held *packed*: the positions of all calls end to end, along one axis. Shared nodes run
on such values as they stand. The other nodes of a round become the body of a Loop over the calls, which cuts out
one call's part of each value and gives it its own shape. So they see exactly what they would see alone.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from ...graph.build.nodes import constant, main_opset, make
from ...graph.control_flow import onnx_loop
from ...graph.descriptions import InvariantInputDescription
from ...graph.infer.nodes import infer_node
from ...graph.model import Model
from ...graph.node import Constant, Node, Parameter, Result, Value
from ...graph.protos import dtype_code
from ...graph.sizes.expressions import Dim, less
from ...graph.types import Array, TensorType
from .dividing import Division
from .positions import is_view
from .sizes import Form, form_of, holds_sizes

_SIZE, _START, _END = range(3)
"""The columns that each size has in the table: the size, and its sums over the calls before and up to this one."""


class Cut(NamedTuple):
    """How each call gets its part of a packed output."""

    axis: int
    positions: int
    dims: Sequence[int]
    """Those two are places in `Packing.sizes`."""


@frozen(eq=False)
class Packing:
    model: Model
    """It reads a table of sizes, which is [calls, sizes, 3], then the packed inputs, and then `empty`."""
    sizes: Sequence[Dim]
    """In terms of one call's inputs."""
    conditions: Sequence[Dim]
    inputs: Sequence[tuple[int, Form]]
    """Which of the original inputs it reads."""
    empty: Sequence[Array]
    outputs: Sequence[Cut]


def packed(division: Division) -> Packing:
    return _Writer(division).packing()


class _Writer:
    def __init__(self, division: Division) -> None:
        self.division, self.opset = division, main_opset(division.model)
        self.table = Parameter(TensorType(np.int64, (None, None, 3)), "sizes").outputs[0]
        self._sizes: dict[Dim, int] = {}
        self._forms: dict[Value, Form] = {}
        self._packed: dict[Value, Value] = {}
        self._fixed: dict[Value, Value] = {}
        self._empty: dict[TensorType, tuple[Value, Array]] = {}
        self._calls = self.make("Gather", self.make("Shape", self.table), constant(0))

    def packing(self) -> Packing:
        model, rounds = self.division.model, self.division.rounds
        results = [result.source for result in model.results]
        last_read = dict.fromkeys(results, max(rounds.values(), default=0) + 1)
        for node, number in rounds.items():
            last_read |= {value: max(number, last_read.get(value, 0)) for value in node.inputs if value}
        for number, members in groupby(sorted(rounds, key=rounds.__getitem__), rounds.__getitem__):
            nodes = list(members)
            if number % 2:
                self._share(nodes)
            else:
                made = (value for node in nodes for value in node.outputs if self.is_data(value))
                self._loop(nodes, [value for value in made if last_read.get(value, 0) > number])
        if others := [value for value in dict.fromkeys(results) if not self.is_data(value)]:
            self._loop([], others)
        outputs = [Result(self.packed(value), f"packed output {index}") for index, value in enumerate(results)]
        read = [
            (at, value) for at, value in enumerate(model.inputs) if value in self._packed and self.is_data(value)
        ]
        parameters = [self.table, *(self._packed[v] for _, v in read), *(each for each, _ in self._empty.values())]
        whole = Model(outputs, parameters, name=model.name)
        cuts, inputs = list(map(self._cut, results)), [(at, self.form(value)) for at, value in read]
        is_filled = (less(0, form.positions) for form in self._forms.values())
        conditions = [each for each in dict.fromkeys([*self.division.conditions, *is_filled]) if each != 1]
        self.table.type = TensorType(np.int64, (None, len(self._sizes), 3))
        whole.refresh_types()
        return Packing(
            whole, list(self._sizes), conditions, inputs, [each for _, each in self._empty.values()], cuts
        )

    def _cut(self, value: Value) -> Cut:
        form = self.form(value)
        return Cut(form.axis, self.place(form.positions), list(map(self.place, form.dims)))

    def make(self, op_type: str, *inputs: Value, **attributes: Any) -> Value:
        return make(op_type, *inputs, opset=self.opset, **attributes)

    def place(self, size: Dim) -> int:
        return self._sizes.setdefault(size, len(self._sizes))

    def is_data(self, value: Value) -> bool:
        return value in self.division.varying and not holds_sizes(self.division.facts[value])

    def form(self, value: Value) -> Form:
        if value not in self._forms:
            form = form_of(self.division.facts[value])
            assert form is not None
            self._forms[value] = form
        return self._forms[value]

    def packed_type(self, value: Value) -> TensorType:
        shape = [None if size < 0 else size for size in self.form(value).packed(-1)]
        return TensorType(self.division.facts[value].dtype, shape)

    def as_packed(self, source: Value, value: Value) -> Value:
        """`source` has the elements of `value`, for one call or for all."""
        return self.make("Reshape", source, constant(self.form(value).packed(-1), np.int64))

    def packed(self, value: Value) -> Value:
        if value not in self._packed:
            assert isinstance(value.node, Parameter)
            self._packed[value] = Parameter(self.packed_type(value), f"packed {value.name}").outputs[0]
        return self._packed[value]

    def fixed(self, wanted: Value) -> Value:
        """A copy of a value that is the same in every call."""
        pending = [wanted]
        while pending:
            value, fact = pending[-1], self.division.facts[pending[-1]]
            if value in self._fixed:
                pending.pop()
            elif holds_sizes(fact):
                self._fixed[value] = constant(fact.entries, fact.dtype)  # type: ignore[arg-type]
            elif missing := [each for each in value.node.inputs if each and each not in self._fixed]:
                pending += missing
            else:
                twin = value.node.copy([each and self._fixed[each] for each in value.node.inputs])
                self._fixed.update(zip(value.node.outputs, twin.outputs, strict=True))
        return self._fixed[wanted]

    def _share(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if is_view(node):
                outputs: Sequence[Value] = [self.as_packed(self.packed(node.input_value(0)), node.outputs[0])]
            else:
                twin = node.copy([v and (self.packed if self.is_data(v) else self.fixed)(v) for v in node.inputs])
                infer_node(twin, strict=False)
                outputs = twin.outputs
            self._packed.update(zip(node.outputs, outputs, strict=True))

    def _loop(self, nodes: Iterable[Node], leaving: Sequence[Value]) -> None:
        body = _Body(self)
        for node in nodes:
            body.add(node)
        so_far = [Parameter(self.packed_type(value)).outputs[0] for value in leaving]
        grown = [
            self.make("Concat", before, self.as_packed(body.elements(value), value), axis=self.form(value).axis)
            for before, value in zip(so_far, leaving, strict=True)
        ]
        goes_on = Parameter(TensorType(np.bool_, ())).outputs[0]
        loop = onnx_loop([self._calls, constant(True), *map(self._nothing_of, leaving)], len(leaving))
        first, loop.opset, loop.name = len(loop.inputs), self.opset, f"for each call: {leaving[0].name}"
        loop.set_function(Model([goes_on, *grown], [body.call, goes_on, *so_far, *body.captured.values()]))
        loop.inputs = [*loop.inputs, *body.captured]
        captures = (InvariantInputDescription(at, at) for at in range(first, len(loop.inputs)))
        loop.set_input_descriptions([*loop.input_descriptions[0], *captures])
        infer_node(loop, strict=False)
        self._packed.update(zip(leaving, loop.outputs, strict=True))

    def _nothing_of(self, value: Value) -> Value:
        """No positions. It is an input, since OpenVINO reads an empty constant as a scalar."""
        if (kind := self.packed_type(value)) not in self._empty:
            parameter = Parameter(kind, f"empty {len(self._empty)}").outputs[0]
            self._empty[kind] = parameter, np.empty(self.form(value).packed(0), kind.dtype)
        return self._empty[kind][0]


class _Body:
    """One call's copy of some nodes."""

    def __init__(self, writer: _Writer) -> None:
        self._writer, self._facts = writer, writer.division.facts
        self.call = Parameter(TensorType(np.int64, ())).outputs[0]
        self.captured: dict[Value, Value] = {}
        """The parameter for each value of the outer graph."""
        self._own: dict[Value, Value] = {}
        self._parts: dict[Value, Value] = {}
        self._read: dict[tuple[object, ...], Value] = {}
        row = writer.make("Gather", self._capture(writer.table), self.call)
        self._row = writer.make("Reshape", row, constant([-1]))

    def add(self, node: Node) -> None:
        output = self._facts[node.outputs[0]]
        if node.qualified_type == "Reshape" and form_of(output):  # which saves giving the input its own shape
            self._parts[node.outputs[0]] = self.elements(node.input_value(0))
        else:
            twin = node.copy([value and self._value(value) for value in node.inputs])
            infer_node(twin, strict=False)
            self._own.update(zip(node.outputs, twin.outputs, strict=True))

    def elements(self, value: Value) -> Value:
        """This call's elements of the value, in any shape."""
        writer = self._writer
        if value in self._parts:
            return self._parts[value]
        if value in self._own or not writer.is_data(value):
            return self._value(value)
        form = writer.form(value)
        ends = map(partial(self._sizes, [form.positions], (1,)), (_START, _END))
        self._parts[value] = writer.make("Slice", self._capture(writer.packed(value)), *ends, constant([form.axis]))
        return self._parts[value]

    def _value(self, value: Value) -> Value:
        if value not in self._own:
            self._own[value] = self._brought(value)
        return self._own[value]

    def _brought(self, value: Value) -> Value:
        writer, fact = self._writer, self._facts[value]
        if value not in writer.division.varying:
            outer = writer.fixed(value)  # runtimes must see a small constant, such as an axis, while they compile
            is_small = isinstance(outer.node, Constant) and fact.is_small
            return outer.node.copy(()).outputs[0] if is_small else self._capture(outer)
        if writer.is_data(value):
            dims = fact.dims or ()
            writer.form(value)
            return writer.make("Reshape", self.elements(value), self._sizes(dims, (len(dims),), _SIZE))
        assert fact.entries is not None and fact.dtype is not None
        sizes = self._sizes(list(fact.entries.flat), fact.entries.shape, _SIZE)
        return sizes if fact.dtype == np.int64 else writer.make("Cast", sizes, to=dtype_code(fact.dtype))

    def _sizes(self, sizes: Sequence[Dim], shape: tuple[int, ...], column: int) -> Value:
        if (key := (*sizes, shape, column)) not in self._read:
            places = np.reshape([3 * self._writer.place(size) + column for size in sizes], shape)
            self._read[key] = self._writer.make("Gather", self._row, constant(places, np.int64))
        return self._read[key]

    def _capture(self, outer: Value) -> Value:
        if outer not in self.captured:
            self.captured[outer] = Parameter(outer.type).outputs[0]
        return self.captured[outer]
