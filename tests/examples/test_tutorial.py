"""In a real kernel, which listens on loopback."""

from contextlib import suppress
from pathlib import Path
from queue import Empty
from time import sleep

import nbformat
import pytest
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient

from tests.scheduling.parts import PATIENCE

TUTORIAL = Path(__file__).parents[2] / "examples/tutorial.ipynb"
SETUP = """
import asyncio, threading
import hetero_async as ha

hold, release = threading.Event(), threading.Event()

def double(x):
    if hold.is_set():
        hold.clear()
        open("running", "w").close()
        release.wait(60)
    return 2 * x

async def tick():  # ipykernel acts on an interrupt only when its loop next wakes
    while True:
        await asyncio.sleep(0.02)

ticking = asyncio.create_task(tick())
core = ha.Core()
core.register_op("com.example::Double", double)
node = ha.Node("Double", [ha.ops.parameter([1])], domain="com.example", opset=1)
compiled = core.compile_model(ha.Model(node))
"""


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))


def test_the_tutorial_runs_and_each_thing_in_it_draws_itself():
    notebook = nbformat.read(TUTORIAL, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {output.output_type for output in outputs} == {"execute_result"}
    pages = [output.data["text/html"] for output in outputs if "image/svg+xml" in output.data]
    wanted = ["input pixels", "stage 1 on HOST", "12 requests", "bottleneck", "streams=2"]
    assert all(words in page for words, page in zip(wanted, pages, strict=True))


def interrupt(client):
    """CPython misses a signal that comes just as it starts to wait for a lock, so press again as a user would."""
    for _ in range(PATIENCE // 3):
        client.parent.interrupt_kernel()
        with suppress(Empty):
            return client.get_shell_msg(timeout=3)["content"]
    pytest.fail("the cell did not stop")


def test_interrupting_a_cell_leaves_the_model_usable():
    with run_kernel(startup_timeout=120) as client:

        def execute(code):
            reply = client.execute(code, reply=True, timeout=120, stop_on_error=False)["content"]
            assert reply["status"] == "ok", reply

        execute(SETUP)
        for cell in (
            "await asyncio.gather(*(compiled.infer([1]) for _ in range(50)))",
            "compiled.infer_sync([1])",
            "with compiled.trace(): await ha.benchmark(compiled, callers=8, duration=600, warmup=0)",
            "await ha.benchmark(compiled, rate=100, duration=600, warmup=0)",
        ):
            execute("release.clear(); hold.set()")
            client.execute(cell, stop_on_error=False)
            while not Path("running").exists():
                sleep(0.01)
            Path("running").unlink()
            reply = interrupt(client)
            assert reply["ename"] in ("CancelledError", "KeyboardInterrupt"), reply
            execute("release.set(); assert (await compiled.infer([21]))[0] == 42")
        execute("await compiled.aclose(); assert compiled.statistics().in_flight == 0")
