"""Packed runs and caches in place, with the tensors on the device."""

import asyncio

import numpy as np
import pytest
import torch

import hetero_async as ha
from tests.decoders import tiny as tiny_decoder
from tests.models import minilm
from tests.planning.caching.layers import IN_PLACE, Layer
from tests.planning.packing.harness import AT_ONCE, assert_same, packed_runs
from tests.scheduling.parts import PATIENCE, gather
from tests.scheduling.test_steps import Rig
from tests.text_models import text_inputs, tiny


@pytest.fixture
def core(device):
    core = ha.Core()
    core.register_device("TESTED", device)
    return core


@pytest.fixture
def rig(core):
    layer = Layer()
    with Rig(layer, core.compile_model(layer.model(), "TESTED")) as rig:
        yield rig
        assert rig.compiled.plan.cache == IN_PLACE


def test_streams_share_steps_on_caches_that_grow_on_the_device(rig):
    first, idle, *others = rig.streams(0, 3, 1, 7, 250)
    for lengths in [(1, 1, 1, 1), (9, 1, 1, 8), (8, 2, 3, 1)]:
        rig.step_together([first, *others], lengths)
    idle.check_state()
    assert all(isinstance(cache, torch.Tensor) for cache in rig.variant.slots.views(range(1)))


def test_a_step_moves_no_cache_to_or_from_the_host(rig, device, monkeypatch):
    (stream,) = rig.streams(200)
    stream.step_sync()
    moved, upload = [], device.launcher_type.upload
    monkeypatch.setattr(
        device.launcher_type, "upload", lambda launcher, x: moved.append(x.size) or upload(launcher, x)
    )
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: moved.append(tensor.numel()) or tensor.to("cpu"))
    stream.request.infer_sync(stream.inputs())
    assert 0 < max(moved) <= 202  # the mask has that many


def test_neither_an_earlier_stream_nor_a_cancelled_step_leaves_nan_behind(rig):
    bad, long = rig.streams(0, 12)
    poisoned = bad.inputs(8)
    poisoned["x"][:] = np.nan
    bad.request.infer_sync(poisoned)
    bad.request.reset_state()
    (short,) = rig.streams(1)
    rig.step_together([short, long], [1, 1])
    poisoned = short.inputs(6)
    poisoned["x"][:] = np.nan
    with rig.held() as (written, _):
        short.request.start_async(poisoned)
        assert written.wait(PATIENCE)
        short.request.cancel()
    rig.step_together([short, long], [1, 1])


@pytest.mark.parametrize(
    ("architecture", "form"), [("llama", "optimum"), pytest.param("gpt2", "dynamo", marks=pytest.mark.slow)]
)
def test_a_decoder_generates_what_it_does_on_ort(core, architecture, form):
    async def tokens(device):
        async def answer(prompt):
            return [token async for token in decoder.generate(prompt, max_new_tokens=6, stop_ids=())]

        with ha.compile_decoder(tiny_decoder(architecture, form), device, core=core) as decoder:
            answers = await asyncio.gather(*(answer(list(range(3, 3 + length))) for length in (1, 9, 4)))
            assert decoder.compiled.plan.cache == IN_PLACE
            return answers

    assert asyncio.run(tokens("TESTED")) == asyncio.run(tokens("ORT"))


def test_a_packed_run_reads_nothing_back_until_it_ends(core, monkeypatch):
    path = tiny("bert")
    calls = [text_inputs(ha.read_model(path).inputs, each, seed) for seed, each in enumerate([5, [9, 4], 17, 1])]
    read_back = []
    for name in ("item", "tolist", "cpu"):
        own = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, own=own: read_back.append(x.shape) or own(x))
    with core.compile_model(path, "TESTED", **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls) == [(0, len(calls))]
    assert not read_back


@pytest.mark.slow
@pytest.mark.asyncio
async def test_thousands_of_mixed_lengths_get_the_cpus_answers(any_gpu):
    """Many more shapes come than a stream keeps, between calls that run as graphs."""
    is_real = any_gpu.device.type == "cuda"
    core, path = ha.Core(), minilm() if is_real else tiny("bert")
    core.register_device("GPU_UNDER_TEST", any_gpu)
    ports, lengths = ha.read_model(path).inputs, np.random.default_rng(0).integers(1, 60, 5000 if is_real else 400)
    calls = [text_inputs(ports, int(length), seed) for seed, length in enumerate(lengths)]
    options = {"device_properties": {"GPU_UNDER_TEST": {"recorded_shapes": 16}}}
    with core.compile_model(path, "GPU_UNDER_TEST", **options) as gpu, ha.compile_model(path, "ORT") as cpu:
        await gpu.warm_up(calls[0])
        for start in range(0, len(calls), 50):
            some = [calls[0], *calls[start : start + 50]]
            assert_same(await gather(gpu.infer, some), await gather(cpu.infer, some), 1e-3)
        assert not gpu.plan.notes
