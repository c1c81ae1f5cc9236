import subprocess
import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from hetero_devices.numpy_engine.blas import libraries
from hetero_devices.numpy_engine.limits import SWITCH_INTERVAL, limiter
from tests.devices.numpy_engine.running import compiled, weights
from tests.models import parse

pytestmark = pytest.mark.skipif(not libraries(), reason="this BLAS has no thread count")


def settings():
    return libraries()[0].get_num_threads(), sys.getswitchinterval()


def test_the_smallest_count_holds_and_the_users_settings_return():
    with threadpool_limits(4, "blas"):
        before = settings()
        limiter.hold(3)
        limiter.hold(2)
        assert settings()[0] == 2 and settings()[1] <= SWITCH_INTERVAL
        limiter.release(2)
        assert settings()[0] == 3
        limiter.release(3)
        assert settings() == before


def test_a_switch_interval_set_during_a_call_is_kept():
    before = sys.getswitchinterval()
    limiter.hold(1)
    sys.setswitchinterval(0.25)
    limiter.release(1)
    after = sys.getswitchinterval()
    sys.setswitchinterval(before)
    assert after == 0.25


def test_every_kind_of_call_runs_within_its_budget():
    class Observer:
        @property
        def requested(self):
            seen.append(settings()[0])

    seen = []
    model = parse("g (float[N,128] x) => (float[N,128] y) { y = MatMul(x, w) }", w=weights(128, 128))
    runner = compiled(model, threads=1).runner()
    with threadpool_limits(2, "blas"):
        for _ in range(3):
            runner([np.ones((64, 128), np.float32)], Observer())
        assert seen == [1, 1, 1] and settings()[0] == 2


def test_openblas_still_computes_once_its_spinning_is_shortened():
    library = libraries()[0].dynlib
    if not hasattr(library, "openblas_thread_timeout"):
        pytest.skip("this BLAS does not tell its spinning time")
    script = """
import os
os.environ.pop("OPENBLAS_THREAD_TIMEOUT", None)
import numpy as np
from hetero_devices.numpy_engine import blas
blas.shorten_spinning()
assert blas.libraries()[0].dynlib.openblas_thread_timeout() == 22 and "OPENBLAS_THREAD_TIMEOUT" not in os.environ
assert (np.ones((300, 300)) @ np.ones((300, 300)) == 300).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
