"""What the analysis says of a valid call is true, and it has no complaint."""

import numpy as np
import pytest

import hetero_async as ha
from tests.conformance.harness import _as_data, cases
from tests.fuzz.cases import Builder, grow, mismatched, ordinary, with_odd_value
from tests.fuzz.graphs import to_model
from tests.fuzz.operators import Undefined
from tests.fuzz.oracle import Evaluation, Invalid
from tests.graph.ir.cases import CASES
from tests.graph.sizes.harness import Analysed, check_valid_call, failures

EVERY = pytest.mark.parametrize("step", [12, pytest.param(1, marks=pytest.mark.slow)])


@EVERY
def test_onnx_operators(step):
    def check(case):
        inputs, outputs = (list(map(_as_data, each)) for each in case.data_sets[0])
        check_valid_call(ha.read_model(case.model), inputs, outputs)

    assert failures(check, list(cases().items())[::step]) == {}


@EVERY
def test_ir_operators(step):
    def check(layer):
        check_valid_call(layer.model(dynamic=not layer.as_written), layer.inputs(), layer.expected)

    pytest.importorskip("openvino")
    assert failures(check, [(repr(layer), layer) for layer in CASES[::step]]) == {}


def check_random_graph(seed):
    builder = Builder(seed)
    grow(builder)
    graph = builder.graph
    model = ha.read_model(to_model(graph, builder.opset))
    calls = [ordinary(builder, **sizes) for sizes in ({}, {"N": 1}, {"N": 0}, {"L": 0}, {"L": 1}, {"L": 2})]
    calls = calls[:1] if builder.is_static else [*calls, mismatched(builder), mismatched(builder)]
    calls += [with_odd_value(builder, port) for port in graph.inputs if port.odd_values]
    for _, call in calls:
        inputs = [call[value.name] for value in model.inputs]
        if all(value.type.admits(array.shape) for value, array in zip(model.inputs, inputs, strict=True)):
            check_random_call(Analysed(model, inputs, is_open=bool(seed % 4)), graph, call)


def check_random_call(analysed, graph, call):
    run = Evaluation(graph.constants | call)
    try:
        run.run(graph)
    except Undefined:
        return
    except Invalid as error:
        assert not analysed.is_vouched_for, error
        return
    assert not analysed.complaints
    for value, fact in analysed.facts.items():
        if value.name in run.values:
            analysed.check(fact, np.asarray(run.values[value.name]))


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 3000), marks=pytest.mark.slow)])
def test_random_graphs_and_that_each_invalid_call_breaks_a_need(seeds):
    assert failures(check_random_graph, zip(seeds, seeds, strict=True)) == {}
