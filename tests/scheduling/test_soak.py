"""Many calls, with cancellations, deadlines and failing stages all mixed."""

import asyncio
import gc
import random
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import psutil
import pytest

import hetero_async as ha
from hetero_async import ops

TABLE = np.arange(1000, dtype=np.float32)


def model():
    """An index beyond the table fails in the middle stage. Two branches follow it."""
    index = ops.add(ops.parameter(["n"], np.int64), np.int64(0), name="index")
    found = ops.gather(TABLE, index, name="found")
    left, right = found * 2.0, ops.neg(found)
    index.node.affinity, right.node.affinity = "NUMPY", "NUMPY"
    return ha.Model(ops.add(left, right))


async def caller(compiled, rng, calls, seen):
    for _ in range(calls):
        wanted, fate = [rng.randrange(1000) for _ in range(rng.randint(1, 2))], rng.random()
        call = compiled.infer(np.array([5000] if fate < 0.005 else wanted), priority=rng.random() < 0.1)
        try:
            if fate > 0.95:
                call = asyncio.ensure_future(call)
                await asyncio.sleep(0)
                asyncio.get_running_loop().call_later(rng.random() * 1e-3, call.cancel)
            async with asyncio.timeout(rng.random() * 2e-3 if 0.9 < fate <= 0.95 else None):
                assert (await call)[0].tolist() == wanted
            seen["completed"] += 1
        except (TimeoutError, asyncio.CancelledError):
            assert fate > 0.9
            seen["cancelled"] += 1
        except ha.InputError:
            assert fate < 0.005
            seen["failed"] += 1


async def soak(calls, executor):
    rng, seen, footprints = random.Random(0), Counter(), []
    async with ha.compile_model(
        model(), "ORT,NUMPY", executor=executor, cuts=["found"], max_in_flight=40
    ) as compiled:
        await compiled.warm_up()
        compiled.reset_statistics()
        for _ in range(4):
            await asyncio.gather(*(caller(compiled, rng, calls // 200, seen) for _ in range(50)))
            gc.collect()
            footprints.append((psutil.Process().memory_info().rss, threading.active_count()))
    statistics = compiled.statistics()
    assert seen.total() == statistics.completed + statistics.failed + statistics.cancelled == calls
    assert statistics.completed == seen["completed"] and min(seen.values()) > 0 and len(seen) == 3
    assert (statistics.in_flight, statistics.queued) == (0, 0)
    assert footprints[-1][0] - footprints[1][0] < 8 << 20
    assert footprints[-1][1] <= footprints[0][1]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("executor", ["auto", "streams"])
@pytest.mark.parametrize("calls", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_soak(calls, executor):
    """In a process of its own, so that no other test's memory or threads are counted."""
    ended = subprocess.run([sys.executable, __file__, str(calls), executor], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


if __name__ == "__main__":
    asyncio.run(soak(int(sys.argv[1]), sys.argv[2]))
