import numpy as np
import pytest

import hetero_async as ha
from hetero_devices.simulated import SimulatedDevice
from tests.models import parse

CHAIN = parse(
    "g (float[n] x) => (float[n] y) { a = Relu(x) b = Neg(a) c = Relu(b) y = Add(c, w) }", w=np.float32(1)
)


class OverClaiming(SimulatedDevice):
    def compile(self, model, settings):
        if any(node.op_type == "Neg" for node in model.get_ordered_ops()):
            raise RuntimeError("no code for Neg")
        return super().compile(model, settings)


class Unplugged(SimulatedDevice):
    @classmethod
    def open(cls, variant):
        raise OSError("the cable is out")


@pytest.fixture
def core():
    core = ha.Core()
    core.register_device("A", SimulatedDevice(["Relu", "Add"]))
    core.register_device("b", SimulatedDevice())
    core.register_device("BOLD", OverClaiming())
    return core


def pinned(**pins):
    model = ha.read_model(CHAIN)
    for node in model.get_ordered_ops():
        node.affinity = pins.get(node.name)
    return model


def layout(plan):
    return [(stage.device, *stage.nodes) for stage in plan.stages]


@pytest.mark.parametrize("devices", ["HETERO:A,b", "hetero: a, B", "A,B", ["a", "B"], ("A", "B", "A")])
def test_each_node_goes_to_the_first_device_that_can_run_it(core, devices):
    assert layout(core.plan_model(CHAIN, devices)) == [("A", "a"), ("b", "b"), ("A", "c", "y")]


def test_query_names_every_node_that_has_a_device(core):
    assert core.query_model(CHAIN, "A,B") == {**dict.fromkeys(["x", "a", "c", "w", "y", "y_result"], "A"), "b": "b"}
    assert "b" not in core.query_model(CHAIN, "A")


def test_pins_leave_the_rest_to_the_list_and_the_plan_explains_each_cut(core):
    plan = core.plan_model(pinned(y="B"), "A,B", cuts=["a"])
    assert layout(plan) == [("A", "a"), ("b", "b"), ("A", "c"), ("b", "y")]
    for words in ("4 stages", "A cannot run 'b' (Neg): not among its op_types", "'y' (Add) is pinned to B"):
        assert words in str(plan)


def test_cuts_and_excluded_operators_make_stages(core):
    plan = core.plan_model(CHAIN, "B", cuts=["b"])
    assert layout(plan) == [("b", "a", "b"), ("b", "c", "y")]
    assert "a cut was asked for at 'b'" in str(plan)
    plan = core.plan_model(CHAIN, "ORT,NUMPY", device_properties={"ort": {"exclude_ops": ["Add"]}})
    assert layout(plan) == [("ORT", "a", "b", "c"), ("NUMPY", "y")]


def test_a_plan_compiles_as_it_stands_with_the_options_it_was_made_with(core):
    plan = core.plan_model(CHAIN, "A,B", executor="immediate")
    with core.compile_model(plan) as compiled:
        assert (compiled.plan, compiled.stages[0].executor.name) == (plan, "immediate")
        assert compiled.infer_sync([2])[0] == 1
    with pytest.raises(ha.ConfigError, match="finished plan"):
        core.compile_model(plan, cuts=["a"])


def test_editing_a_model_does_not_reach_one_that_is_compiled(core):
    model = pinned()
    with core.compile_model(model, "ORT") as compiled:
        next(node for node in model.get_ordered_ops() if node.name == "w").array = np.float32(5)
        ha.replace_node(model.results[0].source, ha.ops.abs(model.inputs[0]))
        assert compiled.stages[0].model.evaluate([2])[0] == compiled.infer_sync([2])[0] == 1


@pytest.mark.parametrize(
    ("pins", "devices", "options", "message"),
    [
        ({"a": "A", "c": "A"}, "A,B", {"placement": "manual"}, r"pin on 2 nodes\n  'b' \(Neg\)\n  'y' \(Add\)"),
        ({"a": "ORT"}, "A,B", {}, r"'a' \(Relu\) is pinned to ORT"),
        ({"b": "A"}, "A,B", {}, r"'b' \(Neg, pinned to A\)  A: not among its op_types"),
        ({}, "A", {}, "no device in HETERO:A can run 1 node.*Add NUMPY"),
        ({}, "OTR", {}, "unknown device 'OTR'.*did you mean 'ORT'"),
        ({}, "ORT.Nowhere,NUMPY", {}, "cannot start.*no provider"),
        ({}, "NPU", {}, "no NPU is usable"),
        ({}, "B", {"cuts": ["bb"]}, "did you mean 'b'"),
        ({}, "B", {"stream": 2}, "unknown option 'stream'; did you mean 'streams'"),
        ({}, "B", {"streams": 0}, "streams must be a positive integer"),
        ({}, "B", {"device_properties": {"B": {"exclude_op": []}}}, "did you mean 'exclude_ops'"),
    ],
)
def test_a_mistake_gets_one_error_that_names_it(core, pins, devices, options, message):
    with pytest.raises(ha.HeteroError, match=f"(?s){message}"):
        core.plan_model(pinned(**pins), devices, **options)


def test_an_unplaceable_model_lists_each_node_and_each_devices_reason():
    model = parse("g (double[1] x) => (double[1] y) { e = Erf(x) y = com.example.Blur(e) }")
    with pytest.raises(ha.PlacementError) as caught:
        ha.plan_model(model, "OPENVINO,ORT")
    headline, erf, blur, advice = str(caught.value).splitlines()
    assert headline == "no device in HETERO:OPENVINO,ORT can run 2 nodes"
    assert "'e' (Erf, float64)" in erf and "OPENVINO: " in erf and "ORT: no kernel for float64" in erf
    assert "com.example::Blur" in blur and "register_op" in advice


def test_nodes_that_fail_to_compile_move_on_and_the_plan_says_why(core):
    with core.compile_model(CHAIN, "BOLD,B") as compiled:
        assert layout(compiled.plan) == [("BOLD", "a"), ("b", "b"), ("BOLD", "c", "y")]
        assert "BOLD claimed 'b' (Neg), but failed to compile: no code for Neg" in str(compiled.plan)
        assert compiled.infer_sync([2])[0] == 1


@pytest.mark.parametrize(("pins", "devices"), [({"b": "BOLD"}, "BOLD,B"), ({}, "BOLD"), ({}, "BOLD,A")])
def test_a_compile_failure_with_no_way_out_keeps_its_cause(core, pins, devices):
    with pytest.raises(ha.StageError, match=r"on BOLD.*no code for Neg") as caught:
        core.compile_model(pinned(**pins), devices)
    assert isinstance(caught.value.__cause__, RuntimeError)


def test_a_device_that_cannot_start_is_an_error_if_named_and_a_note_if_not():
    core = ha.Core()
    core.register_device("A", Unplugged)
    with pytest.raises(ha.DeviceError, match=r"A cannot start.*the cable is out"):
        core.compile_model(CHAIN, "ORT,A")
    plan = core.plan_model(CHAIN)
    assert layout(plan) == [("ORT", "a", "b", "c", "y")]
    assert "A was skipped: OSError: the cable is out" in str(plan)


def test_a_kind_stands_for_its_devices():
    core, accelerator = ha.Core(), SimulatedDevice(["Relu"])
    accelerator.kind = "GPU"
    core.register_device("CARD", accelerator)
    assert core.query_model(CHAIN, "HETERO:GPU,CPU").items() >= {"a": "CARD", "b": "ORT"}.items()


def test_a_stage_after_an_untyped_function_compiles_for_the_types_it_meets():
    core = ha.Core()
    core.register_op("com.example::Scale", lambda x, by: x * by)
    model = parse("g (float[n] x) => (float[n] y) { s = com.example.Scale<by=3.0>(x) y = Neg(s) }")
    with core.compile_model(model, "ORT") as compiled:
        assert layout(compiled.plan) == [("PYTHON", "s"), ("ORT", "y")]
        assert compiled.infer_sync([1, 2])[0].tolist() == [-3, -6]
