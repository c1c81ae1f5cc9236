"""How far each product's rounding moves the model's outputs. Later layers damp some noise and amplify other."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..graph.build.nodes import main_opset, make
from ..graph.model import Model
from ..graph.node import Node, Parameter, Value
from ..graph.types import Array, TensorType
from .calibration import Channels, Compile, Observed
from .products import Product

_MULTIPLICATIONS = 120e9
"""For all the trials together. In a large model, neighbouring products share a trial."""
_MOST_EXAMPLES = 4


def most_harmful_first(
    model: Model,
    noises: Mapping[Product, Array],
    observed: Mapping[Channels, Observed],
    examples: Sequence[Sequence[Any]],
    compile: Compile,
    is_late: Callable[[], bool],
) -> list[Product]:
    """By harm for each multiplication. `noises` has the variance that rounding adds to each output channel."""
    outputs = {product: observed[product.output, product.axis] for product in noises}
    work = {each: each.weights.size * tensor.count / len(tensor.shapes) for each, tensor in outputs.items()}
    # Where no trial tells better, noise does harm by its size beside the output that it joins.
    harms = {
        each: float(noises[each].sum() / (np.square(tensor.high - tensor.low).sum() + 1e-30))
        for each, tensor in outputs.items()
    }
    gains: dict[Product, float] = {}
    if len(noises) > 1 and not is_late():
        products, runs = list(noises), max(1, int(_MULTIPLICATIONS / sum(work.values())))
        count = min(max(1, runs // len(products)), _MOST_EXAMPLES, len(outputs[products[0]].shapes))
        trials, size = _Trials(model, outputs, examples[:count], compile), math.ceil(len(products) / runs)
        for group in (products[start : start + size] for start in range(0, len(products), size)):
            if is_late():
                break
            if 0 < (error := trials.error({each: noises[each] for each in group})) < np.inf:
                gains.update(dict.fromkeys(group, error / (sum(harms[each] for each in group) + 1e-30)))
    usual = float(np.median(list(gains.values()) or 1))
    return sorted(noises, key=lambda each: -harms[each] * gains.get(each, usual) / work[each])


class _Trials:
    """The float model with one more input for each product, which is added to that product's output."""

    def __init__(
        self, model: Model, outputs: Mapping[Product, Observed], examples: Sequence[Sequence[Any]], compile: Compile
    ) -> None:
        self._outputs, self._examples = outputs, examples
        self._run = compile(_with_noise_inputs(model, [product.output for product in outputs]))
        largest = max(math.prod(shape) for each in outputs.values() for shape in each.shapes[: len(examples)])
        self._zeros = np.zeros(largest, np.float32)
        self._normal = np.random.default_rng(0).standard_normal(largest, np.float32)
        self._expected = [self._answers(index, {}) for index in range(len(examples))]

    def error(self, noises: Mapping[Product, Array]) -> float:
        """The sum of the squares of the float outputs' relative errors. 0 if that cannot be told."""
        total = 0.0
        for index, expected in enumerate(self._expected):
            for found, right in zip(self._answers(index, noises), expected, strict=False):
                if found.shape == right.shape and right[finite := np.isfinite(right)].any():
                    total += float(np.square(found[finite] - right[finite]).sum() / np.square(right[finite]).sum())
        return total

    def _answers(self, index: int, noises: Mapping[Product, Array]) -> list[Array]:
        terms = []
        for product, tensor in self._outputs.items():
            shape = tensor.shapes[index]
            term = (self._normal if product in noises else self._zeros)[: math.prod(shape)].reshape(shape)
            if product in noises:
                deviations = np.sqrt(noises[product], dtype=np.float32)
                term = term * deviations.reshape(-1, *[1] * (product.weights.ndim - 2))
            terms.append(term)
        try:
            answers = self._run([*self._examples[index], *terms])
        except InterruptedError:
            raise
        except Exception:  # where contents decide sizes, noise may change them, and then a later term does not fit
            return []
        return [each.astype(float) for each in answers if isinstance(each, np.ndarray) and each.dtype.kind == "f"]


def _with_noise_inputs(model: Model, values: Sequence[Value]) -> Model:
    opset, terms = main_opset(model), dict[Node, Parameter]()
    for value in values:
        shape = value.shape and [size if isinstance(size, int) else None for size in value.shape]
        terms[value.node] = Parameter(TensorType(value.dtype, shape))

    def add_noise(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if node not in terms:
            return None
        return [make("Add", node.copy(inputs).outputs[0], terms[node].outputs[0], opset=opset)]

    noisy = model.rewritten(add_noise)
    noisy.add_parameters(terms.values())
    return noisy
