"""The models that the benchmarks race on, each with the requests that its callers send."""

import os
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from tests.devices.numpy_engine import mobile
from tests.models import light_network, minilm, parse

RNG = np.random.default_rng(0)


class Workload(NamedTuple):
    source: bytes
    requests: list
    batch_axes: dict | None
    """What an expert would tell a batching library: each input's and output's batch axis, by name."""


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def weights(outputs, *inputs):
    return floats(outputs, *inputs) / np.float32(np.prod(inputs) ** 0.5)


def perceptron(*widths):
    layers = [f"h{n} = Gemm<transB=1>(x{n}, w{n}, b{n}) x{n + 1} = Relu(h{n})" for n in range(len(widths) - 1)]
    last = f"h{len(layers) - 1}"
    body = " ".join(layers).rpartition(f" x{len(layers)} =")[0]
    arrays = {f"w{n}": weights(wide, narrow) for n, (narrow, wide) in enumerate(pairwise(widths))}
    arrays |= {f"b{n}": floats(wide) for n, wide in enumerate(widths[1:])}
    proto = parse(f"g (float[n,{widths[0]}] x0) => (float[n,{widths[-1]}] {last}) {{ {body} }}", **arrays)
    return Workload(
        proto.SerializeToString(), [{"x0": floats(1, widths[0])} for _ in range(16)], {"x0": 0, last: 0}
    )


def voice_detector():
    """The usual design: a spectrum by convolution, a small encoder, and one LSTM step whose state is an input."""
    text = """g (float[n,640] audio, float[2,n,128] state) => (float[n,1] speech, float[2,n,128] next) {
        wave = Unsqueeze(audio, one) spectrum = Conv<strides=[128]>(wave, basis)
        real, imaginary = Split<axis=1, num_outputs=2>(spectrum)
        r2 = Mul(real, real) i2 = Mul(imaginary, imaginary) power = Add(r2, i2) e0 = Sqrt(power)
        c1 = Conv<pads=[1,1]>(e0, w1) e1 = Relu(c1) c2 = Conv<pads=[1,1], strides=[2]>(e1, w2) e2 = Relu(c2)
        c3 = Conv<pads=[1,1], strides=[2]>(e2, w3) e3 = Relu(c3) c4 = Conv<pads=[1,1]>(e3, w4) e4 = Relu(c4)
        step = Transpose<perm=[2,0,1]>(e4) h, c = Split<axis=0, num_outputs=2>(state)
        all, h1, cell = LSTM<hidden_size=128>(step, w, r, "", "", h, c) next = Concat<axis=0>(h1, cell)
        last = Squeeze(h1, zero) logit = Gemm<transB=1>(last, head) speech = Sigmoid(logit) }"""
    shapes = {
        "basis": (258, 1, 256),
        "w1": (128, 129, 3),
        "w2": (64, 128, 3),
        "w3": (64, 64, 3),
        "w4": (128, 64, 3),
    }
    arrays = {name: weights(*shape) for name, shape in {**shapes, "head": (1, 128)}.items()}
    proto = parse(text, zero=[0], one=[1], w=weights(512, 128)[None], r=weights(512, 128)[None], **arrays)
    requests = [{"audio": floats(1, 640), "state": floats(2, 1, 128)} for _ in range(16)]
    return Workload(proto.SerializeToString(), requests, {"audio": 0, "state": 1, "speech": 0, "next": 1})


def small_convolutional():
    text = """g (float[n,3,32,32] image) => (float[n,10] logits) {
        a = Conv<pads=[1,1,1,1]>(image, w1) b = Relu(a) c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
        d = Conv<pads=[1,1,1,1]>(c, w2) e = Relu(d) f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)
        flat = Flatten(f) logits = Gemm<transB=1>(flat, w3) }"""
    proto = parse(text, w1=weights(32, 3, 3, 3), w2=weights(64, 32, 3, 3), w3=weights(10, 4096))
    requests = [{"image": floats(1, 3, 32, 32)} for _ in range(16)]
    return Workload(proto.SerializeToString(), requests, {"image": 0, "logits": 0})


def sentences(lengths):
    names = ["input_ids", "attention_mask", "token_type_ids"]
    tokens = [RNG.integers(1000, 20000, (1, length)) for length in lengths]
    requests = [dict(zip(names, [ids, np.ones_like(ids), np.zeros_like(ids)], strict=True)) for ids in tokens]
    return Workload(minilm().read_bytes(), requests, dict.fromkeys([*names, "last_hidden_state"], 0))


def image_network(build):
    """Exported with a fixed batch of 1, so no batching library can take it."""
    proto: onnx.ModelProto = build()
    requests = [{proto.graph.input[0].name: floats(1, 3, 224, 224)} for _ in range(4)]
    return Workload(proto.SerializeToString(), requests, None)


def whisper_encoder():
    """Half a minute of sound per call. The first use exports it, which needs torch and transformers."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path, request = cache / "hetero-async-benchmarks/whisper-tiny-encoder.onnx", {"features": floats(1, 80, 3000)}
    if not path.exists():
        import torch
        import transformers

        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        example = (torch.from_numpy(request["features"]),)
        torch.onnx.export(encoder, example, unfinished, input_names=list(request), dynamo=False)
        unfinished.replace(path)
    return Workload(path.read_bytes(), [request], None)


MIXED_LENGTHS = np.clip(np.random.default_rng(0).lognormal(np.log(13), 0.6, 1000).round(), 4, 64).astype(int)
PASSAGE_LENGTHS = np.clip(np.random.default_rng(0).lognormal(np.log(128), 0.7, 200).round(), 32, 512).astype(int)

# Each with its targets, by number of callers. Where it has none: level with the best peer on the same runtime.
WORKLOADS = {
    "tiny-perceptron": (partial(perceptron, 16, 32, 4), {1: 4, 64: 3}),
    "wide-perceptron": (partial(perceptron, 256, 1024, 1024, 512, 10), {16: 4, 64: 2}),
    "voice-detector": (voice_detector, {16: 3.5, 64: 2}),
    "minilm-mixed": (partial(sentences, MIXED_LENGTHS), {8: 1.5, 16: 1.6, 64: 1.85}),
    "minilm-passages": (partial(sentences, PASSAGE_LENGTHS), dict.fromkeys([4, 8, 16, 64], 1.0)),
    "minilm-12": (partial(sentences, [12] * 16), {64: 1.05}),
    "small-convolutional": (small_convolutional, {}),
    "squeezenet": (partial(image_network, partial(light_network, "squeezenet")), {}),
    "mobilenet-v2": (partial(image_network, mobile.mobilenet_v2), {}),
    "resnet-50": (partial(image_network, partial(light_network, "resnet50")), {}),
}
