"""Whole networks as `openvino.convert_model` writes them. Each comes with the inputs of some calls."""

import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.models import LIGHT_NETWORKS, download, light_network, minilm, tokenize

openvino = pytest.importorskip("openvino")

_SENTENCES = ["A request moves through the stages.", "Short.", "Weights stay compressed until a device needs them."]


def _noise(*shapes):
    rng = np.random.default_rng(0)
    return [[rng.standard_normal(shape, np.float32)] for shape in shapes]


def _from_onnx(proto):
    return openvino.convert_model(io.BytesIO(proto.SerializeToString()))


def _from_torch(network, calls):
    """The converter leaves every size open."""
    import torch

    with torch.no_grad():
        return openvino.convert_model(network, example_input=tuple(map(torch.from_numpy, calls[0]))), calls


def light(name):
    return _from_onnx(light_network(name)), _noise((1, 3, 224, 224))


def sentence_encoder(filename):
    calls = [list(tokenize(sentences).values()) for sentences in (_SENTENCES, _SENTENCES[:1])]
    return openvino.convert_model(minilm(filename)), calls


def small(name, *shapes):
    pytest.importorskip("torch")
    from tests.graph.ir import torch_networks

    calls = _noise(*shapes)
    return _from_torch(torch_networks.seeded(getattr(torch_networks, name), calls[0][0]), calls)


def _pretrained(kind, repository):
    pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    download(repository, "config.json")
    return getattr(transformers, kind).from_pretrained(download(repository, "model.safetensors").parent).eval()


def _from_transformers(network, names, calls, **settings):
    from tests.graph.ir.torch_networks import Outputs

    return _from_torch(Outputs(network, *names, **settings), calls)


def image_classifier(repository):
    network = _pretrained("AutoModelForImageClassification", repository)
    return _from_transformers(network, ["pixel_values"], _noise((2, 3, 224, 224), (1, 3, 224, 224)))


def distilgpt2():
    network = _pretrained("AutoModelForCausalLM", "distilbert/distilgpt2")
    calls = [list(tokenize(sentences).values())[:2] for sentences in (_SENTENCES, _SENTENCES[:1])]
    return _from_transformers(network, ["input_ids", "attention_mask"], calls, use_cache=False)


def whisper_encoder():
    network = _pretrained("AutoModel", "openai/whisper-tiny").encoder
    return _from_transformers(network, ["input_features"], _noise((1, 80, 3000)))


def quantised():
    """SqueezeNet in int8, with a scale for each channel of its weights."""
    from onnx import version_converter
    from onnxruntime import quantization

    proto, calls = version_converter.convert_version(light_network("squeezenet"), 13), _noise((1, 3, 224, 224))

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{proto.graph.input[0].name: image} for (image,) in calls])

        def get_next(self):
            return next(self.feeds, None)

    with TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantization.quantize_static(proto, path, Calibration(), per_channel=True)
        model = openvino.convert_model(io.BytesIO(path.read_bytes()))
    assert "FakeQuantize" in {node.get_type_name() for node in model.get_ops()}
    return model, calls


QUICK = {
    "lstm": partial(small, "lstm", (2, 7, 12), (3, 4, 12)),
    "gru": partial(small, "gru", (2, 7, 12), (3, 4, 12)),
    "detector": partial(small, "Detector", (2, 3, 64, 96), (1, 3, 128, 64)),
    "recogniser": partial(small, "Recogniser", (2, 3, 32, 80), (1, 3, 32, 52)),
}
NETWORKS = {
    **{name: partial(light, name) for name in LIGHT_NETWORKS},
    **QUICK,
    "minilm": partial(sentence_encoder, "onnx/model.onnx"),
    "minilm-int8": partial(sentence_encoder, "onnx/model_quantized.onnx"),
    "resnet-50": partial(image_classifier, "microsoft/resnet-50"),
    "vit": partial(image_classifier, "google/vit-base-patch16-224"),
    "distilgpt2": distilgpt2,
    "whisper-encoder": whisper_encoder,
    "squeezenet-int8": quantised,
}
