"""The runtimes are right on empty tensors, NaN and infinity wherever their devices say so."""

from functools import partial

import pytest

from hetero_async.formats import read_model
from hetero_devices.openvino import trust as openvino
from hetero_devices.ort import OrtDevice
from hetero_devices.ort import trust as ort
from tests.devices.children import outcomes
from tests.devices.unusual.cases import CASES
from tests.devices.unusual.trials import DEVICES, computing, device_of, empty_faults, model_for, non_finite_faults
from tests.models import parse
from tests.runtimes import each_of

UNDEFINED = {"ArgMax", "ArgMin", "DynamicQuantizeLinear", "Hardmax", "ReduceMax", "ReduceMin"}
UNDEFINED |= {"com.microsoft::Attention", "com.microsoft::GroupQueryAttention"}
"""No specification says what these make of NaN."""


def trial(name, question, faults, case):
    """The operators of a case that the device claims, and what goes wrong in it."""
    claims = getattr(device_of(name), question)
    if name == "OPENVINO" and not all(map(claims, computing(read_model(case.proto())))):
        return set(), []  # saves asking OpenVINO
    model = model_for(name, case.proto(), case.layer)
    if model is None or not all(map(claims, nodes := computing(model))):
        return set(), []
    operators = {node.qualified_type for node in nodes}
    return operators, [] if question == "takes_non_finite" and operators & UNDEFINED else faults(name, case)


def tried(name, question, faults):
    """The operators that were tried. None of them may have gone wrong."""
    results = dict(zip(CASES, outcomes(partial(trial, name, question, faults), CASES), strict=True))
    wrong = {str(case): result if isinstance(result, str) else result[1] for case, result in results.items()}
    if any(wrong.values()):
        pytest.fail("\n".join(f"{case}: {why}" for case, why in wrong.items() if why))
    return set().union(*(operators for operators, _ in results.values()))


def listed(operators, name):
    return {each for each in operators if each.startswith("openvino::") == (name == "IR")}


def test_ort_is_right_on_empty_tensors_for_each_listed_operator():
    assert tried("ORT", "takes_empty", empty_faults) == set(ort.EMPTY)


@pytest.mark.parametrize("name", ["OPENVINO", pytest.param("IR", marks=pytest.mark.slow)])
def test_openvino_is_right_on_empty_tensors_for_each_listed_operator(name):
    assert tried(name, "takes_empty", empty_faults) == listed(openvino.EMPTY, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", DEVICES)
def test_tensors_that_are_empty_in_every_call_are_right_too(name):
    assert tried(name, "takes_empty", partial(empty_faults, static=True))


@pytest.mark.slow
def test_ort_is_right_on_nan_and_infinity_unless_it_says_otherwise():
    assert tried("ORT", "takes_non_finite", non_finite_faults)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OPENVINO", "IR"])
def test_openvino_moves_nan_and_infinity_unharmed(name):
    assert tried(name, "takes_non_finite", non_finite_faults) == listed(openvino.NON_FINITE, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", each_of("TORCH.cpu"))
@pytest.mark.parametrize(
    ("question", "faults"), [("takes_empty", empty_faults), ("takes_non_finite", non_finite_faults)]
)
def test_torch_is_right_on_the_same_cases(name, question, faults):
    assert tried(name, question, faults)


def test_other_providers_are_trusted_with_little():
    device = OrtDevice("CUDAExecutionProvider")
    nodes = computing(read_model(parse("g (float[n] x) => (y) { a = Concat<axis = 0>(x, x) y = Relu(a) }")))
    assert [device.takes_empty(node) for node in nodes] == [True, False]
    assert device.needs_verifying and not device.checks_operands
