"""Models for tests and benchmarks, and plain ONNX Runtime as the oracle."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

LIGHT_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
LIGHT_NETWORKS = sorted(path.stem.removeprefix("light_") for path in LIGHT_FOLDER.glob("*.onnx"))


def parse(text, opset=21, **initializers):
    """A model from ONNX's text syntax. Each node is named after its first output."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.example": 1]>'
    proto = onnx.parser.parse_model(header + text)
    used = {node.domain for node in proto.graph.node} | {""}
    for opset_id in [each for each in proto.opset_import if each.domain not in used]:
        proto.opset_import.remove(opset_id)
    for node in proto.graph.node:
        node.name = node.name or node.output[0]
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), n) for n, a in initializers.items())
    return proto


def ort_outputs(model, inputs):
    """What ONNX Runtime alone makes of a path or a protobuf."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)


@cache
def download(repository, filename):
    """A file from Hugging Face. The test is skipped if it cannot be fetched, except in CI."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except OSError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"cannot download {repository}/{filename}")


def kept(name, write, suffix=".onnx"):
    """Exports take long, so they are kept between runs."""
    path = Path(tempfile.gettempdir(), "hetero-async-exports", name + suffix)
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as unfinished:
            write(Path(unfinished, path.name))
            # A file of weights must be in place before the model that needs it.
            for file in sorted(Path(unfinished).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.with_name(file.name))
    return path


def minilm(filename="onnx/model.onnx"):
    return download("Xenova/all-MiniLM-L6-v2", filename)


def tokenize(sentences):
    """MiniLM's inputs, padded to the longest sentence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(minilm("tokenizer.json")))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(each, field) for each in encodings]) for name, field in fields.items()}


def light_network(name, seed=0):
    """One of onnx's nine weightless networks, with seeded weights, ending at its logits."""
    proto = onnx.load(LIGHT_FOLDER / f"light_{name}.onnx")
    graph, rng = proto.graph, np.random.default_rng(seed)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    scales = {node.input[i] for node in graph.node if node.op_type == "BatchNormalization" for i in (1, 4)}
    factors = {node.input[1] for node in graph.node if node.op_type == "Mul"}
    scales |= {node.input[0] for node in graph.node if node.op_type == "Unsqueeze" and node.output[0] in factors}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(arrays.pop(node.input[0]))
        weight = rng.random(shape, np.float32) - 0.5
        if node.output[0] in scales:
            weight = weight * 0.2 + 1
        else:
            fan_in = np.prod(shape[1:]) if shape[0] > 1 else shape[-1]
            weight *= np.float32(np.sqrt(18 / fan_in) if len(shape) > 1 else 0.1)
        arrays[node.output[0]] = weight
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.output[0].name = graph.node.pop().input[0]
    listed = {tensor.name for tensor in graph.initializer}
    for info in [info for info in graph.input if info.name in listed]:
        graph.input.remove(info)
    del graph.initializer[:]
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    proto.ir_version = 10
    return proto
