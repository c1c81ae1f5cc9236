"""Quantising small models, and comparing them with their originals."""

import numpy as np

from hetero_async.device import Cancel, Settings
from hetero_async.formats import read_model
from hetero_async.quantising import Quantiser
from hetero_devices.numpy_engine import NumpyDevice
from hetero_devices.ort import OrtDevice
from tests.devices.ort.running import random
from tests.models import parse


def on(device):
    def compile(model):
        run = device().compile(model, Settings()).runner()
        return lambda inputs: run(inputs, Cancel())

    return compile


on_ort, on_numpy = on(OrtDevice), on(NumpyDevice)


def model_of(text, **weights):
    return read_model(parse(text, **weights))


def quantiser(model, examples, is_late=lambda: False):
    return Quantiser(model, [[each] for each in examples], on_ort, is_late)


def error(model, small, x, compile=on_ort):
    """The largest among the outputs, by norm."""
    pairs = zip(compile(small)([x]), on_ort(model)([x]), strict=True)
    return max(np.linalg.norm(found - right) / np.linalg.norm(right) for found, right in pairs)


def kinds(model):
    return [node.op_type for node in model.get_ordered_ops()]


def in_float(model):
    """The names of the products whose weights are not codes."""
    products = (node for node in model.get_ordered_ops() if node.op_type in ("Conv", "Gemm", "MatMul"))
    return {node.name for node in products if node.inputs[1].node.op_type != "DequantizeLinear"}


def convolutional():
    """It has every kind of link, a depthwise layer, and channels of very different sizes."""
    sizes = np.geomspace(0.02, 1, 16, dtype=np.float32)
    return model_of(
        """g (float[n,3,12,12] x) => (float[n,10] y) {
            stem = Conv<pads=[1,1,1,1]>(x, w1) norm = BatchNormalization(stem, sizes, shift, shift, one)
            a = Relu(norm) pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
            wide = Conv(pooled, w2, shift) clipped = Clip(wide, zero, two)
            each = Conv<group=16, pads=[1,1,1,1]>(clipped, w3) sum = Add(each, pooled) b = Relu(sum)
            left = Conv(b, w4) right = Conv(b, w5) both = Concat<axis=1>(left, right)
            mean = AveragePool<kernel_shape=[2,2]>(both) last = Conv(mean, w6) c = GlobalAveragePool(last)
            flat = Flatten(c) y = Gemm<transB=1, alpha=0.5, beta=2.0>(flat, w7, bias) }""",
        w1=random(16, 3, 3, 3) / 5,
        w2=random(16, 16, 1, 1, seed=1) / 4 / sizes[:, None, None],
        w3=random(16, 1, 3, 3, seed=2) / 3 * sizes[:, None, None, None],
        w4=random(8, 16, 1, 1, seed=3) / 4 / sizes[:, None, None],
        w5=random(8, 16, 1, 1, seed=4) / 4 / sizes[:, None, None],
        w6=random(16, 16, 1, 1, seed=5) / 4,
        w7=random(10, 16, seed=6),
        sizes=sizes,
        shift=sizes / 10,
        one=np.ones(16, np.float32),
        bias=random(1, 10) / 10,
        zero=np.float32(0),
        two=np.float32(2),
    )


def pictures(count, seed=0):
    return [random(1, 3, 12, 12, seed=seed + index) for index in range(count)]


def position_wise():
    return model_of(
        """g (float[n,t,64] x) => (float[n,t,64] y) {
            up = MatMul(x, v) biased = Add(bias, up) active = Gelu(biased)
            down = MatMul(active, w) y = Add(down, x) }""",
        v=random(64, 128) / 8,
        w=random(128, 64, seed=1) / 11,
        bias=random(128),
    )


def sequences(count, seed=0):
    """As in a transformer, two channels are huge at the first position."""
    found = [random(1, 20 + index, 64, seed=seed + index) for index in range(count)]
    for each in found:
        each[0, 0, [3, 40]] = 14, -11
    return found
