import gc
import itertools
import linecache
import sys

import pytest

import hetero_async as ha
from tests.runtime.parts import doubling_chain, row


def interrupted_at(line_number, work):
    """False if the work has fewer lines than that in the runtime."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if "/runtime/" not in frame.f_code.co_filename:
            return None
        # A real signal is not handled between a block's last line and the release of its lock.
        is_unlocking = event == "line" and "lock:" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not is_unlocking and next(lines) == line_number:
            raise KeyboardInterrupt
        return trace

    gc.disable()  # a finaliser would swallow the interrupt
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    return False


@pytest.mark.parametrize("executor", ["auto", "immediate", "streams"])
def test_ctrl_c_at_any_line_leaves_the_model_usable(executor):
    model = doubling_chain(None, None)
    with ha.compile_model(model, "ORT", executor=executor, max_in_flight=1, cuts=["double_0"]) as compiled:
        for _ in range(20):
            compiled.infer_sync(row(1))
        for line_number in itertools.count():
            if not interrupted_at(line_number, lambda: compiled.infer_sync(row(1))):
                break
            assert compiled.infer_sync(row(line_number))[0] == 4 * line_number
            statistics = compiled.statistics()
            assert (statistics.in_flight, statistics.queued) == (0, 0)
    assert line_number > 30
