"""These tests share one cluster. They run in a second pytest, which is confined to loopback, and are relayed."""

import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests import models, ray_loopback

HERE = Path(__file__).parent


if not find_spec("ray"):
    pytest.skip("ray is not installed", allow_module_level=True)


@pytest.fixture(scope="session")
def cluster():
    with ray_loopback.cluster({"CPU": 2, "near": 8}, {"CPU": 2, "far": 8, "GPU": 1}) as started:
        yield started


@pytest.fixture
def minilm():
    return models.minilm()


class Relayed(pytest.Item):
    needs_minilm = False

    def runtest(self):
        cases, output = _run_confined(self.session)
        case = cases.get((self.path.stem, self.name))
        if case is None:
            pytest.fail(f"the confined pytest did not run it:\n{output}", pytrace=False)
        for problem in (*case.iter("failure"), *case.iter("error")):
            pytest.fail(problem.text or problem.get("message"), pytrace=False)
        for skipped in case.iter("skipped"):
            pytest.skip(skipped.get("message"))

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for index, item in enumerate(items):
        if item.path.parent == HERE and not ray_loopback.is_confined():
            relayed = items[index] = Relayed.from_parent(item.parent, name=item.name)
            relayed.needs_minilm = "minilm" in item.fixturenames
            relayed.add_marker(pytest.mark.timeout(0))  # the first one waits for all, and each has its own limit


@cache
def _run_confined(session):
    items = [item for item in session.items if isinstance(item, Relayed)]
    if any(item.needs_minilm for item in items):  # there is no network in there
        with suppress(pytest.skip.Exception):  # that test will skip itself
            models.minilm()
            models.minilm("tokenizer.json")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = ["-m", "", "-p", "no:cacheprovider", f"--junitxml={report}", f"--basetemp={folder}/tests"]
        finished = ray_loopback.run_confined(
            ["-m", "pytest", *options, *(item.nodeid for item in items)],
            cwd=session.config.rootpath,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        return {
            (case.get("classname").rpartition(".")[2], case.get("name")): case for case in cases
        }, finished.stdout
