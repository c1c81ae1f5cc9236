"""If, Loop, Scan and SequenceMap, over bodies that the device has compiled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import numpy as np
from attrs import field, frozen, mutable

from hetero_async.plugin import Cancel, Node, Runner, Value, onnx_type
from hetero_async.plugin.rewriting import sources

from .copying import BodyOwner
from .namespace import FLOAT32, INT64, Namespace, Tensor, axis_of, ints, number


@mutable
class Stream:
    """Tells one runner's loops about the call that it is serving."""

    cancel: Cancel = field(factory=Cancel)
    context: Context = field(factory=Context)
    """The caller's context variables, for the user's functions."""


@frozen
class _Owner:
    xp: Namespace
    op: BodyOwner
    bodies: Sequence[Runner]
    stream: Stream

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The operator's own inputs, and those that bodies capture."""
        at = len(inputs) - self.op.captured
        return inputs[:at], inputs[at:]

    def run(self, *inputs: Any, body: int = 0) -> Any:
        cancel = self.stream.cancel
        if cancel.requested:
            raise InterruptedError
        return self.bodies[body](inputs, cancel)

    def stacked(self, parts: list[Tensor], result: Value, axis: int = 0) -> Tensor:
        if parts:
            return self.xp.stack(parts, axis)
        shape = [dim if isinstance(dim, int) else 0 for dim in result.type.shape or ()]
        shape.insert(axis_of(axis, len(shape) + 1), 0)
        return self.xp.full(shape, 0, FLOAT32 if result.dtype is None else result.dtype)


def _if(owner: _Owner, condition: Tensor, *captured: Any) -> tuple[Any, ...]:
    return tuple(owner.run(*captured, body=0 if number(condition) else 1))


def _loop(owner: _Owner, *inputs: Any) -> tuple[Any, ...]:
    (trip_count, condition, *carried), captured = owner.split(inputs)
    xp, count = owner.xp, len(carried)
    results = sources(owner.op.bodies[0])[1 + count :]
    histories: list[list[Tensor]] = [[] for _ in results]
    condition = xp.asarray(np.array(True)) if condition is None else condition
    for iteration in itertools.count() if trip_count is None else range(number(trip_count)):
        if not number(condition):
            break
        condition, *rest = owner.run(xp.asarray(np.array(iteration, INT64)), condition, *carried, *captured)
        carried = rest[:count]
        for history, part in zip(histories, rest[count:], strict=True):
            history.append(part)
    return (*carried, *map(owner.stacked, histories, results))


def _scan(
    owner: _Owner, *inputs: Any, sliced: Sequence[tuple[int, bool]], joined: Sequence[tuple[int, bool]]
) -> tuple[Any, ...]:
    """`sliced` and `joined` give an axis, and whether it is walked backwards, for each scan input and output."""
    own, captured = owner.split(inputs)
    xp, count = owner.xp, len(own) - len(sliced)
    carried = own[:count]
    walks = [(xp.moveaxis(x, axis, 0), back) for x, (axis, back) in zip(own[count:], sliced, strict=True)]
    lengths = {x.shape[0] for x, _ in walks}
    if len(lengths) != 1:
        raise ValueError(f"the scanned inputs differ in length: {sorted(lengths)}")
    histories: list[list[Tensor]] = [[] for _ in joined]
    for step in range(lengths.pop()):
        outputs = owner.run(*carried, *[x[~step if back else step, ...] for x, back in walks], *captured)
        carried = outputs[:count]
        for history, part in zip(histories, outputs[count:], strict=False):
            history.append(part)
    results = zip(histories, sources(owner.op.bodies[0])[count:], joined, strict=False)
    return (*carried, *[owner.stacked(h[::-1] if back else h, edge, axis) for h, edge, (axis, back) in results])


def _batched_scan(
    owner: _Owner, *inputs: Any, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Any, ...]:
    """Scan as opset 8 has it: each row of a batch is scanned apart, up to a length of its own."""
    (lengths, *own), captured = owner.split(inputs)
    xp, count, (batch, longest, *_) = owner.xp, len(own) - num_scan_inputs, own[-1].shape
    sliced = [(0, bool(direction)) for direction in directions or [0] * num_scan_inputs]
    joined = [(0, False)] * (len(owner.op.outputs) - count)
    rows = []
    for row, length in enumerate([longest] * batch if lengths is None else ints(lengths)):
        given = [x[row, ...] for x in own[:count]] + [x[row, :length] for x in own[count:]]
        outputs = _scan(owner, *given, *captured, sliced=sliced, joined=joined)
        padded = [xp.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1), 0) for y in outputs[count:]]
        rows.append([*outputs[:count], *padded])
    return tuple(xp.stack(column, 0) for column in zip(*rows, strict=True))


def _sequence_map(owner: _Owner, *inputs: Any) -> tuple[Any, ...]:
    own, captured = owner.split(inputs)
    columns = [each if isinstance(each, list) else [each] * len(own[0]) for each in own]
    rows = [owner.run(*row, *captured) for row in zip(*columns, strict=True)]
    return tuple([row[index] for row in rows] for index in range(len(owner.op.outputs)))


_OWNERS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}


def is_control_flow(op: Node) -> bool:
    return onnx_type(op) in _OWNERS and not op.domain


def bind_control_flow(op: Node, xp: Namespace, bodies: Sequence[Runner], stream: Stream) -> Callable[..., Any]:
    """A function of the op's inputs. A body's runner must not reuse the memory of outputs that it has returned."""
    assert isinstance(op, BodyOwner)
    function = _batched_scan if "num_scan_inputs" in op.attributes else _OWNERS[op.op_type]
    return partial(function, _Owner(xp, op, bodies, stream), **op.attributes)
