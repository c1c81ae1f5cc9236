"""The process is the user's. What docs/process.md does not list stays as it was."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SOURCE = """
import asyncio, gc, json, logging, os, signal, sys, threading, warnings
import numpy as np
from threadpoolctl import ThreadpoolController

blas = ThreadpoolController().select(user_api="blas")
changed = set()

def always():
    return {
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "switch interval": sys.getswitchinterval(),
        "recursion limit": sys.getrecursionlimit(),
        # asyncio has a handler of its own for SIGINT only if it finds the default one.
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "root logger": (logging.root.level, logging.root.handlers[:]),
        "hooks": (sys.excepthook, threading.excepthook, sys.unraisablehook),
    }

def between_calls():
    return {
        "telemetry module": sys.modules.get("openvino_telemetry", "absent"),
        "BLAS": [each.get_num_threads() for each in blas.lib_controllers],
        "NumPy": (np.geterr(), np.getbufsize(), np.random.get_state()[1].tolist()),
        "cores": os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None,
    }

def compare(now):
    changed.update(name for name in now if now[name] != before[name])

def look(frame, event, argument):
    if event == "c_call" and argument.__name__ in ("disable", "freeze", "set_threshold", "setswitchinterval"):
        if argument.__module__ in ("gc", "sys") and frame.f_globals["__name__"].startswith("hetero_"):
            changed.add(argument.__name__)

def inside_a_call(x):
    compare(always())
    return x

signal.signal(signal.SIGINT, lambda *_: None)
before, environment = always() | between_calls(), dict(os.environ)

import hetero_async as ha
from hetero_async import ops

device = sys.argv[1]
ha.Core().get_property(device, "FULL_DEVICE_NAME")
filters = warnings.filters[:]  # a runtime's own import may add some
sys.setprofile(look)
threading.setprofile(look)
value = ops.tanh(ops.mat_mul(ops.parameter(["n", 256]), np.eye(256, dtype="f4")))
value = ops.python(inside_a_call, [value], value.type)
with ha.compile_model(ha.Model(value), device) as compiled:
    for _ in range(3):
        compiled.infer_sync(np.ones((64, 256), "f4"))
        asyncio.run(compiled.infer(np.ones((64, 256), "f4")))
compare(always() | between_calls())
changed.update(["warnings"] * (warnings.filters != filters))
changed.update(name for name, _ in environment.items() ^ os.environ.items())
print(json.dumps(sorted(changed)))
"""

RUNTIMES = {"NUMPY": "numpy", "ORT": "onnxruntime", "OPENVINO": "openvino", "TORCH": "torch"}


@pytest.mark.parametrize("device", RUNTIMES)
def test_compiling_and_calling_change_nothing_else(device, tmp_path):
    """The two telemetry variables are set already, as for every test."""
    if not find_spec(RUNTIMES[device]):
        pytest.skip(f"{RUNTIMES[device]} is not installed")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    command = [sys.executable, "-c", SOURCE, device]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(tmp_path)}, timeout=120)
    assert json.loads(output) == []
