"""What a model that alternates between runtimes costs in threads, and in CPU while nobody calls it."""

import json

import pytest

from tests.scheduling.test_lifetime import ending, program

SOURCE = """
    import json, time, psutil

    def compiled_in(stages):
        value = ops.parameter(["n", 256])
        for device in ["{device}", "NUMPY"] * stages:
            value = ops.mat_mul(value, np.eye(256, dtype="f4"))
            value.node.affinity = device
        compiled = ha.compile_model(ha.Model(value), "{device},NUMPY", threads=2)
        assert len(compiled.stages) == 2 * stages
        asyncio.run(compiled.warm_up(X))
        return compiled

    def idle_seconds(compiled):
        assert (compiled.infer_sync(X)[0] == 1).all()
        start = time.process_time()
        time.sleep(0.2)
        return time.process_time() - start

    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    # Threads are counted after an idle spell, since one that Python has joined may still be in the system's list.
    short = compiled_in(1)
    idle_seconds(short)
    before = native_threads()
    long = compiled_in(6)
    idle = [idle_seconds(long) for _ in range(3)]
    print(json.dumps([threading.active_count(), native_threads() - before, idle]))
"""


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_stages_share_their_workers_and_no_thread_spins_between_calls(device, monkeypatch):
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "22")  # as docs/reference.md advises
    code, output, errors = ending(program(SOURCE.format(device=device)))
    assert (code, errors) == (0, "")
    python_threads, parked_threads, idle_seconds = json.loads(output)
    assert python_threads == 3  # the main one and two workers
    assert parked_threads <= 6 * 2  # a runtime parks at most one budget of helpers for each of its stages
    assert min(idle_seconds) < 0.01  # of CPU time, which a busy machine does not lengthen
