"""The limit on what the states of a model's requests hold together."""

import gc

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.api.cache_memory import CacheMemory
from hetero_async.threads import memory_budget
from tests.planning.caching.layers import Checked, Layer
from tests.scheduling.parts import PATIENCE

POSITION = 2 * 2 * 8 * 4
"""The bytes of one position in Layer's keys and values."""


class Room:
    """A model with room for ten positions."""

    def __init__(self, device):
        self.compiled = Layer().compile(device, cache_memory=10 * POSITION, verify=False)
        self._session = Layer().session()

    def stream(self, prompt=0, **options):
        stream = Checked(self.compiled, self._session, **options)
        if prompt:
            stream.step_sync(prompt)
        return stream

    def start(self, new, **options):
        stream = self.stream(**options)
        stream.started = stream.inputs(new)
        stream.request.start_async(stream.started)
        return stream

    @property
    def waiting(self):
        return len(self.compiled.parts.caching.memory._waiting)


async def finish(*streams):
    for stream in streams:
        with anyio.fail_after(PATIENCE):
            stream.check(stream.started, await stream.request.wait())


@pytest.fixture(params=["ORT", "NUMPY", pytest.param("OPENVINO", marks=pytest.mark.slow)])
def room(request):
    room = Room(request.param)
    gc.disable()
    yield room
    gc.enable()
    room.compiled.close()


@pytest.mark.asyncio
async def test_new_streams_wait_in_order_while_running_ones_go_on(room):
    running = room.stream(6)
    large, small = room.start(9), room.start(2)
    await running.steps(4, 3, 1)
    assert room.waiting == 2
    running.request.reset_state()
    await finish(large)
    assert room.waiting == 1
    del large
    await finish(small)


@pytest.mark.asyncio
async def test_a_stream_that_is_too_large_runs_alone(room):
    first, second = room.start(30), room.start(1)
    await finish(first)
    assert room.waiting == 1
    del first
    await finish(second)


@pytest.mark.asyncio
async def test_what_is_reserved_counts_from_the_first_step(room):
    reserving = room.stream(1, reserve=9)
    await reserving.step()
    waiting = room.start(2)
    assert room.waiting == 1
    del reserving
    await finish(waiting)


@pytest.mark.asyncio
async def test_state_that_was_set_counts_and_state_that_shrinks_makes_room(room):
    running, restored = room.stream(7), room.stream()
    for variable, source in zip(restored.request.query_state(), running.request.query_state(), strict=True):
        variable.state = restored.state[variable.name] = source.state
    restored.started = restored.inputs()
    restored.request.start_async(restored.started)
    assert room.waiting == 1
    for variable in running.request.query_state():
        variable.state = running.state[variable.name] = variable.state[:, :, :1]
    await running.step()
    await finish(restored)


async def test_a_waiting_call_that_is_cancelled_lets_the_next_pass():
    room = Room("NUMPY")
    running, large = room.stream(6), room.stream()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(large.step, 9)
        await anyio.wait_all_tasks_blocked()
        small = room.start(2)
        assert room.waiting == 2
        tasks.cancel_scope.cancel()
    await finish(small)
    large.check_state()
    del running, small
    await large.step(9)


@pytest.mark.asyncio
async def test_a_first_step_that_fails_holds_nothing(room):
    failed = room.stream()
    with pytest.raises(ha.HeteroError):
        await failed.request.infer(failed.inputs(9) | {"mask": np.ones((1, 4), np.int64)})
    await finish(room.start(9))


@pytest.mark.asyncio
@pytest.mark.parametrize("is_async", [False, True], ids=["close", "aclose"])
async def test_closing_leaves_no_call_waiting(room, is_async):
    running, waiting = room.stream(6), room.start(9)
    if is_async:
        await room.compiled.aclose()
        await finish(waiting)
    else:
        room.compiled.close()
        with pytest.raises(ha.ClosedError):
            await finish(waiting)
    running.check_state()


def test_streams_whose_state_does_not_grow_count_for_their_true_size():
    sound, state = ops.parameter(["rows", "samples"], name="sound"), ops.parameter(["rows", 4], name="state")
    following = ops.add(state, ops.reduce_sum(sound, [1], keep_dims=True), name="following")
    model = ha.Model([following, ops.relu(following, name="y")], [sound, state])
    model.make_stateful({"state": "following"})
    with ha.compile_model(model, "NUMPY", cache_memory=1000) as compiled:
        requests = [compiled.create_infer_request() for _ in range(3)]
        for request in requests:
            request.infer_sync(np.ones((1, 50), np.float32))
            assert compiled.parts.caching.memory._total <= 3 * 16


def test_a_finaliser_may_strike_while_streams_are_admitted():
    class Struck(CacheMemory):
        def _has_room(self, size):
            if strikes and "first" not in self:
                strikes.pop()
                self.release("second")
            return super()._has_room(size)

    strikes, memory = [], Struck(10)
    assert memory.admit("first", 5, bool)
    assert memory.admit("second", 5, bool)
    assert not memory.admit("third", 5, bool)
    strikes.append(True)
    memory.release("first")
    assert "third" in memory


@pytest.mark.parametrize("reserve", [-1, 1.5, "8"])
def test_reserve_must_be_a_count(reserve):
    with Layer().compile("NUMPY") as compiled, pytest.raises(ha.ConfigError, match="reserve"):
        compiled.create_infer_request(reserve=reserve)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "4096", "memory.max": "8192"}, 4096),
        ("4:memory:/a\n3:cpu:/b", {"memory/a/memory.limit_in_bytes": "4096", "memory/b/memory.max": "1"}, 4096),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
    ],
)
def test_the_default_follows_the_least_limit_of_the_process(tmp_path, groups, files, limit):
    (membership := tmp_path / "cgroup").write_text(groups)
    machine = memory_budget(tmp_path, membership)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_budget(tmp_path, membership) == (limit or machine)
