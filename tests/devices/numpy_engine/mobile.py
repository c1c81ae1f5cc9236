"""Networks of depthwise convolutions, with seeded weights and their batch norms folded, as exporters write them."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)
        self.channels = {"x": 3}

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array, np.float32), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op_type, x, *others, **attributes):
        name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, [x, *others], [name], name, **attributes))
        self.channels[name] = self.channels[x]
        return name

    def activate(self, x, activation):
        if activation == "Relu6":
            return self.add("Clip", x, self.constant(0), self.constant(6))
        if activation == "SiLU":
            return self.add("Mul", x, self.add("Sigmoid", x))
        return self.add(activation, x) if activation else x

    def conv(self, x, width, size=1, stride=1, group=1, activation=None):
        shape = (width, self.channels[x] // group, size, size)
        weight = self.constant(self.rng.normal(0, np.sqrt(1.5 / np.prod(shape[1:])), shape))
        bias = self.constant(self.rng.normal(0, 0.1, width))
        y = self.add("Conv", x, weight, bias, strides=[stride] * 2, pads=[size // 2] * 4, group=group)
        self.channels[y] = width
        return self.activate(y, activation)

    def inverted_residual(self, x, inner, width, size, stride, activation, gate=None):
        y = x if inner == self.channels[x] else self.conv(x, inner, activation=activation)
        y = self.conv(y, inner, size, stride, inner, activation)
        if gate:
            squeezed = self.conv(self.add("GlobalAveragePool", y), max(8, inner // 4), activation="Relu")
            y = self.add("Mul", y, self.conv(squeezed, inner, activation=gate))
        y = self.conv(y, width)
        return self.add("Add", x, y) if stride == 1 and width == self.channels[x] else y

    def classifier(self, x):
        y = self.add("Flatten", self.conv(self.add("GlobalAveragePool", x), 1000))
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 224, 224])
        logits = helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", 1000])
        graph = helper.make_graph(self.nodes, "mobile", [source], [logits], self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def _staged(stages, activation, gate=None):
    """Each stage is an expansion, a width, a count of blocks, a kernel size and a stride."""
    net = Network()
    x = net.conv("x", 32, 3, 2, activation=activation)
    for expansion, width, blocks, size, stride in stages:
        for block in range(blocks):
            inner = net.channels[x] * expansion
            x = net.inverted_residual(x, inner, width, size, 1 if block else stride, activation, gate)
    return net.classifier(net.conv(x, 1280, activation=activation))


def mobilenet_v2():
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 32, 3, 3, 2), (6, 64, 4, 3, 2), (6, 96, 3, 3, 1)]
    return _staged([*stages, (6, 160, 3, 3, 2), (6, 320, 1, 3, 1)], "Relu6")


def efficientnet_b0():
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 40, 2, 5, 2), (6, 80, 3, 3, 2), (6, 112, 3, 5, 1)]
    return _staged([*stages, (6, 192, 4, 5, 2), (6, 320, 1, 3, 1)], "SiLU", "Sigmoid")


def mobilenet_v3_small():
    net = Network()
    x = net.conv("x", 16, 3, 2, activation="HardSwish")
    x = net.inverted_residual(x, 16, 16, 3, 2, "Relu", "HardSigmoid")
    x = net.inverted_residual(x, 72, 24, 3, 2, "Relu")
    x = net.inverted_residual(x, 88, 24, 3, 1, "Relu")
    blocks = [
        (96, 40, 2),
        (240, 40, 1),
        (240, 40, 1),
        (120, 48, 1),
        (144, 48, 1),
        (288, 96, 2),
        *[(576, 96, 1)] * 2,
    ]
    for inner, width, stride in blocks:
        x = net.inverted_residual(x, inner, width, 5, stride, "HardSwish", "HardSigmoid")
    return net.classifier(net.conv(x, 576, activation="HardSwish"))
