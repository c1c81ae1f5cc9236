"""An engine's own copy of a model, which rules rewrite in place."""

from collections import Counter
from collections.abc import Sequence

from hetero_async.plugin import (
    BYTES,
    STRING,
    UNKNOWN,
    ConcatOutputDescription,
    InvariantInputDescription,
    Model,
    MultiSubGraphOp,
    Node,
    Parameter,
    PythonOp,
    SliceInputDescription,
    TensorIterator,
    Value,
    ValueType,
    holds_bytes,
    onnx_type,
    swapped,
)
from hetero_async.plugin.rewriting import drop_sinks, in_place_of

USER = "hetero.user"
"""The domain of the user's functions, so that no rule takes one for the operator that it replaces."""


def as_held(value_type: ValueType) -> ValueType:
    """Kernels move bytes as they move strings, since both are objects."""
    return swapped(value_type, BYTES, STRING) if holds_bytes(value_type) else value_type


class BodyOwner(Node):
    """A node with bodies. Every body takes all the captured inputs, as its own last ones."""

    def __init__(self, original: MultiSubGraphOp, inputs: Sequence[Value | None]) -> None:
        captures = [_captures(ports) for ports in original.input_descriptions]
        captured = sorted({key for each in captures for key in each})
        indices = [index for index, _ in captured]
        super().__init__(
            onnx_type(original),
            [*(value for index, value in enumerate(inputs) if index not in indices), *(inputs[i] for i in indices)],
            _walks(original) if isinstance(original, TensorIterator) else original.attributes,
            outputs=len(original.outputs),
            domain=original.domain,
            opset=original.opset,
            name=original.name,
        )
        in_place_of(self, [original])
        self.original = original
        self.captured = len(captured)
        """How many of its last inputs only bodies read."""
        self._bodies = [own_copy(body) for body in original.bodies]
        for body, capture in zip(self._bodies, captures, strict=True):
            given = body.parameters
            body.parameters = [each for index, each in enumerate(given) if index not in capture.values()]
            body.parameters += [given[capture[key]] if key in capture else Parameter(UNKNOWN) for key in captured]

    @property
    def bodies(self) -> Sequence[Model]:
        return self._bodies


def _captures(ports: Sequence[object]) -> dict[tuple[int, int], int]:
    """The body's parameter for each input of the owner. A body may be given one input as several parameters."""
    found, repeats = {}, Counter[int]()
    for each in ports:
        if isinstance(each, InvariantInputDescription):
            found[each.input_index, repeats[each.input_index]] = each.body_parameter_index
            repeats[each.input_index] += 1
    return found


def _walks(node: TensorIterator) -> dict[str, object]:
    sliced = [each for each in node.input_descriptions[0] if isinstance(each, SliceInputDescription)]
    joined = [each for each in node.output_descriptions[0] if isinstance(each, ConcatOutputDescription)]
    return {
        "sliced": tuple((each.axis, each.stride < 0) for each in sliced),
        "joined": tuple((each.axis, each.stride < 0) for each in joined),
    }


def own_copy(model: Model) -> Model:
    """Takes a lowered model, and leaves it as it is. The copy shares its weights."""
    twin = model.rewritten(
        lambda node, inputs: BodyOwner(node, inputs).outputs if isinstance(node, MultiSubGraphOp) else None
    )
    drop_sinks(twin)
    for node in twin.get_ordered_ops():
        if isinstance(node, PythonOp):
            node.domain = USER
        for value in node.outputs:
            value.type = as_held(value.type)
    return twin


def calls_function(model: Model) -> bool:
    return any(node.domain == USER for node in model.all_nodes())


def label(node: Node) -> str:
    """For messages. It leaves out the domain, which may be one that the user never wrote."""
    return f"{node.name!r} ({node.op_type})"
