"""A small network that runs on two runtimes and in a Python function."""

import numpy as np

import hetero_async as ha
from tests.models import parse

X = np.random.default_rng(1).standard_normal((1, 16, 5, 6), np.float32)
NODES = ["conv", "relu", "same", "twice", "sum", "y"]


def network(first="ORT", last="NUMPY"):
    proto = parse(
        """net (float[1,16,5,6] x) => (float[1,16,5,6] y) {
            conv = Conv (x, w)
            relu = Relu (conv)
            same = Identity (relu)
            twice = com.example.Twice (same)
            sum = Add (twice, relu)
            y = Tanh (sum)
        }""",
        w=np.random.default_rng(0).standard_normal((16, 16, 1, 1), np.float32),
    )
    proto.graph.value_info.add(name="twice", type=proto.graph.input[0].type)
    model = ha.read_model(proto)
    for node in model.get_ordered_ops():
        if node.name in NODES and node.name != "twice":
            node.affinity = first if node.name in NODES[:3] else last
    return model


def compiled(model=None, **options):
    core = ha.Core()
    core.register_op("com.example::Twice", lambda x: 2 * x)
    return core.compile_model(model or network(), "ORT,OPENVINO,NUMPY", **options)
