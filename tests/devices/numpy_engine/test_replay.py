"""Plans, the arena and cancellation."""

import threading
import tracemalloc
from itertools import combinations

import numpy as np
import pytest

from hetero_async.device import Cancel
from hetero_async.errors import OperandError
from hetero_devices.numpy_engine.arena import Block, pack, peak
from hetero_devices.numpy_engine.replay import PLANS
from tests.devices.numpy_engine.running import calls, compiled, plans, weights
from tests.models import parse

DEEP = "g (float[N,256] v0) => (float[N,256] v12) {{ {} }}".format(
    " ".join(f"m{at} = MatMul(v{at}, w)  v{at + 1} = Tanh(m{at})" for at in range(12))
)


def deep_runner():
    return compiled(parse(DEEP, w=weights(256, 256) / 4)).runner()


def run_thrice(runner, *inputs):
    return [runner(inputs, Cancel()) for _ in range(3)][-1]


def test_a_familiar_shape_allocates_only_its_outputs():
    runner, x = deep_runner(), weights(300, 256)
    run_thrice(runner, x)
    tracemalloc.start()
    runner([x], Cancel())
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert allocated < 1.1 * x.nbytes
    assert runner.replayer.arena.size == 2 * x.nbytes


def test_a_smaller_batch_runs_in_the_arena_of_a_larger():
    runner = deep_runner()
    (large,) = run_thrice(runner, weights(64, 256))
    arena = runner.replayer.arena
    (small,) = run_thrice(runner, weights(64, 256)[:5])
    assert runner.replayer.arena is arena and len(plans(runner)) == 2
    np.testing.assert_allclose(small, large[:5], atol=1e-5)


def test_the_plans_of_a_stream_are_bounded():
    runner = compiled(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")).runner()
    for size in range(3 * PLANS):
        for _ in range(20):
            assert runner([np.ones(size, np.float32)], Cancel())[0].sum() == -size
    assert len(plans(runner)) == PLANS


def test_a_shape_that_follows_from_values_is_not_replayed():
    text = (
        "g (float[6] x, int64[2] shape) => (float[A,B] y) { t = Neg(x)  r = Reshape(t, shape)  y = Transpose(r) }"
    )
    runner, x = compiled(parse(text)).runner(), weights(6)
    for shape in [(2, 3)] * 4 + [(3, 2), (2, 3), (1, 6), (1, 6), (6, 1)]:
        np.testing.assert_array_equal(runner([x, np.array(shape)], Cancel())[0], -x.reshape(shape).T, strict=True)


def test_a_failed_replay_names_the_node_and_spoils_nothing():
    text = "g (int64[1] x) => (float[1] y) { found = Gather(table, x)  y = Neg(found) }"
    runner = compiled(parse(text, table=np.float32([1, 2, 3]))).runner()
    for _ in range(4):
        with pytest.raises(OperandError, match=r"'found' \(Gather\).*999"):
            runner([np.array([999])], Cancel())
        assert runner([np.array([1])], Cancel())[0] == -2


def test_outputs_share_memory_with_no_input_weight_or_other_output():
    text = """g (float[4] x) => (float[4] a, float[4] b, float[4] c, float[4] d, float[1,4] e) {
        a = Identity(x)  b = Identity(w)  c = Neg(x)  d = Identity(c)  e = Flatten<axis=0>(c) }"""
    x = weights(4)
    outputs = [y for result in calls(compiled(parse(text, w=weights(4))), [x], 4) for y in result]
    assert all(y.flags.writeable for y in outputs)
    assert not any(np.shares_memory(*pair) for pair in combinations([x, *outputs], 2))


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_random_operators_draw_anew_in_each_call_and_a_seed_fixes_the_series(seed):
    text = f"g (float[9] x) => (float[9] y) {{ r = RandomUniform<shape=[9]{seed}>()  y = Add(x, r) }}"
    first, second = ([y.tobytes() for (y,) in calls(compiled(parse(text)), [weights(9)], 5)] for _ in range(2))
    assert len(set(first)) == 5 and (first == second) == bool(seed)


@pytest.mark.parametrize("earlier_calls", [0, 1, 2])
def test_a_runaway_loop_ends_when_cancelled(earlier_calls):
    text = """g (int64 count, float[2] x) => (float[2] y) {
        y = Loop(count, yes, x) <body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
            on = Identity(go)  t = Neg(s) }> }"""
    runner, x, looping = compiled(parse(text, yes=True)).runner(), weights(2), threading.Event()

    class Watched:
        polls, is_cancelled = 0, False

        @property
        def requested(self):
            self.polls += 1
            if self.polls == 100:
                looping.set()
            return self.is_cancelled

    for _ in range(earlier_calls):
        runner([np.array(2), x], Cancel())
    cancel = Watched()
    canceller = threading.Thread(target=lambda: looping.wait(60) and setattr(cancel, "is_cancelled", True))
    canceller.start()
    with pytest.raises(InterruptedError):
        runner([np.array(2**62), x], cancel)
    canceller.join()
    np.testing.assert_array_equal(runner([np.array(3), x], Cancel())[0], -x)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_are_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    blocks = [Block(64 * int(rng.integers(0, 50)), at, at + int(rng.integers(0, 9))) for at in range(60)]
    assert peak(blocks) <= pack(blocks) == max(block.offset + block.size for block in blocks)
    for a, b in combinations(blocks, 2):
        assert a.last < b.first or min(a.offset + a.size, b.offset + b.size) <= max(a.offset, b.offset)
