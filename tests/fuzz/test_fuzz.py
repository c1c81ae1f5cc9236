from collections import Counter

import numpy as np
import onnx
import pytest

from tests.fuzz import mock_devices
from tests.fuzz.cases import random_case
from tests.fuzz.checking import Call, Refusal, judge
from tests.fuzz.child import Child
from tests.fuzz.graphs import Graph, Input, Step
from tests.fuzz.mock_devices import check_mock
from tests.fuzz.operators import Undefined
from tests.fuzz.oracle import answer
from tests.fuzz.running import IR, account, fuzz


def assert_no_faults(seeds, device_lists):
    results = list(fuzz(seeds, device_lists, jobs=2))
    if faults := [account(*result) for result in results if result[2].findings]:
        pytest.fail("\n".join(["replay one with `python -m tests.fuzz --seed SEED`", *faults]), pytrace=False)
    assert {devices for _, devices, report in results if report.shared_a_run} == set(device_lists)


def test_random_graphs_give_the_right_answer_or_the_right_error():
    assert_no_faults(range(150), ["ORT", "OPENVINO", IR, "NUMPY"])


@pytest.mark.slow
@pytest.mark.parametrize("first", range(1000, 3000, 500))
def test_many_more_random_graphs_give_the_right_answer_or_the_right_error(first):
    assert_no_faults(range(first, first + 500), ["ORT", "OPENVINO", IR, "NUMPY"])


@pytest.mark.slow
def test_random_graphs_give_the_right_answer_or_the_right_error_on_torch():
    pytest.importorskip("torch")
    assert_no_faults(range(500), ["TORCH"])


def test_a_seed_always_gives_the_same_case():
    first, second = random_case(3), random_case(3)
    assert first.model == second.model
    np.testing.assert_equal([call.inputs for call in first.calls], [call.inputs for call in second.calls])


def test_the_graphs_are_valid_and_varied_and_most_calls_are_judged():
    cases = [random_case(seed) for seed in range(100)]
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
    assert len({node.op_type for case in cases for node in case.model.graph.node}) > 60
    verdicts = Counter(type(call.expected) for case in cases for call in case.calls)
    assert verdicts[dict] > 0.7 * verdicts.total()
    assert verdicts[Refusal] > 0.05 * verdicts.total()


def test_the_oracle_leaves_open_what_rounding_decides():
    steps = [Step("Exp", ("x",), ("e",), {}), Step("Floor", ("e",), ("y",), {})]
    graph = Graph([Input("x", np.float32, ())], steps, [Input("y", np.float32, ())])
    assert answer(graph, {"x": np.array(1.0)})[0] == {"y": 2}
    with pytest.raises(Undefined):
        answer(graph, {"x": np.array(np.log(3))})


def test_an_invalid_call_must_raise_an_input_error():
    call = Call({}, Refusal())
    assert judge(call, {"y": np.zeros(1)}, [])[0] == "answer to an invalid call"
    assert judge(call, RuntimeError(), [])[0] == "not an InputError"


@pytest.fixture(scope="module")
def child():
    with Child() as child:
        yield child


def kinds_found(child, behaviour, seeds=range(8)):
    return {finding.kind for seed in seeds for finding in child.run(check_mock, behaviour, seed).findings}


@pytest.mark.parametrize(
    ("behaviour", "kind"),
    [
        (mock_devices.wrong, "wrong answer"),
        (mock_devices.stale, "stale data"),
        (mock_devices.writes_input, "written input"),
        (mock_devices.writes_earlier_input, "written input"),
        (mock_devices.returns_input, "aliased output"),
        (mock_devices.fails, "error on a valid call"),
    ],
)
def test_a_device_that_misbehaves_is_caught(child, behaviour, kind):
    assert kind in kinds_found(child, behaviour) - kinds_found(child, mock_devices.honest)


def test_a_crash_is_a_finding_and_the_next_graph_still_runs(child):
    assert kinds_found(child, mock_devices.dies, [0]) == {"dead process"}
    assert "wrong answer" in kinds_found(child, mock_devices.wrong)


def test_a_hang_is_a_finding(child, monkeypatch):
    kinds_found(child, mock_devices.honest, [0])  # so that starting the process is not what takes too long
    monkeypatch.setattr(child, "timeout", 0.5)
    assert kinds_found(child, mock_devices.hangs, [0]) == {"hung process"}
