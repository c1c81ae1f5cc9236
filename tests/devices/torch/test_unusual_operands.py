"""What TORCH claims about empty tensors, NaN and bad operands holds."""

import numpy as np
import pytest

from hetero_async.errors import OperandError
from hetero_async.graph.node import is_computing
from tests.devices.numpy_engine import running as numpy_engine
from tests.devices.numpy_engine.running import assert_close, calls
from tests.devices.numpy_engine.test_operators import BY_OPERATOR
from tests.devices.numpy_engine.test_resize import nearest
from tests.devices.numpy_engine.unusual import REFUSED, empty_cases, spoilt_cases
from tests.devices.torch.running import as_model, compiled, refusals
from tests.models import parse


def is_claimed(device, model, takes):
    return not refusals(device, model) and all(map(takes, filter(is_computing, model.get_ordered_ops())))


@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_it_matches_numpy_on_the_empty_tensors_that_it_takes(cpu, op_type):
    for proto, inputs, _ in empty_cases(op_type):
        if is_claimed(cpu, model := as_model(proto), cpu.takes_empty):
            try:
                (expected,) = calls(numpy_engine.compiled(model), inputs, 1)
            except OperandError:
                continue
            for actual in calls(compiled(cpu, model), inputs):
                assert_close(actual, expected, 1e-2, 1e-2)


@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_it_matches_numpy_on_the_nans_and_infinities_that_it_takes(cpu, op_type):
    for proto, with_element in spoilt_cases(op_type):
        if is_claimed(cpu, model := as_model(proto), cpu.takes_non_finite):
            programs = compiled(cpu, model), numpy_engine.compiled(model)
            for value in (np.nan, np.inf, -np.inf):
                assert_close(*[calls(program, with_element(value), 1)[0] for program in programs], 1e-2, 1e-2)


def test_it_does_not_take_infinities_into_fused_attention(cpu):
    model = as_model(parse("g (float[1,2,2] x) => (y) { s = MatMul(x, x) p = Softmax(s) y = MatMul(p, x) }"))
    assert not is_claimed(cpu, model, cpu.takes_non_finite)


@pytest.mark.parametrize("name", sorted(REFUSED.keys() - {"Concat"}))
def test_operands_that_no_answer_fits_are_refused(device, name):
    proto, inputs = REFUSED[name]
    with pytest.raises(OperandError, match="node 'y'"):
        calls(compiled(device, proto), inputs, 1)


def test_the_lowest_integer_over_minus_one_wraps(cpu):
    lowest = np.array([-(2**63)])
    assert calls(compiled(cpu, REFUSED["Div"][0]), [lowest, np.array([-1])])[-1][0] == lowest


def test_nearest_resize_keeps_a_tie(cpu):
    program = compiled(cpu, nearest("half_pixel", "round_prefer_ceil"))
    assert calls(program, [np.arange(20, dtype=np.float32), np.array([6])])[-1][0].tolist() == [1, 5, 8, 11, 15, 18]
