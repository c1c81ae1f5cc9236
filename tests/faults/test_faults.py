"""Every check runs in a child process, since some of these calls make a runtime end its process."""

import io
from importlib.util import find_spec

import pytest

import hetero_async as ha
from hetero_async.planning.support import verdict_of
from hetero_async.registry import open_installed
from tests.faults.harmful_calls import HARMFUL_CALLS
from tests.faults.nodes import NODES
from tests.faults.wrong_answers import WRONG_ANSWERS
from tests.fuzz.checking import check, save_as_ir
from tests.fuzz.child import Child
from tests.runtimes import each_of

CASES = WRONG_ANSWERS | HARMFUL_CALLS
DEVICE_LISTS = [
    "default",
    "IR",
    "ORT",
    "OPENVINO",
    pytest.param("HETERO:OPENVINO,ORT", marks=pytest.mark.slow),
    "NUMPY",
    pytest.param("TORCH", marks=pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")),
]


def slow(param):
    return pytest.param(*param.values, marks=[*param.marks, pytest.mark.slow])


def convert_to_ir(model, path):
    """By OpenVINO's converter, for the operators that `save_model` does not write."""
    if not save_as_ir(model, path):
        import openvino

        openvino.save_model(openvino.Core().read_model(io.BytesIO(model.SerializeToString())), path, False)
    return True


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


def assert_no_findings(child, fault, devices, **variation):
    if devices == "IR" and not fault.has_ir_form:
        pytest.skip("it cannot be written as IR")
    case = fault.case(**variation)
    is_default = devices in ("default", "IR")
    report = child.run(check, case, None if is_default else devices, as_ir=devices == "IR" and convert_to_ir)
    if not report.ran and not is_default:
        pytest.skip(f"{devices} declines the model")
    assert report.ran
    assert_nothing_in(report)


def assert_nothing_in(report):
    if report.findings:
        pytest.fail("\n".join(dict.fromkeys(f"{f.kind}: {f.detail}" for f in report.findings)), pytrace=False)


@pytest.mark.parametrize("sizes", ["dynamic", "static"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("devices", DEVICE_LISTS)
def test_a_call_gets_the_right_value_or_error_alone_and_in_a_crowd(child, devices, name, sizes):
    assert_no_findings(child, CASES[name], devices, is_static=sizes == "static", crowd_first=False)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("devices", ["default", "IR"])
def test_a_crowd_that_comes_before_any_lone_call_gets_the_right_values_or_errors(child, devices, name):
    assert_no_findings(child, CASES[name], devices, is_static=False, crowd_first=True)


@pytest.mark.parametrize("node", NODES, ids=str)
@pytest.mark.parametrize("device", ["ORT", *map(slow, each_of("NUMPY", "OPENVINO", "TORCH.cpu"))])
def test_a_node_that_any_runtime_gets_wrong_is_right_or_declined_without_the_self_check(child, device, node):
    report = child.run(check, node.case(), device)
    assert report.ran or device != "NUMPY"
    assert_nothing_in(report)


@pytest.mark.parametrize(("node", "device"), [(node, name) for node in NODES for name in node.declined], ids=str)
def test_a_device_says_why_it_declines_a_node(node, device):
    model = ha.read_model(node.proto())
    why = verdict_of(open_installed(device), model)(model.results[0].source.node)
    assert node.declined[device] in (why or "")
