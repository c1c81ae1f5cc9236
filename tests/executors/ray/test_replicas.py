import asyncio
import os
import signal

import numpy as np
import psutil
import pytest
import ray

import hetero_async as ha
from hetero_async import ops
from hetero_executors.ray import RayExecutor
from tests.executors.ray.parts import (
    DIE,
    ECHO,
    EXIT,
    HOLD,
    RAISE,
    Puppet,
    held_objects,
    inside,
    replicas_of,
    start,
    until,
)

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.asyncio]


@pytest.fixture(scope="module")
def pair(cluster, tmp_path_factory):
    puppet = Puppet(tmp_path_factory.mktemp("pair"))
    with ha.compile_model(puppet.model(idempotent=True), "NUMPY", executor="ray", streams=2) as compiled:
        yield puppet, compiled


async def test_work_goes_to_the_least_busy_replica(pair):
    puppet, compiled = pair
    held = start(compiled, HOLD, 1)
    busy = await puppet.started(1)
    others = {(await start(compiled, ECHO, 2))[0][0, 1] for _ in range(6)}
    assert len(others) == 1 and others.isdisjoint({busy, os.getpid()})
    puppet.release(1)
    await held


async def test_an_error_keeps_its_type_and_is_not_retried(pair):
    puppet, compiled = pair
    with pytest.raises(ha.StageError, match="LookupError: no such tag as 3") as caught:
        await start(compiled, RAISE, 3)
    assert type(caught.value.__cause__) is LookupError and len(puppet.runs(3)) == 1
    with pytest.raises(ha.StageError, match="SystemExit"):
        await start(compiled, EXIT, 4)
    assert psutil.pid_exists(puppet.runs(4)[0])


async def test_a_killed_actors_call_is_retried_and_the_actor_comes_back(pair):
    puppet, compiled = pair
    held = start(compiled, HOLD, 5)
    os.kill(killed := await puppet.started(5), signal.SIGKILL)
    await until(lambda: len(puppet.runs(5)) == 2)
    puppet.release(5)
    assert (await held)[0].tolist() == [[5, puppet.runs(5)[1]]]
    serving = set()
    async with asyncio.timeout(120):
        while len(serving) < 2:
            serving.add((await start(compiled, ECHO, 6))[0][0, 1])
            await asyncio.sleep(0.05)
    assert killed not in serving


async def test_cancelled_work_that_is_queued_at_an_actor_never_starts_and_close_ends_the_actor(tmp_path):
    puppet = Puppet(tmp_path)
    executor = {"PYTHON": RayExecutor(concurrency=1)}
    with ha.compile_model(puppet.model(), "NUMPY", executor=executor) as compiled:
        (replica,) = replicas_of(compiled)
        held = start(compiled, HOLD, 1)
        pid = await puppet.started(1)
        queued = start(compiled, ECHO, 2)
        await until(lambda: replica.busy == 2)
        queued.cancel()
        await asyncio.sleep(1.5)  # nothing tells when Ray has delivered the cancellation
        puppet.release(1)
        await held
        await start(compiled, ECHO, 3)
        await until(lambda: not replica.busy)
        assert queued.cancelled() and not puppet.runs(2)
        stored = compiled.parts.dispatcher.stages[0].variants()[0].builds[0].program._cargo.order.hex().encode()
        assert stored in held_objects()
    await until(lambda: not psutil.pid_exists(pid))
    await until(lambda: stored not in held_objects())


async def test_a_function_that_is_not_idempotent_is_not_run_again_even_in_a_batch(tmp_path):
    puppet = Puppet(tmp_path)
    options = {"executor": "ray", "max_batch_size": 2, "max_batch_delay": 60}
    with ha.compile_model(puppet.model(rowwise=True), "NUMPY", **options) as compiled:
        errors = await asyncio.gather(start(compiled, ECHO, 1), start(compiled, DIE, 2), return_exceptions=True)
        assert all(isinstance(error, ha.StageError) and "not declared idempotent" in str(error) for error in errors)
        later = await asyncio.gather(start(compiled, ECHO, 3), start(compiled, ECHO, 4))
        assert [each[0][0, 0] for each in later] == [3, 4]
        assert [len(puppet.runs(tag)) for tag in (1, 2)] == [1, 1]


async def test_cancellation_interrupts_a_running_stage():
    loop, count = ops.loop(), ops.parameter([1])
    step = ops.parameter([1])
    following = step - 1.0
    going = ops.reshape(following > 0.0, [])
    loop.set_function(ha.Model([following, going], [step]))
    loop.set_special_body_ports([-1, 1])
    loop.set_merged_input(step, count, following)
    async with ha.compile_model(ha.Model(loop.get_iter_value(following)), "NUMPY", executor="ray") as compiled:
        endless = asyncio.ensure_future(compiled.infer([np.inf]))
        (replica,) = replicas_of(compiled)
        running = replica.actor.__ray_call__.options(concurrency_group="control")
        await until(lambda: ray.get(running.remote(lambda stage: len(stage._running))))
        endless.cancel()
        async with asyncio.timeout(120):
            assert (await compiled.infer([3]))[0].tolist() == [0]


@pytest.mark.slow
async def test_a_call_that_kills_its_actor_fails_alone_at_the_retry_limit(tmp_path):
    puppet = Puppet(tmp_path)
    executor = RayExecutor(retries=1, concurrency=2)
    with ha.compile_model(puppet.model(idempotent=True), "NUMPY", executor=executor) as compiled:
        innocent = start(compiled, HOLD, 1)
        await puppet.started(1)
        guilty = start(compiled, DIE, 2)
        pid = await puppet.started(2)
        await until(lambda: not psutil.pid_exists(pid))
        puppet.release(1)
        with pytest.raises(ha.StageError, match="no retry is left of 1"):
            await guilty
        assert (await innocent)[0][0, 0] == 1 and len(puppet.runs(2)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("no_restart", [False, True])
async def test_an_actor_that_ray_killed_while_idle_serves_again(no_restart):
    with ha.compile_model(ha.Model(ops.parameter([1]) + 1.0), "NUMPY", executor="ray") as compiled:
        (replica,) = replicas_of(compiled)
        pid = inside(replica, os.getpid)
        ray.kill(replica.actor, no_restart=no_restart)
        await until(lambda: not psutil.pid_exists(pid))
        if not no_restart:
            await until(lambda: not replica.actor.loaded.remote().future().exception())
        assert (await compiled.infer([1]))[0].tolist() == [2]
