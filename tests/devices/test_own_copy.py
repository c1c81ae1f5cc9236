"""The engines rewrite in place, so they must do it to a copy that shares nothing writable with the model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

import hetero_async as ha
from hetero_async.plugin import Constant

TEXT = """<ir_version: 9, opset_import: ["": 18]>
g (float[1,2,1,1] x, bool c) => (float[1,2,1,1] z, float[2] s)
<float[2,2,1,1] w = {1, 2, 3, 4}, float[2] a = {4, 4}, float[2] b = {1, -1}, int64 n = {3}, bool t = {1}> {
    v = Conv(x, w, b)
    y = BatchNormalization<epsilon = 0.0>(v, a, b, b, a)
    z = If(c) <
        then_branch = p () => (float[1,2,1,1] o) { m = Neg(w) o = Conv(y, m) },
        else_branch = q () => (float[1,2,1,1] u) { u = Conv(x, w) }>
    s = Loop(n, t, b) <body = l (int64 i, bool d, float[2] e) => (bool f, float[2] h) {
        f = Identity(d) h = Add(e, a) }>
}"""


def described(model):
    return [
        (
            (node, node.serial, node.inputs, repr(node.rt_info)),
            isinstance(node, Constant) and node.array.tobytes(),
            [(value.type, value.names, list(value.readers)) for value in node.outputs],
        )
        for node in model.all_nodes()
    ]


@pytest.mark.parametrize("device", ["NUMPY", "TORCH.cpu"])
def test_compiling_on_two_threads_leaves_the_model_and_its_weights_as_they_were(device):
    if device != "NUMPY":
        pytest.importorskip("torch")
    model = ha.read_model(onnx.parser.parse_model(TEXT))
    before = described(model)

    def answer(_):
        with ha.compile_model(model, device, verify=False) as compiled:
            outputs = compiled.infer_sync([np.ones((1, 2, 1, 1), np.float32), np.array(True)])
        return outputs["z"].ravel().tolist(), outputs["s"].tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(answer, range(2))) == [([-33, -73], [13, 11])] * 2
    assert described(model) == before
