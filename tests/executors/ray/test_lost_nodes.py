import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_executors.ray import RayExecutor
from tests.executors.ray.parts import ECHO, HOLD, Puppet, inside, node_resources, replicas_of, until
from tests.ray_loopback import add_node

pytestmark = pytest.mark.slow

WIDE = 40_000  # floats: too many to travel in a reply, so they are lost with their node


@contextmanager
def passing_nodes(cluster):
    before = set(cluster.worker_nodes)
    try:
        yield lambda **resources: add_node(cluster, {"CPU": 1, **resources})
    finally:
        for node in cluster.worker_nodes - before:
            cluster.remove_node(node)


@pytest.mark.asyncio
async def test_streams_stay_right_when_an_actor_and_then_a_node_is_killed_under_load(cluster):
    sample = ops.parameter([1], name="sample")
    spread = ops.mul(ops.read_value([0.0], "total") + sample, np.ones(WIDE, np.float32), name="spread")
    total = ops.reduce_max(spread, name="total")
    model = ha.Model(total, sinks=[ops.assign(total, "total")])
    executors = {0: RayExecutor(2, resources={"first": 1}), 1: RayExecutor(2, resources={"second": 1})}
    steps, is_over = [0] * 8, False

    async def stream(number):
        request = compiled.create_infer_request()
        while not is_over:
            assert (await request.infer([number + 1]))[0].item() == (number + 1) * (steps[number] + 1)
            steps[number] += 1

    async def progress():
        goals = [count + 20 for count in steps]
        await until(lambda: all(count >= goal for count, goal in zip(steps, goals, strict=True)))

    with passing_nodes(cluster) as add:
        doomed, _ = add(first=1, second=1), add(first=1, second=1, spared=1)
        with ha.compile_model(model, "NUMPY", executor=executors, cuts=["spread"]) as compiled:
            spared = next(each for each in replicas_of(compiled) if "spared" in inside(each, node_resources))
            pid = inside(spared, os.getpid)
            async with asyncio.TaskGroup() as group:
                for number in range(len(steps)):
                    group.create_task(stream(number))
                await progress()
                os.kill(pid, signal.SIGKILL)
                await progress()
                cluster.remove_node(doomed, allow_graceful=False)  # its actors have nowhere else to go
                await progress()
                is_over = True
            assert compiled.statistics().failed == 0


@pytest.mark.asyncio
async def test_a_tensor_that_is_lost_with_its_node_is_made_again(cluster, tmp_path):
    puppet, x, rows = Puppet(tmp_path), ops.parameter([1]), ops.parameter([1, 2], np.int64)
    wide = ops.python(lambda x: np.full(WIDE, x + 1), [x], f"float32[{WIDE}]", idempotent=True, name="wide")
    doubled = ops.python(lambda x: x * 2, [wide], wide, idempotent=True, name="doubled")
    gate = ops.python(puppet, [rows], rows, name="gate")
    model = ha.Model(ops.python(lambda doubled, _: doubled[-1:], [doubled, gate], x, name="last"), [x, rows])
    index = {stage.nodes[0]: stage.index for stage in ha.plan_model(model, "NUMPY").stages}
    passing, lasting = RayExecutor(resources={"passing": 1}), RayExecutor(resources={"near": 1})
    executors = {index["wide"]: passing, index["doubled"]: passing, index["last"]: lasting}
    with passing_nodes(cluster) as add:
        doomed = add(passing=2)
        with ha.compile_model(model, "NUMPY", executor=executors) as compiled:
            call = asyncio.ensure_future(compiled.infer([[3], [[HOLD, 1]]]))
            await until(lambda: compiled.statistics().stages[index["doubled"]].runs)
            cluster.remove_node(doomed, allow_graceful=False)
            add(passing=2)
            puppet.release(1)
            assert (await call)[0].tolist() == [8]
            assert (await compiled.infer([[4], [[ECHO, 2]]]))[0].tolist() == [10]


@pytest.mark.asyncio
async def test_callers_get_an_error_when_no_node_is_left_and_an_answer_once_one_is_back(cluster):
    executor = RayExecutor(resources={"only": 1}, timeout=20)
    with passing_nodes(cluster) as add:
        only = add(only=1)
        with ha.compile_model(ha.Model(ops.parameter([1]) + 1.0), "NUMPY", executor=executor) as compiled:
            cluster.remove_node(only, allow_graceful=False)
            await until(lambda: replicas_of(compiled)[0].actor.loaded.remote().future().exception())
            async with asyncio.timeout(100):
                errors = await asyncio.gather(*(compiled.infer([n]) for n in range(50)), return_exceptions=True)
            assert all(isinstance(e, ha.StageError) and "brought back none" in str(e) for e in errors)
            add(only=1)
            await until(lambda: not replicas_of(compiled)[0].actor.loaded.remote().future().exception())
            await asyncio.sleep(2)
            assert (await compiled.infer([1]))[0].tolist() == [2]


def test_leaving_the_cluster_fails_calls_and_a_process_exits_with_calls_under_way(cluster):
    script = f"""
import ray, hetero_async as ha

def compiled():
    ray.init({cluster.address!r}, log_to_driver=False)
    return ha.compile_model(ha.Model(ha.ops.parameter([1]) + 1.0), "NUMPY", executor="ray")

first = compiled()
ray.shutdown()
try:
    first.infer_sync([1])
except ha.StageError as error:
    print(error, ray.is_initialized())
second = compiled()
first.close()
print(second.infer_sync([1])[0])
requests = [second.create_infer_request() for _ in range(200)]
for request in requests:
    request.start_async([1])
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert finished.returncode == 0 and "Traceback" not in finished.stderr, finished.stderr
    assert "Ray was shut down after the model was compiled False\n[2.]\n" in finished.stdout
