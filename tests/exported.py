"""Pretrained models that are published only for PyTorch, exported as their users would."""

import json
import re
import warnings

import pytest

from tests.models import download

GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
GPT2_CACHE = {f"past.{i}.{part}": f"present.{i}.{part}" for i in range(GPT2_LAYERS) for part in ("key", "value")}

# DETR's checkpoint names its ResNet as the timm package does.
_RESNET_NAMES = {
    r"model\.conv1": "model.embedder.embedder.convolution",
    r"model\.bn1": "model.embedder.embedder.normalization",
    **{rf"model\.layer{i + 1}": f"model.encoder.stages.{i}.layers" for i in range(4)},
    **{rf"(\.layers\.\d+)\.conv{i + 1}": rf"\1.layer.{i}.convolution" for i in range(3)},
    **{rf"(\.layers\.\d+)\.bn{i + 1}": rf"\1.layer.{i}.normalization" for i in range(3)},
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def export(network, forward, example, path, inputs, outputs, dynamo=False, opset=17):
    """`inputs` and `outputs` give each tensor's named dimensions."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, *tensors):
            return forward(*tensors)

    options = {"input_names": list(inputs), "output_names": list(outputs), "opset_version": opset}
    if dynamo:
        options |= {"dynamic_shapes": (tuple(inputs.values()),), "external_data": False, "verbose": False}
    else:
        options |= {"dynamic_axes": inputs | outputs}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(Wrapper().eval(), example, path, dynamo=dynamo, **options)
    return path


def distilgpt2(path):
    """With its key-value cache as inputs and outputs."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    download("distilbert/distilgpt2", "config.json")
    folder = download("distilbert/distilgpt2", "model.safetensors").parent
    network = transformers.GPT2LMHeadModel.from_pretrained(folder, attn_implementation="eager")

    def forward(input_ids, *past):
        cache = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = network(input_ids, past_key_values=cache, use_cache=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    past = [torch.zeros(2, GPT2_HEADS, 5, GPT2_HEAD_SIZE) for _ in GPT2_CACHE]
    tokens = {0: "batch", 1: "tokens"}
    inputs = {"input_ids": tokens} | {name: {0: "batch", 2: "past"} for name in GPT2_CACHE}
    outputs = {"logits": tokens} | {name: {0: "batch", 2: "total"} for name in GPT2_CACHE.values()}
    return export(network, forward, (torch.ones(2, 3, dtype=torch.int64), *past), path, inputs, outputs)


def detr(path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from safetensors.torch import load_file

    labels = json.loads(download("facebook/detr-resnet-50", "config.json").read_text())["id2label"]
    weights = {}
    for name, weight in load_file(download("facebook/detr-resnet-50", "model.safetensors")).items():
        for old, new in _RESNET_NAMES.items():
            name = re.sub(old, new, name)
        weights[name] = weight
    backbone = transformers.ResNetConfig(out_features=[f"stage{i}" for i in range(1, 5)])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=len(labels))
    network, report = transformers.DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert not report["missing_keys"]
    inputs = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    outputs = {"logits": {0: "batch"}, "pred_boxes": {0: "batch"}}
    example = (torch.zeros(2, 3, 128, 160),)
    return export(network, lambda image: network(image).to_tuple()[:2], example, path, inputs, outputs)


def image_classifier(repository, path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    download(repository, "config.json")
    folder = download(repository, "model.safetensors").parent
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    inputs, outputs = {"pixel_values": {0: "batch"}}, {"logits": {0: "batch"}}
    return export(
        network, lambda image: network(image).logits, (torch.zeros(2, 3, 224, 224),), path, inputs, outputs
    )
