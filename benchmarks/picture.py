"""Draws docs/pipeline.svg: a trace of ten requests through a model that is cut over three simulated devices."""

import asyncio
from pathlib import Path

import numpy as np

import hetero_async as ha
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice


async def main():
    core = ha.Core()
    core.register_device("SIM_CPU", SimulatedDevice(["Sub", "Div"], seconds_per_node=0.02))
    core.register_device("SIM_GPU", SimulatedDevice(["MatMul", "Relu"], seconds_per_node=0.025))
    core.register_device("SIM_NPU", SimulatedDevice(["Softmax"], seconds_per_node=0.035))
    scaled = (ops.parameter([1, 64], name="pixels") - 0.5) / 0.25
    model = ha.Model(ops.softmax(ops.relu(ops.mat_mul(scaled, np.ones((64, 10), np.float32)))), name="classifier")
    async with core.compile_model(model, "HETERO:SIM_CPU,SIM_GPU,SIM_NPU", max_batch_size=1) as compiled:
        await compiled.warm_up()
        with compiled.trace() as trace:
            await asyncio.gather(*(compiled.infer(ha.random_inputs(compiled.inputs)) for _ in range(10)))
    trace.save(Path(__file__).parent.parent / "docs/pipeline.svg")


asyncio.run(main())
