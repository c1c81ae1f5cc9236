"""What every executor must do."""

import asyncio
from collections.abc import Iterator

import numpy as np
import pytest

from ..api.compiled import CompiledModel
from ..core import Core
from ..errors import ClosedError, InputError
from ..executor import Executor
from ..graph.build import ops
from ..graph.model import Model

_TABLE = np.arange(10, dtype=np.float32)


def _compile(executor: Executor | str) -> CompiledModel:
    """Three stages, of which the middle one fails for an index of 10 or more."""
    shifted = ops.add(ops.parameter(["rows"], np.int64), np.int64(1), name="shifted")
    found = ops.gather(_TABLE, shifted, name="found")
    return Core().compile_model(Model(found * 2.0), "NUMPY", executor=executor, cuts=["shifted", "found"])


class ExecutorContract:
    """Give it a fixture `executor`."""

    @pytest.fixture
    def compiled(self, executor: Executor | str) -> Iterator[CompiledModel]:
        with _compile(executor) as compiled:
            yield compiled

    def test_gives_each_of_many_callers_its_own_answer(self, compiled: CompiledModel) -> None:
        async def call_all() -> list[float]:
            results = await asyncio.gather(*(compiled.infer([index % 9]) for index in range(200)))
            return [result[0].item() for result in results]

        for _ in range(2):  # on two loops, one after the other
            assert asyncio.run(call_all()) == [2 * (index % 9 + 1) for index in range(200)]

    def test_fails_only_the_guilty_callers_and_frees_their_slots(self, compiled: CompiledModel) -> None:
        async def call_all() -> list[object]:
            return await asyncio.gather(
                *(compiled.infer([index]) for index in [1, 99] * 20), return_exceptions=True
            )

        results = asyncio.run(call_all())
        assert all(isinstance(error, InputError) and "'found'" in str(error) for error in results[1::2])
        assert not any(isinstance(result, BaseException) for result in results[::2])
        assert compiled.infer_sync([3])[0].tolist() == [8]
        assert compiled.statistics().in_flight == 0

    def test_survives_cancellations(self, compiled: CompiledModel) -> None:
        async def call_and_cancel() -> list[float]:
            tasks = [asyncio.create_task(compiled.infer([index % 9])) for index in range(60)]
            await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            results = await asyncio.gather(*tasks[1::2])
            await compiled.aclose()
            return [result[0].item() for result in results]

        assert asyncio.run(call_and_cancel()) == [2 * (index % 9 + 1) for index in range(1, 60, 2)]
        statistics = compiled.statistics()
        assert (statistics.completed, statistics.cancelled, statistics.in_flight) == (30, 30, 0)

    def test_runs_stages_one_by_one(self, compiled: CompiledModel) -> None:
        async def step_through() -> float:
            blobs = {compiled.inputs[0].name: np.array([4])}
            for stage in compiled.stages:
                blobs = await stage.infer(blobs)
            return float(blobs[compiled.outputs[0].name].item())

        assert asyncio.run(step_through()) == 10

    def test_closing_one_model_leaves_another_running(
        self, compiled: CompiledModel, executor: Executor | str
    ) -> None:
        other = _compile(executor)
        other.close()
        other.close()
        with pytest.raises(ClosedError):
            other.infer_sync([0])
        assert compiled.infer_sync([0])[0].tolist() == [2]
