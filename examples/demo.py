"""Classifies handwritten digits with a model split over two devices, or runs the model whose path is given.

train_digits.py made the model, and credits the data.
"""

import asyncio
import sys
import time
from pathlib import Path

import numpy as np

import hetero_async as ha

HERE = Path(__file__).parent
CALLERS = 64


async def report_rate(compiled, inputs, seconds=1.0):
    async def caller():
        request, count = compiled.create_infer_request(), 0
        while time.perf_counter() < start + seconds:
            await request.infer(inputs)
            count += 1
        return count

    await compiled.warm_up(inputs)
    start = time.perf_counter()
    count = sum(await asyncio.gather(*(caller() for _ in range(CALLERS))))
    print(f"{count / (time.perf_counter() - start):,.0f} requests per second from {CALLERS} callers")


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
        await report_rate(compiled, ha.random_inputs(compiled))


try:
    asyncio.run(run_own(sys.argv[1]) if sys.argv[1:] else classify_digits())
except ha.HeteroError as error:
    sys.exit(f"Error: {error}")
