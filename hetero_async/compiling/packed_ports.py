"""Laying calls' inputs end to end for a packed model, and cutting its outputs apart."""

from collections.abc import Sequence
from operator import add
from typing import Any

import numpy as np

from ..graph.sizes.expressions import all_of, symbols_in
from ..graph.types import Array
from ..planning.packing import Packing
from .checklist import calculator


class PackedPorts:
    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._calculate = calculator([all_of(packing.conditions), *packing.sizes])
        sources = (each.source for each in symbols_in([*packing.conditions, *packing.sizes]))
        self.reads_contents = any(isinstance(source, tuple) and source[0] != "size" for source in sources)
        """Whether a call's sizes depend on more than its shapes."""
        self._inputs = [(position, form.axis, form.packed(-1)) for position, form in packing.inputs]

    def sizes_of(self, inputs: Sequence[Any]) -> Sequence[int] | None:
        """None if the call does not meet the conditions under which the model was packed."""
        found = self._calculate(inputs)
        return found[1:] if found and found[0] else None

    def join(self, calls: Sequence[Sequence[Any]], sizes: Sequence[Sequence[int]]) -> list[Array]:
        """The packed model's inputs. The first is the table of sizes."""
        table, ends = [], [0] * len(sizes[0])
        for own in sizes:
            starts, ends = ends, list(map(add, ends, own))
            table.append(list(zip(own, starts, ends, strict=True)))
        joined = (
            np.concatenate([inputs[position].reshape(shape) for inputs in calls], axis)
            for position, axis, shape in self._inputs
        )
        return [np.array(table, np.int64), *joined, *self._packing.empty]

    def part(self, outputs: Sequence[Array], sizes: Sequence[Sequence[int]]) -> list[Sequence[Array]]:
        """Each call's outputs, as views."""
        columns = []
        for output, (axis, positions, dims) in zip(outputs, self._packing.outputs, strict=True):
            ahead, end, parts = (slice(None),) * axis, 0, []
            for own in sizes:
                span = slice(end, end := end + own[positions])
                parts.append(output[(*ahead, span)].reshape([own[place] for place in dims]))
            if output.shape[axis] != end:
                raise ValueError(f"a packed output of shape {output.shape} does not have every call's positions")
            columns.append(parts)
        return list(zip(*columns, strict=True))
