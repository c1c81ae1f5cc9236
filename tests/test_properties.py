import numpy as np
import pytest

import hetero_async as ha
from hetero_devices.simulated import SimulatedDevice
from tests.models import parse

MODEL = parse("net (float[N,8] x) => (y) { a = Abs(x) b = MatMul(a, w) y = Softmax(b) }", w=np.eye(8, dtype="f"))
X = np.ones((1, 8), np.float32)


@pytest.fixture
def core():
    core = ha.Core()
    core.register_device("A", SimulatedDevice(["MatMul"]))
    return core


def test_a_compiled_model_answers_every_property_that_it_lists(core):
    get = core.compile_model(MODEL, "HETERO:A,NUMPY").get_property
    supported = get("SUPPORTED_PROPERTIES")
    values = {key: get(key) for key in supported}
    assert [key for key, access in supported.items() if access != "RO"] == ["PERF_COUNT"]
    assert [*get("SUPPORTED_METRICS"), *get("SUPPORTED_CONFIG_KEYS")] == list(supported)
    assert (values["NETWORK_NAME"], values["EXECUTION_DEVICES"]) == ("net", ["NUMPY", "A"])
    assert values["MULTI_DEVICE_PRIORITIES"] == values["TARGET_FALLBACK"] == "A,NUMPY"
    assert values["OPTIMAL_NUMBER_OF_INFER_REQUESTS"] >= 2
    assert (values["LOADED_FROM_CACHE"], values["EXCLUSIVE_ASYNC_REQUESTS"]) == (False, False)


@pytest.mark.parametrize("key", ["MULTI_DEVICE_PRIORITIES", "TARGET_FALLBACK"])
def test_priorities_are_the_list_for_a_bare_hetero(core, key):
    core.set_property("HETERO", {key: "A,NUMPY"})
    assert (
        core.get_property("HETERO", "MULTI_DEVICE_PRIORITIES") == core.get_property("TARGET_FALLBACK") == "A,NUMPY"
    )
    assert core.compile_model(MODEL, "HETERO").get_property("EXECUTION_DEVICES") == ["NUMPY", "A"]
    assert core.compile_model(MODEL, "HETERO", {key: "NUMPY"}).get_property("EXECUTION_DEVICES") == ["NUMPY"]
    assert ha.Core().get_property(key) == ""


def test_a_compilation_overrides_the_core_and_leaves_it_as_it_was(core):
    core.set_property(("EXCLUSIVE_ASYNC_REQUESTS", "YES"))
    assert str(core.compile_model(MODEL, "NUMPY").stages[0].executor) == "exclusive"
    assert not core.compile_model(MODEL, "NUMPY", executor="streams").get_property("EXCLUSIVE_ASYNC_REQUESTS")
    assert (core.get_property("EXCLUSIVE_ASYNC_REQUESTS"), core.get_property("executor")) == (True, "exclusive")


def test_a_devices_properties_are_its_own(core):
    core.set_property({"NUM_STREAMS": "2"})
    core.set_property("a", {"NUM_STREAMS": 3})
    core.set_property("NUMPY", {"optimise": False})
    assert [core.get_property(name, "NUM_STREAMS") for name in ("A", "NUMPY")] == [3, 2]
    assert core.get_property("NUMPY", "optimise") is False
    used = core.compile_model(MODEL, "A,NUMPY,ORT").get_property("DEVICE_PROPERTIES")
    assert {name: each["NUM_STREAMS"] for name, each in used.items()} == {"NUMPY": 2, "A": 3}
    assert (used["NUMPY"]["optimise"], "optimise" in used["A"]) == (False, False)
    again = core.compile_model(MODEL, "A,NUMPY", {"DEVICE_PROPERTIES": {"A": {"NUM_STREAMS": 4}}})
    assert [stage.streams for stage in again.stages] == [2, 4, 2]


def test_what_openvinos_users_set_for_the_cpu_takes_effect(core):
    import openvino.properties.hint as hints

    core.set_property("CPU", {"INFERENCE_NUM_THREADS": 1, hints.performance_mode: hints.PerformanceMode.LATENCY})
    get = core.compile_model(MODEL, "OPENVINO").get_property
    assert (get("INFERENCE_NUM_THREADS"), get("PERFORMANCE_HINT")) == (1, "LATENCY")
    assert core.get_property("CPU", "INFERENCE_NUM_THREADS") == 1
    assert get("DEVICE_PROPERTIES")["OPENVINO"]["INFERENCE_PRECISION_HINT"] == "f32"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"NUM_STREAM": 1}], "did you mean 'NUM_STREAMS'"),
        ([{"NUM_STREAMS": "many"}], "cannot be 'many'"),
        (["NUMPY", {"optimize": True}], "NUMPY has no property 'optimize'; did you mean 'optimise'"),
        (["A", {"CACHE_DIR": "x"}], "set it without one"),
        (["B", {}], "unknown device 'B'"),
        (["A,NUMPY", {}], "not one device"),
        (["A"], "must be a dict"),
    ],
)
def test_the_core_refuses_what_it_does_not_know(core, arguments, message):
    with pytest.raises(ha.HeteroError, match=message):
        core.set_property(*arguments)


def test_unknown_and_read_only_keys_are_errors(core):
    compiled = core.compile_model(MODEL, "NUMPY")
    for get in (compiled.get_property, core.get_property, lambda key: core.get_property("A", key)):
        with pytest.raises(ha.ConfigError, match="did you mean 'NUM_STREAMS'"):
            get("NUM_STREAM")
    for key, message in (
        ("NUM_STREAMS", "read-only"),
        ("NETWORK_NAME", "read-only"),
        ("PERF_CONT", "did you mean"),
    ):
        with pytest.raises(ha.ConfigError, match=message):
            compiled.set_property({"PERF_COUNT": True, key: 1})
    assert not compiled.get_property("PERF_COUNT")


@pytest.mark.parametrize("device", ["NUMPY", "OPENVINO"])
def test_perf_count_is_switched_on_a_compiled_model(device):
    compiled = ha.compile_model(MODEL, device)
    for is_on in (True, False):
        compiled.set_property({"PERF_COUNT": "YES" if is_on else "NO"})
        np.testing.assert_allclose(compiled.infer_sync(X)[0], X / 8)
        assert compiled.get_property("PERF_COUNT") == compiled.options.profiling == is_on
        assert any(kernel.runs for kernel in compiled.stages[0].kernels()) == is_on
