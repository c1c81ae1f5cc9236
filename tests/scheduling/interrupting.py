"""Raising an exception at a chosen line of the library, as a signal handler might."""

import gc
import itertools
import linecache
import re
import sys


class Alarm(Exception):
    """What a handler of SIGALRM might raise."""


def interrupted_at(line_number, work, error=KeyboardInterrupt, files="scheduling|api|executors|hetero_executors"):
    """False if the work has fewer lines than that in those files."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if not re.search(f"/({files})/", frame.f_code.co_filename) or "/tests/" in frame.f_code.co_filename:
            return None
        # A real signal is not handled between a block's last line and the release of its lock.
        is_unlocking = event == "line" and "lock:" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not is_unlocking and next(lines) == line_number:
            raise error
        return trace

    gc.disable()  # a finaliser would swallow the exception
    sys.settrace(trace)
    try:
        work()
    except error:
        return True
    finally:
        sys.settrace(None)
        gc.enable()
    assert next(lines) <= line_number, "the exception was swallowed"
    return False
