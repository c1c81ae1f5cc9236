"""A fork at any moment leaves the parent running, and the child able to compile and answer."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import gc, os, signal, sys, threading, time, warnings
import numpy as np
import hetero_async as ha
from hetero_async import ops

warnings.simplefilter("ignore", DeprecationWarning)
X = np.ones((256, 256), "f4")

def products(device, count=4):
    value, weights = ops.parameter(["n", 256]), ops.constant(np.eye(256, dtype="f4"))
    for _ in range(count):
        value = ops.tanh(ops.mat_mul(value, weights))
    return ha.compile_model(ha.Model(value), device, threads=2)

def fork(work):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def fork_and_answer(device):
    fork(lambda: products(device).infer_sync(X))
"""


def run(source, folder=None):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=90, cwd=folder)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("device", ["NUMPY", "ORT", "OPENVINO"])
def test_while_another_thread_compiles_calls_and_closes(device):
    run(f"""
        def keep_busy():
            while not stop.is_set():
                with products({device!r}) as compiled:
                    for _ in range(4):
                        compiled.infer_sync(X)
        stop = threading.Event()
        threading.Thread(target=keep_busy, daemon=True).start()
        for turn in range(10):
            time.sleep(0.003 * turn)
            fork_and_answer({device!r})
        stop.set()
        for thread in threading.enumerate():
            if "keep_busy" in thread.name:
                thread.join()
    """)


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_after_a_model_has_been_dropped_and_before_and_after_it_is_collected(device):
    run(f"""
        gc.disable()
        with products({device!r}) as compiled:
            compiled.infer_sync(X)
        del compiled
        fork(gc.collect)
        gc.collect()
        fork_and_answer({device!r})
    """)


def test_it_waits_for_one_product_and_not_for_the_run():
    run("""
        request = products("NUMPY", 1000).create_infer_request()
        request.start_async(np.ones((8192, 256), "f4"))
        time.sleep(0.3)
        start = time.monotonic()
        for _ in range(5):
            fork(lambda: X @ X)
        assert time.monotonic() - start < 9
        request.cancel()
    """)


def test_it_waits_for_an_import_that_a_call_has_begun(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__, time\n__main__.begun.set()\ntime.sleep(0.5)\ndone = True")
    source = """
        def load(x):
            import slow
            assert slow.done
            return x
        begun, x = threading.Event(), ops.parameter([1])
        request = ha.compile_model(ha.Model(ops.python(load, [x], x.type))).create_infer_request()
        request.start_async(np.ones(1, "f4"))
        begun.wait()
        fork(lambda: load(0))
    """
    run(source, tmp_path)


def test_functions_may_fork_from_inside_runs_that_overlap():
    run("""
        from hetero_async.device import Cancel, Settings
        from hetero_devices.numpy_engine import NumpyDevice

        def forks(x):
            both.wait()
            if child := os.fork():
                codes.append(os.waitpid(child, 0)[1])
            both.wait() if child else signal.alarm(30)
            return x

        def call():
            program.runner()([X], Cancel())
            if os.getpid() != parent:
                os._exit(0)

        both, codes, parent, x = threading.Barrier(2), [], os.getpid(), ops.parameter([256, 256])
        model = ha.Model(ops.mat_mul(ops.python(forks, [ops.mat_mul(x, x)], x.type), x))
        program, start = NumpyDevice().compile(model, Settings(threads=2)), time.monotonic()
        (other := threading.Thread(target=call)).start()
        call()
        other.join()
        assert codes == [0, 0] and time.monotonic() - start < 9
    """)


def test_a_property_that_another_thread_is_computing_blocks_nobody():
    run("""
        from hetero_async.lazy import cached_property

        class Lazy:
            def __init__(self, compute):
                self.compute = compute
            value = cached_property(lambda self: self.compute())

        begun = threading.Event()
        threading.Thread(target=lambda: Lazy(lambda: begun.set() or time.sleep(60)).value, daemon=True).start()
        begun.wait()
        fork(lambda: Lazy(int).value)
    """)
