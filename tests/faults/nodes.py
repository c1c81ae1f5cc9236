"""Nodes that a runtime gets wrong or lacks, which its device therefore declines or rewrites."""

import numpy as np
from attrs import frozen
from onnx.helper import tensor_dtype_to_np_dtype
from onnx.reference import ReferenceEvaluator

from tests.faults.fault import f32, floats
from tests.fuzz.checking import Call, Case
from tests.models import parse

LARGE = 2**55 + 1


@frozen(eq=False)
class NodeFault:
    inputs: str
    body: str
    """The node in question makes `y`."""
    declined: dict
    """The devices that must decline it, and words from their reasons."""
    values: dict
    """Inputs and constants. Float inputs that are left out are drawn, with 5 for each named size."""
    right: list | None
    """The values of `y`, where ONNX's reference lacks them or is wrong."""
    opset: int

    def __str__(self):
        return f"({self.inputs}) {' '.join(self.body.split())}"[:150]

    def proto(self):
        names = {each.split()[-1] for each in self.inputs.split(", ")}
        constants = {name: value for name, value in self.values.items() if name not in names}
        return parse(f"g ({self.inputs}) => (y) {{ {self.body} }}", self.opset, **constants)

    def case(self):
        proto, feed = self.proto(), {}
        for seed, port in enumerate(proto.graph.input):
            shape = [5 if dim.dim_param else dim.dim_value for dim in port.type.tensor_type.shape.dim]
            value = self.values.get(port.name, floats(*shape, seed=seed))
            feed[port.name] = np.array(value, tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
        with np.errstate(all="ignore"):
            right = np.asarray(ReferenceEvaluator(proto).run(None, feed)[0] if self.right is None else self.right)
        scale = np.abs(right[np.isfinite(right)]).max(initial=0) if right.dtype.kind == "f" else 0
        tolerance = {np.float16: 2e-3, np.float64: 1e-9}.get(right.dtype.type, 1e-5) * scale
        return Case(proto, [[Call(feed, {"y": right}, {"y": tolerance})]], {"verify": False})


NODES = []


def row(inputs, body, *, ort=None, openvino=None, right=None, opset=21, **values):
    declined = {name: why for name, why in (("ORT", ort), ("OPENVINO", openvino)) if why}
    NODES.append(NodeFault(inputs, body, declined, values, right, opset))


# Element types
row("double[2] x", "y = Add(x, x)", openvino="float64 in float32")
row("double[2,3] x", "y = Tan(x)", ort="no kernel for float64")
row("int16[2] x", "y = Relu(x)", ort="no kernel for int16", x=[-3, 4])
row("bfloat16[2] x", "y = Identity(x)", ort="cannot exchange bfloat16")
row("float[2] x", "y = Cast<to = 17>(x)", ort="cannot exchange float8_e4m3fn", openvino="cannot exchange float8")

# Integers
row("int64[2] x", "y = Add(x, x)", openvino="int64 in 32 bits", x=[LARGE, 1])
row("float[2] x", "y = Cast<to = 7>(x)", openvino="int64 in 32 bits", x=[2**40, -1])
row("int64[2] x", "y = Min(x, huge)", openvino="int64 in 32 bits", x=[0, -LARGE], huge=-(2**40))
row("float[N] x", "n = Shape(x) y = Mul(n, huge)", openvino="int64 in 32 bits", huge=-(2**40))
row("uint32[2] x", "y = Transpose(x)", openvino="uint32 in 32 bits", x=[2**32 - 1, 1])
row("int32[2] x", "y = ReduceMax(x)", openvino="int32 in float32", x=[2**24 + 1, 1])
row("uint8[2] x", "y = Add(x, x)", openvino="overflow uint8", x=[200, 1])
row("int32[2] x", "y = Cast<to = 5>(x)", openvino="overflow int16", x=[70_000, 1])
row("int64[3] x", "y = ReduceProd(x)", ort="float64", x=[LARGE, 3, 5])
row("int64[3] x", "y = ReduceSumSquare(x)", ort="float64", x=[2**30 + 1, 1, 1])
row("int64[3] x", "y = ReduceMean(x)", ort="float64", x=[2**63 - 1, 2**63 - 2, 2**63 - 4], right=[2**63 - 3])
row("int64[3] x", "y = ReduceMean(x)", ort="float64", x=[-LARGE, -LARGE, -LARGE - 2], right=[-LARGE])
row("int64[3] x", "y = ReduceSum(x)", x=[LARGE, 3, 5])
row("int64[3] x", "y = ReduceL1(x)", x=[-LARGE, 3, 5])
row("int64[3] x", "y = ReduceL2(x)", x=[3 << 40, 4 << 40, 0], right=[5 << 40])
row("int64[3] x", "y = Pow(three, x)", ort="float64", x=[39, 1, 0], three=3)
row("int64[1] x", "y = Pow(x, three)", x=[2**20 + 1], three=3)
for _bits in (32, 64):
    _x = np.array([-(2 ** (_bits - 1)), 7, -7, 2**24 + 1], f"int{_bits}")
    _right = np.array([_x[0], -7, -3, _x[3]], _x.dtype)
    row(
        f"int{_bits}[4] x, int{_bits}[4] z",
        "y = Div(x, z)",
        openvino="in float32",
        x=_x,
        z=[-1, -1, 2, 1],
        right=_right,
    )

# Shapes and moves
row("float[2] x, int64[1] axes", "y = Unsqueeze(x, axes)", openvino="rank", axes=[1])
row("float[N,1] x", "y = Squeeze(x)", openvino="rank")
row("float[2,2] x, int64[0] i", "y = Gather(x, i)", openvino="empty", i=[], right=np.zeros((0, 2), np.float32))
row("float[0,2] x, float[2,2] w", "y = MatMul(x, w)", openvino="empty")
row("float[1,2,2] x", "y = Concat<axis = 2>(empty, x)", empty=np.zeros((1, 2, 0), np.float32))
row("float[2,2,2,2] x, int64[4] n", "y = Tile(x, n)", openvino="unset", n=[2, 2, 2, 2])
row("float[N] x", "y, z = Split<num_outputs = 2>(x)", openvino="unevenly")
row("int32[2] x", "y = OneHot(x, depth, ends)", openvino="negative", x=[-1, 1], depth=3, ends=f32([0, 1]))
row("float[5] x", "y = Unique<sorted = 0>(x)", openvino="sorted", x=[2, 1, 1, 3, 2], right=f32([2, 1, 3]))
row("float[2,2] x", "y = Det(x)", openvino="unknown operator")

# Windows
LINE, SAME = "float[1,1,8] x", 'auto_pad = "SAME_UPPER"'
RAMP = np.arange(8).reshape(1, 1, 8)
row(
    LINE,
    f"y = MaxPool<kernel_shape = [2], dilations = [2], {SAME}>(x)",
    ort="dilations",
    x=RAMP,
    right=f32([[[1, 2, 3, 4, 5, 6, 7, 6]]]),
)
row(
    LINE,
    f"y = AveragePool<kernel_shape = [1], strides = [4], {SAME}>(x)",
    ort="negative",
    x=RAMP,
    right=f32([[[0, 4]]]),
)
row(LINE, f"y = Conv<dilations = [2], {SAME}>(x, w)", ort="dilations", w=floats(2, 1, 3))
row(LINE, 'y = ConvTranspose<strides = [2], auto_pad = "SAME_LOWER">(x, w)', openvino="auto_pad", w=floats(1, 2, 3))
row(
    "float[1,1,2] x",
    "y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x)",
    openvino="window",
    opset=22,
)
row(
    "float[1,1,5] x",
    "y = LpPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
    openvino="ceil_mode",
    x=[[[3, 4, 6, 8, 2]]],
    right=f32([[[5, 10, 2]]]),
)
row(
    "float[1,1,2,4] x",
    "z, y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], storage_order = 1>(x)",
    openvino="storage_order",
)
row(
    "uint8[1,1,2,2] x",
    "y = ConvInteger(x, w, , zero)",
    ort="one zero point",
    x=[[[[1, 2], [3, 4]]]],
    w=np.full((2, 1, 2, 2), 5, np.uint8),
    zero=np.uint8([1, 2]),
    right=np.int32([[[[40]], [[30]]]]),
)
row(
    "float[1,3,1,1] x",
    "y = LRN<size = 3, bias = 1.5, alpha = 3.0, beta = 1.0>(x)",
    openvino="bias",
    x=np.ones((1, 3, 1, 1)),
    right=1 / f32([3.5, 4.5, 3.5]).reshape(1, 3, 1, 1),
)

# Images
row(
    "float[1,5] x",
    'y = Resize<mode = "linear">(x, , s)',
    ort="ignores a scale",
    openvino="ignores a scale",
    s=f32([1, 1.001]),
)
row("float[1,1,4,4] x", 'y = Resize<mode = "linear">(x, , s)', s=f32([1, 1, 1, 1.1]))
row(
    "float[1,1,4,4] x, int64[4] n",
    'y = Resize<mode = "linear", antialias = 1>(x, , , n)',
    openvino="antialias",
    n=[1, 1, 2, 3],
)
row(
    "float[1,1,4,4] x",
    'y = Resize<mode = "cubic", exclude_outside = 1>(x, , , n)',
    openvino="exclude_outside",
    n=[1, 1, 7, 7],
)
row(
    "float[4,4] x",
    'y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, box, , n)',
    ort="does not crop",
    box=f32([0.2, 0.2, 0.8, 0.6]),
    n=[4, 4],
)
BOXES = {"boxes": f32([[0.5, 1, 5, 4.5]]), "images": [0]}
row("float[1,1,6,6] x", "y = RoiAlign(x, boxes, images)", **BOXES)
row("float[1,1,6,6] x", 'y = RoiAlign<mode = "max">(x, boxes, images)', openvino="mode", **BOXES)
row(
    "float[1,2,4] x, float[1,1,2] s",
    "y = NonMaxSuppression(x, s, most, overlap)",
    openvino="threshold",
    x=[[[0, 0, 1, 2], [0, 0, 1, 1]]],
    s=[[[0.9, 0.8]]],
    most=[2],
    overlap=f32([0.5]),
)

# Arithmetic
SURE, LOSS = [[0, -20]], np.log1p(np.exp(-20))
row("double[1,2] x", "y = LogSoftmax(x)", ort="near 1", x=[[0, -40]], right=np.float64([[-np.exp(-40), -40]]))
row(
    "float[1,2] x",
    "y = SoftmaxCrossEntropyLoss(x, first)",
    ort="near 1",
    openvino="near 1",
    x=SURE,
    first=[0],
    right=f32(LOSS),
)
for _type, _large, _small in (("float", 3e38, 1e-37), ("double", 1e308, 1e-307)):
    _x, _z = [_large, -_large, 7, _large] * 8, [_small, _small, -_small, 3 * _small] * 8
    row(f"{_type}[32] x, {_type}[32] z", "y = Mod<fmod = 1>(x, z)", x=_x, z=_z)
row("float[N,2] x", "y = LpNormalization(x)", x=[[1e-10, 2e-10], [3, 4]])
row("float[3] x", "codes, y, zero = DynamicQuantizeLinear(x)", x=[0, 0, 0], right=f32(1))
HALVES = [[0.25, 0.75, -0.25, 1.25], [0.5, 1.5, -1.5, 2.5]]
row("float[N,4] x", "y = QuantizeLinear(x, s, z)", x=HALVES, s=f32(0.5), z=np.int8(-5))
row("float[2,4] x", "y = QuantizeLinear<axis = 0>(x, s, z)", x=HALVES, s=f32([0.5, 1]), z=np.uint8([8, 7]))
row(
    "float[1,2] x",
    "q = QuantizeLinear(x, one) d = DequantizeLinear(q, one) p = Softmax(d) y = QuantizeLinear(p, s)",
    x=[[20, 0]],
    one=f32(1),
    s=f32(1 / 255),
)
row("float[2] x", "top = ReduceMax(x) y = IsInf(top)", x=[-np.inf, -np.inf])
for _op in ("ReduceL1", "ReduceL2", "ReduceSumSquare"):
    row(
        "float[2] x",
        f"y = {_op}<noop_with_empty_axes = 1>(x)",
        openvino="noop",
        x=[-3, 1],
        right=f32([9 if "Square" in _op else 3, 1]),
    )
row("float[1,1000,1] x", "y = DFT(x)", openvino="one-sided")
row("float[8] x", "y = Dropout<seed = 3>(x, half, on)", ort="seed", half=f32(0.5), on=True)

# Sequences
CELL = {"w": floats(1, 8, 3), "r": floats(1, 8, 2)}
row("float[4,1,3] x", "y = LSTM<hidden_size = 2>(x, w, r, , , , , p)", openvino="peepholes", p=floats(1, 6), **CELL)
HEADS = "float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v"
row(
    f"{HEADS}, float[1,2,2,4] p",
    "y, keys, values = Attention<is_causal = 1>(q, k, v, , p, p)",
    openvino="causal",
    opset=23,
)
row(HEADS, "z, , , y = Attention<is_causal = 1, qk_matmul_output_mode = 2>(q, k, v)", ort="finite", opset=23)
row(f"{HEADS}, float[3,2] mask", "y = Attention(q, k, v, mask)", ort="shorter", opset=24)
row(HEADS.replace("float", "float16"), "y = Attention(q, k, v)", opset=23)

# Classical models
LEAF = """class_ids = [0], class_nodeids = [0], class_treeids = [0], class_weights = [1.0], nodes_featureids = [0],
    nodes_falsenodeids = [0], nodes_truenodeids = [0], nodes_modes = ["LEAF"], nodes_nodeids = [0],
    nodes_treeids = [0], nodes_values = [0.0]"""
_tree = f"y, scores = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [7], {LEAF}>(x)"
row("float[2,2] x", _tree, ort="lone label", right=[7, 7])
