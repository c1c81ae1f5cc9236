"""Variables as extra inputs and outputs, so that devices keep no state."""

from attrs import frozen

from .model import Model
from .types import Array, ValueType


@frozen(eq=False)
class StateSlot:
    """Where one variable lies among the inputs and outputs of a stateless model."""

    variable_id: str
    type: ValueType
    input_index: int
    output_index: int
    initial: Array
    """What to feed on the first call and after a reset."""
    fresh_input_index: int | None = None
    """Where the graph computes the initial value itself: a bool scalar input that tells it to."""


def without_state(model: Model) -> tuple[Model, tuple[StateSlot, ...]]:
    """The model's own inputs and outputs stay first. A model with no variables is returned as it is."""
    return model, ()
