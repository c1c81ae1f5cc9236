import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import hetero_async as ha
from hetero_devices.numpy_engine.blas import libraries
from hetero_devices.numpy_engine.limits import Limits, limiter
from tests.devices.numpy_engine.running import compiled, weights
from tests.models import parse

pytestmark = pytest.mark.skipif(not libraries(), reason="this BLAS has no thread count")


def settings():
    return libraries()[0].get_num_threads(), sys.getswitchinterval()


def test_the_smallest_count_holds_and_the_users_settings_return():
    with threadpool_limits(4, "blas"):
        before = settings()
        limiter.hold(Limits(3))
        limiter.hold(Limits(2, 1e-4))
        assert settings() == (2, pytest.approx(1e-4))
        limiter.release(Limits(2, 1e-4))
        assert settings() == (3, before[1])
        limiter.release(Limits(3))
        assert settings() == before


def test_a_switch_interval_set_during_a_call_is_kept():
    before = sys.getswitchinterval()
    limiter.hold(Limits(1, 1e-4))
    sys.setswitchinterval(0.25)
    limiter.release(Limits(1, 1e-4))
    after = sys.getswitchinterval()
    sys.setswitchinterval(before)
    assert after == 0.25


@pytest.mark.parametrize("interval", [None, 1e-4])
def test_every_kind_of_call_runs_within_its_limits(interval):
    class Observer:
        @property
        def requested(self):
            seen.append(settings())

    seen, usual = [], sys.getswitchinterval()
    model = parse("g (float[N,128] x) => (float[N,128] y) { y = MatMul(x, w) }", w=weights(128, 128))
    runner = compiled(model, threads=1, switch_interval=interval).runner()
    with threadpool_limits(2, "blas"):
        for _ in range(3):
            runner([np.ones((64, 128), np.float32)], Observer())
        assert seen == [(1, pytest.approx(interval or usual))] * 3 and settings() == (2, usual)


@pytest.mark.parametrize("seconds", [0, -1.0, True, "short", float("nan")])
def test_a_wrong_switch_interval_is_refused(seconds):
    with pytest.raises(ha.ConfigError, match="switch_interval"):
        compiled(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"), switch_interval=seconds)
