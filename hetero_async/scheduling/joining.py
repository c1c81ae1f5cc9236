"""Which calls may share a run, joining their inputs, and parting its outputs."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..compiling.gate import Shapes
from ..graph.arrays import converted, owned
from ..graph.types import Array
from ..planning.plan import Batching
from .call import Call
from .costs import MOST_ROWS, Costs

_REMEMBERED_SHAPES = 4096
_COMPARED_BYTES = 1 << 16  # a larger input without a batch axis is shared only if it is the same array
_SHORTEST_BUCKET = 8

_FILLED_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
"""In calls. At most a third of a run is spent on the repeats."""

_key_of = attrgetter("key")


class Joinable(NamedTuple):
    """What joining needs of a call."""

    values: list[Any]
    key: Hashable
    rows: int


_Calls = Sequence[Call] | Sequence[Joinable]


class Joiner(Protocol):
    """One way to let calls share a run of a leg. A call that runs alone is neither joined nor parted."""

    own_inputs: Sequence[int]
    """The positions of the values that differ from call to call."""

    def classify(self, values: list[Any]) -> tuple[Hashable, Costs, int]:
        """A key that is equal for calls which may share a run, the costs of such runs, and the call's rows."""

    def join(self, calls: _Calls) -> list[Any]: ...

    def part(self, outputs: Sequence[Any], calls: _Calls, rows: int) -> list[list[Any]]:
        """Each call gets copies, so that no caller holds another's rows."""


class Stacker:
    """Joins calls along their batch axes. With no proof, each runs alone, and shapes only keep costs apart."""

    def __init__(
        self,
        proof: Batching | None,
        reads: Sequence[str],
        writes: Sequence[str],
        fixed_rows: int | None,
        admits: Callable[[Shapes], bool],
        length_axes: Sequence[Sequence[int]] = (),
    ) -> None:
        """`length_axes` are those of each input along which calls may differ and still be packed."""
        self._admits = admits
        self._open_axes = [(position, axis) for position, axes in enumerate(length_axes) for axis in axes]
        self.proven = proof is not None
        proof = proof or Batching(dict.fromkeys([*reads, *writes]))
        self._fixed_rows = fixed_rows
        self._in_axes = [proof.axes[blob] for blob in reads]
        self._out_axes = [proof.axes[blob] for blob in writes]
        self._common = [i for i, axis in enumerate(self._in_axes) if axis is None and self.proven]
        self.own_inputs: Sequence[int] = [i for i, axis in enumerate(self._in_axes) if axis is not None]
        self._fills = [proof.fills.get(blob) for blob in reads]
        self._in_lengths = [proof.length_axes.get(blob, ()) if blob in proof.fills else () for blob in reads]
        self._out_lengths = [proof.length_axes.get(blob, ()) for blob in writes]
        self._pads = any(self._in_lengths)
        self._seen: dict[Shapes, tuple[Costs, Costs, int]] = {}
        self._costs: dict[Hashable, Costs] = {}

    def classify(self, values: list[Any]) -> tuple[Hashable, Costs, int]:
        try:
            shapes = (values[0].shape,) if len(values) == 1 else tuple([value.shape for value in values])
            known = self._seen.get(shapes) or self._learn(shapes)
        except AttributeError:  # a sequence, a map or a device's handle
            return self._seen.get(()) or self._learn(())
        if not self._common:
            return known
        _, costs, rows = known
        key: list[Hashable] = [costs]
        for position in self._common:
            if (value := values[position]).nbytes > _COMPARED_BYTES:
                key.append(id(value))
            else:
                values[position] = value = value.copy()  # it serves the whole batch, even if its caller leaves
                key += value.dtype, value.tobytes()
        return tuple(key), costs, rows

    def _learn(self, shapes: Shapes) -> tuple[Costs, Costs, int]:
        if len(self._seen) >= _REMEMBERED_SHAPES:
            self._seen.clear()
            self._costs.clear()
        is_admitted = bool(shapes) and (self.proven or self._open_axes) and self._admits(shapes)
        common, rows = self._without_rows(shapes) if self.proven and is_admitted else (None, 1)
        if common is None:
            costs = Costs(1, learns=False, length=self._length_of(shapes) if is_admitted and not self.proven else 0)
        elif (costs := self._costs.get(common)) is None:  # type: ignore[assignment]
            most, length = self._fixed_rows or MOST_ROWS, self._length_of(shapes)
            costs = self._costs[common] = Costs(most, learns=not self._fixed_rows, length=length)
        known = self._seen[shapes] = costs, costs, rows
        return known

    def _length_of(self, shapes: Shapes) -> int:
        return max(
            (size for at, axis in self._open_axes for size in (shapes[at] or ())[axis : axis + 1]), default=0
        )

    def _without_rows(self, shapes: Shapes) -> tuple[Hashable, int]:
        """What calls must have in common, and this one's rows. None if its inputs disagree, as in a broadcast."""
        rows: set[int] = set()
        lengths: set[int] = set()
        rest = []
        for shape, batch_axis, length_axes in zip(shapes, self._in_axes, self._in_lengths, strict=True):
            if shape is None or 0 in shape:  # the proof takes every size to be at least 1
                return None, 1
            if batch_axis is not None:
                if max(batch_axis, 0, *length_axes) >= len(shape):
                    return None, 1
                rows.add(shape[batch_axis])
            sizes = list(shape)
            for axis in length_axes:
                lengths.add(shape[axis])
                sizes[axis] = 0
            if batch_axis is not None:
                sizes[batch_axis] = 0
            rest.append(tuple(sizes))
        if len(rows) != 1 or len(lengths) > 1:
            return None, 1
        return (*rest, *map(_bucket, lengths)), rows.pop()

    def join(self, calls: _Calls) -> list[Any]:
        lists = [call.values for call in calls]
        if self._pads:
            longest = max(map(self._length, lists))
            lists = [self._padded(values, longest) for values in lists]
        return [
            converted(lists[0][position])
            if axis is None
            else np.concatenate([each[position] for each in lists], axis)
            for position, axis in enumerate(self._in_axes)
        ]

    def part(self, outputs: Sequence[Any], calls: _Calls, rows: int) -> list[list[Any]]:
        columns = [
            [owned(output) for _ in calls] if axis is None else _pieces(output, axis, calls, rows)
            for output, axis in zip(outputs, self._out_axes, strict=True)
        ]
        parted = list(map(list, zip(*columns, strict=True))) or [[] for _ in calls]
        if self._pads:
            return list(map(self._trimmed, parted, [self._length(call.values) for call in calls]))
        return parted

    def _length(self, values: list[Any]) -> int:
        return next(int(v.shape[axes[0]]) for v, axes in zip(values, self._in_lengths, strict=True) if axes)

    def _padded(self, values: list[Any], length: int) -> list[Any]:
        if self._length(values) == length:
            return values
        padded = list(values)
        for position, (value, axes) in enumerate(zip(values, self._in_lengths, strict=True)):
            if axes:
                shape = [length if axis in axes else size for axis, size in enumerate(value.shape)]
                padded[position] = np.full(shape, self._fills[position], value.dtype)
                padded[position][tuple(map(slice, value.shape))] = value
        return padded

    def _trimmed(self, values: list[Any], length: int) -> list[Any]:
        return [
            value[tuple(slice(length if axis in axes else None) for axis in range(value.ndim))].copy()
            if axes
            else value
            for value, axes in zip(values, self._out_lengths, strict=True)
        ]


class Filler:
    """Repeats the first call until the batch has one of a few sizes, for a device that captures each size."""

    def __init__(self, stacker: Stacker, most_rows: int | None) -> None:
        self._stacker, self.classify, self.own_inputs = stacker, stacker.classify, stacker.own_inputs
        self._most_rows = most_rows or MOST_ROWS

    def join(self, calls: _Calls) -> list[Any]:
        return self._stacker.join(self._filled(calls))

    def part(self, outputs: Sequence[Any], calls: _Calls, rows: int) -> list[list[Any]]:
        filled = self._filled(calls)
        return self._stacker.part(outputs, filled, sum([call.rows for call in filled]))[: len(calls)]

    def _filled(self, calls: Sequence[Any]) -> Sequence[Any]:
        if any(call.rows != calls[0].rows for call in calls):
            return calls
        sizes = filled_sizes(calls[0].rows, self._most_rows)
        count = next((size for size in sizes if size >= len(calls)), len(calls))
        return [*calls, *[calls[0]] * (count - len(calls))]


def filled_sizes(rows: int, most_rows: int) -> list[int]:
    """For calls of `rows` each. No batch is filled beyond `most_rows`."""
    return sorted({min(size, most_rows // rows) for size in _FILLED_SIZES} - {0, 1})


class Packer:
    """Stacks calls of one shape, and gives the packed variant a list of the stacks for each value."""

    def __init__(self, stacker: Stacker, inputs: int) -> None:
        self._stacker, self.classify = stacker, stacker.classify
        self.own_inputs = stacker.own_inputs if stacker.proven else range(inputs)

    def join(self, calls: _Calls) -> list[Any]:
        stacks = [
            self._stacker.join(alike) if len(alike) > 1 else list(map(converted, alike[0].values))
            for alike in self._stacks(calls)
        ]
        return list(map(list, zip(*stacks, strict=True)))

    def part(self, outputs: Sequence[Any], calls: _Calls, rows: int) -> list[list[Any]]:
        results = []
        for index, alike in enumerate(self._stacks(calls)):
            own = [output[index] for output in outputs]
            if len(alike) > 1:
                results += self._stacker.part(own, alike, sum([call.rows for call in alike]))
            else:
                results.append(list(map(owned, own)))
        return results

    def _stacks(self, calls: Sequence[Any]) -> list[list[Any]]:
        if not self._stacker.proven:
            return [[call] for call in calls]
        return [list(alike) for _, alike in groupby(calls, _key_of)]


def _pieces(output: Array, axis: int, calls: _Calls, rows: int) -> list[Array]:
    per_row, left_over = divmod(output.shape[axis], rows)
    if left_over:
        raise ValueError(f"an output of shape {output.shape} cannot be shared among {rows} rows")
    if rows == len(calls):
        by_call = output.reshape(*output.shape[:axis], rows, per_row, *output.shape[axis + 1 :])
        return list(map(np.ndarray.copy, np.moveaxis(by_call, axis, 0) if axis else by_call))
    pieces, start, leading = [], 0, (slice(None),) * axis
    for call in calls:
        pieces.append(output[(*leading, slice(start, start := start + call.rows * per_row))].copy())
    return pieces


def _bucket(length: int) -> int:
    """Lengths in one bucket differ by less than a half, which bounds the work spent on padding."""
    step = max(_SHORTEST_BUCKET, 1 << (length - 1).bit_length() >> 2)
    return -(-length // step) * step
