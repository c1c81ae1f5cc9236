import numpy as np
import pytest
from lxml import etree

import hetero_async as ha
from tests.models import parse
from tests.report.split import NODES, X, compiled, network

KEYS = {"originalLayersNames", "primitiveType", "layerType", "outputPrecisions", "outputLayouts"}
KEYS |= {"runtimePrecision", "execOrder", "execTimeMcs"}


def kernels(model):
    return [node for node in model.get_ordered_ops() if node.op_type == "ExecutionNode"]


def origins(node):
    return set(filter(None, node.rt_info["originalLayersNames"].split(",")))


def upstream(node):
    return origins(node).union(*(upstream(value.node) for value in node.inputs))


@pytest.mark.parametrize(("first", "last"), [("ORT", "NUMPY"), ("NUMPY", "OPENVINO"), ("OPENVINO", "ORT")])
def test_kernels_are_joined_across_stages_and_described_in_strings(first, last):
    with compiled(network(first, last)) as split:
        model = split.get_runtime_model()
    nodes = model.get_ordered_ops()
    for node in nodes:
        assert node.rt_info.keys() >= KEYS and all(isinstance(value, str) for value in node.rt_info.values())
        assert node.rt_info["execTimeMcs"] == "not_executed" and node.rt_info["outputPrecisions"] == "f32"
    assert [int(node.rt_info["execOrder"]) for node in nodes] == list(range(len(nodes)))
    assert list(dict.fromkeys(node.rt_info["device"] for node in kernels(model))) == [first, "PYTHON", last]
    assert any(origins(node) >= {"conv", "relu"} for node in nodes)
    assert upstream(model.results[0]) >= set(NODES) - {"same"}
    assert all(node.inputs for node in kernels(model)) and not model.sinks
    assert (model.input().name, model.output().name) == ("x", "y")


@pytest.mark.parametrize("profiling", [False, True])
def test_times_appear_after_a_run_with_profiling(profiling):
    with compiled(profiling=profiling) as split:
        split.infer_sync(X)
        times = [node.rt_info["execTimeMcs"] for node in kernels(split.get_runtime_model())]
    assert {time.isdigit() for time in times} == {profiling}


def test_it_is_saved_as_ir_with_its_descriptions(tmp_path):
    with compiled() as split:
        model = split.get_runtime_model()
    ha.save_model(model, tmp_path / "runtime.xml")
    assert len(etree.parse(tmp_path / "runtime.xml").findall(".//layer[@type='ExecutionNode']")) == len(
        kernels(model)
    )
    again = ha.read_model(tmp_path / "runtime.xml")
    assert [node.rt_info["layerType"] for node in kernels(again)] == [
        n.rt_info["layerType"] for n in kernels(model)
    ]


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
def test_outputs_that_no_kernel_writes_are_still_there(device):
    proto = parse(
        """g (float[2] x, float[2] unused) => (float[2] x, float[2] c, float[2] same, float[2] a, float[2] b) {
            same = Identity (x)
            a = Exp (x)
            b = Identity (a)
        }""",
        c=np.float32([1, 2]),
    )
    with ha.compile_model(proto, device) as whole:
        model = whole.get_runtime_model()
    assert [value.name for value in model.outputs] == ["x", "c", "same", "a", "b"]
    assert "a" in upstream(model.results[4])


def test_the_parts_of_a_lowered_layer_bear_its_name(tmp_path):
    import openvino as ov
    import openvino.opset13 as op

    x = op.parameter([2, 8], np.float32, name="x")
    ov.save_model(ov.Model([op.squared_difference(x, op.exp(x, name="exp"), name="gap")], [x]), tmp_path / "m.xml")
    with ha.compile_model(tmp_path / "m.xml", "ORT", profiling=True) as lowered:
        request = lowered.create_infer_request()
        request.infer_sync(np.ones((2, 8)))
        assert [origins(node) for node in kernels(lowered.get_runtime_model())] == [{"exp"}, {"gap"}, {"gap"}]
        assert [(info.node_name, info.node_type) for info in request.get_profiling_info()] == [
            ("exp", "Exp"),
            ("gap", "SquaredDifference"),
        ]
