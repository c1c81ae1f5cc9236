import asyncio

import pytest

from hetero_async.serving import gathering


async def groups(callers, rounds):
    """The sizes of the groups that are let through, when calls are shown one at a time, as gRPC shows them."""
    together, door, sizes, inside = gathering.Gathering(), asyncio.Lock(), [], 0

    async def call():
        nonlocal inside
        for _ in range(rounds):
            async with door:
                for _ in range(3):
                    await asyncio.sleep(0)
            await together.wait()
            inside += 1
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if inside:
                sizes.append(inside)
                inside = 0

    await asyncio.gather(*(call() for _ in range(callers)))
    return sizes


@pytest.mark.asyncio
async def test_a_crowd_comes_through_together():
    assert (await groups(8, 80)).count(8) > 30


@pytest.mark.asyncio
async def test_a_lone_caller_seldom_waits(monkeypatch):
    waits, watch = [], gathering.Gathering._watch
    monkeypatch.setattr(gathering.Gathering, "_watch", lambda self, seen: (waits.append(seen), watch(self, seen)))
    assert await groups(1, 600) == [1] * 600
    assert waits.count(0) == 2
