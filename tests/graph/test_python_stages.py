"""The user's own functions inside a compiled model."""

import asyncio
import threading
from contextvars import ContextVar

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.models import parse

pytestmark = pytest.mark.asyncio

USER = ContextVar("user")
X = np.float32([[1, 2]])


def around(function, declared="float32[batch,2]", **flags):
    """Computes -function(2x)."""
    return ha.Model(-ops.python(function, ops.parameter(["batch", 2]) * 2, declared, name="mine", **flags))


@pytest.fixture(params=["def", "async def"])
def either_kind(request):
    def as_coroutine_function(function):
        async def stage(*arrays, **attributes):
            await asyncio.sleep(0)
            return function(*arrays, **attributes)

        return stage

    return as_coroutine_function if request.param == "async def" else lambda function: function


async def test_a_def_runs_on_a_worker_and_an_async_def_on_the_callers_loop():
    threads, loops = set(), set()

    def blocking(x):
        threads.add(threading.current_thread())
        return x + 1

    async def waiting(x):
        loops.add(asyncio.get_running_loop())
        return x * 10

    x = ops.parameter([1, 2])
    with ha.compile_model(ha.Model(ops.python(waiting, ops.python(blocking, x, x), x)), "NUMPY") as compiled:
        for _ in range(50):
            assert (await compiled.infer(X))[0].tolist() == [[20, 30]]
    assert threading.current_thread() not in threads and loops == {asyncio.get_running_loop()}


async def test_each_call_sees_its_callers_context_variables(either_kind):
    async def call(user):
        USER.set(user)
        return (await compiled.infer(X))[0].tolist()

    with ha.compile_model(around(either_kind(lambda x: x * USER.get())), "NUMPY") as compiled:
        assert await asyncio.gather(*map(call, range(20))) == [(-2 * X * user).tolist() for user in range(20)]


@pytest.mark.parametrize("reads_the_callers_array", [False, True])
async def test_inputs_are_read_only(either_kind, reads_the_callers_array):
    x, given = ops.parameter([1, 2]), X.copy()
    overwrite = either_kind(lambda array: np.negative(array, out=array))
    model = ha.Model(ops.python(overwrite, x if reads_the_callers_array else x * 2, x))
    with ha.compile_model(model, "NUMPY") as compiled, pytest.raises(ha.StageError, match="read-only"):
        await compiled.infer(given)
    assert given.tolist() == X.tolist() and given.flags.writeable


async def test_outputs_belong_to_the_caller(either_kind):
    x, kept = ops.parameter([1, 2]), X + 5
    model = ha.Model(ops.python(either_kind(lambda array: (array, kept)), x, [x, x]))
    with ha.compile_model(model, "NUMPY") as compiled:
        for output in (await compiled.infer(X)).values():
            assert output.flags.writeable and not np.shares_memory(output, X) and not np.shares_memory(output, kept)


@pytest.mark.parametrize("wrong", [lambda x: x[:, :1], lambda x: x[0], lambda x: None, lambda x: x.astype(str)])
async def test_outputs_are_checked_against_the_declared_types(either_kind, wrong):
    with ha.compile_model(around(either_kind(wrong)), "NUMPY") as compiled:
        with pytest.raises(ha.StageError, match=r"float32\[batch,2\]") as caught:
            await compiled.infer(X)
        assert caught.value.device == "PYTHON"


async def test_one_callers_exception_is_its_own_and_keeps_its_cause(either_kind):
    def picky(x):
        if (x < 0).any():
            raise KeyError("negative")
        return x

    with ha.compile_model(around(either_kind(picky), rowwise=True), "NUMPY") as compiled:
        good, bad, fine = await asyncio.gather(*map(compiled.infer, (X, -X, X + 1)), return_exceptions=True)
    assert isinstance(bad, ha.StageError) and isinstance(bad.__cause__, KeyError)
    assert (good[0].tolist(), fine[0].tolist()) == ([[-2, -4]], [[-4, -6]])


async def test_an_async_def_is_cancelled_with_its_caller():
    started, ended = asyncio.Event(), asyncio.Event()

    async def forever(x):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    with ha.compile_model(around(forever), "NUMPY") as compiled:
        call = asyncio.create_task(compiled.infer(X))
        await started.wait()
        call.cancel()
        await asyncio.wait([call])
        await ended.wait()
    assert call.cancelled()


@pytest.mark.parametrize(("rowwise", "expected"), [(False, [1] * 4), (True, [4])])
async def test_calls_are_batched_only_if_the_function_is_declared_rowwise(rowwise, expected):
    sizes = []

    def watch(rows):
        sizes.append(len(rows))
        return rows

    model = around(watch, rowwise=rowwise)
    with ha.compile_model(model, "NUMPY", max_batch_size=4, max_batch_delay=60) as compiled:
        outputs = await asyncio.gather(*(compiled.infer(X + n) for n in range(4)))
    assert sizes == expected
    assert [each[0].tolist() for each in outputs] == [(-2 * (X + n)).tolist() for n in range(4)]


async def test_a_registered_operator_gets_its_attributes(either_kind):
    text = "g (float[1, 2] x) => (float[] y) { a = Neg(x) b = com.example.Scale<by=3.0>(a) y = Abs(b) }"
    core = ha.Core()
    with pytest.raises(ha.PlacementError, match="register_op"):
        core.compile_model(core.read_model(parse(text)), "NUMPY")
    core.register_op("com.example::Scale", either_kind(lambda x, by: x * by))
    with core.compile_model(core.read_model(parse(text)), "NUMPY") as compiled:
        assert [stage.device for stage in compiled.stages] == ["NUMPY", "PYTHON", "NUMPY"]
        assert (await compiled.infer(X))[0].tolist() == [[3, 6]]
