"""How the ports of a body meet those of the node that owns it."""

from typing import TypeAlias

from attrs import frozen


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

    @property
    def bounds(self) -> tuple[int, int]:
        """The ends of the walk, the lower first. Negative ones count from the end of the axis."""
        return (self.start, self.end) if self.stride > 0 else (self.end, self.start)

    @property
    def takes_every_element(self) -> bool:
        """Whether the parts are the elements of the whole axis, one by one."""
        return self.bounds == (0, -1) and abs(self.stride) == self.part_size == 1

    def count(self, length: int) -> int:
        """How many whole parts lie between the bounds, on an axis of this length."""
        low, high = (bound + length if bound < 0 else bound for bound in self.bounds)
        span = min(high, length - 1) - max(low, 0) + 1
        return max(0, (span - self.part_size) // abs(self.stride) + 1)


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
