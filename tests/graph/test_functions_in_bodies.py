"""The user's functions inside the body of an If or a loop."""

import gc
import io
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.models import parse
from tests.scheduling.parts import PATIENCE, gather

USER = ContextVar("user")
X = np.float32([[1, 2]])
BRANCHING = """g (float[n, 2] x, bool c) => (float[n, 2] y) {
    t = Neg(x)
    b = If(c) <
        then_branch = yes () => (float[n, 2] s) { s = com.example.Scale<by=3.0>(t) },
        else_branch = no () => (float[n, 2] a) { a = Abs(t) }>
    y = Add(b, b)
}"""


def looping(function, turns=3, start=None, **flags):
    """Computes -f(...f(2x)), or with a constant `start` in place of 2x, that plus x."""
    x, value = ops.parameter(["n", 2]), ops.parameter(["n", 2])
    following = ops.python(function, value, value, name="mine", **flags)
    loop = ops.loop(turns)
    loop.set_body(ha.Model(following))
    loop.set_merged_input(value, x * 2 if start is None else start, following)
    result = -loop.get_iter_value(following)
    return ha.Model(result if start is None else result + x)


def scaling_core(function=lambda x, by: x * by):
    core = ha.Core()
    core.register_op("com.example::Scale", function)
    return core


def both_branches(compiled):
    return [compiled.infer_sync([X, np.array(condition)])[0].tolist() for condition in (True, False)]


@pytest.mark.parametrize("first", ["ORT", "OPENVINO"])
def test_a_registered_operator_runs_in_a_branch_and_after_an_import(first):
    core, blob = scaling_core(), io.BytesIO()
    with core.compile_model(core.read_model(parse(BRANCHING)), [first, "NUMPY"]) as compiled:
        assert [stage.device for stage in compiled.stages] == [first, "NUMPY", first]
        assert both_branches(compiled) == [[[-6, -12]], [[2, 4]]]
        compiled.export_model(blob)
    blob.seek(0)
    with scaling_core().import_model(blob) as imported:
        assert both_branches(imported) == [[[-6, -12]], [[2, 4]]]


def test_a_function_that_replaces_a_standard_operator_is_not_optimised_as_that_operator():
    core = scaling_core()
    core.register_op("Identity", lambda x: x + 100)
    with core.compile_model(core.read_model(parse(BRANCHING.replace("Abs", "Identity"))), "NUMPY") as compiled:
        assert both_branches(compiled)[1] == [[198, 196]]


def test_a_function_runs_in_a_tensor_iterator():
    x, part = ops.parameter([None, 2]), ops.parameter([1, 2])
    flipped = ops.python(np.flip, part, part)
    iterator = ops.tensor_iterator()
    iterator.set_body(ha.Model(flipped))
    iterator.set_sliced_input(part, x)
    model = ha.Model(iterator.get_concatenated_slices(flipped))
    assert model.evaluate([np.float32([[1, 2], [3, 4]])])[0].tolist() == [[2, 1], [4, 3]]


@pytest.mark.parametrize("turns", [3, 20], ids=["unrolled", "looped"])
@pytest.mark.parametrize("start", [None, X], ids=["input", "constant"])
async def test_it_is_called_once_a_turn_and_never_folded_replayed_or_batched(turns, start):
    rows = []

    def count(x):
        rows.append(len(x))
        return x + 1

    with ha.compile_model(looping(count, turns, start, rowwise=True), "NUMPY", max_batch_size=8) as compiled:
        assert not rows
        assert "calls a Python function in its body" in str(compiled.plan)
        results = await gather(compiled.infer, [X] * 8)
    expected = -(2 * X + turns) if start is None else np.full_like(X, -turns)
    assert [each[0].tolist() for each in results] == [expected.tolist()] * 8
    assert rows == [1] * 8 * turns


def test_measured_placement_calls_it_only_for_each_example():
    calls = []
    model = looping(lambda x: calls.append(x) or x + 1)
    with ha.compile_model(model, "ORT,NUMPY", example_inputs=[X]) as compiled:
        assert len(calls) == 3
        assert compiled.infer_sync(X)[0].tolist() == [[-5, -7]]


def test_it_sees_its_callers_context_and_does_not_keep_it():
    class User:
        number = 5

    with ha.compile_model(looping(lambda x: x + USER.get().number, 20), "NUMPY", executor="immediate") as compiled:
        token = USER.set(User())
        user = weakref.ref(USER.get())
        assert compiled.infer_sync(X)[0].tolist() == [[-102, -104]]
        USER.reset(token)
        gc.collect()
        assert user() is None


@pytest.mark.parametrize(
    ("wrong", "message"),
    [(lambda x: np.negative(x, out=x), "read-only"), (lambda x: x[:, :1], r"declared as float32\[.*,2\]")],
)
def test_its_inputs_are_read_only_and_its_outputs_checked(wrong, message):
    with ha.compile_model(looping(wrong, 20), "NUMPY") as compiled:
        with pytest.raises(ha.StageError, match=message) as caught:
            compiled.infer_sync(X)
        assert "mine" in str(caught.value)


@pytest.mark.parametrize("executor", ["auto", "streams", "exclusive"])
def test_it_may_call_its_own_model(executor):
    def descend(x):
        return compiled.infer_sync(x * 0)[0] if x.any() else x + 1

    with ha.compile_model(looping(descend, 1), "NUMPY", executor=executor, threads=1, max_in_flight=1) as compiled:
        assert compiled.infer_sync(X)[0].tolist() == [[1, 1]]


def test_one_that_waits_holds_up_no_other_model():
    entered, release = threading.Event(), threading.Event()

    def wait(x):
        entered.set()
        assert release.wait(PATIENCE)
        return x

    with (
        ha.compile_model(looping(wait, 1), "NUMPY", threads=1) as waiting,
        ha.compile_model(ha.Model(-ops.parameter([1, 2])), "NUMPY", threads=1) as other,
        ThreadPoolExecutor() as threads,
    ):
        request = waiting.create_infer_request()
        request.start_async(X)
        assert entered.wait(PATIENCE)
        try:
            assert threads.submit(other.infer_sync, X).result(PATIENCE / 2)[0].tolist() == [[-1, -2]]
        finally:
            release.set()


def test_a_list_without_numpy_is_told_to_add_it():
    with pytest.raises(ha.PlacementError, match=r"Add NUMPY to the list\.$"):
        ha.compile_model(looping(abs), "ORT")


@pytest.mark.parametrize("devices", ["ORT", "ORT,NUMPY"])
def test_an_async_def_is_refused_with_a_way_out(devices):
    async def scale(x, by):
        return x * by

    core = scaling_core(scale)
    with pytest.raises(ha.PlacementError, match=r"(?s)com.example::Scale.*A body cannot await.*plain def"):
        core.compile_model(core.read_model(parse(BRANCHING)), devices)
