"""A damaged ONNX file is read and planned, or refused with one of our errors. Nothing else may happen."""

import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import hetero_async as ha
from tests.formats.onnx.mutants import mutant
from tests.formats.onnx.test_reader import doubling_functions, plain, sparse_weights
from tests.graph.test_control_flow import ONNX_GRAPHS
from tests.models import parse


def originals():
    network = """g (float[n, 3, 8, 8] x) => (float[] y, int64[] best) {
        c = Conv<pads=[1, 1, 1, 1], strides=[1, 1], group=1>(x, w) p = MaxPool<kernel_shape=[2, 2]>(c)
        r = Resize<mode="nearest">(p, "", scales) s = Shape(r) b = Slice(s, zero, one) m = Neg(one)
        t = Concat<axis=0>(b, m) f = Reshape(r, t) h, k = Split<axis=1, num_outputs=2>(f)
        e = Einsum<equation="ij,ij->ij">(h, k) y, best = TopK(e, one) }"""
    weights = {"w": np.ones((40, 3, 3, 3), np.float32), "scales": np.float32([1, 1, 2, 2])}
    sparse = plain()
    sparse_weights(sparse.graph)
    flows = [parse(text, w=np.float32([2, 3])) for text in ONNX_GRAPHS.values()]
    return [parse(network, **weights, zero=np.int64([0]), one=np.int64([1])), sparse, doubling_functions(2), *flows]


def outcomes(protos, seeds):
    core, counts = ha.Core(), Counter()
    for index, proto in enumerate(protos):
        for seed in seeds:
            try:
                str(core.plan_model(core.read_model(mutant(proto, seed * len(protos) + index)), "NUMPY"))
                counts["planned"] += 1
            except ha.HeteroError:
                counts["refused"] += 1
    return counts


def test_a_mutant_is_planned_or_refused():
    counts = outcomes(originals(), range(150))
    assert min(counts["planned"], counts["refused"]) > 100


@pytest.mark.slow
def test_a_mutant_of_any_operator_is_planned_or_refused():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        protos = [case.model for case in collect_testcases(None) if case.model.ByteSize() < 2000]
    counts = outcomes(protos, range(10))
    assert min(counts["planned"], counts["refused"]) > 1000


def huge_weight():
    proto = plain()
    proto.graph.initializer[0].dims[:] = [1 << 19, 1 << 19]
    return proto


def huge_sparse_weight():
    proto, nothing = plain(), np.zeros(0, np.int64)
    values = helper.make_tensor("text", TensorProto.STRING, [0], [])
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(nothing), [500_000_000])
    )
    return proto


def huge_constant_fold():
    return parse("g () => (float[] y) { c = ConstantOfShape(size) y = Relu(c) }", size=np.int64([1 << 20, 1 << 20]))


_CAPPED = """
import os, resource, sys
import hetero_async as ha

with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        print(len(ha.Core().plan_model(ha.read_model(path), "NUMPY").stages), "stages")
    except ha.ModelError as error:
        print(repr(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")
def test_a_small_file_that_declares_too_much_is_refused_under_a_memory_cap(tmp_path):
    cases = [
        (huge_weight(), "not a valid ONNX model"),
        (huge_sparse_weight(), "more memory"),
        (huge_constant_fold(), "beyond the limit"),
        (doubling_functions(40), "beyond the limit"),
        (plain(), "1 stages"),
    ]
    paths = [tmp_path / f"{index}.onnx" for index in range(len(cases))]
    for path, (proto, _) in zip(paths, cases, strict=True):
        path.write_bytes(proto.SerializeToString())
    lines = subprocess.check_output([sys.executable, "-c", _CAPPED, *paths], text=True).splitlines()
    for line, (_, expected) in zip(lines, cases, strict=True):
        assert expected in line
