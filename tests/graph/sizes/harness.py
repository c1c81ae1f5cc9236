"""Comparing what the analysis says of a call with what a run gives."""

import numpy as np

from hetero_async.graph.node import Value
from hetero_async.graph.sizes.analysis import Analysis
from hetero_async.graph.sizes.data_dependence import deciding_values
from hetero_async.graph.sizes.expressions import evaluate, highest, is_known, lowest
from hetero_async.graph.sizes.inputs import entering, reader


class Analysed:
    """With `is_open`, every size of the inputs but 0 is a symbol."""

    def __init__(self, model, inputs, *, is_open, has_example=True):
        self.read, deciding = reader(inputs), deciding_values(model)
        self.facts: dict[Value, object] = {}
        for position, (value, array) in enumerate(zip(model.inputs, inputs, strict=True)):
            shape = getattr(array, "shape", None)
            outline = shape and tuple(None if is_open and size else size for size in shape)
            self.facts[value] = entering(value, position, outline, decides=value in deciding)
        analysis = Analysis(self.read if has_example else None)
        self.needs = [need for site in analysis.walk(model.get_ordered_ops(), self.facts) for need in site.needs]
        self.outputs = [self.facts[result.source] for result in model.results]

    def breaks(self, need):
        return is_known(need.holds) and not evaluate(need.holds, self.read)

    @property
    def complaints(self):
        return [f"{need.node} {need.complaint}" for need in self.needs if need.complaint and self.breaks(need)]

    @property
    def is_vouched_for(self):
        """Whether every need is known to hold."""
        return all(is_known(need.holds) and not self.breaks(need) for need in self.needs)

    def range_of(self, dim):
        return [evaluate(dim, self.read)] * 2 if is_known(dim) else [lowest(dim), highest(dim)]

    def check_numbers(self, dims, numbers):
        ranges = list(map(self.range_of, dims))
        assert all(low <= n <= high for (low, high), n in zip(ranges, numbers, strict=True)), (ranges, numbers)

    def check(self, fact, array):
        if not isinstance(array, np.ndarray):
            return
        if fact.dims is not None:
            self.check_numbers(fact.dims, array.shape)
        if fact.entries is not None and fact.is_integer:
            self.check_numbers(fact.entries.flat, array.ravel().tolist())
        if fact.repeated is not None and array.dtype.kind in "biuf":
            np.testing.assert_allclose(np.broadcast_to(fact.repeated, array.shape), array, 1e-3)
        if fact.is_integer and array.size:
            self.check_span(fact.span, array)
            for column in range(array.shape[-1] if fact.columns and array.ndim else 0):
                self.check_span(fact.columns(column), array[..., column])

    def check_span(self, span, array):
        ends = int(array.min()), int(array.max())
        assert self.range_of(span.low)[0] <= ends[0] and ends[1] <= self.range_of(span.high)[1], (span, ends)
        if span.is_tight:
            self.check_numbers(span[:2], ends)


def check_valid_call(model, inputs, outputs):
    for is_open, has_example in ((False, True), (True, True), (True, False)):
        analysed = Analysed(model, inputs, is_open=is_open, has_example=has_example)
        assert not analysed.complaints
        for fact, array in zip(analysed.outputs, outputs, strict=True):
            analysed.check(fact, array)


def failures(check, cases):
    """What went wrong with each named case that fails."""
    found = {}
    for name, case in cases:
        try:
            check(case)
        except Exception as error:
            found[name] = f"{type(error).__name__}: {error}"[:200]
    return found
