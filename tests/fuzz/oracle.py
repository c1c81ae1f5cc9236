"""Evaluates a graph one step at a time, and knows when rounding or a gap in ONNX leaves the answer open."""

import numpy as np

from tests.fuzz.layers import LAYERS
from tests.fuzz.operators import OPERATORS, Undefined, undefined_if

FUNCTIONS = OPERATORS | LAYERS
LARGEST = 1e5
"""Beyond it float32 keeps too few digits after the point to judge by."""


def _names(text):
    return frozenset(text.split())


_MOVING = _names(
    "Cast Compress Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND Identity Pad Reshape Shape "
    "Slice Split Squeeze Tile Transpose Unsqueeze Where"
)
EXACT = _MOVING | _names(
    "Abs Ceil Clip DequantizeLinear Floor GlobalMaxPool Max MaxPool Min Neg ReduceMax ReduceMin Relu Round "
    "Sign TopK"
)
"""They do not round, so a tie among their results is a tie on every device."""
DEFINED_ON_NON_FINITE = (_MOVING - {"Cast"}) | _names(
    "Abs Add Clip Conv Div Equal Exp Gemm Greater GreaterOrEqual Less LessOrEqual MatMul Mul Neg ReduceMean "
    "ReduceSum Relu Sigmoid Softmax Sqrt Sub Sum Tanh"
)


def _from_whole(x, **_):
    return x - np.rint(x)


def _between_ranks(x, *_, axis, **__):
    return np.diff(np.sort(x, axis), axis=axis)


DISTANCE_TO_A_JUMP = {
    **dict.fromkeys(_names("Equal Greater GreaterOrEqual Less LessOrEqual"), np.subtract),
    **dict.fromkeys(_names("ArgMax ArgMin TopK"), _between_ranks),
    **dict.fromkeys(_names("Ceil Floor"), _from_whole),
    "Cast": lambda x, *, to: np.ones(1) if to == 1 else _from_whole(x),
    "Mod": lambda a, b, **_: _from_whole(a / b) * b,
    "QuantizeLinear": lambda x, scale, zero: _from_whole(x / scale + 0.5) * scale,
    "Round": lambda x: _from_whole(x + 0.5),
    "Sign": lambda x: x,
}


class Invalid(Exception):
    """The step that it names cannot take its operands."""


def widened(array):
    return array.astype(float) if array.dtype.kind == "f" else array


def magnitude(arrays):
    return max((np.abs(each).max(initial=0, where=np.isfinite(each)) for each in arrays), default=0)


class Evaluation:
    """With `noise`, a NumPy generator, every step that rounds is off by a little more than float32 would be."""

    def __init__(self, values, noise=None):
        self.values = {name: widened(array) for name, array in values.items()}
        self._rounded = set()
        self._noise = noise

    def run(self, graph):
        for step in graph.steps:
            self.apply(step)
        return [self.values[port.name] for port in graph.outputs]

    def apply(self, step):
        operands = [self.values[name] if name else None for name in step.inputs]
        if step.op_type == "If":
            results, rounds = self.run(step.attributes["then_branch" if operands[0] else "else_branch"]), True
        elif step.op_type == "Loop":
            results, rounds = self._loop(step.attributes["body"], *operands), True
        else:
            results, rounds = self._compute(step, operands)
        for name, result in zip(step.outputs, results, strict=True):
            self.values[name] = result
            if rounds and result.dtype.kind == "f":
                self._rounded.add(name)

    def _loop(self, body, count, going, state):
        undefined_if(count < 0)
        names = [port.name for port in body.inputs]
        self._rounded.add(names[2])
        for iteration in range(count):
            self.values.update(zip(names, (np.array(iteration), going, state), strict=True))
            shape = state.shape
            going, state = self.run(body)
            undefined_if(state.shape != shape)
        return [state]

    def _compute(self, step, operands):
        floats = [each for each in operands if each is not None and each.dtype.kind == "f"]
        is_finite = all(np.isfinite(each).all() for each in floats)
        reads_rounded = not self._rounded.isdisjoint(step.inputs)
        undefined_if(not is_finite and step.op_type not in DEFINED_ON_NON_FINITE)
        with np.errstate(all="ignore"):
            try:
                results = FUNCTIONS[step.op_type](*operands, **step.attributes)
            except (ValueError, IndexError) as error:
                raise Invalid(f"{step.op_type} of {step.outputs[0]}: {error}") from error
            if step.op_type == "ReduceProd" and floats:  # a partial product may overflow before it meets a zero
                largest = FUNCTIONS["ReduceProd"](
                    np.maximum(np.abs(operands[0]), 1), *operands[1:], **step.attributes
                )
                undefined_if(np.any(largest > np.finfo(np.float32).max))
            if reads_rounded and (distance := DISTANCE_TO_A_JUMP.get(step.op_type)):
                margin = 1e-4 * max(1, magnitude(floats))
                undefined_if(np.any(np.abs(distance(*operands, **step.attributes)) < margin))
            if step.op_type == "QuantizeLinear":  # a runtime may add the zero point in float32 before it rounds
                codes_from_tie = np.abs(_from_whole(operands[0] / operands[1] + 0.5))
                undefined_if(np.any((codes_from_tie > 0) & (codes_from_tie < np.spacing(np.float32(128)))))
        results = [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]
        if results[0].dtype.kind != "f":
            return results, False
        size = magnitude([results[0], *floats])
        if size > LARGEST or (is_finite and not np.isfinite(results[0]).all()):
            raise Undefined
        rounds = step.op_type not in EXACT
        if rounds and self._noise:
            results = [np.asarray(each + self._noise.normal(0, 1e-6 * size, each.shape)) for each in results]
        return results, rounds or reads_rounded


def answer(graph, inputs):
    """The outputs by name, and how far each may be off. Raises Invalid or Undefined."""
    values = graph.constants | inputs
    clean = Evaluation(values).run(graph)
    try:
        noisy = Evaluation(values, np.random.default_rng(0)).run(graph)
    except Invalid:
        raise Undefined from None
    outputs, tolerances = {}, {}
    for port, exact, nudged in zip(graph.outputs, clean, noisy, strict=True):
        undefined_if(exact.shape != nudged.shape)
        outputs[port.name] = exact.astype(port.dtype)
        if exact.dtype.kind == "f":
            with np.errstate(invalid="ignore"):
                tolerances[port.name] = 1e-3 * max(1, magnitude([exact])) + 20 * magnitude([exact - nudged])
        else:
            undefined_if(not np.array_equal(exact, nudged))
    return outputs, tolerances
