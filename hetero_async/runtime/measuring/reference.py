"""What the reference run gave, for other placements to be checked against and fed from."""

import inspect
from collections.abc import Sequence
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import anyio
import numpy as np

from ...compiling.programs import Build
from ...device import Cancel
from ...graph.model import Model
from ...graph.traits import is_random
from ...planning.plan import StagePlan
from ...report.check import mismatch
from .bench import Bench

_MOST_SPENT = 0.3
"""Past this share of the budget, the examples that the reference has not run yet are given up."""
_TOLERANCE = 2e-3
_HALF_NOISE, _QUANTISED_NOISE = 0.05, 0.25
"""As shares of a tensor's norm. A quantiser turns a difference in the last place into a whole step."""
_QUANTISERS = ("DynamicQuantizeLinear", "FakeQuantize", "QLinear", "QuantizeLinear")


class Disagreement(Exception):
    pass


class UserCall(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    seconds: float
    core_seconds: float


class Reference:
    """The first run on each example sets the standard. A user's function is called once for each, and no more."""

    def __init__(self, model: Model, examples: list[list[Any]], bench: Bench) -> None:
        self.examples = examples
        self.timed = list(range(len(examples)))
        """The examples that are worth their time."""
        self.user_calls: dict[tuple[str, int], UserCall] = {}
        """By node name and example."""
        self._outputs: dict[int, Sequence[Any]] = {}
        self._bench = bench
        nodes = list(model.all_nodes())
        self._is_random = any(map(is_random, nodes))
        dtypes = {value.dtype for node in nodes if node.inputs for value in node.outputs}
        has_halves = any(dtype is not None and dtype.name in ("float16", "bfloat16") for dtype in dtypes)
        is_quantised = any(node.op_type.startswith(_QUANTISERS) for node in nodes)
        self._noise = _QUANTISED_NOISE if is_quantised else _HALF_NOISE if has_halves else 0.0

    def call_user(self, stage: StagePlan, example: int, inputs: Sequence[Any], exact: bool) -> Sequence[Any]:
        key = stage.nodes[0], example
        if key in self.user_calls:
            self._compare(stage.reads, inputs, self.user_calls[key].inputs, exact)
        else:
            build = self._bench.build(stage.device, stage.model, 1)
            self.user_calls[key] = self._bench.first_run(lambda cancel: self._call(build, inputs, cancel))
        return self.user_calls[key].outputs

    def _call(self, build: Build, inputs: Sequence[Any], cancel: Cancel) -> UserCall:
        async def finish(pending: Any) -> Any:
            with anyio.fail_after(self._bench.seconds_left):
                return await pending

        start, core_start = perf_counter(), thread_time()
        outputs = build.run(inputs, cancel)
        outputs = anyio.run(finish, outputs) if inspect.isawaitable(outputs) else outputs
        return UserCall(inputs, outputs, perf_counter() - start, thread_time() - core_start)

    def check(self, names: Sequence[str], example: int, outputs: Sequence[Any], exact: bool) -> None:
        """`exact` is false if the user has asked a device for less than float32."""
        if example not in self._outputs and self._bench.spent > _MOST_SPENT:
            del self.examples[example + 1 :]
        self._compare(names, outputs, self._outputs.setdefault(example, outputs), exact)

    def _compare(self, names: Sequence[str], found: Sequence[Any], expected: Sequence[Any], exact: bool) -> None:
        noise = max(self._noise, 0.0 if exact else _HALF_NOISE)
        for name, value, wanted in zip(names, found, expected, strict=True):
            if self._is_random or value is wanted or (noise and _is_near(value, wanted, noise)):
                continue
            if detail := mismatch(value, wanted, max(_TOLERANCE, noise)):
                raise Disagreement(f"{name!r} differs in {detail}")


def _is_near(found: Any, expected: Any, noise: float) -> bool:
    if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)) or expected.dtype.hasobject:
        return False
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    wide = expected.astype(np.float64)
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(found.astype(np.float64) - wide) <= noise * np.linalg.norm(wide) < np.inf)
