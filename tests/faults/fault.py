"""One row of the tables of faults, and the cases that are made from it."""

import numpy as np
from attrs import field, frozen

from tests.fuzz.checking import Call, Case, Refusal
from tests.models import parse


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def f32(values):
    return np.array(values, np.float32)


@frozen(eq=False)
class Fault:
    text: str
    """The graph, with one output and dynamic sizes. A node is named after its output."""
    right: object
    """The output, as a NumPy function of the inputs."""
    harmless: list
    """The inputs of a call that goes first, so that passing one check is not enough."""
    harmful: list
    expected: object = None
    """What the harmful call gives, as an array or a Refusal, where `right` does not say."""
    constants: dict = field(factory=dict)
    opset: int = 21
    options: dict = field(factory=dict)
    has_ir_form: bool = True

    def case(self, *, is_static, crowd_first):
        model = parse(f"fault {self.text}", self.opset, **self.constants)
        harmless = self._call(model, "harmless", self.harmless)
        harmful = self._call(model, "harmful", self.harmful, self.expected)
        if is_static and isinstance(self.expected, Refusal):
            if changed := _fix_sizes(model, harmless, harmful):
                harmful = Call(harmful.inputs, Refusal(changed[:1]), label="harmful")
        elif is_static and _fix_sizes(model, harmful, harmless):
            zeros = [np.zeros_like(x) if x.dtype.kind == "f" else x for x in self.harmful]
            harmless = self._call(model, "harmless", zeros)
        crowd = [harmless, harmful] * 16
        rounds = [crowd, [harmful], [harmless]] if crowd_first else [[harmless], [harmful], crowd, [harmless]]
        return Case(model, rounds, self.options)

    def _call(self, model, label, inputs, expected=None):
        expected = self.right(*inputs) if expected is None else expected
        if isinstance(expected, np.ndarray):
            expected = {model.graph.output[0].name: f32(expected) if expected.dtype.kind == "f" else expected}
        return Call(
            {port.name: x for port, x in zip(model.graph.input, inputs, strict=True)}, expected, label=label
        )


def _fix_sizes(model, call, other):
    """Declares the shapes of `call`. Returns the names of the inputs that `other` then no longer fits."""
    for port in model.graph.input:
        for dim, size in zip(port.type.tensor_type.shape.dim, call.inputs[port.name].shape, strict=True):
            dim.dim_value = size
    return tuple(name for name, x in call.inputs.items() if x.shape != other.inputs[name].shape)
