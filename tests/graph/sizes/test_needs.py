"""With one size of a conformance case changed, the analysis and plain ONNX Runtime agree."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import onnx
import pytest

import hetero_async as ha
from hetero_async.graph.sizes.site import RULES
from tests.conformance.harness import _as_data, cases, onnx_runtime
from tests.graph.sizes.harness import Analysed, failures

NOT_ASKED = (
    "inconsistent q_sequence_length",  # ONNX lets a mask broadcast along the queries
    "inconsistent total_sequence_length",  # or stop short of the keys
    "'position_ids' dimension",  # and exporters give one list of positions for all rows
    "GatherElements op: Out of range",  # a loss's labels, which may be `ignore_index`
)
"""Complaints of ONNX Runtime that no need stands for."""


def opened(proto):
    twin = onnx.ModelProto.FromString(proto.SerializeToString())
    for info in twin.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    for info in twin.graph.output:
        info.type.tensor_type.ClearField("shape")
    return twin


def perturbed(inputs):
    for position, array in enumerate(inputs):
        for axis, size in enumerate(array.shape):
            for new in {1, size + 1} - {size} if size else ():
                changed = array.take(np.arange(new) % size, axis)
                yield f"input {position} as {changed.shape}", [*inputs[:position], changed, *inputs[position + 1 :]]


def outcome(proto, inputs):
    try:
        return onnx_runtime(proto, inputs)
    except Exception as error:
        return str(error)


class Runtime:
    """In another process, since it does not survive every bad call."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, proto, inputs):
        try:
            return self.pool.submit(outcome, proto, inputs).result()
        except BrokenProcessPool:
            self.__init__()
            return "crashed"


def disagreements(case, runtime):
    inputs = list(map(_as_data, case.data_sets[0][0]))
    if not all(isinstance(each, np.ndarray) for each in inputs):
        return
    proto = opened(case.model)
    if isinstance(runtime(proto, inputs), str):
        return
    model = ha.read_model(proto)
    for label, call in perturbed(inputs):
        analysed = Analysed(model, call, is_open=True)
        if analysed.is_vouched_for:
            outputs = runtime(proto, call)
            if not isinstance(outputs, str):
                for fact, array in zip(analysed.outputs, outputs, strict=True):
                    analysed.check(fact, array)
            elif not any(text in outputs for text in NOT_ASKED):
                yield f"{label} breaks no need: {outputs[-120:]}"


@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_a_call_that_meets_every_need_runs_and_has_the_sizes_foreseen(step):
    def check(case):
        assert not (found := next(disagreements(case, runtime), None)), found

    kinds = {}
    for name, case in cases().items():
        node, *others = case.model.graph.node
        if not others and node.op_type in RULES:
            kinds.setdefault((node.op_type, len(node.input), *(each.name for each in node.attribute)), (name, case))
    runtime = Runtime()
    try:
        assert failures(check, list(kinds.values())[::step]) == {}
    finally:
        runtime.pool.shutdown()
