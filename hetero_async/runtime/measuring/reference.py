"""What the reference run gave, for other placements to be checked against and fed from."""

import inspect
from collections.abc import Sequence
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import anyio

from ...device import Cancel
from ...graph.model import Model
from ...planning.plan import StagePlan
from ...report.check import mismatch
from ..programs import Build
from .bench import Bench

_TOLERANCE = 2e-3
_COARSE_TOLERANCE = 0.5
"""A quantiser turns a difference in the last place into a whole step, and later layers spread it."""
_QUANTISERS = ("DynamicQuantizeLinear", "FakeQuantize", "QLinear", "QuantizeLinear")
_RANDOM = ("Bernoulli", "Multinomial", "Random")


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
        self._is_random = any(node.op_type.startswith(_RANDOM) for node in nodes)
        dtypes = {value.dtype for node in nodes if node.inputs for value in node.outputs}
        self._is_coarse = any(node.op_type.startswith(_QUANTISERS) for node in nodes) or any(
            dtype is not None and dtype.name in ("float16", "bfloat16") for dtype in dtypes
        )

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
        self._compare(names, outputs, self._outputs.setdefault(example, outputs), exact)

    def _compare(self, names: Sequence[str], found: Sequence[Any], expected: Sequence[Any], exact: bool) -> None:
        tolerance = _TOLERANCE if exact and not self._is_coarse else _COARSE_TOLERANCE
        for name, value, wanted in zip(names, found, expected, strict=True):
            if not self._is_random and value is not wanted and (detail := mismatch(value, wanted, tolerance)):
                raise Disagreement(f"{name!r} differs in {detail}")
