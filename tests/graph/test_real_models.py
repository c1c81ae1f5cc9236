"""Published models, read and run through `compile_model`, against ONNX Runtime alone."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hetero_async as ha
from tests import exported
from tests.graph.test_features_on_devices import DEVICES
from tests.models import download, minilm, ort_outputs

pytestmark = pytest.mark.slow

DEVICE_LISTS = [device if device == "NUMPY" else f"{device},NUMPY" for device in DEVICES]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def piper(folder):
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.random.default_rng(0).integers(1, 100, (1, 24))
    no_randomness = np.float32([0, 1, 0])
    return path, [{"input": phonemes, "input_lengths": np.int64([24]), "scales": no_randomness}]


def whisper_encoder(folder):
    return download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"), [{"input_features": noise(1, 80, 3000)}]


def whisper_decoder(folder):
    """Its whole network lies in the two branches of an If: one for the first token, one that uses the cache."""
    path = download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    names = [
        f"past_key_values.{layer}.{side}.{part}"
        for layer in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    ]
    common = {"input_ids": np.int64([[50258]]), "encoder_hidden_states": noise(1, 1500, 384)}
    cache = {name: noise(1, 6, 3 if "decoder" in name else 1500, 64) for name in names}
    return path, [common | cache | {"use_cache_branch": np.array([cached])} for cached in (False, True)]


def detr(folder):
    feeds = [{"pixel_values": noise(*shape)} for shape in ((1, 3, 160, 224), (2, 3, 96, 128))]
    return exported.detr(folder / "detr.onnx"), feeds


def scikit_learn(folder):
    """Text and numbers in; labels and a list of dicts out."""
    skl2onnx = pytest.importorskip("skl2onnx")
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn import compose, ensemble, impute, pipeline, preprocessing

    numbers, colours = noise(200, 3), np.array(["red", "green", "blue", "grey"] * 50, object)[:, None]
    labels = np.where((numbers[:, 0] > 0) ^ (colours[:, 0] == "red"), "yes", "no")
    numbers[::7, 1] = np.nan
    scaling = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    columns = compose.make_column_transformer((scaling, [0, 1, 2]), (preprocessing.OneHotEncoder(), [3]))
    estimator = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(20, random_state=0))
    estimator.fit(np.hstack([numbers, colours]), labels)
    types = [("numbers", FloatTensorType([None, 3])), ("colour", StringTensorType([None, 1]))]
    onnx.save(skl2onnx.convert_sklearn(estimator, initial_types=types), folder / "forest.onnx")
    return folder / "forest.onnx", [{"numbers": numbers[:n], "colour": colours[:n]} for n in (1, 50)]


@pytest.fixture(scope="module", params=[piper, whisper_encoder, whisper_decoder, detr, scikit_learn])
def published(request, tmp_path_factory):
    path, feeds = request.param(tmp_path_factory.mktemp("model"))
    return path, [(feed, ort_outputs(path, feed)) for feed in feeds]


def assert_close(actual, expected):
    if isinstance(expected, list):
        assert actual == [pytest.approx(each, abs=1e-5) for each in expected]
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max(initial=0), strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("devices", DEVICE_LISTS)
def test_a_published_model_matches_onnx_runtime(published, devices):
    path, calls = published
    with ha.compile_model(path, devices) as compiled:
        for feed, expected in calls:
            for actual, wanted in zip(compiled.infer_sync(feed).values(), expected, strict=True):
                assert_close(actual, wanted)


def test_a_published_model_means_the_same_once_saved(published, tmp_path):
    path, calls = published
    ha.save_model(ha.read_model(path), tmp_path / "copy.onnx")
    for feed, expected in calls:
        for actual, wanted in zip(ort_outputs(tmp_path / "copy.onnx", feed), expected, strict=True):
            assert_close(actual, wanted)


def test_every_inferred_type_admits_what_is_computed(published, tmp_path):
    path, calls = published
    model = ha.read_model(path)
    computed = [node for node in model.get_ops() if node.inputs and not isinstance(node, ha.Result)]
    # Large tensors stay inside: their shapes are enough.
    values = [value for node in computed for value in node.outputs if value.shape is not None]
    ha.save_model(ha.Model([ha.ops.shape(value) for value in values], model.parameters), tmp_path / "shapes.onnx")
    for feed, _ in calls:
        for value, shape in zip(values, ort_outputs(tmp_path / "shapes.onnx", feed), strict=True):
            assert value.type.admits(tuple(shape)), (value, shape)


@pytest.fixture(scope="module")
def distilgpt2(tmp_path_factory):
    return exported.distilgpt2(tmp_path_factory.mktemp("model") / "distilgpt2.onnx")


@pytest.mark.parametrize("devices", DEVICE_LISTS)
def test_distilgpt2_with_its_cache_as_state_matches_one_pass_over_the_whole_text(distilgpt2, devices):
    texts = np.random.default_rng(0).integers(0, 5000, (2, 9))
    nothing = np.zeros((2, exported.GPT2_HEADS, 0, exported.GPT2_HEAD_SIZE), np.float32)
    expected = ort_outputs(distilgpt2, {"input_ids": texts} | dict.fromkeys(exported.GPT2_CACHE, nothing))[0]
    model = ha.read_model(distilgpt2)
    model.make_stateful(exported.GPT2_CACHE)
    with ha.compile_model(model, devices) as compiled:
        requests = [compiled.create_infer_request() for _ in texts]
        for tokens in (slice(0, 6), slice(6, 7), slice(7, 8), slice(8, 9)):
            for row, request in enumerate(requests):
                assert_close(request.infer_sync(texts[[row], tokens])["logits"], expected[[row], tokens])


def test_the_ranking_example_puts_the_right_article_first():
    minilm(), minilm("tokenizer.json")
    example = Path(__file__).parents[2] / "examples/ranking_pipeline.py"
    printed = subprocess.check_output([sys.executable, example, "I forgot my password"], text=True)
    assert printed.splitlines()[-3].endswith("Resetting a forgotten password")
