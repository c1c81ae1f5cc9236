import inspect
import os
import re
import sys
from functools import partial

import anyio
import pytest
from xdist.scheduler import LoadFileScheduling

# Tests import the runtimes directly, as oracles, and both would otherwise contact their makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None

_LACKING = re.compile(r"could not import '(\w+)|(\w+) is not installed")
_MAY_LACK = {"perf_analyzer", *os.environ.get("TESTS_MAY_LACK", "").split()}
"""NVIDIA ships perf_analyzer only in its containers, and in wheels older than our client."""


def _failed_if_lacking(report):
    """In CI, a skip for want of a package or a program is a failure."""
    if report.skipped and os.environ.get("CI") == "true" and isinstance(report.longrepr, tuple):
        lacking = _LACKING.search(reason := report.longrepr[2])
        if lacking and _MAY_LACK.isdisjoint(lacking.groups()):
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_lacking((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_lacking((yield))


class _SharedFixtureScheduling(LoadFileScheduling):
    """A file's tests go to one worker, since they share models. So do all of Ray's, which share a cluster."""

    def _split_scope(self, nodeid):
        return "ray" if nodeid.startswith("tests/executors/ray/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return _SharedFixtureScheduling(config, log)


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
