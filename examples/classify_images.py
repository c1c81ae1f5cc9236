"""JPEG files in, labels out, as one model around ResNet-50. Needs torch, transformers and pillow.

python examples/classify_images.py cat.jpg dog.jpg
hetero-async serve examples.classify_images:classifier
"""

import asyncio
import io
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageClassification

import hetero_async as ha
from hetero_async import ops

SIDE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def decode(files):
    """The middle of each picture, as the network saw them in training."""
    pictures = (ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB") for file in files)
    return np.stack(
        [ImageOps.fit(picture, (256, 256)).crop((16, 16, 16 + SIDE, 16 + SIDE)) for picture in pictures]
    )


def classifier():
    module = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    network = ha.convert_model(module, example_input=torch.zeros(2, 3, SIDE, SIDE))
    names = [module.config.id2label[index] for index in range(module.config.num_labels)]

    files = ops.parameter(["batch"], "bytes", name="image")
    pixels = ops.python(decode, [files], f"uint8[batch,{SIDE},{SIDE},3]", rowwise=True, name="decode")
    scaled = (ops.cast(pixels, "float32") / 255 - MEAN) / DEVIATION
    logits = ops.call(network, ops.transpose(scaled, perm=[0, 3, 1, 2]))[0]
    label = ops.gather(ops.constant(names), ops.arg_max(logits, axis=1, keepdims=0), name="label")
    return ha.Model(label)


async def classify(paths):
    async with await ha.compile_model_async(classifier()) as compiled:
        answers = await asyncio.gather(*(compiled.infer(path.read_bytes()) for path in paths))
    for path, answer in zip(paths, answers, strict=True):
        print(f"{path.name}: {answer['label'][0]}")


if __name__ == "__main__":
    asyncio.run(classify([Path(name) for name in sys.argv[1:]] or sys.exit(__doc__)))
