"""A default run, watched with strace in a network namespace that has no route out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

MODEL = Path(__file__).parents[1] / "examples/digits.onnx"
ISOLATED = ["unshare", "--map-root-user", "--net"]
WATCHED = [*ISOLATED, "strace", "--follow-forks", "--trace=%network"]


@pytest.fixture
def watch(tmp_path):
    """Runs a command with none of the variables that quieten telemetry. Returns its output and internet calls."""
    if not (shutil.which("unshare") and shutil.which("strace")):
        pytest.skip("unshare or strace is not installed")
    if subprocess.run([*WATCHED, "true"], capture_output=True).returncode:
        pytest.skip("cannot trace a process in a network namespace of its own")
    home, log = tmp_path / "home", tmp_path / "calls"
    home.mkdir()

    def watch(*command):
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        output = subprocess.check_output([*WATCHED, "-o", log, *command], env=environment, cwd=home, text=True)
        return output, [line for line in log.read_text().splitlines() if "AF_INET" in line]

    return watch


def test_the_watch_sees_a_socket_that_another_thread_opens(watch):
    _, calls = watch(
        sys.executable, "-c", "import socket, threading; threading.Thread(target=socket.socket).start()"
    )
    assert "socket(AF_INET" in calls[0]


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_a_run_opens_no_internet_socket_and_leaves_nothing_at_home(watch, tmp_path, device):
    output, calls = watch(Path(sys.executable).with_name("hetero-async"), "run", MODEL, "-d", device)
    assert "float32[1,10]" in output
    assert calls == []
    assert list((tmp_path / "home").rglob("*")) == []
