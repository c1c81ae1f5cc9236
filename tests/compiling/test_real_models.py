"""The gate and the self-check leave real models alone: no repair, no note, and no call on the reference."""

import asyncio
from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
from attrs import frozen

import hetero_async as ha
from hetero_async.compiling.layout import Layout
from tests import exported
from tests.models import LIGHT_NETWORKS, download, kept, light_network, minilm, tokenize

pytestmark = pytest.mark.slow

SENTENCES = ["the quick brown fox jumps over the lazy dog", "a cat sat", "rain is expected later in the week"]


def statically_quantised(name, source, inputs):
    from hetero_devices.ort import quantize

    return kept(f"{name}-static", lambda path: ha.save_model(quantize(source(), [inputs(1), inputs(2)]), path))


def dynamically_quantised(name, source):
    from onnxruntime.quantization import quantize_dynamic

    return kept(f"{name}-dynamic", lambda path: quantize_dynamic(source(), path, ["MatMul"]))


def text(rows):
    return tokenize(SENTENCES[:rows])


def smooth(shape, rows):
    """Neighbouring values are alike, as in a picture or a spectrogram."""
    walk = np.random.default_rng(rows).normal(size=(rows, *shape)).cumsum(-1).cumsum(-2)
    return [(walk / walk.std()).astype(np.float32)]


def decoding_step(rows, tokens=1, past=5):
    generator = np.random.default_rng(rows)
    shape = rows, exported.GPT2_HEADS, past, exported.GPT2_HEAD_SIZE
    cache = {name: generator.standard_normal(shape, np.float32) for name in exported.GPT2_CACHE}
    return {"input_ids": generator.integers(0, 50_000, (rows, tokens)), **cache}


def phonemes(rows):
    ids = np.random.default_rng(rows).integers(1, 100, (rows, 20))
    return {"input": ids, "input_lengths": np.full(rows, 20), "scales": np.array([0.667, 1, 0.8], np.float32)}


def resnet():
    return kept("resnet50", partial(exported.image_classifier, "microsoft/resnet-50"))


def vit():
    return kept("vit", partial(exported.image_classifier, "google/vit-base-patch16-224"))


def distilgpt2():
    return kept("distilgpt2", exported.distilgpt2)


@frozen
class Subject:
    source: Callable
    inputs: Callable
    """For this many rows."""
    has_open_batch: bool = True
    not_zeroed: tuple = ()


image = partial(smooth, (3, 224, 224))
whisper = partial(download, "Xenova/whisper-tiny")
piper = partial(download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

SUBJECTS = {
    "minilm": Subject(minilm, text),
    "minilm-dynamic": Subject(partial(minilm, "onnx/model_quantized.onnx"), text),
    "minilm-static": Subject(partial(statically_quantised, "minilm", minilm, text), text),
    "resnet50": Subject(resnet, image),
    "resnet50-static": Subject(partial(statically_quantised, "resnet50", resnet, image), image),
    "vit": Subject(vit, image),
    "vit-dynamic": Subject(partial(dynamically_quantised, "vit", vit), image),
    "whisper": Subject(partial(whisper, "onnx/encoder_model.onnx"), partial(smooth, (80, 3000))),
    "distilgpt2": Subject(distilgpt2, decoding_step),
    "distilgpt2-dynamic": Subject(partial(dynamically_quantised, "distilgpt2", distilgpt2), decoding_step),
    "piper": Subject(piper, phonemes, not_zeroed=("input_lengths", "scales")),
    **{f"light-{name}": Subject(partial(light_network, name), image, False) for name in LIGHT_NETWORKS},
}
DEVICE_LISTS = {"default": None, "OPENVINO": "HETERO:OPENVINO,ORT"}


def zeroed(inputs, kept_names):
    if isinstance(inputs, list):
        return list(map(np.zeros_like, inputs))
    return {name: array if name in kept_names else np.zeros_like(array) for name, array in inputs.items()}


@pytest.fixture
def segments(monkeypatch):
    """Gives the segments of every variant of a stage, however the runtime keeps those."""
    layouts, create = [], Layout.__init__

    def record(self, model, context, *others):
        create(self, model, context, *others)
        layouts.extend([self] if context.records else [])

    monkeypatch.setattr(Layout, "__init__", record)
    return lambda: [segment for layout in layouts for segment in layout.segments.values()]


def assert_left_alone(compiled, notes_of_the_plan, segments):
    assert compiled.plan.notes == notes_of_the_plan
    assert {segment.host.name for segment in segments} == {stage.device for stage in compiled.plan.stages}
    assert not any(segment.fallback for segment in segments)
    assert any(segment.verified for segment in segments)


@pytest.mark.parametrize("devices", DEVICE_LISTS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_real_model_raises_no_false_alarm(name, devices, segments):
    subject = SUBJECTS[name]
    one, zeros = subject.inputs(1), zeroed(subject.inputs(1), subject.not_zeroed)

    async def crowd():
        await asyncio.gather(*map(compiled.infer, [one, zeros, one]))

    # Only the first call of a kind is compared, so zeros come first for one row, and real inputs for several.
    # A busy machine is no alarm, and "immediate" makes the crowd share a run.
    options = {"verify_seconds": 600, "max_batch_size": 4, "executor": "immediate"}
    with ha.compile_model(subject.source(), DEVICE_LISTS[devices], **options) as compiled:
        notes = compiled.plan.notes
        for inputs in (zeros, one, *([subject.inputs(2)] if subject.has_open_batch else [])):
            compiled.infer_sync(inputs)
        asyncio.run(crowd())
        assert_left_alone(compiled, notes, segments())


@pytest.mark.parametrize("devices", DEVICE_LISTS)
def test_a_first_decoding_step_with_an_empty_cache_stays_on_its_runtime(devices, segments):
    with ha.compile_model(distilgpt2(), DEVICE_LISTS[devices], verify_seconds=600) as compiled:
        notes = compiled.plan.notes
        compiled.infer_sync(decoding_step(1, tokens=4, past=0))
        assert_left_alone(compiled, notes, segments())
