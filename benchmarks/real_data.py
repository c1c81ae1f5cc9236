"""Real photographs, real sentences and pretrained networks, for measuring what a lower precision costs."""

import re
from functools import cache, partial
from importlib.metadata import distribution
from pydoc_data.topics import topics

import numpy as np
import onnx
from PIL import Image
from safetensors.numpy import load_file

from tests import exported
from tests.models import download, kept, parse, tokenize

_PHOTOGRAPHS = {
    False: "astronaut.png coffee.png rocket.jpg camera.png grass.png flower.jpg",
    True: "chelsea.png motorcycle_left.png china.jpg coins.png brick.png",
}
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def images(count, *, held_out=False):
    """Crops for an ImageNet model, each float32[1,3,224,224]. Held-out ones come from other photographs."""
    rng, names = np.random.default_rng(held_out), _PHOTOGRAPHS[held_out].split()
    return [_crop(_photograph(names[index % len(names)]), rng) for index in range(count)]


@cache
def _photograph(name):
    if name in ("china.jpg", "flower.jpg"):
        return Image.open(distribution("scikit-learn").locate_file(f"sklearn/datasets/images/{name}")).convert(
            "RGB"
        )
    return Image.open(distribution("scikit-image").locate_file(f"skimage/data/{name}")).convert("RGB")


def _crop(photograph, rng):
    side = rng.uniform(0.5, 1) * min(photograph.size)
    left, top = (rng.uniform(0, size - side) for size in photograph.size)
    crop = photograph.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    pixels = np.asarray(crop, np.float32)[:, :: rng.choice([1, -1])] / 255
    return np.ascontiguousarray(((pixels - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None])


def sentences(count, *, held_out=False):
    """MiniLM's or BERT's inputs by name, for sentences of 4 to 40 words from Python's language reference."""
    texts = _texts()[held_out::2]
    if count > len(texts):
        raise ValueError(f"there are only {len(texts)} sentences")
    return [tokenize([text]) for text in texts[:count]]


@cache
def _texts():
    paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
    found = {each for paragraph in paragraphs for each in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
    prose = sorted(each for each in found if re.fullmatch(r"[A-Z][^=>|{}]*\.", each) and 3 <= each.count(" ") < 40)
    return np.random.default_rng(0).permutation(prose).tolist()


def resnet50():
    """The path of an ONNX file, from `pixel_values` to `logits`. The first use needs torch and transformers."""
    return kept("resnet50", partial(exported.image_classifier, "microsoft/resnet-50"))


def mobilenet_v2():
    """The path of an ONNX file with the same ports as ResNet-50's."""
    return kept("mobilenet-v2", _write_mobilenet)


def _write_mobilenet(path):
    stored = load_file(download("timm/mobilenetv2_100.ra_in1k", "model.safetensors"))
    arrays = {name.replace(".", "_"): array for name, array in stored.items() if array.ndim}
    lines = []

    def layer(x, conv, norm, *, stride=1, clips=True):
        channels, per_group, size, _ = arrays[f"{conv}_weight"].shape
        window = f"pads={[size // 2] * 4}, strides={[stride] * 2}, group={channels if per_group == 1 else 1}"
        statistics = ", ".join(f"{norm}_{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        lines.append(
            f"{conv} = Conv<{window}>({x}, {conv}_weight) {norm} = BatchNormalization({conv}, {statistics})"
        )
        if clips:
            lines.append(f"{norm}_clipped = Clip({norm}, zero, six)")
        return f"{norm}_clipped" if clips else norm

    x = layer("pixel_values", "conv_stem", "bn1", stride=2)
    x = layer(x, "blocks_0_0_conv_dw", "blocks_0_0_bn1")
    x = layer(x, "blocks_0_0_conv_pw", "blocks_0_0_bn2", clips=False)
    for stage, (repeats, stride) in enumerate([(2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1)], start=1):
        for index in range(repeats):
            block = f"blocks_{stage}_{index}"
            y = layer(x, f"{block}_conv_pw", f"{block}_bn1")
            y = layer(y, f"{block}_conv_dw", f"{block}_bn2", stride=1 if index else stride)
            y = layer(y, f"{block}_conv_pwl", f"{block}_bn3", clips=False)
            if index:
                lines.append(f"{block} = Add({y}, {x})")
            x = block if index else y
    x = layer(x, "conv_head", "bn2")
    text = f"""mobilenet (float[batch,3,224,224] pixel_values) => (float[batch,1000] logits) {{ {" ".join(lines)}
        pooled = GlobalAveragePool({x}) flat = Flatten(pooled)
        logits = Gemm<transB=1>(flat, classifier_weight, classifier_bias) }}"""
    onnx.save(parse(text, opset=17, zero=np.float32(0), six=np.float32(6), **arrays), path)
