import pytest

import hetero_async as ha
from hetero_async.device import KernelReport
from hetero_async.report.profiling import Status, profiling_info, whole_stage
from tests.models import parse
from tests.report.split import NODES, X, compiled, network

CHAIN = parse("g (float[2] x) => (float[2] y) { a = Exp (x) b = Neg (a) c = Identity (b) y = Abs (c) }")


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
def test_every_node_is_listed_once_and_a_fused_one_as_not_run(device):
    with compiled(network(device), profiling=True) as split:
        request = split.create_infer_request()
        assert Status.EXECUTED not in {info.status for info in request.get_profiling_info()}
        for _ in range(3):
            request.infer_sync(X)
        infos, runtime = request.get_profiling_info(), split.get_runtime_model().get_ordered_ops()
    assert sorted(info.node_name for info in infos if info.node_name in NODES) == sorted(NODES)
    by_name = {info.node_name: info for info in infos}
    conv, relu, twice = by_name["conv"], by_name["relu"], by_name["twice"]
    assert (conv.status, conv.node_type, conv.stage, conv.device, conv.runs) == ("EXECUTED", "Conv", 0, device, 3)
    assert (relu.status, relu.fused_into, relu.seconds, relu.order) == ("NOT_RUN", "conv", 0, conv.order)
    assert (twice.status, twice.stage, twice.device, twice.runs) == ("EXECUTED", 1, "PYTHON", 3)
    assert twice.seconds > 0
    assert runtime[conv.order].rt_info["primitiveType"] == conv.exec_type != ""


def test_profiling_that_is_off_says_so_and_can_be_switched_on():
    with compiled() as split:
        request = split.create_infer_request()
        with pytest.raises(ha.RequestError, match="profiling=True"):
            request.get_profiling_info()
        split.set_property({"PERF_COUNT": True})
        request.infer_sync(X)
        assert Status.EXECUTED in {info.status for info in request.profiling_info if info.device == "ORT"}


def test_times_are_means_and_go_to_the_node_that_a_kernel_is_named_for():
    kernels = [
        KernelReport("shuffle", "Reorder", runs=4, seconds=4.0),
        KernelReport("k1", "FusedNeg", origins=("a", "b"), runs=4, seconds=2.0),
        KernelReport("k2", "Mul", origins=("y/Mul_1",), runs=4, seconds=1.0),
        KernelReport("k3", "Max", origins=("y",), runs=4, seconds=2.0),
    ]
    infos = profiling_info(ha.plan_model(CHAIN, "NUMPY"), [kernels])
    assert [(info.node_name, info.status, info.real_time.total_seconds()) for info in infos] == [
        ("shuffle", "EXECUTED", 1),
        ("b", "EXECUTED", 0.5),
        ("a", "NOT_RUN", 0),
        ("y", "EXECUTED", 0.75),
        ("c", "OPTIMIZED_OUT", 0),
    ]


def test_a_device_that_reports_nothing_is_timed_as_a_whole():
    plan = ha.plan_model(CHAIN, "NUMPY")
    first, *others = profiling_info(plan, [[whole_stage(plan.stages[0], 2, 3.0)]])
    assert (first.node_name, first.seconds) == ("a", 1.5)
    assert [info.fused_into for info in others] == ["a"] * 3
