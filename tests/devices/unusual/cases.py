"""Small graphs to try on empty tensors, NaN and infinity. Every named size is made 0 in turn."""

import numpy as np
from attrs import frozen

from tests.graph.ir.layers import Layer
from tests.models import parse

SIZES = {"n": 2, "k": 3, "c": 4, "h": 5, "w": 6, "m": 19}
_rng = np.random.default_rng(0)


def f(*shape):
    return np.asarray(_rng.uniform(0.2, 0.9, shape), np.float32)


@frozen(eq=False)
class Case:
    inputs: str
    body: str
    outputs: str
    opset: int
    constants: dict
    refused: str
    """The sizes that may not be 0, though NUMPY may not mind: an error is right for them."""
    meaning: str | None
    """The body in standard operators, if NUMPY lacks this one's."""
    layer: Layer | None
    """The body in IR, for a layer into which OpenVINO converts no ONNX operator."""

    def __str__(self):
        return f"({self.inputs}) {' '.join(self.body.split())}"

    def proto(self, *, standard=False):
        body = (standard and self.meaning) or self.body
        named = {name: value for name, value in _SHARED.items() if name in body} | self.constants
        proto = parse(f"g ({self.inputs}) => ({self.outputs}) {{ {body} }}", opset=self.opset, **named)
        if "com.microsoft" in body:
            proto.opset_import.add(domain="com.microsoft", version=1)
        return proto


_SHARED = {
    **{f"at{index}": [index] for index in range(4)},
    **{f"int{number}": number for number in range(4)},
    "last": [-1],
    "far": [2**63 - 1],
    "half": np.float32(0.5),
    "two": np.float32(2),
}
CASES = []


def case(inputs, body, op_types="", *, outputs="y", opset=21, refused="", meaning=None, layer=None, **constants):
    """One case for each of `op_types`, which takes the place of OP, and for each of the inputs between bars."""
    for op_type in op_types.split() or [""]:
        for each in inputs.split("|"):
            CASES.append(
                Case(each.strip(), body.replace("OP", op_type), outputs, opset, constants, refused, meaning, layer)
            )


def typed(inputs, types="float int64 bool"):
    return "|".join(inputs.replace("T[", f"{each}[") for each in types.split())


X, IMAGE = "float[n,k,m] x", "float[n,4,h,w] x"

# Element by element
case(X, "y = OP(x)", "Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid")
case(X, "y = OP(x)", "HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid")
case(X, "y = OP(x)", "Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Dropout")
case(X, "a = Add(x, two) y = Acosh(a)")
case(X, "y = Clip(x, half, two)")
case(X, "y = Pow(x, two)")
PAIRS = "T[n,k,m] x, T[n,k,m] z | T[n,1,m] x, T[k,1] z | T[n,m] x, T[1] z"
case(typed(PAIRS, "float"), "y = OP(x, z)", "Div Pow Sum Mean")
case(typed(PAIRS, "float"), "y = Mod<fmod = 1>(x, z)")
case(typed(PAIRS, "float int32"), "y = OP(x, z)", "Add Sub Mul Max Min Equal Less Greater")
case(typed(PAIRS, "float"), "y = OP(x, z)", "LessOrEqual GreaterOrEqual")
case(typed(PAIRS, "bool"), "y = OP(x, z)", "And Or Xor")
case(typed(PAIRS, "int32"), "y = OP(x, z)", "BitwiseAnd BitwiseOr BitwiseXor")
case("int64[n,m] x", "y = OP(x, int2)", "Div Mod Pow")
case("int32[n,m] x", "y = OP(x)", "BitwiseNot Abs Neg")
case("uint8[n,m] x, uint8[m] z", 'y = BitShift<direction = "LEFT">(x, z)')
case("bool[n,m] x", "y = Not(x)")
case("float[n,k,m] x, float[k,1] z", "y = PRelu(x, z)")
case(
    typed("bool[n,1,m] on, T[k,1] x, T[m] z | bool[n,m] on, T[1] x, T[n,m] z", "float int64"), "y = Where(on, x, z)"
)
case(typed("T[n,m] x"), "y = OP(x)", "Cast<to=1> Cast<to=9> Cast<to=10>")
case(typed("T[n,m] x", "int64 bool"), "y = Cast<to = 6>(x)")
case("bool[n,m] x, float[k] z", "y = CastLike(x, z)")
case(X, "q = QuantizeLinear(x, scale, zero) y = DequantizeLinear(q, scale, zero)", scale=f(), zero=np.uint8(3))
case(X, "y, s, z = DynamicQuantizeLinear(x)", outputs="y, s, z")

# Moving elements
ANY = typed("T[n,k,m] x")
case(ANY, "y = OP(x)", "Identity Shape Size Transpose Transpose<perm=[0,2,1]> Flatten Flatten<axis=2> NonZero")
case(ANY, "a = Unsqueeze(x, at1) b = Transpose<perm = [1,0,3,2]>(a) y = Squeeze(b, at0)")
case(ANY, "y = Reshape(x, last)")
case(X, "y = Reshape(x, sizes)", sizes=[0, 0, 0, 1])
case("float[n,k,6] x", "y = Reshape(x, sizes)", sizes=[0, 0, 2, 3])
case("float[n,k,6] x", "y = Reshape(x, sizes)", sizes=[-1, 2, 3])
case("float[n,k,6] x", "y = Reshape(x, sizes)", sizes=[0, -1, 3])
case("float[n,m] x, float[m,n] z", "s = Shape(z) y = Reshape<allowzero = 1>(x, s)")
case("float[n,m] x, float[m,n] z", "s = Shape(z) a = Reshape(x, last) y = Reshape<allowzero = 1>(a, s)")
for op_type in ("Reshape", "Reshape<allowzero=1>"):
    case(
        "float[n,k,6] x",
        "a = Shape<end = 1>(x) b = Shape<start = 1, end = 2>(x) s = Concat<axis = 0>(a, b, at2, at3) y = OP(x, s)",
        op_type,
    )
    case(
        "float[n,k,6] x",
        """d = Shape(x) a = Gather(d, int0) b = Gather(d, int1) c = Mul(b, int3) u = Unsqueeze(a, at0)
        v = Unsqueeze(c, at0) s = Concat<axis = 0>(u, v, at2) y = OP(x, s)""",
        op_type,
    )
case("float[0,6] x, float[n] z", "a = Reshape(x, last) y = Reshape<allowzero = 1>(a, sizes)", sizes=[3, 0, 2])
case(X, "a = OP(x) b = Abs(a) y = Less(b, large)", "RandomNormalLike RandomUniformLike", large=np.float32(99))
case(typed("T[n,1,m] x, float[k,1] z | T[1] x, float[n,k] z"), "s = Shape(z) y = Expand(x, s)")
case(X, "s = Shape(x) y = ConstantOfShape<value = float[1] {7}>(s)")
case(X, "y = Tile(x, counts)", counts=[2, 1, 3])
case("float[n,2] x, float[k,c] z", "s = Shape(z) y = Tile(x, s)")
case(typed("T[n,k,m] x, T[n,c,m] z"), "y = Concat<axis = 1>(x, z)")
case("float[k,m] x, float[c,m] z, float[h,m] v", "y = Concat<axis = 0>(x, z, v, x)")
case("float[n,k] x, float[n,c] z", "y = Concat<axis = -1>(x, z)")
case("float[1,k,1,8] x, float[1,c,1,8] z", "a = Add(x, x) b = Neg(z) j = Concat<axis = 1>(a, b) y = Mul(j, two)")
case("float[n,6,m] x", "y, z = Split<axis = 1, num_outputs = 2>(x)", outputs="y, z")
case("float[n,6,m] x", "y, z, v = Split<axis = 1>(x, parts)", outputs="y, z, v", parts=[2, 0, 4])
case(
    "float[n,m] x",
    "s = Shape<start = 1>(x) p = Concat<axis = 0>(s, at0) y, z = Split<axis = 1>(x, p)",
    outputs="y, z",
)
case(ANY, "y = Slice(x, at1, far, at1)")
case(X, "y = Slice(x, last, start, at2, last)", start=[-(2**63) + 1])
STRIDED = Layer("StridedSlice-1", f(2, 3, 4), [0, 1], [0, 99], [1, 1], begin_mask=[1, 0], end_mask=[1, 0])
case(X, "y = Slice<starts = [1], ends = [99], axes = [1]>(x)", opset=9, layer=STRIDED)
case(X, "y = Slice(x, at0, far, at2, at2)")
case("float[n,m] x, float[k] z", "s = Shape(z) y = Slice(x, at0, s, at1)")
case(
    "float[n,m] x, float[k] z",
    "s = Shape(z) a = Slice(x, at0, s, at1) b = Slice(x, s, far, at1) y = Concat<axis = 1>(b, a)",
)
case(X, "y = Pad(x, pads, half)", pads=[0, 1, 2, 0, 1, 0])
case(X, "y = OP(x, pads)", 'Pad<mode="edge"> Pad<mode="reflect"> Pad<mode="wrap">', pads=[0, 0, 1, 0, 0, 1])
case(X, "y = OP(x, int1)", "Trilu Trilu<upper=0>")
case(IMAGE, "y = DepthToSpace<blocksize = 2>(x)")
case("float[n,c,4,w] x", "y = SpaceToDepth<blocksize = 2>(x)")
case("float[n,m] x", "y = EyeLike(x)")
case("float[m] x", "s = Size(x) y = Range(int3, s, int2)")
case("float[m] x", "s = Size(x) y = Range(int0, s, int1)")
case("float[m] x", "s = Size(x) e = Cast<to = 1>(s) y = Range(two, e, half)")

# Indexing. Integer inputs hold 0 and 1.
case(typed("T[n,k,m] x, int64[c] i", "float int64"), "y = OP(x, i)", "Gather Gather<axis=1> Gather<axis=2>")
case("float[n,k,m] x", "y = Gather<axis = 1>(x, int0)")
case("int64[n,m] i", "y = Gather(table, i)", table=f(5, 8))
case("float[n,k] x, int64[n,c] i", "y = GatherElements<axis = 1>(x, i)")
case("float[n,k,m] x, int64[c,2] i", "y = GatherND(x, i)")
case("float[n,k,m] x, int64[n,c,1] i", "y = GatherND<batch_dims = 1>(x, i)")
case("float[n,k] x, int64[n,c] i, float[n,c] u", 'y = ScatterElements<axis = 1, reduction = "add">(x, i, u)')
case("float[k,m] x, int64[c,1] i, float[c,m] u", 'y = ScatterND<reduction = "add">(x, i, u)')
case(
    "float[k,m] x, bool[k] on",
    "a = NonZero(on) i = Transpose(a) u = GatherND(x, i) v = Neg(u) y = ScatterND(x, i, v)",
)
case("float[k,m] x, bool[k] on", "y = OP(x, on)", "Compress Compress<axis=0>")
case("int64[n,m] i", "y = OneHot(i, int3, values)", values=f(2))
case("float[m] x | float[n,m] x", "y, i, j, c = OP(x)", "Unique Unique<axis=0>", outputs="y, i, j, c")
case("float[k,n,m] x, int64[n] i", "y = ReverseSequence(x, i)")

# Along an axis
REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
for axes in ("(x, at1)", "<keepdims = 0>(x, last)", "<keepdims = 0>(x, at0)", "(x)"):
    case(X, f"y = OP{axes}", f"{REDUCTIONS} ReduceSumSquare")
    case(typed("T[n,k,m] x", "int32 int64"), f"y = OP{axes}", "ReduceMax ReduceMin ReduceSum")
case(X, "y = OP<axes = [0, -1], keepdims = 0>(x)", "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", opset=11)
case("bool[n,m] x", "y = OP(x, at1)", "ReduceMax ReduceMin")
for axis in (1, -1):
    case(X, f"y = OP<axis = {axis}>(x)", "ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization")
    case(X, f"y, i = TopK<axis = {axis}>(x, at2)", outputs="y, i")
    case(X, f"y, i = TopK<axis = {axis}>(x, at0)", outputs="y, i")
case(X, "y = OP<axis = 1>(x)", "Softmax LogSoftmax", opset=11)
case("float[m] x", "s = Shape(x) y, i = TopK(x, s)", outputs="y, i")
case(typed("T[n,k,m] x", "float int64"), "y = OP(x, int1)", "CumSum CumSum<exclusive=1,reverse=1>")

# Products
case("float[n,k] x, float[k,m] z | float[n,c,k] x, float[n,k,m] z | float[n,c,k] x, float[k] z", "y = MatMul(x, z)")
case("float[k] x, float[n,k,m] z | float[k] x, float[k] z | float[n,1,c,k] x, float[h,k,m] z", "y = MatMul(x, z)")
case("float[n,k,8] x", "a = MatMul(x, v) b = Add(a, bias) y = Relu(b)", v=f(8, 5), bias=f(5))
case("float[n,k] x, float[k,m] z, float[m] b", "a = MatMul(x, z) s = Add(a, b) y = Relu(s)")
case("float[n,c,k] x, float[n,m,k] z", "t = Transpose<perm = [0,2,1]>(z) a = MatMul(x, t) y = Mul(a, half)")
case("float[n,k] x, float[m,k] z, float[m] b", "y = Gemm<transB = 1, beta = 2.0>(x, z, b)")
case("float[k,n] x, float[k,m] z", "y = Gemm<transA = 1>(x, z)")
case("float[n,c,k] x, float[n,m,k] z", 'y = Einsum<equation = "bij,bkj->bik">(x, z)')
case("uint8[n,k] x, uint8[k,m] z", "y = MatMulInteger(x, z)")
case(
    "float[n,k,8] x",
    """q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, v, z) a = Cast<to = 1>(p) t = Mul(s, half)
    y = Mul(a, t)""",
    v=np.arange(40, dtype=np.int8).reshape(8, 5),
)

# Images
case(
    IMAGE, "y = OP(x, v, bias)", "Conv Conv<pads=[2,2,2,2]> ConvTranspose", refused="hw", v=f(4, 4, 3, 3), bias=f(4)
)
case(IMAGE, "a = Conv<pads = [1,1,1,1], group = 4>(x, v) b = Add(a, x) y = Relu(b)", refused="hw", v=f(4, 1, 3, 3))
case("float[n,4,m] x", "y = OP(x, v, bias)", "Conv Conv<pads=[1,1]>", refused="m", v=f(2, 4, 1), bias=f(2))
SPREADS = "ConvTranspose<strides=[2],pads=[1,1]> ConvTranspose<strides=[8],group=2>"
case("float[n,4,m] x", "y = OP(x, v)", SPREADS, refused="m", v=f(4, 2, 4))
case(
    "float[n,4,m] x",
    "y = ConvTranspose<strides = [2]>(x, v)",
    meaning="a = Pad(x, pads) b = ConvTranspose<strides = [2]>(a, v) y = Slice(b, at0, end, at2)",
    v=f(4, 2, 4),
    pads=[0, 0, 0, 0, 0, 1],
    end=[-2],
)
case(IMAGE, "y = ConvTranspose<strides = [2,2]>(x, v)", refused="hw", v=f(4, 2, 2, 2))
case(
    "float[n,2,3,3,3] x | float[n,2,k,h,w] x",
    "y = OP(x, v)",
    "Conv ConvTranspose",
    refused="khw",
    v=f(2, 2, 2, 2, 2),
)
REGIONS = "float[n,16,4,4] x"
case(REGIONS, "y = OP<kernel_shape = [2,2]>(x)", "AveragePool LpPool MaxPool")
case(
    REGIONS, "a = Conv(x, v) b = Relu(a) y = OP<kernel_shape = [2,2]>(b)", "AveragePool MaxPool", v=f(16, 16, 3, 3)
)
case(REGIONS, "a = Conv(x, v) y = BatchNormalization(a, b, b, b, b)", v=f(16, 16, 1, 1), b=f(16))
case(REGIONS, "a = Conv(x, v) y = ReduceMean(a, axes)", v=f(16, 16, 1, 1), axes=[2, 3])
case(REGIONS, "a = Conv(x, v) y = Resize(a, , scales)", v=f(16, 16, 1, 1), scales=np.float32([1, 1, 2, 2]))
case(REGIONS, "y = InstanceNormalization(x, v, v)", v=f(16))
case(REGIONS, "y = OP(x, , , sizes)", 'Resize<axes=[2,3]> Resize<axes=[2,3],mode="linear">', sizes=[3, 9])
case(REGIONS + ", float[n,k,m,2] g", "y = GridSample(x, g)")
case(
    IMAGE + "| float[n,16,h,w] x", "y = OP<kernel_shape = [2,2], pads = [1,1,1,1]>(x)", "AveragePool MaxPool LpPool"
)
case(IMAGE + "| float[n,16,h,w] x", "y = OP(x)", "GlobalAveragePool GlobalMaxPool GlobalLpPool")
case(IMAGE, "y = BatchNormalization(x, v, v, v, v)", v=f(4))
case(IMAGE, "y = OP(x, v, v)", "InstanceNormalization GroupNormalization<num_groups=2>", v=f(4))
case(IMAGE, "y = LRN<size = 3>(x)")
case("float[n,k,m] x, float[m] v", "y = LayerNormalization(x, v, v)")
case("float[n,k,8] x, float[n,k,8] z", "a = Add(x, z) y = LayerNormalization(a, v, v)", v=f(8))
case("float[n,k,8] x", "y = RMSNormalization(x, v)", opset=23, v=f(8))
case("float[n,k,m] x, float[m] v", "y = RMSNormalization(x, v)", opset=23)
for mode in ("nearest", "linear", "cubic"):
    case("float[n,c,h,w] x", f'y = Resize<mode = "{mode}">(x, , scales)', scales=np.float32([1, 1, 2, 1.5]))
    case("float[n,c,h,w] x", f'y = Resize<mode = "{mode}", axes = [2,3]>(x, , , sizes)', sizes=[3, 9])
for mode in ("nearest", "linear"):
    case(X, f'y = Resize<mode = "{mode}">(x, , scales)', scales=np.float32([1, 1, 2]))
    case("float[n,h,w,c] x", f'y = Resize<mode = "{mode}">(x, , scales)', scales=np.float32([1, 2, 2, 1]))
    case(IMAGE, f'y = Upsample<mode = "{mode}">(x, scales)', opset=9, scales=np.float32([1, 1, 2, 2]))
case("float[n,c,h,w] x, float[n,k,m,2] g", "y = GridSample(x, g)")
# RoiAlign needs an image of at least one pixel.
case("float[n,c,5,6] x, float[k,4] r, int64[k] i", "y = RoiAlign<output_height = 2, output_width = 2>(x, r, i)")
case("float[n,m,4] b, float[n,k,m] s", "y = NonMaxSuppression(b, s, at3, half, half)")
for op_type, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    case(
        "float[k,n,3] x",
        f"y, z = {op_type}<hidden_size = 2>(x, v, r)",
        outputs="y, z",
        v=f(1, 2 * gates, 3),
        r=f(1, 2 * gates, 2),
    )

# Patterns that the runtimes fuse
case(X, "a = Sigmoid(x) y = Mul(x, a)")
case(
    X,
    "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
    root=np.float32(2**0.5),
    one=np.float32(1),
)
case(
    "float[n,k,8] x",
    """u = ReduceMean(x, last) d = Sub(x, u) p = Pow(d, two) q = ReduceMean(p, last) e = Add(q, half)
    r = Sqrt(e) a = Div(d, r) b = Mul(a, v) y = Add(b, v)""",
    v=f(8),
)
case(
    "float[n,2,k,8] q, float[n,2,m,8] z, float[n,1,k,m] mask",
    """t = Transpose<perm = [0,1,3,2]>(z) a = MatMul(q, t) b = Mul(a, half) c = Add(b, mask) p = Softmax(c)
    y = MatMul(p, z)""",
)
case(
    "float[n,2,m,8] past, float[n,2,k,8] x, int64[n] beams",
    "a = Gather(past, beams) y = Concat<axis = 2>(a, x) z = Shape(a)",
    outputs="y, z",
)
case(
    "float[n,m,2,8] past, float[n,2,k,8] x",
    "a = Transpose<perm = [0,2,1,3]>(past) b = Concat<axis = 2>(a, x) y = Transpose<perm = [0,2,1,3]>(b)",
)
case(
    "float[2,n,m,8] past, float[n,k,8] x",
    "a = Gather(past, int0) b = Gather(past, int1) y = Concat<axis = 1>(a, x) z = Concat<axis = 1>(b, x)",
    outputs="y, z",
)
case("float16[n,m,8] past, float[n,k,8] x", "a = Cast<to = 1>(past) y = Concat<axis = 1>(a, x)")
case(
    "bool[k,c] causal, float[m] past",
    """p = Shape(past) r = Shape<end = 1>(causal) s = Concat<axis = 0>(r, p) a = Expand(half, s)
    b = Where(causal, two, half) y = Concat<axis = 1>(a, b)""",
)

# Bodies and sequences
case(
    "bool on, float[n,m] x",
    """y = If(on) <then_branch = a () => (float[?,?] p) { p = Neg(x) },
    else_branch = b () => (float[?,?] q) { q = Concat<axis = 0>(x, x) }>""",
)
LOOP = """s = Size(z) y%s = Loop(s, "", x) <body = b (int64 i, bool c, float[?,?] v) => (bool go, float[?,?] u%s)
    { go = Identity(c) %s }>"""
case("float[n,m] x, float[k] z", LOOP % ("", "", "u = Add(v, two)"))
case("float[n,m] x, float[k] z, float[n,c] more", LOOP % ("", "", "u = Concat<axis = 1>(v, more)"))
case("float[n,m] x, float[k] z", LOOP % (", all", ", float[?,?] e", "u = Add(v, two) e = Neg(u)"), outputs="y, all")
case(
    "float[m] x, float[k,m] z",
    """y, all = Scan(x, z) <num_scan_inputs = 1, body = b (float[?] v, float[?] e) => (float[?] u, float[?] o)
    { u = Add(v, e) o = Neg(u) }>""",
    outputs="y, all",
)
case(
    "float[m] x, float[3,m] z",
    """y, all = Scan(x, z) <num_scan_inputs = 1, body = b (float[?] v, float[?] e) => (float[?] u, float[?] o)
    { u = Add(v, e) o = Neg(u) }>""",
    outputs="y, all",
)
case(
    "float[k,m] x, float[c,m] z",
    """a = SequenceConstruct(x, z) b = SequenceInsert(a, x) e = SequenceErase(b, int0)
    y = ConcatFromSequence<axis = 0>(e) v = SequenceAt(e, int1) l = SequenceLength(e)""",
    outputs="y, v, l",
)
case(
    "float[k,m] x", "a = SequenceEmpty() b = SequenceInsert(a, x) y = ConcatFromSequence<axis = 1, new_axis = 1>(b)"
)
case("float[k,m] x", "a = OP(x) y = SequenceLength(a)", "SplitToSequence SplitToSequence<keepdims=0>")
case("float[4,m] x | float[k,m] x", "a = SplitToSequence(x, int2) y = ConcatFromSequence<axis = 0>(a)")
case("float[k,m] x", "a = Optional(x) y = OptionalGetElement(a) z = OptionalHasElement(a)", outputs="y, z")

# Attention
case(
    "float[n,2,k,8] q, float[n,2,m,8] past",
    "y, a, b = Attention(q, q, q, , past, past)",
    outputs="y, a, b",
    opset=23,
    refused="nk",
)
CACHED = {"outputs": "y, a, b", "opset": 23, "refused": "nk"}
STEP = "float[n,k,32] q, float[n,2,m,16] past"
HEADS = "y, a, b = Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = %d>(q, q, q, , past, past)"
case(
    STEP,
    "y, a, b = com.microsoft.MultiHeadAttention<num_heads = 2>(q, q, q, , , , past, past)",
    meaning=HEADS % 0,
    **CACHED,
)
case(
    STEP.replace("[n,", "[1,"),
    """p = Shape<start = 2, end = 3>(past) l = Shape<start = 1, end = 2>(q) t = Add(p, l) all = Cast<to = 6>(t)
    e = Sub(t, at1) ends = Cast<to = 6>(e)
    y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(q, q, q, past, past, ends, all)""",
    meaning=HEADS % 1,
    **CACHED,
)
case(
    STEP,
    """u = Unsqueeze(past, at0) both = Concat<axis = 0>(u, u)
    y, present = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(q, thrice, zeros, , both)
    a = Gather(present, int0) b = Gather(present, int1)""",
    meaning=HEADS % 1,
    thrice=np.tile(np.eye(32, dtype=np.float32), 3),
    zeros=np.zeros(96, np.float32),
    **CACHED,
)
case("float[n,2,k,8] x, int64[n,k] i", "y = RotaryEmbedding(x, v, v, i)", opset=23, v=f(4, 4))
