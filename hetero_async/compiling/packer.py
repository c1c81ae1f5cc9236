"""Laying calls' inputs end to end for a packed model, and cutting its outputs apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.sizes.expressions import all_of, symbols_in
from ..graph.types import Array
from ..planning.packing import Packing
from ..planning.packing.rewriting import END, SIZE, START
from .checklist import calculator


class Packer:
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
        table = np.empty((len(calls), len(sizes[0]), 3), np.int64)
        table[..., SIZE] = sizes
        table[..., END] = table[..., SIZE].cumsum(0)
        table[..., START] = table[..., END] - table[..., SIZE]
        joined = (
            np.concatenate([inputs[position].reshape(shape) for inputs in calls], axis)
            for position, axis, shape in self._inputs
        )
        return [table, *joined, *self._packing.empty]

    def part(self, outputs: Sequence[Array], table: Array) -> list[Sequence[Array]]:
        """Each call's outputs, as views."""
        columns = []
        for output, cut in zip(outputs, self._packing.outputs, strict=True):
            ahead, spans = (slice(None),) * cut.axis, table[:, cut.positions, START:].tolist()
            if output.shape[cut.axis] != spans[-1][1]:
                raise ValueError(f"a packed output of shape {output.shape} does not have every call's positions")
            parts = zip(spans, table[:, cut.dims, SIZE].tolist(), strict=True)
            columns.append([output[(*ahead, slice(*span))].reshape(shape) for span, shape in parts])
        return list(zip(*columns, strict=True))
