"""A float16 model keeps float32 between its ports on the CPU, however it is split."""

import ml_dtypes
import numpy as np
import pytest

import hetero_async as ha
from hetero_async.graph.node import Constant
from hetero_devices.simulated import SimulatedDevice
from tests.models import parse
from tests.runtimes import EVERY_DEVICE, each_of

X = np.float16([[300, -400]])
NORMALISED = np.float16(X / np.sqrt(np.float32(125_000)))
RMS = """square = Mul(x, x)
         mean = ReduceMean<axes=[1]>(square)
         root = Sqrt(mean)
         y = Div(x, root)"""


def model_of(nodes=RMS, outputs="float16[n,2] y", inputs="float16[n,2] x", **weights):
    return ha.read_model(parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", 17, **weights))


def run(model, devices, x=X, core=None, **options):
    with (core or ha.Core()).compile_model(model, devices, **options) as compiled:
        return compiled.create_infer_request().infer_sync([x]), compiled.plan


def assert_normalised(y):
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, NORMALISED)


def types_in(plan):
    return [node.op_type for stage in plan.stages for node in stage.model.all_nodes()]


@pytest.mark.parametrize("cuts", [[], ["square"], ["square", "mean", "root"]])
@pytest.mark.parametrize("device", EVERY_DEVICE)
def test_squares_do_not_overflow_on_any_device_or_at_any_cut(device, cuts):
    outputs, plan = run(model_of(), device, cuts=cuts)
    assert_normalised(outputs["y"])
    assert len(plan.stages) == len(cuts) + 1


@pytest.mark.parametrize("device", EVERY_DEVICE)
def test_an_ir_model_is_widened_too(device, tmp_path):
    openvino = pytest.importorskip("openvino")
    ops = pytest.importorskip("openvino.opset13")
    x = ops.parameter([-1, 2], np.float16)
    square = ops.multiply(x, x)
    square.output(0).set_names({"square"})
    y = ops.divide(x, ops.sqrt(ops.reduce_mean(square, [1], True)))
    openvino.save_model(openvino.Model([y], [x]), tmp_path / "rms.xml")
    assert_normalised(run(tmp_path / "rms.xml", device, cuts=["square"])[0][0])


@pytest.mark.parametrize("device", each_of("NUMPY", "ORT,NUMPY", "OPENVINO", "TORCH"))
def test_bfloat16_is_rounded_only_at_the_output(device):
    model = model_of("more = Add(x, big) y = Sub(more, big)", "bfloat16[n] y", "bfloat16[n] x, bfloat16[n] big")
    x, big = (np.array([each], ml_dtypes.bfloat16) for each in (1, 1024))
    with ha.compile_model(model, device, cuts=["more"]) as compiled:
        y = compiled.create_infer_request().infer_sync([x, big])["y"]
    assert (y.dtype, y.tolist()) == (x.dtype, [1])


def test_casts_get_no_stages_of_their_own_in_a_device_list():
    outputs, plan = run(model_of(), "ORT,NUMPY", device_properties={"ORT": {"exclude_ops": ["Mul", "Div"]}})
    assert_normalised(outputs["y"])
    assert [stage.device for stage in plan.stages] == ["NUMPY", "ORT", "NUMPY"]


def test_pins_and_queries_go_by_the_models_own_nodes():
    model, pins = model_of(), {"square": "NUMPY", "mean": "ORT", "root": "ORT", "y": "NUMPY"}
    for node in model.get_ordered_ops():
        node.affinity = pins.get(node.name)
    outputs, plan = run(model, "ORT,NUMPY", placement="manual")
    assert_normalised(outputs["y"])
    assert [stage.device for stage in plan.stages] == ["NUMPY", "ORT", "NUMPY"]
    found = ha.Core().query_model(model, "ORT,NUMPY")
    assert found.keys() == {node.name for node in model.get_ordered_ops()}
    assert pins.items() <= found.items()
    assert all(node.outputs[0].dtype == np.float16 for node in model.get_ordered_ops())


@pytest.mark.parametrize("cuts", [[], ["square"]])
@pytest.mark.parametrize("device", EVERY_DEVICE)
def test_an_output_is_rounded_for_the_caller_alone(device, cuts):
    outputs, plan = run(model_of(outputs="float16[n,2] y, float16[n,2] square"), device, cuts=cuts)
    assert_normalised(outputs["y"])
    assert (outputs["square"].dtype, outputs["square"].tolist()) == (np.float16, [[np.inf, np.inf]])
    assert len(plan.stages) == len(cuts) + 1


@pytest.mark.parametrize("device", EVERY_DEVICE)
@pytest.mark.parametrize(
    "square",
    [
        """total = ReduceMax<keepdims=0>(x) zero = Sub(total, total) is_up = Greater(total, zero)
           square = If(is_up) <then_branch = a () => (float16[n,2] p) { p = Mul(x, x) },
                               else_branch = b () => (float16[n,2] q) { q = Identity(x) }>""",
        """square = Loop(once, , x) <body = b (int64 i, bool go, float16[n,2] v) => (bool on, float16[n,2] w) {
               on = Identity(go) w = Mul(v, x) }>""",
        "square = Scan(x) <num_scan_inputs = 1, body = b (float16[2] v) => (float16[2] w) { w = Mul(v, v) }>",
        "product = Mul(x, x) square = Cast<to=10>(product)",
    ],
    ids=["If", "Loop", "Scan", "Cast to its own type"],
)
def test_float32_passes_through(device, square):
    model = model_of(RMS.replace("square = Mul(x, x)", square), once=np.int64(1))
    assert_normalised(run(model, f"{device},NUMPY".removesuffix(",NUMPY" * (device == "NUMPY")))[0]["y"])


def test_state_is_kept_in_float16():
    model = model_of(
        f"x = Add(step, sum) {RMS}", "float16[1,2] y, float16[1,2] x", "float16[1,2] step, float16[1,2] sum"
    )
    model.make_stateful({"sum": "x"})
    with ha.compile_model(model, "NUMPY", cuts=["square"]) as compiled:
        request = compiled.create_infer_request()
        for _ in range(2):
            assert_normalised(request.infer_sync([X])["y"])
        state = request.query_state()[0].state
    assert (state.dtype, state.tolist()) == (np.float16, [[600, -800]])


def test_a_python_function_sees_float16():
    seen, core = [], ha.Core()
    core.register_op("com.example::Look", lambda x: seen.append(x.dtype) or x)
    proto = parse(
        f"g (float16[n,2] v) => (float16[n,2] y) <float16[n,2] x> {{ a = Neg(v) x = com.example.Look(a) {RMS} }}",
        17,
    )
    assert_normalised(run(ha.read_model(proto), "NUMPY", -X, core)[0]["y"])
    assert seen == [np.float16]


@pytest.mark.parametrize("device", each_of("NUMPY", "ORT", "TORCH"))
@pytest.mark.parametrize("between", ["Identity", "Abs"])
def test_an_explicit_cast_still_rounds(device, between):
    model = model_of(f"h = Cast<to=10>(x) a = {between}(h) y = Cast<to=1>(a)", "float[n] y", "float[n] x")
    assert run(model, device, np.float32([1.0001, 2049]))[0]["y"].tolist() == [1, 2048]


def test_weights_stay_float16_and_a_table_is_read_as_it_is():
    table, weight = np.ones((100, 16), np.float16), np.full((16, 16), 2, np.float16)
    nodes = "rows = Gather(table, x) y = MatMul(rows, weight)"
    outputs, plan = run(model_of(nodes, "float16[n,16] y", "int64[n] x", table=table, weight=weight), "NUMPY", [3])
    assert outputs["y"].tolist() == [[32] * 16]
    nodes = plan.stages[0].model.get_ordered_ops()
    assert {node.array.dtype.name for node in nodes if isinstance(node, Constant)} == {"float16"}
    assert [node.outputs[0].dtype for node in nodes if node.op_type == "Gather"] == [np.float16]


def test_a_model_on_a_gpu_is_left_alone():
    core = ha.Core()
    core.register_device("SIM", gpu := SimulatedDevice())
    gpu.kind = "GPU"
    assert "Cast" not in types_in(run(model_of(), "SIM,NUMPY", X / 100, core)[1])


def test_a_device_that_cannot_cast_keeps_its_nodes():
    assert "Cast" not in types_in(run(model_of(), "NUMPY", device_properties={"NUMPY": {"exclude_ops": "Cast"}})[1])
