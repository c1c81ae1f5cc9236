import subprocess
import sys

import pytest
import ray

import hetero_async as ha
from hetero_async import ops
from hetero_async.errors import ConfigError
from hetero_executors.ray import RayExecutor


def relu():
    return ha.Model(ops.relu(ops.parameter([2])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicas": 0}, "replicas must be a positive integer"),
        ({"concurrency": 1.5}, "concurrency must be a positive integer"),
        ({"num_cpus": -1}, "amount of CPU"),
        ({"num_gpus": "one"}, "amount of GPU"),
        ({"resources": ["far"]}, "resources must be a dict"),
        ({"resources": {"CPU": 1}}, "Ray refuses"),
        ({"retries": -1}, "retries must be 0 or more"),
        ({"timeout": 0}, "timeout must be a positive"),
        ({"ray_options": {"max_restarts": 0}}, "cannot set max_restarts"),
        ({"ray_options": {"colour": "red"}}, "Ray refuses.*colour"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        RayExecutor(**options)


def test_without_a_cluster_it_says_what_to_call_and_starts_none():
    script = """
import hetero_async as ha, ray
try:
    ha.compile_model(ha.Model(ha.ops.relu(ha.ops.parameter([2]))), executor="ray")
except ha.HeteroError as error:
    print(type(error).__name__, error, ray.is_initialized())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("ConfigError") and "call ray.init(...)" in printed and printed.endswith("False\n")


@pytest.mark.parametrize(
    "options",
    [
        {"num_gpus": 2},
        {"resources": {"moon": 1}},
        {"resources": {"near": 1, "far": 1}},
        {"replicas": 5, "num_cpus": 1},
    ],
)
def test_what_the_cluster_can_never_hold_is_an_error(cluster, options):
    with pytest.raises(ConfigError, match="can never hold"):
        ha.compile_model(relu(), "NUMPY", executor=RayExecutor(**options))


def test_an_autoscaling_cluster_is_waited_for_until_the_timeout(cluster):
    executor = RayExecutor(resources={"moon": 1}, autoscaling=True, timeout=0.3)
    with pytest.raises(ConfigError, match=r"did not start a worker for NUMPY.*moon.*within 0.3 s"):
        ha.compile_model(relu(), "NUMPY", executor=executor)
    x = ops.parameter([2])
    with pytest.raises(ConfigError, match="did not start a worker for PYTHON"):
        ha.compile_model(ha.Model(ops.python(abs, [x], x)), "NUMPY", executor={"PYTHON": executor})


def test_a_planning_task_is_cancelled_only_if_it_has_not_ended(cluster, monkeypatch):
    """Ray can abort the driver if a task ends while it is being cancelled."""
    cancelled, cancel = [], ray.cancel
    monkeypatch.setattr(ray, "cancel", lambda task: cancelled.append(cancel(task)))
    ha.compile_model(relu(), "NUMPY", executor="ray").close()
    assert not cancelled
    executor = RayExecutor(resources={"moon": 1}, autoscaling=True, timeout=0.1)
    with pytest.raises(ConfigError, match="did not start"):
        ha.compile_model(relu(), "NUMPY", executor=executor)
    assert cancelled
