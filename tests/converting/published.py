"""Published models, each with a way to load it and inputs of any size."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pytest
from attrs import frozen

import hetero_async as ha
from tests.models import download, kept
from tests.text_models import text_inputs

_UNTYPED = ("input_ids", "attention_mask")
_TYPED = (*_UNTYPED, "token_type_ids")
_ANY, _EQUAL = "yes, any length", "yes, equal shapes only"


@frozen
class Published:
    load: Callable
    inputs: Callable
    """Given the number of rows and a size."""
    sizes: tuple
    """The example's, and then others."""
    batching: str


def pretrained(class_name, repository, part=None):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    download(repository, "config.json")
    folder = download(repository, "model.safetensors").parent
    with torch.random.fork_rng():
        torch.manual_seed(0)  # RoBERTa's checkpoint has no pooler, so it gets a random one
        network = getattr(transformers, class_name).from_pretrained(folder)
    return getattr(network, part) if part else network


def resnet_18():
    """timm's weights, in transformers' class for the same network."""
    transformers = pytest.importorskip("transformers")
    from safetensors.torch import load_file

    renamings = {
        r"^conv1": "resnet.embedder.embedder.convolution",
        r"^bn1": "resnet.embedder.embedder.normalization",
        r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
        r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
        r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        r"^fc": "classifier.1",
    }
    weights = load_file(download("timm/resnet18.a1_in1k", "model.safetensors"))
    for pattern, replacement in renamings.items():
        weights = {re.sub(pattern, replacement, name): weight for name, weight in weights.items()}
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    network.load_state_dict(weights)
    return network.eval()


def _text(class_name, repository, names):
    def inputs(rows, length):
        return text_inputs(names, [length - row for row in range(rows)])

    return Published(partial(pretrained, class_name, repository), inputs, (9, 23, 4), _ANY)


def _noise(name, shape):
    return lambda rows, size: {name: np.random.default_rng(size).standard_normal((rows, *shape(size)), np.float32)}


_images = _noise("pixel_values", lambda side: (3, side, side))

PUBLISHED = {
    "minilm": _text("BertModel", "sentence-transformers/all-MiniLM-L6-v2", _TYPED),
    "reranker": _text("BertForSequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2", _TYPED),
    "bert-ner": _text("BertForTokenClassification", "dslim/bert-base-NER", _TYPED),
    "distilbert-sst-2": _text(
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        _UNTYPED,
    ),
    "roberta": _text("RobertaModel", "FacebookAI/roberta-base", _UNTYPED),
    "t5-encoder": _text("T5EncoderModel", "google-t5/t5-small", _UNTYPED),
    "resnet-18": Published(resnet_18, _images, (224, 160), _EQUAL),
    "resnet-50": Published(
        partial(pretrained, "ResNetForImageClassification", "microsoft/resnet-50"), _images, (224, 160), _EQUAL
    ),
    "vit": Published(
        partial(pretrained, "ViTForImageClassification", "google/vit-base-patch16-224"), _images, (224, 224), "yes"
    ),
    "dinov2": Published(partial(pretrained, "Dinov2Model", "facebook/dinov2-small"), _images, (224, 154), _ANY),
    "whisper-encoder": Published(
        partial(pretrained, "WhisperModel", "openai/whisper-tiny", "encoder"),
        _noise("input_features", lambda frames: (80, frames)),
        (3000, 3000),
        "yes",
    ),
    "wav2vec2": Published(
        partial(pretrained, "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"),
        _noise("input_values", lambda samples: (samples,)),
        (8000, 12345),
        _ANY,
    ),
}


def converted(name):
    """The path of what `convert_model` makes from an example of one row."""
    subject = PUBLISHED[name]

    def write(path):
        ha.save_model(ha.convert_model(subject.load(), example_input=subject.inputs(1, subject.sizes[0])), path)

    return kept(f"converted-{name}", write)
