"""Nodes that own bodies. A body is a closed Model: whatever it reads from outside is an input of its owner."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self, TypeAlias

from attrs import frozen

from .model import Model
from .node import Node, Value


@frozen
class InvariantInputDescription:
    """The body sees the same value in every iteration."""

    input_index: int
    body_parameter_index: int


@frozen
class MergedInputDescription:
    """The body sees the input first, and then one of its own results from the iteration before."""

    input_index: int
    body_parameter_index: int
    body_value_index: int


@frozen
class SliceInputDescription:
    """The body sees one part of the input per iteration. `end` is included."""

    input_index: int
    body_parameter_index: int
    start: int = 0
    stride: int = 1
    part_size: int = 1
    end: int = -1
    axis: int = 0
    squeeze: bool = False
    """The part comes without the axis, as in ONNX's Scan."""


@frozen
class BodyOutputDescription:
    """The output is a body's result at one iteration, by default the last."""

    body_value_index: int
    output_index: int
    iteration: int = -1


@frozen
class ConcatOutputDescription:
    """The output joins a body's results from all iterations, last first if `stride` is negative."""

    body_value_index: int
    output_index: int
    start: int = 0
    stride: int = 1
    part_size: int = 1
    end: int = -1
    axis: int = 0
    stack: bool = False
    """The axis is a new one, as in ONNX's Loop and Scan."""


InputDescription: TypeAlias = InvariantInputDescription | MergedInputDescription | SliceInputDescription
OutputDescription: TypeAlias = BodyOutputDescription | ConcatOutputDescription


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
        twin.functions = [body.clone() for body in self.functions]
        twin.input_descriptions = [list(each) for each in self.input_descriptions]
        twin.output_descriptions = [list(each) for each in self.output_descriptions]
        return twin


class GraphOp(MultiSubGraphOp):
    """Any other ONNX operator with graph attributes, such as SequenceMap. Captured values are its last inputs."""

    def __init__(self, op_type: str, body_names: Iterable[str], *, domain: str = "") -> None:
        super().__init__(op_type, outputs=0, domain=domain)
        self._hold(*body_names)


class If(MultiSubGraphOp):
    """Input 0 chooses between body 0 (true) and body 1 (false)."""

    def __init__(self, condition: Value | None = None, *, name: str | None = None) -> None:
        super().__init__("If", [condition], outputs=0, name=name)
        self._hold("then_branch", "else_branch")


class TensorIterator(MultiSubGraphOp):
    """Runs its body once per part of its sliced inputs. In ONNX it is a Scan."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__("TensorIterator", outputs=0, name=name)
        self._hold("body")


class Loop(MultiSubGraphOp):
    """Runs its body until the trip count (input 0) is reached or the condition (input 1, then the body's) fails."""

    iteration_parameter: int | None
    """The body's parameter that receives the iteration number."""
    condition_parameter: int | None
    """The body's parameter that receives the condition, as in ONNX."""
    condition_result: int | None
    """The body's result that says whether to go on."""
    negative_is_unlimited: bool
    """A negative trip count means no limit in OpenVINO, and no iteration in ONNX."""

    def __init__(
        self, trip_count: Value | None = None, condition: Value | None = None, *, name: str | None = None
    ) -> None:
        super().__init__("Loop", [trip_count, condition], outputs=0, name=name)
        self._hold("body")
        self.iteration_parameter = self.condition_parameter = self.condition_result = None
        self.negative_is_unlimited = True
