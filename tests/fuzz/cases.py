"""A random model, calls to make on it, and what each must give."""

import math

import numpy as np
from attrs import evolve

from tests.fuzz import layer_moves, shape_moves  # noqa: F401  (importing them registers their moves)
from tests.fuzz.builder import Builder, random_array
from tests.fuzz.checking import Call, Case, Refusal
from tests.fuzz.graphs import to_model
from tests.fuzz.moves import extend
from tests.fuzz.operators import Undefined
from tests.fuzz.oracle import Invalid, answer

LARGE = 10_000
"""Elements in an input that a device would rather read in place than copy."""


def random_case(seed):
    b = Builder(seed)
    grow(b)
    alone = [ordinary(b, N=1), ordinary(b, N=5), ordinary(b, N=0), ordinary(b, L=b.pick(0, 1, 2, 3, 8, 11))]
    alone = alone[: 2 if b.is_static else 4] + [mismatched(b) for _ in range(1 if b.is_static else 2)]
    alone += [with_odd_value(b, port) for port in b.graph.inputs if port.odd_values]
    b.rng.shuffle(alone)
    if b.coin(0.15):  # a check that trusts the first real inputs learns nothing from these
        alone.insert(0, ("zeros", {name: np.zeros_like(array) for name, array in ordinary(b, N=1)[1].items()}))
    crowd = [ordinary(b, N=rows) for rows in (1, 1, 2, 1, 1)] + b.rng.sample(alone, 3)
    b.rng.shuffle(crowd)
    rounds = [[judged(b.graph, *each)] for each in alone]
    rounds.insert(b.rng.randint(0, len(rounds)), [judged(b.graph, *each) for each in crowd])
    if grows_linearly(b) and b.coin(0.7 if hands_back_its_input(b) else 0.03):
        rows = LARGE // math.prod(b.shapes(b.pool[0])[0][1:]) + 1
        rounds += [[judged(b.graph, *ordinary(b, N=rows))] for _ in range(2)]
    # "immediate" puts all the calls of a crowd that can share a run into one.
    options = {"executor": "immediate"} if b.coin(0.8) else {}
    return Case(to_model(b.graph, b.opset), rounds, {"threads": 1, "streams": 1, **options})


def grow(b):
    """A chain of 2 to 8 operators. The last move may overshoot, since some add several."""
    dims = [b.pick(1, 2, 2, 3, 3, 4, 4, 6, 8) for _ in range(b.pick(1, 2, 2, 2, 3, 3, 3, 3, 4, 4))]
    dims[0] = b.pick(1, 1, 1, 2, 5) if b.is_static else "N"
    if not b.is_static and len(dims) > 1 and b.coin(0.4):
        dims[b.rng.randrange(1, len(dims))] = "L"
    b.pool.append(b.input(dims, b.pick(*[np.float32] * 12, np.int64, np.int32)))
    length = b.rng.randint(2, 8)
    while len(b.graph.steps) < length:
        b.pool.append(extend(b, b.pool[-1]))
    outputs = [b.pool[-1]]
    if b.coin(0.15):
        outputs.append(b.pick(*b.pool[1:]))
    if b.coin(0.08):  # a runtime may hand back the very buffer that it was given
        x = b.pick(b.pool[0], b.pool[-1])
        outputs.append(b.cast(x, b.dtype(x)) if b.coin() else b.op("Identity", x))
    b.graph.outputs = [b.port(name) for name in dict.fromkeys(outputs)]


def grows_linearly(b):
    """Whether thousands of rows are cheap. Bodies are not looked into."""
    steps = b.graph.steps
    if b.is_static or any(step.op_type in ("If", "Loop") for step in steps):
        return False
    tensors = [port.name for port in b.graph.inputs] + [name for step in steps for name in step.outputs]
    return all(sum(dim in ("N", None) for dim in b.dims(name)) <= 1 for name in tensors)


def hands_back_its_input(b):
    return b.graph.steps[-1].op_type in ("Cast", "Identity") and b.graph.steps[-1].inputs[0] == b.pool[0]


def ordinary(b, **sizes):
    sizes = {name: pair[0] for name, pair in b.sizes.items()} | sizes
    shapes = {port: [sizes.get(dim, dim) for dim in port.dims] for port in b.graph.inputs}
    return "ordinary", {port.name: random_array(port, shape, b.generator) for port, shape in shapes.items()}


def mismatched(b):
    """One axis of one input has another size. Broadcasting may still make that valid."""
    _, inputs = ordinary(b)
    axes = [(port, axis) for port in b.graph.inputs for axis in range(len(port.dims))]
    port, axis = b.rng.choice([(port, axis) for port, axis in axes if port.dims[axis] in b.sizes] or axes)
    shape = list(inputs[port.name].shape)
    shape[axis] = b.pick(*sorted({0, 1, shape[axis] - 1, shape[axis] + 1} - {shape[axis]}))
    return "mismatched", inputs | {port.name: random_array(port, shape, b.generator)}


def with_odd_value(b, port):
    _, inputs = ordinary(b, N=b.pick(1, 2))
    array, value = inputs[port.name], b.pick(*port.odd_values)
    array.flat[b.rng.randrange(array.size)] = value
    return f"{value} in {port.name}", inputs


def judged(graph, label, inputs):
    call = Call(inputs, label=label)
    for port in graph.inputs:
        if any(
            isinstance(dim, int) and dim != n for dim, n in zip(port.dims, inputs[port.name].shape, strict=True)
        ):
            return evolve(call, expected=Refusal(reason=f"{port.name} is not of the declared shape"))
    try:
        outputs, tolerances = answer(graph, inputs)
    except Invalid as error:
        return evolve(call, expected=Refusal(reason=str(error)))
    except Undefined:
        return call
    return evolve(call, expected=outputs, tolerances=tolerances)
