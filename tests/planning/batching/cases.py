"""For each rule, models that it must pass and models that it must refuse.

A case is the inputs, then the nodes in ONNX's text syntax. `{1, 2}` is a constant of integers, `{{1}}` a scalar,
`{1.0, 2.0}` one of floats, and `w(2, 3)` a weight. The last node makes the output; a refusal must name `bad`.
"""

X = "float[N,4] x"
IMAGE = "float[N,4,6,6] x"
ROWS_SECOND = "t = Transpose<perm=[1,0,2,3]>(x)"
ROWS = "s = Shape(x); n = Gather(s, {0})"
ROW_NUMBERS = "s = Shape(x); n = Gather(s, {{0}}); r = Range({{0}}, n, {{1}})"
STEPS = "float[5,batch,3] x"
HEADS = "float[N,2,3,4] x"
TREE = (
    "nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[1,0,0], nodes_values=[0.0,0.0,0.0], "
    'nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], n_targets=1, '
    "target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]"
)
LINEAR = "coefficients=[1.0,2.0,3.0,4.0,4.0,3.0,2.0,1.0], intercepts=[0.0,1.0]"


def branches(condition, then, otherwise, name="y"):
    return (
        f"{name} = If({condition}) <then_branch = a () => (float[] p) [[ {then} ]], "
        f"else_branch = b () => (float[] q) [[ {otherwise} ]]>"
    )


def loop(count, start, body, outputs="y"):
    ports = "(int64 i, bool go, float[] h) => (bool on, float[] next, float[] each)"
    return f"{outputs} = Loop({count}, , {start}) <body = b {ports} [[ {body}; each = Neg(next) ]]>"


def scan(start, axis, outputs="y"):
    body = "b (float[] h, float[] e) => (float[] next, float[] each) [[ next = Add(h, e); each = Neg(next) ]]"
    return f"{outputs} = Scan({start}, x) <num_scan_inputs=1, scan_input_axes=[{axis}], body = {body}>"


GOES_ON = "on = Identity(go)"

INDEPENDENT = {
    "unary": (X, "y = Relu(x)"),
    "cast like": (X, "y = CastLike(x, x)"),
    "dropout": (X, "y = Dropout(x)"),
    "broadcast": (f"{X}, float[N,1] z, float[4] c", "a = Add(x, z); y = Mul(a, c)"),
    "slope": (X, "y = PRelu(x, w(4))"),
    "quantise": (X, "q = QuantizeLinear(x, {0.1, 0.2, 0.3, 0.4}); y = DequantizeLinear(q, {{0.5}})"),
    "reduce": (IMAGE, "y = ReduceMean<keepdims=0>(x, {1, -1})"),
    "reduce nothing": (X, "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    "arg max": (X, "y = ArgMax<axis=1>(x)"),
    "softmax": (IMAGE, f"{ROWS_SECOND}; y = Softmax<axis=0>(t)"),
    "unit length": (X, "y = LpNormalization(x)"),
    "standardise": (IMAGE, "y = MeanVarianceNormalization<axes=[2,3]>(x)"),
    "running total": (X, "y = CumSum(x, {{1}})"),
    "triangle": (IMAGE, "y = Trilu(x)"),
    "top k": (X, "v, y = TopK(x, {2})"),
    "layer norm": (X, "v, y = LayerNormalization(x, w(4))"),
    "fused layers": (
        "float[N,3,4] x",
        "g = com.microsoft.BiasGelu(x, w(4)); y = com.microsoft.SkipLayerNormalization(g, x, w(4))",
    ),
    "shape arithmetic": (IMAGE, ROWS + "; m = Mul(n, {2}); t = Concat<axis=0>(m, {-1}); y = Reshape(x, t)"),
    "size of a row": (X, ROWS + "; e = Size(x); k = Div(e, n); f = Cast<to=1>(k); y = Mul(x, f)"),
    "rounded size": (
        IMAGE,
        "s = Shape(x); h = Gather(s, {{2}}); f = Cast<to=1>(h); d = Div(f, {{4.0}}); c = Ceil(d); "
        "i = Cast<to=7>(c); u = Unsqueeze(i, {0}); t = Concat<axis=0>({-1}, u); y = Reshape(x, t)",
    ),
    "fill": (X, "s = Shape(x); z = ConstantOfShape(s); y = Concat<axis=1>(x, z)"),
    "expand": (X, "s = Shape(x); y = Expand(w(1, 4), s)"),
    "tile": (X, ROWS + "; t = Concat<axis=0>(n, {1}); y = Tile(w(3, 2), t)"),
    "interleave and part again": (
        "float[N,S,4] x",
        "t = Transpose<perm=[1,0,2]>(x); f = Reshape(t, {-1, 4}); m = MatMul(f, w(4, 4)); s = Shape(t); "
        "y = Reshape(m, s)",
    ),
    "lengths that broadcast": (
        "float[N,S,4] x, float[N,S,4] z",
        "a = Add(x, z); s = Shape<start=1>(x); t = Concat<axis=0>({-1}, s); y = Reshape(a, t)",
    ),
    "rows merged with lengths that broadcast": (
        "float[N,S] x, float[N,S] z",
        "a = Reshape(x, {-1}); b = Reshape(z, {-1}); y = Add(a, b)",
    ),
    "reshape by a length that may be 0": (
        "float[N,S,4] x",
        "c = Slice(x, {1}, {99}, {1}); s = Shape(c); n = Gather(s, {0}); k = Gather(s, {1}); m = Mul(n, k); "
        "t = Concat<axis=0>(m, {4}); y = Reshape(c, t)",
    ),
    "squeeze": (X, "u = Unsqueeze(x, {0, -1}); y = Squeeze(u, {3})"),
    "heads beside the rows, with a length that may be 0": (
        "float[N,2,S,4] x",
        "c = Slice(x, {1}, {99}, {2}); s = Shape<start=2>(c); t = Concat<axis=0>({-1}, s); y = Reshape(c, t)",
    ),
    "rows end to end": (X, "y = Reshape(x, {1, -1})"),
    "flatten": (IMAGE, "y = Flatten<axis=2>(x)"),
    "split": (X, "a, y = Split<axis=1>(x, {1, 3})"),
    "slice": (X, ROWS + "; e = Concat<axis=0>(n, {3}); y = Slice(x, {0, 1}, e)"),
    "look up": ("int64[N,S] x", "y = Gather(w(3, 4), x)"),
    "gather own row": (
        "float[N,3,4] x",
        f"{ROW_NUMBERS}; m = Mul(r, {{3}}); v = ReduceMax<keepdims=0>(x, {{2}}); "
        "b = ArgMax<axis=1, keepdims=0>(v); i = Add(b, m); f = Flatten<axis=2>(x); y = Gather(f, i)",
    ),
    "gather own row by narrow indices": (
        X,
        f"{ROW_NUMBERS}; m = Mul(r, {{4}}); a = Add(m, {{3}}); i = Cast<to=6>(a); f = Reshape(x, {{-1}}); "
        "y = Gather(f, i)",
    ),
    "split shape": (
        X,
        "s = Shape(x); n, k = Split<num_outputs=2>(s); m = Mod({-1}, k); t = Concat<axis=0>(n, m); "
        "z = ConstantOfShape(t); c = Concat<axis=1>(x, z); y = Reshape(c, {-1, 7})",
    ),
    "gather elements": (X, "i = ArgMax<axis=1>(x); y = GatherElements<axis=1>(x, i)"),
    "scatter elements": (X, "i = ArgMax<axis=1>(x); v = ReduceMin(x, {1}); y = ScatterElements<axis=1>(x, i, v)"),
    "gather nd": (X, "i = ArgMax<axis=1>(x); y = GatherND<batch_dims=1>(x, i)"),
    "gather nd by row number": (
        X,
        f"{ROW_NUMBERS}; u = Unsqueeze(r, {{1}}); b = ArgMax<axis=1>(x); i = Concat<axis=1>(u, b); "
        "y = GatherND(x, i)",
    ),
    "scatter nd": (X, "t = Transpose(x); v = Gather(t, {0}); i = Unsqueeze({2}, {0}); y = ScatterND(t, i, v)"),
    "one hot": ("int64[N] x", "y = OneHot<axis=0>(x, {3}, {0.0, 1.0})"),
    "pad": (X, 'y = Pad<mode="reflect">(x, {0, 1, 0, 2})'),
    "resize": (IMAGE, 'y = Resize<mode="linear">(x, , {1.0, 1.0, 1.5, 2.0})'),
    "nearest resize of rank 3": ("float[N,2,3] x", "y = Resize(x, , {1.0, 1.0, 2.0})"),
    "resize to sizes": (IMAGE, ROWS + "; t = Concat<axis=0>(n, {4, 3, 3}); y = Resize(x, , , t)"),
    "grid sample": (f"{IMAGE}, float[N,2,2,2] g", "y = GridSample(x, g)"),
    "convolution": (IMAGE, "c = Conv<strides=[2,2]>(x, w(2, 4, 3, 3)); y = Reshape(c, {-1, 8})"),
    "transposed convolution": (IMAGE, "y = ConvTranspose(x, w(4, 2, 3, 3))"),
    "pools": (IMAGE, "p = MaxPool<kernel_shape=[2,2]>(x); y = GlobalAveragePool(p)"),
    "blocks": (IMAGE, "d = DepthToSpace<blocksize=2>(x); y = SpaceToDepth<blocksize=3>(d)"),
    "per sample": (IMAGE, "y = InstanceNormalization(x, w(4), w(4))"),
    "spectrogram": ("float[N,16,1] x", "y = STFT(x, {{4}}, w(8))"),
    "matmul": (HEADS, "t = Transpose<perm=[0,1,3,2]>(x); y = MatMul(x, t)"),
    "integer matmul": ("uint8[N,4] x, uint8[4,2] m", "y = MatMulInteger(x, m)"),
    "gemm": (X, "y = Gemm<transB=1>(w(3, 4), x, w(3, 1))"),
    "einsum": (HEADS, 'y = Einsum<equation="b...id,b...jd->ib...j">(x, x)'),
    "implicit einsum": (X, 'y = Einsum<equation="ij,jk">(x, w(4, 2))'),
    "lstm": (
        "float[5,N,3] x, float[1,N,2] h, float[1,N,2] c",
        "y = LSTM<hidden_size=2>(x, w(1, 8, 3), w(1, 8, 2), , , h, c)",
    ),
    "attention": (HEADS, "y = Attention(x, x, x, w(3, 3))", 23),
    "rotary": (f"{HEADS}, int64[N,3] p", "y = RotaryEmbedding(x, w(5, 2), w(5, 2), p)", 23),
    "classifier": (X, f"l, y = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints=[0,1]>(x)"),
    "regressor": (X, f"y = ai.onnx.ml.TreeEnsembleRegressor<{TREE}>(x)"),
    "categories": ("int64[N,2] x", "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1]>(x)"),
    "features": (X, "y = ai.onnx.ml.ArrayFeatureExtractor(x, {0, 2})"),
    "if": (f"{X}, bool c", branches("c", "p = Relu(x)", "q = MatMul(x, w(4, 2))")),
    "if that chooses a rank": (
        "float[N,3,S] x",
        "s = Shape(x); k = Gather(s, {2}); c = Equal(k, {1}); "
        + branches("c", "p = Squeeze(x, {2})", "q = Identity(x)", "z")
        + "; y = Relu(z)",
    ),
    "loop": (X, loop("{{3}}", "x", f"{GOES_ON}; next = MatMul(h, w(4, 4))", "z, y")),
    "loop that grows": (
        X,
        loop("{{2}}", "x", f"{GOES_ON}; next = Concat<axis=1>(h, x)", "y, z").replace("Neg(next)", "Neg(x)"),
    ),
    "scan": ("float[N,3,4] x, float[N,4] start", scan("start", 1, "z, y")),
}

FIXED = {
    "reshape": ("float[1,4,6] x", "r = Reshape(x, {1, 24}); y = MatMul(r, w(24, 2))"),
    "reshape of free size": ("float[1,S,4] x", "y = Reshape(x, {1, -1})"),
    "heads merged with the batch": (
        "float[1,S,4] x",
        "s = Shape(x); k = Gather(s, {1}); a = Concat<axis=0>({1}, k, {2, 2}); r = Reshape(x, a); "
        "t = Transpose<perm=[0,2,1,3]>(r); b = Concat<axis=0>({2}, k, {2}); y = Reshape(t, b)",
    ),
    "reshape to one step": (
        "float[1,3] x",
        "r = Reshape(x, {1, 1, 3}); y = GRU<hidden_size=2>(r, w(1, 6, 3), w(1, 6, 2))",
    ),
    "class token": ("float[1,3,4] x", "y = Concat<axis=1>(w(1, 1, 4), x)"),
    "constant state": ("float[5,1,3] x", "y = GRU<hidden_size=2>(x, w(1, 6, 3), w(1, 6, 2), , , w(1, 1, 2))"),
    "states": (
        "float[1,1,3] x, float[1,1,2] h, float[1,1,2] c",
        "y = LSTM<hidden_size=2>(x, w(1, 8, 3), w(1, 8, 2), , , h, c)",
    ),
    "expand": ("float[1,4] x", "r = Reshape(x, {4, 1}); y = Expand(r, {4, 3})"),
    "resize": ("float[1,2,3,3] x", "y = Resize(x, , , {1, 2, 6, 6})"),
    "gather": ("float[1,4] x", "f = Flatten<axis=2>(x); i = Unsqueeze({3, 0}, {0}); y = Gather(f, i)"),
    "gather nd": ("float[1,4] x", "i = Constant<value=int64[1,2,2] [[0,3,0,1]]>(); y = GatherND(x, i)"),
    "body": ("float[1,4] x, bool c", branches("c", "p = Reshape(x, {1, 2, 2})", "q = Reshape(x, {1, 4, 1})")),
}

MIXING = {
    "unknown": (X, "bad = com.example.Blur(x)"),
    "unknown on shared values": (f"{X}, float c", "bad = com.example.Blur(c); y = Add(x, bad)"),
    "no rule": (X, "bad = EyeLike(x)"),
    "random": (X, "bad = RandomNormal<shape=[4]>(); y = Add(x, bad)"),
    "dropout in training": (f"{X}, bool c", "bad = Dropout(x, {{0.5}}, c)"),
    "data-dependent size": (X, "bad = NonZero(x)"),
    "dynamic quantisation": (X, "bad, s, z = DynamicQuantizeLinear(x)"),
    "bound from the rows": ("float[N] x", "bad = Clip(x, x)"),
    "cast of the count": (X, ROWS + "; bad = CastLike(n, x); y = Div(x, bad)"),
    "broadcast over the rows": (X, "bad = Add(x, w(3, 4))"),
    "broadcast that only one row allows": ("float[N] x, float[N,S] z", "f = Reshape(z, {-1}); bad = Add(x, f)"),
    "product that only two rows allow": (X, "t = Transpose(x); bad = MatMul(t, w(2, 3))"),
    "outer product": ("float[N] x", "u = Unsqueeze(x, {1}); bad = Mul(x, u)"),
    "rows in another order": (X, "t = Transpose(x); a = Reshape(t, {-1}); b = Reshape(x, {-1}); bad = Add(a, b)"),
    "scale for each row": (X, "bad = QuantizeLinear<axis=0>(x, {0.1, 0.2})"),
    "reduce": (X, "bad = ReduceMean(x, {0}); y = Sub(x, bad)"),
    "reduce all": (X, "bad = ReduceMax(x)"),
    "reduce along any axis": (f"{X}, int64[1] a", "bad = ReduceSum(x, a)"),
    "arg max": (X, "bad = ArgMax(x)"),
    "softmax": (X, "bad = Softmax<axis=0>(x)"),
    "old softmax": (IMAGE, f"{ROWS_SECOND}; bad = Softmax<axis=0>(t)", 11),
    "unit length": (X, "bad = LpNormalization<axis=0>(x)"),
    "standardise": (IMAGE, "bad = MeanVarianceNormalization(x)"),
    "running total": (X, "bad = CumSum(x, {{0}})"),
    "triangle": (X, "bad = Trilu(x)"),
    "top k": (X, "bad, i = TopK<axis=0>(x, {1})"),
    "layer norm": (X, "bad = LayerNormalization<axis=0>(x, w(4))"),
    "fused layer norm": (
        "float[N,3,4] x",
        "t = Transpose(x); bad = com.microsoft.SkipLayerNormalization(t, t, w(2))",
    ),
    "packed matmul": (
        f"{X}, uint8[2,1,8] m",
        "t = Transpose(x); bad = com.microsoft.MatMulNBits<K=2, N=2, bits=4, block_size=16>(t, m, w(2))",
    ),
    "categories by the count": (X, ROWS + "; bad = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1]>(n)"),
    "shape as output": (X, "bad = Shape(x)"),
    "size as output": (X, "bad = Size(x)"),
    "count plus one": (X, ROWS + "; bad = Add(n, {1}); y = ConstantOfShape(bad)"),
    "odd count": (X, ROWS + "; bad = Mod(n, {2}); y = ConstantOfShape(bad)"),
    "count that may wrap round": (X, ROWS + "; bad = Cast<to=3>(n); f = Cast<to=1>(bad); y = Add(x, f)"),
    "half the count": (X, ROWS + "; bad = Div(n, {2}); y = ConstantOfShape(bad)"),
    "negative size": (X, ROWS + "; t = Concat<axis=0>(n, {-2}); bad = ConstantOfShape(t)"),
    "square fill": (X, ROWS + "; t = Concat<axis=0>(n, n); bad = ConstantOfShape(t)"),
    "square expand": (X, ROWS + "; t = Concat<axis=0>(n, {1, 1}); bad = Expand(x, t)"),
    "row numbers as output": (X, ROW_NUMBERS + "; bad = Identity(r)"),
    "row numbers as values": (X, ROW_NUMBERS + "; bad = Cast<to=1>(r)"),
    "row numbers into a table": (X, ROW_NUMBERS + "; bad = Gather(w(9, 2), r)"),
    "range from one": (X, "s = Shape(x); n = Gather(s, {{0}}); bad = Range({{1}}, n, {{1}})"),
    "tile": (X, "bad = Tile(x, {2, 1})"),
    "reshape to one row": (X, "bad = Reshape(x, {1, 4})"),
    "reshape across rows": ("float[N,6] x", "bad = Reshape(x, {-1, 4})"),
    "reshape for transpose": (X, ROWS + "; t = Concat<axis=0>({4}, n); bad = Reshape(x, t)"),
    "reshape of a weight": (X, ROWS + "; t = Concat<axis=0>(n, {-1}); bad = Reshape(w(12), t)"),
    "reshape by a size that may be 0": (
        f"{X}, int64[1] k",
        ROWS + "; t = Concat<axis=0>(k, n, {4}); bad = Reshape(x, t)",
    ),
    "flatten": (X, "t = Transpose(x); bad = Flatten<axis=0>(t)"),
    "squeeze": ("float[N,1] x", "bad = Squeeze(x)"),
    "squeeze the rows": (X, "bad = Squeeze(x, {0})"),
    "concat": (X, "bad = Concat<axis=0>(x, x)"),
    "concat with a weight": (X, "bad = Concat<axis=1>(x, w(1, 4))"),
    "split": (X, "bad, b = Split<num_outputs=2>(x)"),
    "slice": (X, "bad = Slice(x, {0}, {1})"),
    "rows in reverse": (X, "bad = Slice(x, {-1}, {-9999999999}, {0}, {-1})"),
    "slice by the count": (X, ROWS + "; bad = Slice(w(9, 4), {0}, n); y = Add(x, bad)"),
    "gather": (X, "bad = Gather(x, {0})"),
    "gather with a short stride": (X, ROW_NUMBERS + "; i = Mul(r, {2}); f = Reshape(x, {-1}); bad = Gather(f, i)"),
    "gather beyond the row": (
        f"{X}, int64[N] k",
        ROW_NUMBERS + "; m = Mul(r, {4}); bad = Add(m, k); f = Reshape(x, {-1}); y = Gather(f, bad)",
    ),
    "gather of a place beyond the row": (
        "float[N,4] x, float[N,6] z",
        ROW_NUMBERS + "; m = Mul(r, {4}); k = ArgMax<axis=1, keepdims=0>(z); i = Add(m, k); f = Reshape(x, {-1}); "
        "bad = Gather(f, i)",
    ),
    "gather elements": (X, "i = Cast<to=7>(x); bad = GatherElements(x, i)"),
    "gather nd": (X, "i = ArgMax<axis=1>(x); bad = GatherND(x, i)"),
    "scatter nd": (X, "i = Unsqueeze({0}, {0}); bad = ScatterND(x, i, w(1, 4))"),
    "one hot of the count": ("int64[N] x", ROWS + "; bad = OneHot(x, n, {0.0, 1.0})"),
    "pad": (X, "bad = Pad(x, {1, 0, -1, 0})"),
    "resize": (IMAGE, "bad = Resize(x, , {2.0, 1.0, 1.0, 1.0})"),
    "interpolation of rank 3": ("float[N,2,3] x", 'bad = Resize<mode="linear">(x, , {1.0, 1.0, 2.0})'),
    "interpolation along named axes": ("float[N,2,3] x", 'bad = Resize<mode="linear", axes=[2]>(x, , {2.0})'),
    "resize to one row": (IMAGE, "bad = Resize(x, , , {1, 4, 3, 3})"),
    "grid sample": (IMAGE, "bad = GridSample(x, w(1, 2, 2, 2))"),
    "convolution": (IMAGE, f"{ROWS_SECOND}; bad = Conv(t, w(2, 2, 3, 3))"),
    "convolution by the rows": (IMAGE, "bad = Conv(x, x)"),
    "transposed convolution": (IMAGE, f"{ROWS_SECOND}; bad = ConvTranspose(t, w(2, 2, 3, 3))"),
    "pool indices": (IMAGE, "bad, y = MaxPool<kernel_shape=[2,2]>(x)"),
    "global pool": (IMAGE, "t = Transpose(x); bad = GlobalMaxPool(t)"),
    "blocks": (IMAGE, f"{ROWS_SECOND}; bad = DepthToSpace<blocksize=2>(t)"),
    "batch statistics": (IMAGE, "bad, m, v = BatchNormalization<training_mode=1>(x, w(4), w(4), w(4), w(4))"),
    "across channels": (IMAGE, f"{ROWS_SECOND}; bad = LRN<size=3>(t)"),
    "spectrogram": ("float[N,16,1] x", "t = Transpose<perm=[1,0,2]>(x); bad = STFT(t, {{1}}, w(2))"),
    "matmul of pairs": (X, "t = Transpose(x); bad = MatMul(x, t)"),
    "matmul over the rows": (X, "t = Transpose(x); bad = MatMul(t, x)"),
    "zero point for each row": ("uint8[N,4] x, uint8[4,2] m, uint8[2] z", "bad = MatMulInteger(x, m, z)"),
    "gemm": (X, "bad = Gemm<transA=1>(x, x)"),
    "gemm with a bias for each row": (X, "bad = Gemm(x, w(4, 2), w(3, 2))"),
    "einsum": (X, 'bad = Einsum<equation="bi,bj->ij">(x, x)'),
    "einsum that sums one of two": (X, 'bad = Einsum<equation="ai,bi->a">(x, x)'),
    "steps": ("float[N,5,3] x", "bad = GRU<hidden_size=2>(x, w(1, 6, 3), w(1, 6, 2))"),
    "one state for all": (STEPS, "bad = GRU<hidden_size=2>(x, w(1, 6, 3), w(1, 6, 2), , , w(1, 1, 2))"),
    "attention": (HEADS, "t = Transpose<perm=[2,1,0,3]>(x); bad = Attention(t, t, t)", 23),
    "rotary": (HEADS, "bad = RotaryEmbedding(x, w(1, 3, 2), w(1, 3, 2))", 23),
    "classifier": ("float[N] x", f"bad, y = ai.onnx.ml.LinearClassifier<{LINEAR}, classlabels_ints=[0,1]>(x)"),
    "regressor": (X, f"t = Transpose(x); bad = ai.onnx.ml.TreeEnsembleRegressor<{TREE}>(t)"),
    "features": ("float[N] x", "bad = ai.onnx.ml.ArrayFeatureExtractor(x, {0})"),
    "if on the data": ("bool[N] c, float[N,4] x", branches("c", "p = Relu(x)", "q = Neg(x)", "bad")),
    "if on one row": (X, ROWS + "; bad = Equal(n, {1}); " + branches("bad", "p = Relu(x)", "q = Neg(x)")),
    "if with one bad branch": (
        f"{X}, bool c",
        branches("c", "p = Relu(x)", "bad = Softmax<axis=0>(x); q = Neg(bad)"),
    ),
    "if that moves the rows": (f"{X}, bool c", branches("c", "p = Relu(x)", "q = Transpose(x)", "bad")),
    "loop over the rows": (
        X,
        "s = Shape(x); n = Gather(s, {{0}}); " + loop("n", "x", f"{GOES_ON}; next = Neg(h)", "bad, z"),
    ),
    "loop until the data say so": (
        "float[N] x",
        loop("{{3}}", "x", "on = Less(h, {{0.0}}); next = Neg(h)", "bad, z"),
    ),
    "loop that moves the rows": (X, loop("{{2}}", "x", f"{GOES_ON}; next = Transpose(h)", "bad, z")),
    "scan over the rows": (X, scan("w(4)", 0, "bad, z")),
    "fixed: reduce": ("float[1,4] x", "bad = ReduceSum(x)"),
    "fixed: squeeze": ("float[1,4] x", "bad = Squeeze(x)"),
    "fixed: first row": ("float[1,4] x", "bad = Gather(x, {{0}})"),
    "fixed: reshape that need not fit": ("float[1,S] x", "bad = Reshape(x, {-1, 3})"),
}
