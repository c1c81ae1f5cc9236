"""The sizes and element types of ONNX Runtime's own operators, against its runs."""

import numpy as np
import onnx
import pytest

import hetero_async as ha
from tests.graph.sizes.harness import Analysed, check_valid_call
from tests.models import minilm, ort_outputs, tokenize

SCALE, ZERO = np.array(0.1, np.float32), np.array(1, np.uint8)
CODED = [SCALE, ZERO]


def f(*shape):
    return np.ones(shape, np.float32)


def u(*shape):
    return np.ones(shape, np.uint8)


def i(*shape):
    return np.ones(shape, np.int32)


X = f(2, 3, 32)
CASES = [  # the operator, its inputs, the outputs to ask for, and its attributes
    *[(name, [X], 1, {}) for name in ("Gelu", "QuickGelu", "FastGelu")],
    *[(name, [X, f(32)], 1, {}) for name in ("BiasGelu", "FastGelu")],
    *[(name, [u(2, 3), *CODED, *CODED], 1, {}) for name in ("QLinearLeakyRelu", "QLinearSigmoid")],
    ("QLinearSoftmax", [u(2, 3), *CODED, *CODED], 1, {"opset": 13}),
    *[(name, [u(2, 1), *CODED, u(3), *CODED, *CODED], 1, {}) for name in ("QLinearAdd", "QLinearMul")],
    ("QLinearWhere", [np.ones((2, 1), bool), u(3), *CODED, u(4, 1, 1), *CODED, *CODED], 1, {}),
    ("QLinearConcat", [*CODED, u(2, 3), *CODED, u(2, 4), *CODED], 1, {"axis": -1}),
    ("QLinearAveragePool", [u(2, 3, 7, 6), *CODED, *CODED], 1, {"kernel_shape": [2, 3], "strides": [2, 2]}),
    ("QLinearGlobalAveragePool", [u(2, 3, 7, 6), *CODED, *CODED], 1, {}),
    ("QuantizeLinear", [X, *CODED], 1, {}),
    ("DequantizeLinear", [u(2, 3), f(3), u(3)], 1, {"axis": 1}),
    ("FusedConv", [f(2, 3, 5, 5), f(4, 3, 2, 2), f(4)], 1, {"activation": "Relu"}),
    ("FusedGemm", [f(2, 3), f(4, 3), f(4)], 1, {"activation": "Relu", "transB": 1}),
    ("FusedMatMul", [f(2, 4, 3), f(2, 5, 4)], 1, {"transA": 1, "transB": 1}),
    ("FusedMatMul", [f(3, 2, 6, 4), f(4, 2, 6, 5)], 1, {"transBatchA": 1, "transBatchB": 1}),
    ("SkipLayerNormalization", [X, f(3, 32), f(32), f(32), f(32)], (0, 3), {}),
    ("SkipSimplifiedLayerNormalization", [X, X, f(32)], (0, 3), {}),
    ("EmbedLayerNormalization", [i(2, 3), i(2, 3), f(5, 8), f(4, 8), f(2, 8), f(8), f(8), i(2, 3)], 3, {}),
    ("EmbedLayerNormalization", [i(2, 3), None, f(5, 8), f(4, 8), None, f(8), f(8), None, i(1, 3)], 2, {}),
    ("DynamicQuantizeMatMul", [X, u(32, 5), *CODED], 1, {}),
    ("MatMulIntegerToFloat", [u(2, 3), u(3, 5), SCALE, SCALE], 1, {}),
    ("MatMulNBits", [X, u(5, 2, 8), f(10)], 1, {"K": 32, "N": 5, "bits": 4, "block_size": 16}),
    ("MatMulBnb4", [X, u(80), f(10)], 1, {"K": 32, "N": 5, "block_size": 16, "quant_type": 1}),
    ("QGemm", [u(2, 3), *CODED, u(4, 3), *CODED], 1, {"transB": 1}),
    ("QGemm", [u(2, 3), *CODED, u(3, 4), *CODED, i(4), *CODED], 1, {}),
    ("GatherBlockQuantized", [u(5, 16), i(2, 3), f(5, 2)], 1, {"block_size": 16}),
    ("RotaryEmbedding", [X, np.ones((2, 3), np.int64), f(6, 4), f(6, 4)], 1, {}),
    ("RotaryEmbedding", [f(2, 4, 3, 8), np.ones(1, np.int64), f(6, 4), f(6, 4)], 1, {}),
    ("Attention", [X, f(32, 24), f(24), i(2, 3)], 1, {"num_heads": 2}),
    ("Attention", [X, f(32, 20), f(20), i(2)], 1, {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 12]}),
    ("Attention", [X, f(32, 24), f(24), i(2, 8), f(2, 2, 2, 5, 4)], 2, {"num_heads": 2}),
    ("QAttention", [u(2, 3, 8), u(8, 24), f(24), SCALE, SCALE, i(2, 3)], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [X, f(2, 5, 32), f(2, 5, 16)], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [X, f(2, 2, 5, 16), f(2, 2, 5, 16)], 1, {"num_heads": 2}),
    ("MultiHeadAttention", [X, X, X, None, i(2, 7), None, f(2, 2, 4, 16), f(2, 2, 4, 16)], 3, {"num_heads": 2}),
    *[
        (
            "GroupQueryAttention",
            [*inputs, f(2, 2, past, 8), f(2, 2, past, 8), i(2) * 4, i(1) * 5],
            3,
            {"num_heads": 4, "kv_num_heads": 2},
        )
        for inputs in ([f(2, 1, 32), f(2, 1, 16), f(2, 1, 16)], [f(2, 1, 64), None, None])
        for past in (4, 9)
    ],
]


def one_node(name, inputs, outputs, attributes):
    feed = {f"x{index}": array for index, array in enumerate(inputs) if array is not None}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    reads = [f"x{index}" * (array is not None) for index, array in enumerate(inputs)]
    writes = [f"y{index}" * (index in wanted) for index in range(max(wanted) + 1)]
    ports = [
        onnx.helper.make_tensor_value_info(key, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for key, array in feed.items()
    ]
    node = onnx.helper.make_node(name, reads, writes, domain="com.microsoft", **attributes)
    graph = onnx.helper.make_graph([node], name, ports, [onnx.ValueInfoProto(name=each) for each in writes if each])
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def check_against_a_run(proto, feed):
    outputs, model = ort_outputs(proto, feed), ha.read_model(proto)
    inputs = [feed[value.name] for value in model.inputs]
    check_valid_call(model, inputs, outputs)
    facts = Analysed(model, inputs, is_open=False).outputs
    assert [(fact.dtype, len(fact.dims)) for fact in facts] == [(each.dtype, each.ndim) for each in outputs]
    assert all(value.type.admits(each.shape) for value, each in zip(model.outputs, outputs, strict=True))
    return model


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_sizes_and_types_are_those_of_a_run(case):
    check_against_a_run(*one_node(*case))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_minilm_as_onnx_runtimes_optimiser_writes_it():
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    proto = optimizer.optimize_model(str(minilm()), "bert", 12, 384, opt_level=0).model
    feed = tokenize(["a cat sat", "dogs"])
    model = check_against_a_run(proto, feed)
    assert any(node.domain == "com.microsoft" for node in model.get_ordered_ops())
    assert Analysed(model, [feed[value.name] for value in model.inputs], is_open=True).is_vouched_for
