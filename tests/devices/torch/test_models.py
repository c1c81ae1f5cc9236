"""Whole models and ONNX's node suite, through the public API."""

import asyncio

import numpy as np
import pytest
import torch

import hetero_async as ha
from tests.conformance import harness
from tests.devices.numpy_engine.running import assert_close
from tests.models import LIGHT_NETWORKS, download, light_network, minilm, ort_outputs, parse, tokenize

ROUNDING = {
    *("attention_4d_fp16", "attention_4d_causal_fp16", "attention_4d_causal_fp16_expanded"),
    *("dft_inverse", "dft_inverse_opset19"),
    *("geglu_expanded", "geglu_approximate_none_expanded", "geglu_float16_expanded"),
}
"""Cases whose tolerance is two places of float16, or 1e-7 beside values near 1. They get a wider one."""

rng = np.random.default_rng(0)


@pytest.fixture
def core(device):
    core = ha.Core()
    core.register_device("T", device)
    return core


def check(core, model, calls, tolerance=1e-4):
    with core.compile_model(model, "T") as compiled:
        for inputs in calls:
            expected = ort_outputs(model, inputs)
            for _ in range(3):
                for actual, wanted in zip(compiled.infer_sync(inputs).values(), expected, strict=True):
                    assert_close(actual, wanted, 0, tolerance * np.abs(wanted).max())


def test_the_entry_point_runs_a_model_on_pytorch_tensors():
    with ha.compile_model(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "torch.cpu") as compiled:
        assert compiled.infer_sync(torch.arange(3.0))["y"].tolist() == [0, -1, -2]


@pytest.mark.gpu
def test_an_input_may_be_a_tensor_on_the_gpu(gpu):
    with ha.compile_model(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"), "TORCH.cuda") as compiled:
        assert compiled.infer_sync(torch.arange(3.0, device="cuda"))["y"].tolist() == [0, -1, -2]


@pytest.mark.asyncio
async def test_tensors_stay_on_the_gpu_between_its_stages_and_one_bad_index_fails_one_caller(any_gpu):
    core, table = ha.Core(), rng.normal(size=(10, 40)).astype(np.float32)
    core.register_device("T", any_gpu)
    model = parse(
        "g (int64[n] at) => (float[n,40] y) { rows = Gather(table, at)  t = Neg(rows)  y = Exp(t) }", table=table
    )
    indices = [999 if step == 7 else step % 10 for step in range(40)]
    async with core.compile_model(model, "T", cuts=["rows", "t"]) as compiled:
        results = await asyncio.gather(*(compiled.infer([[index]]) for index in indices), return_exceptions=True)
    for index, result in zip(indices, results, strict=True):
        if index == 999:
            assert isinstance(result, ha.InputError)
        else:
            assert_close(result["y"], np.exp(-table[[index]]))
    assert not hasattr(any_gpu, "log") or any_gpu.entries("wait")


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_NETWORKS)
def test_light_network(core, name):
    model = light_network(name)
    check(core, model, [{model.graph.input[0].name: rng.random((1, 3, 224, 224), np.float32)}])


@pytest.mark.slow
@pytest.mark.parametrize(("file", "tolerance"), [("model", 1e-4), ("model_quantized", 0.1)])
def test_minilm(core, file, tolerance):
    calls = [tokenize(["A stream for each worker.", "Short."]), tokenize(["Weights are uploaded once."])]
    check(core, minilm(f"onnx/{file}.onnx"), calls, tolerance)


@pytest.mark.slow
def test_whisper_encoder(core):
    model = download("Xenova/whisper-tiny", "onnx/encoder_model.onnx")
    check(core, model, [{"input_features": rng.normal(size=(1, 80, 3000)).astype(np.float32)}], 1e-3)


@pytest.mark.slow
def test_every_node_case_is_right_or_declined(core):
    def engine(proto, inputs):
        with core.compile_model(proto, "T", executor="immediate", max_batch_size=1) as compiled:
            *_, outputs = (compiled.infer_sync(inputs) for _ in range(3))
        return [outputs[index] for index in range(len(proto.graph.output))]

    failures, passed = {}, 0
    for name, case in harness.cases().items():
        wider = type(case)(**vars(case) | {"rtol": 3e-3, "atol": 1e-6}) if name in ROUNDING else case
        why = harness.failure(wider, engine)
        passed += why is None
        if why and "PlacementError" not in why:
            failures[name] = why
    assert not failures
    assert passed >= 1590


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_the_cpu(capsys):
    pytest.importorskip("batched"), pytest.importorskip("transformers")
    from benchmarks import gpu

    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2)).eval()
    asyncio.run(gpu.main("TORCH.cpu", {"tiny": (layers, [{"x": np.ones((1, 8), np.float32)}])}, 0.02, 4))
    assert capsys.readouterr().out.count("| tiny") == 3
