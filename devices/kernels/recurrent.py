"""RNN, GRU and LSTM. The inputs of all steps go through their weights in one product."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from . import elementwise
from .indexing import reverse_sequence
from .namespace import Namespace, Tensor, ints
from .registry import kernel

_Activation: TypeAlias = Callable[[Tensor], Tensor]
_State: TypeAlias = Sequence[Tensor]
_Cell: TypeAlias = Callable[[Tensor, _State], _State]
"""From one step's weighted input and the state to the next state, whose first part is the output."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "affine": (lambda xp, x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "elu": (elementwise.elu, {"alpha": 1.0}),
    "hardsigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (elementwise.leaky_relu, {"alpha": 0.01}),
    "relu": (elementwise.relu, {}),
    "scaledtanh": (lambda xp, x, alpha, beta: xp.tanh(x * beta) * alpha, {"alpha": 1.0, "beta": 1.0}),
    "sigmoid": (lambda xp, x: xp.sigmoid(x), {}),
    "softplus": (elementwise.softplus, {}),
    "softsign": (elementwise.softsign, {}),
    "tanh": (lambda xp, x: xp.tanh(x), {}),
    "thresholdedrelu": (elementwise.thresholded_relu, {"alpha": 1.0}),
}


def _activations(
    xp: Namespace, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[_Activation]:
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    chosen = [_ACTIVATIONS[name.lower()] for name in names]
    return [
        partial(function, xp, **{key: next(given[key], default) for key, default in defaults.items()})
        for function, defaults in chosen
    ]


def _rnn_cell(xp: Namespace, r: Tensor, functions: Sequence[_Activation], clipped: _Activation) -> _Cell:
    return lambda weighted, state: [functions[0](clipped(weighted + xp.matmul(state[0], r)))]


def _gru_cell(
    xp: Namespace,
    r: Tensor,
    functions: Sequence[_Activation],
    clipped: _Activation,
    late_bias: Tensor,
    reset_last: int,
) -> _Cell:
    size, (gate, activate) = r.shape[0], functions
    r_gates, r_candidate = r[:, : 2 * size], r[:, 2 * size :]

    def cell(weighted: Tensor, state: _State) -> _State:
        (hidden,) = state
        gates = gate(clipped(weighted[:, : 2 * size] + xp.matmul(hidden, r_gates)))
        update, reset = gates[:, :size], gates[:, size:]
        if reset_last:
            recalled = (xp.matmul(hidden, r_candidate) + late_bias) * reset
        else:
            recalled = xp.matmul(hidden * reset, r_candidate) + late_bias
        candidate = activate(clipped(weighted[:, 2 * size :] + recalled))
        return [candidate + update * (hidden - candidate)]

    return cell


def _lstm_cell(
    xp: Namespace,
    r: Tensor,
    functions: Sequence[_Activation],
    clipped: _Activation,
    peepholes: Tensor,
    coupled: int,
) -> _Cell:
    size, (gate, activate, squash) = r.shape[0], functions
    i, o, f, c = (slice(index * size, (index + 1) * size) for index in range(4))

    def cell(weighted: Tensor, state: _State) -> _State:
        hidden, memory = state
        sums = weighted + xp.matmul(hidden, r)
        if peepholes is None:
            gates = gate(clipped(sums[:, : 3 * size]))
            admit, forget = gates[:, i], gates[:, f]
        else:
            admit, forget = (gate(clipped(sums[:, part] + peepholes[part] * memory)) for part in (i, f))
        memory = (1 - admit if coupled else forget) * memory + admit * activate(clipped(sums[:, c]))
        emit = gates[:, o] if peepholes is None else gate(clipped(sums[:, o] + peepholes[o] * memory))
        return [emit * squash(memory), memory]

    return cell


def _sweep(xp: Namespace, cell: _Cell, weighted: Tensor, state: _State, lengths: Tensor, backwards: bool) -> _State:
    """Every step's output, then the last state. A row that has ended keeps its state and gives zeros."""

    def oriented(x: Tensor) -> Tensor:
        if not backwards:
            return x
        return xp.flip(x, (0,)) if lengths is None else reverse_sequence(xp, x, lengths)

    weighted, outputs = oriented(weighted), []
    for step in range(weighted.shape[0]):
        following = cell(weighted[step], state)
        if lengths is None:
            state = following
            outputs.append(state[0])
        else:
            running = lengths[:, None] > step
            state = [xp.where(running, new, old) for new, old in zip(following, state, strict=True)]
            outputs.append(xp.where(running, state[0], 0))
    if lengths is not None:  # as runtimes have it, a row with no steps ends with zeros
        state = [xp.where(lengths[:, None] > 0, each, 0) for each in state]
    return [oriented(xp.stack(outputs, 0) if outputs else state[0][None][:0]), *state]


def _unless_whole(lengths: Tensor, steps: int, rows: int) -> Tensor:
    """The lengths, checked, or None if every row takes all steps."""
    if lengths is None:
        return None
    given = ints(lengths)
    if len(given) != rows:
        raise ValueError(f"there are {len(given)} lengths for {rows} sequences")
    if not all(0 <= length <= steps for length in given):
        raise ValueError(f"a sequence's length is not between 0 and {steps}")
    return None if all(length == steps for length in given) else lengths


def _register(op_type: str, default_activations: tuple[str, ...]) -> None:
    @kernel(op_type, widens=True)
    def recurrence(
        xp: Namespace,
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor = None,
        lengths: Tensor = None,
        initial_hidden: Tensor = None,
        initial_memory: Tensor = None,
        peepholes: Tensor = None,
        *,
        activations: Sequence[str] = default_activations * 2,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Tensor, ...]:
        def time_major(tensor: Tensor) -> Tensor:
            return xp.transpose(tensor, (1, 0, 2)) if layout else tensor

        def clipped(sums: Tensor) -> Tensor:
            return sums if clip is None else xp.clip(sums, -clip, clip)

        x, (directions, width, size), count = time_major(x), r.shape, len(default_activations)
        functions = _activations(xp, activations, activation_alpha, activation_beta)
        initial = [
            xp.full((directions, x.shape[1], size), 0, xp.dtype(x)) if given is None else time_major(given)
            for given in (initial_hidden, initial_memory)[: 2 if op_type == "LSTM" else 1]
        ]
        lengths = _unless_whole(lengths, *x.shape[:2])
        sweeps = []
        for way in range(directions):
            weighted = xp.matmul(x, xp.transpose(w[way], (1, 0)))
            late_bias: Any = 0
            if bias is not None:
                early, late = bias[way, :width], bias[way, width:]
                if op_type == "GRU":  # the reset gate may scale this part
                    late, late_bias = xp.pad(late[: 2 * size], [(0, size)], 0), late[2 * size :]
                weighted = weighted + (early + late)
            common = (xp, xp.transpose(r[way], (1, 0)), functions[way * count :][:count], clipped)
            if op_type == "LSTM":
                cell = _lstm_cell(*common, None if peepholes is None else peepholes[way], input_forget)
            else:
                cell = (
                    _gru_cell(*common, late_bias, linear_before_reset) if op_type == "GRU" else _rnn_cell(*common)
                )
            state = [each[way] for each in initial]
            sweeps.append(_sweep(xp, cell, weighted, state, lengths, way == 1 or direction == "reverse"))
        steps, *states = zip(*sweeps, strict=True)
        y = xp.stack(steps, 1)
        return xp.transpose(y, (2, 0, 1, 3)) if layout else y, *[xp.stack(each, layout) for each in states]


_register("RNN", ("Tanh",))
_register("GRU", ("Sigmoid", "Tanh"))
_register("LSTM", ("Sigmoid", "Tanh", "Tanh"))
