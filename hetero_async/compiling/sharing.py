"""Checking the first shared run of a leg: each call must get what it would get alone, whoever else is in it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ..graph.model import Model
from ..graph.sizes.data_dependence import is_steady
from .closeness import Tolerance, is_float, mismatch
from .context import Context
from .rounding import may_amplify

Calls: TypeAlias = Sequence[list[Any]]
"""The values of each of some calls."""


class SharingCheck:
    """One leg's. While it `is_due`, a shared run must be given to `passes` before its results are delivered."""

    def __init__(self, contexts: Sequence[Context], models: Sequence[Model], *, packs: bool = False) -> None:
        self._contexts, self._models, self._activity = contexts, models, "packing" if packs else "batching"
        self._records = contexts[0].records
        self._name = f"{'packing' if packs else 'sharing'} by {len(models)} stages"
        self._lock = threading.Lock()
        record = self._records.get(self._name) if self._records else {}
        self.refusal = str(record.get("refusal", ""))
        """Why calls may no longer share a run."""
        self.is_wanted = any(each.verify_seconds and each.hosts.own.device.needs_verifying for each in contexts)
        self.is_due = self.is_wanted and not record

    def passes(
        self, run: Callable[[Calls], Calls], calls: Calls, results: Calls, own_inputs: Sequence[int]
    ) -> bool:
        """`run` runs some calls together, or one alone. `own_inputs` are the positions of those that have rows."""
        with self._lock:
            if self.is_due:
                pairs = zip(self._contexts, self._models, strict=True)
                tolerances = [context.hosts.own.tolerance(model.get_ordered_ops()) for context, model in pairs]
                tolerance = max(tolerances, key=lambda each: each.by_norm)
                self.refusal = _fault(run, calls, results, own_inputs, self._models, tolerance) or ""
                notes = (
                    [f"{self._contexts[0].label}: {self.refusal}; repaired by {self._activity} no more"]
                    if self.refusal
                    else []
                )
                if self._records:
                    self._records.put(self._name, refusal=self.refusal, notes=notes)
                self.is_due = False
        return not self.refusal


def _fault(
    run: Callable[[Calls], Calls],
    calls: Calls,
    results: Calls,
    own_inputs: Sequence[int],
    models: Sequence[Model],
    tolerance: Tolerance,
) -> str | None:
    # Two kernels may round differently, and a quantiser or an ArgMax turns that into any difference at all.
    for index in () if any(map(may_amplify, models)) else (0, -1):
        with suppress(Exception):  # a call that fails alone is the gate's business
            if detail := mismatch(results[index], run([calls[index]])[0], tolerance):
                return f"a call's result differed from its result alone in {detail}"
    # Among other neighbours the kernels are the same, so nothing excuses a difference. Huge numbers pass the gate,
    # and become infinite inside, which shows a kernel that weighs the next row by zero.
    if not any(is_float(calls[0][position]) for position in own_inputs) or not all(map(is_steady, models)):
        return None
    kept = (len(calls) - 1) // 2  # it has a neighbour on each side, or else after it
    others = [call if index == kept else _huge(call, own_inputs) for index, call in enumerate(calls)]
    with suppress(Exception):  # such neighbours are no valid calls
        # The variant may be newer than `results`. Its self-check must see the real calls, and not the huge ones.
        expected = run(calls)[kept]
        if detail := mismatch(run(others)[kept], expected, tolerance):
            return f"a call's result changed with its neighbours in {detail}"
    return None


def _huge(call: list[Any], positions: Sequence[int]) -> list[Any]:
    return [
        np.full_like(value, ml_dtypes.finfo(value.dtype).max)  # type: ignore[no-untyped-call]
        if position in positions and is_float(value)
        else value
        for position, value in enumerate(call)
    ]
