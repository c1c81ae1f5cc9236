"""The one way in which tests, examples and benchmarks start Ray: with nothing leaving this machine.

Left alone, a starting Ray probes the cloud providers' metadata addresses and listens on every interface.
`python -m tests.ray_loopback <python's arguments>` runs a Python in which `cluster` may be used.
"""

import os
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent

_MARK = "HETERO_RAY_LOOPBACK"
_SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address the loopback one
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # for the report that reports are off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HF_HUB_OFFLINE": "1",
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_NAMESPACE = [
    *("unshare", "--map-root-user", "--net", sys.executable, "-c"),
    "from tests.ray_loopback import _enter; _enter()",
]


def is_confined():
    return _MARK in os.environ


def has_namespace():
    return os.environ.get(_MARK) == "namespace"


def run_confined(arguments, **how):
    """Run Python with the switches and a private home, and with no network but loopback if Linux allows that."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # nothing else stops the metadata probes
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment.setdefault(
            "HF_HOME", str(Path(os.getenv("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
        )
        environment |= {**_SWITCHES, "HOME": home, "RAY_TMPDIR": home}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT), os.getenv("PYTHONPATH"))))
        python, environment[_MARK] = (
            (_NAMESPACE, "namespace") if _can_make_namespace(environment) else ([sys.executable], "switches")
        )
        return subprocess.run([*python, *arguments], env=environment, check=False, **how)


def _can_make_namespace(environment):
    try:
        return not subprocess.run([*_NAMESPACE, "-c", ""], env=environment, capture_output=True).returncode
    except FileNotFoundError:
        return False


def _enter():
    """A new namespace has a loopback interface, but it is down."""
    import fcntl

    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.execv(sys.executable, [sys.executable, *sys.argv[1:]])


@contextmanager
def cluster(*nodes):
    """A cluster that this process has joined. Each node is a dict of its resources, and the first is the head."""
    if not is_confined():
        raise RuntimeError("start Ray only under `python -m tests.ray_loopback`")
    import ray
    from ray.cluster_utils import Cluster

    started = Cluster()
    try:
        for resources in nodes:
            add_node(started, resources)
        ray.init(address=started.address, log_to_driver=False, logging_level="warning")
        yield started
    finally:
        ray.shutdown()
        started.shutdown()


def add_node(started, resources):
    custom = {"TPU": 0, **resources}  # to count TPUs it would ask a metadata server
    return started.add_node(
        num_cpus=custom.pop("CPU"),
        num_gpus=custom.pop("GPU", 0),
        resources=custom,
        object_store_memory=custom.pop("object_store_memory", 400 << 20),
        include_dashboard=False,
    )


if __name__ == "__main__":
    sys.exit(run_confined(sys.argv[1:]).returncode)
