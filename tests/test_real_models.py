"""Pretrained and full-size networks, against plain ONNX Runtime."""

import itertools

import numpy as np
import pytest

import hetero_async as ha
from tests.models import LIGHT_NETWORKS, light_network, minilm, ort_outputs, tokenize
from tests.scheduling.parts import gather

SENTENCES = [
    f"{who} {what} {when}."
    for who, what, when in itertools.product(
        ["A nurse", "The old ferry", "My neighbour's cat", "Nobody", "The committee"],
        ["left", "crossed the harbour", "refused to sign the agreement", "slept", "made an extraordinary noise"],
        ["at dawn", "during the long winter of the strike"],
    )
]

CUT = {"device_properties": {"ORT": {"exclude_ops": ["Softmax", "Erf", "Relu", "Gemm"]}}}


def pooled(hidden, mask):
    sums = (hidden * mask[..., None]).sum(1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


@pytest.mark.asyncio
@pytest.mark.parametrize("options", [{}, CUT], ids=["whole", "cut"])
@pytest.mark.parametrize("filename", ["onnx/model.onnx", "onnx/model_quantized.onnx"])
async def test_minilm_matches_onnx_runtime(filename, options):
    inputs = tokenize(SENTENCES)
    (expected,) = ort_outputs(minilm(filename), inputs)
    async with await ha.compile_model_async(minilm(filename), "HETERO:ORT,NUMPY", **options) as compiled:
        assert {stage.device for stage in compiled.stages} == ({"ORT", "NUMPY"} if options else {"ORT"})
        hidden = (await compiled.create_infer_request().infer(inputs))[0]
    mask = inputs["attention_mask"]
    assert (pooled(hidden, mask) * pooled(expected, mask)).sum(1).min() > 0.99
    if "quantized" not in filename:
        np.testing.assert_allclose(hidden, expected, atol=1e-4)


@pytest.mark.asyncio
async def test_minilm_padded_and_batched_matches_each_sentence_alone():
    inputs = [tokenize([sentence]) for sentence in SENTENCES[:16]]
    with ha.compile_model(minilm(), "ORT", max_batch_size=8, pad=dict.fromkeys(inputs[0], 0)) as compiled:
        together = await gather(compiled.infer, inputs)
        assert compiled.statistics().stages[0].mean_batch_size > 1
        for each, result in zip(inputs, together, strict=True):
            np.testing.assert_allclose(result[0], compiled.infer_sync(each)[0], atol=1e-4)


HEAVY = {"bvlc_alexnet", "vgg19", "zfnet512"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in HEAVY else []) for name in LIGHT_NETWORKS]
)
def test_light_networks_match_onnx_runtime_whole_and_cut(name):
    proto = light_network(name)
    image = {proto.graph.input[0].name: np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)}
    (expected,) = ort_outputs(proto, image)
    assert expected.std() > 1e-3 * np.abs(expected).max()
    model = ha.read_model(proto)
    for options in ({}, CUT):
        with ha.compile_model(model, "ORT,NUMPY", **options) as compiled:
            assert (len(compiled.stages) > 1) == bool(options)
            np.testing.assert_allclose(compiled.infer_sync(image)[0], expected, atol=1e-4 * np.abs(expected).max())
