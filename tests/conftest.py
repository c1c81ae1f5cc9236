import inspect
import os
import sys
from functools import partial

import anyio
import pytest

# Tests import the runtimes directly, as oracles, and both would otherwise contact their makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None


@pytest.fixture(autouse=True)
def loop_name():
    return None


def pytest_generate_tests(metafunc):
    """An `async def` test with no mark of its own runs on asyncio (through pytest-asyncio), uvloop and trio."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if inspect.iscoroutinefunction(metafunc.function) and marks.isdisjoint({"asyncio", "anyio"}):
        metafunc.parametrize("loop_name", [pytest.param("asyncio", marks=pytest.mark.asyncio), "uvloop", "trio"])


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    loop_name = pyfuncitem.funcargs.get("loop_name")
    if loop_name not in ("uvloop", "trio"):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    backend, options = ("trio", {}) if loop_name == "trio" else ("asyncio", {"use_uvloop": True})
    anyio.run(partial(pyfuncitem.obj, **arguments), backend=backend, backend_options=options)
    return True
