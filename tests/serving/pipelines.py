"""Models with Python stages, which the tests' servers take as module:attribute."""

import asyncio
import time

import numpy as np

import hetero_async as ha
from hetero_async import ops

_released = asyncio.Event()
_log, _loads = [], []


def _stage(function, input_type="float32[n]", output_type="float32[n]"):
    x = ops.parameter(input_type.partition("[")[2][:-1], input_type.partition("[")[0], name="x")
    return ha.Model(ops.python(function, [x], [output_type], name="y"))


async def _hold(x):
    """Logs its input when it starts, and the negative if it is cancelled."""
    _log.append(x[0])
    try:
        await _released.wait()
    except asyncio.CancelledError:
        _log.append(-x[0])
        raise
    return x


async def _control(x):
    """1 releases the held calls, 2 holds later ones again, and all give the log."""
    if x[0] == 1:
        _released.set()
    elif x[0] == 2:
        _released.clear()
        _log.clear()
    return np.float32(_log)


def _fail(x):
    raise OSError(f"cannot open {__file__}")


control = _stage(_control, output_type="float32[m]")
failing = _stage(_fail)
stuck = _stage(lambda x: time.sleep(600))
shouting = _stage(lambda x: np.array([text.upper() for text in x], object), "string[n]", "string[n]")
reversing = _stage(lambda x: [each[::-1] for each in x], "bytes[n]", "bytes[n]")


def slow_to_reload():
    if _loads:
        time.sleep(600)
    _loads.append(1)
    return shouting


def held():
    return ha.compile_model(_stage(_hold), max_in_flight=1)
