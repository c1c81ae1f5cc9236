"""Published models get in, run from the command line with no inputs, and answer as their own framework does."""

import asyncio

import numpy as np
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.planning.describing import batching_of
from tests.converting.published import PUBLISHED, converted
from tests.models import download, minilm, ort_outputs
from tests.planning.packing.harness import AT_ONCE, assert_one_run
from tests.text_models import text_inputs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def assert_runs_with_no_other_argument(source, outputs):
    result = CliRunner().invoke(main, ["run", str(source)])
    assert result.exit_code == 0, result.output
    assert all(f"{port.name}: float32[1," in result.stdout for port in outputs), result.stdout
    assert "nan" not in result.stdout and "were invented" in result.stderr


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max(), strict=True)


def batching(compiled):
    return [batching_of(compiled.plan, leg).partition(", because of")[0] for leg in compiled.plan.legs]


async def at_once(compiled, calls):
    return await asyncio.gather(*map(compiled.infer, calls))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_converted_model_runs_matches_pytorch_and_batches(name):
    torch, subject = pytest.importorskip("torch"), PUBLISHED[name]
    path, module = converted(name), subject.load()
    example_size, *other_sizes = subject.sizes
    calls = [subject.inputs(1, example_size), *(subject.inputs(2, size) for size in other_sizes)]
    with ha.compile_model(path) as compiled:
        for inputs, found in zip(calls, asyncio.run(at_once(compiled, calls)), strict=True):
            with torch.no_grad():
                expected = module(**{key: torch.from_numpy(array) for key, array in inputs.items()})
            assert list(found) == list(expected)
            for key, tensor in expected.items():
                assert_close(found[key], tensor.numpy())
        assert batching(compiled) == [subject.batching]
        assert_runs_with_no_other_argument(path, compiled.outputs)


@pytest.mark.parametrize("name", PUBLISHED)
def test_its_calls_do_share_a_run(name):
    subject = PUBLISHED[name]
    if subject.batching.endswith("any length"):
        assert_one_run(converted(name), [subject.inputs(1, size) for size in subject.sizes], tolerance=2e-3)
        return
    with ha.compile_model(converted(name), "ORT", **AT_ONCE) as compiled:
        asyncio.run(at_once(compiled, [subject.inputs(1, subject.sizes[-1])] * 2))
        assert compiled.statistics().stages[0].batch_sizes == {2: 1}


def test_minilm_from_the_hub_runs_matches_onnx_runtime_and_packs():
    path, address = minilm(), "hf://Xenova/all-MiniLM-L6-v2"
    with ha.compile_model(address) as compiled:
        inputs = text_inputs(compiled.inputs, [23, 4])
        assert_close(compiled.infer_sync(inputs)[0], ort_outputs(path, inputs)[0])
        assert batching(compiled) == ["yes, any length"]
        assert_runs_with_no_other_argument(address, compiled.outputs)


def test_piper_from_the_hub_runs_and_matches_onnx_runtime():
    path, address = download(*PIPER), "hf://" + "/".join(PIPER)
    with ha.compile_model(address) as compiled:
        for length in (9, 31):
            phonemes, no_randomness = (
                np.random.default_rng(length).integers(1, 100, (1, length)),
                np.float32([0, 1, 0]),
            )
            inputs = {"input": phonemes, "input_lengths": np.int64([length]), "scales": no_randomness}
            assert_close(compiled.infer_sync(inputs)[0], ort_outputs(path, inputs)[0])
        encoder, sampler, decoder = batching(compiled)
        assert encoder == decoder == "yes, equal shapes only" and sampler.endswith("draws random numbers")
        assert_runs_with_no_other_argument(address, compiled.outputs)
