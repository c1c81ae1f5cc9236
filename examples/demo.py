"""Classifies handwritten digits with a model split over two devices, or runs the model whose path is given.

train_digits.py made the model, and credits the data.
"""

import asyncio
import sys
from pathlib import Path

import numpy as np

import hetero_async as ha

HERE = Path(__file__).parent
CALLERS = 64


async def report_rate(compiled, inputs=None):
    result = await ha.benchmark(compiled, inputs, callers=CALLERS, duration=1)
    print(f"{result.throughput:,.0f} requests per second from {CALLERS} callers")
    if result.invented:
        print(f"The inputs were invented: {result.invented}. `hetero-async bench -i` takes real ones.")


async def classify_digits():
    model = ha.read_model(HERE / "digits.onnx")
    model.output("logits").node.source.node.affinity = "NUMPY"
    data = np.load(HERE / "digits.npz")
    images = data["pixels"].astype(np.float32)[:, None]
    async with ha.compile_model(model, "HETERO:ORT,NUMPY") as compiled:
        print(compiled.plan, end="\n\n")
        guesses = [outputs["logits"].argmax() async for outputs in compiled.map(images)]
        print(
            f"accuracy: {np.mean(guesses == data['labels']):.1%} on {len(images)} digits that it was not trained on"
        )
        await report_rate(compiled, images[0])


async def run_own(path):
    async with ha.compile_model(path) as compiled:
        print(compiled.plan, end="\n\n")
        await report_rate(compiled)


try:
    asyncio.run(run_own(sys.argv[1]) if sys.argv[1:] else classify_digits())
except ha.HeteroError as error:
    sys.exit(f"Error: {error}")
