"""Nodes that own bodies. A body is a closed Model: whatever it reads from outside is an input of its owner.

Ports may be described in any of OpenVINO's ways. Only a node that is described just as ONNX would have it
`is_onnx`; any other is lowered to that form.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

from ..errors import ModelError
from .descriptions import (
    BodyOutputDescription,
    ConcatOutputDescription,
    InputDescription,
    InvariantInputDescription,
    MergedInputDescription,
    OutputDescription,
    SliceInputDescription,
)
from .model import Model
from .node import Node, Value, as_node, as_value, listed

__all__ = [
    "BodyOutputDescription",
    "ConcatOutputDescription",
    "GraphOp",
    "If",
    "InputDescription",
    "InvariantInputDescription",
    "Loop",
    "MergedInputDescription",
    "MultiSubGraphOp",
    "OutputDescription",
    "SliceInputDescription",
    "SubGraphOp",
    "TensorIterator",
    "onnx_loop",
]


class MultiSubGraphOp(Node):
    """A node with bodies, and for each a description of how its ports meet the node's."""

    body_names: tuple[str, ...]
    functions: list[Model]
    input_descriptions: list[list[InputDescription]]
    output_descriptions: list[list[OutputDescription]]

    def _hold(self, *body_names: str) -> None:
        self.body_names = body_names
        self.functions = [Model([]) for _ in body_names]
        self.input_descriptions = [[] for _ in body_names]
        self.output_descriptions = [[] for _ in body_names]

    @property
    def bodies(self) -> Sequence[Model]:
        return self.functions

    def copy(self, inputs: Iterable[Value | None]) -> Self:
        twin = super().copy(inputs)
        twin.functions = [body.rewritten(lambda node, inputs: None) for body in self.functions]
        twin.input_descriptions = [list(each) for each in self.input_descriptions]
        twin.output_descriptions = [list(each) for each in self.output_descriptions]
        return twin

    def other_evidence(self) -> Iterable[object]:
        for index, body in enumerate(self.bodies):
            yield from (*self.input_descriptions[index], *self.output_descriptions[index])
            for value in (*body.inputs, *(result.source for result in body.results)):
                yield from (value.type, value.known)

    def lower(self, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        from .transform.canonical import canonical  # it builds these very classes

        return canonical(self, inputs)

    # Each accessor takes the body's index first. It may be left out for the first or only body.

    def get_function(self, index: int = 0) -> Model:
        return self.functions[index]

    def set_function(self, index: Any, body: Any = None) -> None:
        index, body = (0, index) if body is None else (index, body)
        self.functions[index] = body

    def get_input_descriptions(self, index: int = 0) -> list[InputDescription]:
        return self.input_descriptions[index].copy()

    def set_input_descriptions(self, index: Any, descriptions: Any = None) -> None:
        index, descriptions = (0, index) if descriptions is None else (index, descriptions)
        self.input_descriptions[index] = list(descriptions)

    def get_output_descriptions(self, index: int = 0) -> list[OutputDescription]:
        return self.output_descriptions[index].copy()

    def set_output_descriptions(self, index: Any, descriptions: Any = None) -> None:
        index, descriptions = (0, index) if descriptions is None else (index, descriptions)
        self.output_descriptions[index] = list(descriptions)
        count = max((each.output_index + 1 for body in self.output_descriptions for each in body), default=0)
        self.outputs = (*self.outputs[:count], *(Value(self, i) for i in range(len(self.outputs), count)))

    def set_invariant_inputs(self, value: Any, parameters: Iterable[Any]) -> None:
        """Feed one value to a parameter of each of some bodies."""
        places = [self._parameter_place(parameter) for parameter in listed(parameters) if parameter is not None]
        input_index = self._add_input(value)
        for body, position in places:
            self.input_descriptions[body].append(InvariantInputDescription(input_index, position))

    def set_body_outputs(self, results: Iterable[Any]) -> Value:
        """A new output, given a result of each body in order."""
        return self._add_output(
            BodyOutputDescription(self._result_index(result, body), len(self.outputs))
            for body, result in enumerate(listed(results))
        )

    def _parameter_place(self, parameter: Any) -> tuple[int, int]:
        for index, body in enumerate(self.bodies):
            if (position := body.get_parameter_index(parameter)) >= 0:
                return index, position
        raise ModelError(f"{as_node(parameter)} is not a parameter of a body of {self}; set the body first")

    def _result_index(self, result: Any, body: int = 0) -> int:
        if body >= len(self.bodies) or (index := self.bodies[body].get_result_index(result)) < 0:
            raise ModelError(f"{as_node(result)} is not a result of body {body} of {self}; set the body first")
        return index

    def _add_input(self, value: Any) -> int:
        self.inputs = [*self.inputs, as_value(value)]
        return len(self.inputs) - 1

    def _add_output(self, descriptions: Iterable[OutputDescription]) -> Value:
        from .infer.nodes import infer_unfinished

        added = list(descriptions)
        if len(added) != len(self.bodies):
            raise ModelError(f"an output of {self} needs a result from each of its {len(self.bodies)} bodies")
        for earlier, description in zip(self.output_descriptions, added, strict=True):
            earlier.append(description)
        self.outputs += (Value(self, len(self.outputs)),)
        infer_unfinished(self)
        return self.outputs[-1]

    def _captures_the_rest(self, explicit_inputs: int, explicit_parameters: int, described: int) -> bool:
        """Whether all inputs, parameters and descriptions beyond the first so many are invariant ones."""
        read = set()
        for body, descriptions in zip(self.bodies, self.input_descriptions, strict=True):
            rest = descriptions[described:]
            fed = sorted(each.body_parameter_index for each in rest if isinstance(each, InvariantInputDescription))
            if len(fed) != len(rest) or fed != list(range(explicit_parameters, len(body.parameters))):
                return False
            read |= {each.input_index for each in rest}
        return read == set(range(explicit_inputs, len(self.inputs)))


class GraphOp(MultiSubGraphOp):
    """Any other ONNX operator with graph attributes, such as SequenceMap. Captured values are its last inputs."""

    def __init__(self, op_type: str, body_names: Iterable[str], *, domain: str = "") -> None:
        super().__init__(op_type, outputs=0, domain=domain)
        self._hold(*body_names)


class If(MultiSubGraphOp):
    """Input 0 chooses between body 0 (true) and body 1 (false)."""

    def __init__(self, condition: Any = None, *, name: str | None = None) -> None:
        super().__init__("If", [_control(condition)], outputs=0, name=name)
        self._hold("then_branch", "else_branch")

    @property
    def is_onnx(self) -> bool:
        expected = [BodyOutputDescription(index, index) for index in range(len(self.outputs))]
        return (
            self._captures_the_rest(1, 0, 0)
            and self.output_descriptions == [expected, expected]
            and all(len(body.results) == len(expected) for body in self.bodies)
        )

    def get_then_body(self) -> Model:
        return self.functions[0]

    def get_else_body(self) -> Model:
        return self.functions[1]

    def set_then_body(self, body: Model) -> None:
        self.functions[0] = body

    def set_else_body(self, body: Model) -> None:
        self.functions[1] = body

    def set_input(self, value: Any, then_parameter: Any, else_parameter: Any) -> None:
        """A branch that does not read the value is given None."""
        for body, parameter in enumerate((then_parameter, else_parameter)):
            if parameter is not None and self.functions[body].get_parameter_index(parameter) < 0:
                raise ModelError(
                    f"{as_node(parameter)} is not a parameter of the {self.body_names[body]} of {self}"
                )
        input_index = self._add_input(value)
        for body, parameter in enumerate((then_parameter, else_parameter)):
            if parameter is not None:
                position = self.functions[body].get_parameter_index(parameter)
                self.input_descriptions[body].append(InvariantInputDescription(input_index, position))

    def set_output(self, then_result: Any, else_result: Any) -> Value:
        return self.set_body_outputs([then_result, else_result])


class SubGraphOp(MultiSubGraphOp):
    """A node that runs one body again and again."""

    get_body = MultiSubGraphOp.get_function
    set_body = MultiSubGraphOp.set_function

    def set_invariant_input(self, body_parameter: Any, value: Any) -> None:
        self.set_invariant_inputs(value, [body_parameter])

    def set_merged_input(self, body_parameter: Any, initial_value: Any, successive_value: Any) -> None:
        position, result = self._parameter_place(body_parameter)[1], self._result_index(successive_value)
        self.input_descriptions[0].append(MergedInputDescription(self._add_input(initial_value), position, result))

    def set_sliced_input(
        self,
        parameter: Any,
        value: Any,
        start: int = 0,
        stride: int = 1,
        part_size: int = 1,
        end: int = -1,
        axis: int = 0,
    ) -> None:
        position = self._parameter_place(parameter)[1]
        self.input_descriptions[0].append(
            SliceInputDescription(self._add_input(value), position, start, stride, part_size, end, axis)
        )

    def get_iter_value(self, body_value: Any, iteration: int = -1) -> Value:
        """A new output: a result of the body at that iteration, or at the last if there are fewer."""
        return self._add_output(
            [BodyOutputDescription(self._result_index(body_value), len(self.outputs), iteration)]
        )

    def get_concatenated_slices(
        self, value: Any, start: int = 0, stride: int = 1, part_size: int = 1, end: int = -1, axis: int = 0
    ) -> Value:
        """A new output: a result of the body from all iterations, joined along an axis that it has."""
        result, output = self._result_index(value), len(self.outputs)
        return self._add_output([ConcatOutputDescription(result, output, start, stride, part_size, end, axis)])

    def get_num_iterations(self) -> int:
        """-1 if it is not known before the call."""
        from .infer.bodies import iteration_count

        count = iteration_count(self)
        return count if isinstance(count, int) else -1

    def _carried_first(self, first_port: int, first_result: int) -> int | None:
        """How many values are carried, if they lead the ports in order and all other results are stacked."""
        inputs, outputs = self.input_descriptions[0], self.output_descriptions[0]
        carried = sum(isinstance(each, MergedInputDescription) for each in inputs)
        edges = [MergedInputDescription(first_port + i, first_port + i, first_result + i) for i in range(carried)]
        in_order = (
            inputs[:carried] == edges
            and outputs[:carried] == [BodyOutputDescription(first_result + i, i) for i in range(carried)]
            and len(outputs) == len(self.outputs) == len(self.functions[0].results) - first_result
            and all(
                isinstance(each, ConcatOutputDescription)
                and each.stack
                and (each.body_value_index, each.output_index) == (first_result + i, i)
                for i, each in enumerate(outputs[carried:], start=carried)
            )
        )
        return carried if in_order else None


class TensorIterator(SubGraphOp):
    """Runs its body once per part of its sliced inputs. In ONNX it is a Scan."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__("TensorIterator", outputs=0, name=name)
        self._hold("body")

    @property
    def is_onnx(self) -> bool:
        if (carried := self._carried_first(0, 0)) is None:
            return False
        inputs = self.input_descriptions[0]
        explicit = sum(not isinstance(each, InvariantInputDescription) for each in inputs)
        return self._captures_the_rest(explicit, explicit, explicit) and all(
            isinstance(each, SliceInputDescription)
            and each.squeeze
            and each.takes_every_element
            and each.input_index == each.body_parameter_index == i
            for i, each in enumerate(inputs[carried:explicit], start=carried)
        )


class Loop(SubGraphOp):
    """Runs its body until the trip count (input 0) is reached or the condition (input 1, then the body's) fails."""

    iteration_parameter: int | None
    """The body's parameter that receives the iteration number."""
    condition_parameter: int | None
    """The body's parameter that receives the condition, as in ONNX."""
    condition_result: int | None
    """The body's result that says whether to go on."""
    negative_is_unlimited: bool
    """A negative trip count means no limit in OpenVINO, and no iteration in ONNX."""

    def __init__(self, trip_count: Any = None, condition: Any = None, *, name: str | None = None) -> None:
        super().__init__("Loop", [_control(trip_count), _control(condition)], outputs=0, name=name)
        self._hold("body")
        self.iteration_parameter = self.condition_parameter = self.condition_result = None
        self.negative_is_unlimited = True

    @property
    def is_onnx(self) -> bool:
        carried = self._carried_first(2, 1)
        return (
            carried is not None
            and self._special_ports() == (0, 1, 0, False)
            and self._captures_the_rest(2 + carried, 2 + carried, carried)
            and all(
                isinstance(each, ConcatOutputDescription) and each.axis == 0 and each.stride > 0
                for each in self.output_descriptions[0][carried:]
            )
        )

    def _special_ports(self) -> tuple[int | None, ...]:
        return self.iteration_parameter, self.condition_parameter, self.condition_result, self.negative_is_unlimited

    def other_evidence(self) -> Iterable[object]:
        return *super().other_evidence(), *self._special_ports()

    def get_special_body_ports(self) -> list[int]:
        return [-1 if port is None else port for port in (self.iteration_parameter, self.condition_result)]

    def set_special_body_ports(self, ports: Sequence[int]) -> None:
        """The index of the body's parameter for the iteration number, and of its condition result; -1 for none."""
        self.iteration_parameter, self.condition_result = (None if port < 0 else port for port in ports)


def onnx_loop(inputs: Sequence[Value | None], outputs: int) -> Loop:
    """A Loop on ONNX's explicit inputs, described as ONNX has it. It still lacks its body."""
    loop, carried = Loop(), len(inputs) - 2
    loop.inputs = inputs
    loop.iteration_parameter, loop.condition_parameter, loop.condition_result = 0, 1, 0
    loop.negative_is_unlimited = False
    loop.set_input_descriptions(MergedInputDescription(2 + i, 2 + i, 1 + i) for i in range(carried))
    loop.set_output_descriptions(
        BodyOutputDescription(1 + i, i) if i < carried else ConcatOutputDescription(1 + i, i, stack=True)
        for i in range(outputs)
    )
    return loop


def _control(value: Any) -> Value | None:
    return None if value is None else as_value(value)
