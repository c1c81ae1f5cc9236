"""Stages on Ray: against Ray Serve, over more replicas, past the GIL, and the cost of one remote call.

Name parts to run only those: `python -m benchmarks.ray_stages serve scaling gil cost`.
"""

import asyncio
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

import numpy as np

import hetero_async as ha
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice
from tests import models, ray_loopback

from .load import closed_loop, print_table, race, traffic

RNG = np.random.default_rng(0)


def perceptron():
    value = ops.parameter(["batch", 64], name="pixels")
    for layer, shape in enumerate([(64, 256), (256, 256), (256, 10)]):
        value = ops.relu(value @ (RNG.standard_normal(shape, np.float32) / 8), name=f"layer_{layer}")
    requests = [{"pixels": RNG.random((1, 64), np.float32)} for _ in range(64)]
    return "perceptron", ha.Model(value), ["layer_0", "layer_1"], requests, 64


def minilm():
    cuts = [f"/encoder/layer.{layer}/output/LayerNorm/Add_1_output_0" for layer in (1, 3)]
    ids = RNG.integers(1000, 30000, (64, 1, 16))
    requests = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": x * 0} for x in ids]
    return "MiniLM, 16 tokens", ha.read_model(models.minilm()), cuts, requests, 32


def deploy(plan, folder, callers):
    """One deployment for each stage, with one thread as ours have. Returns their names."""
    from ray import serve

    batched = serve.batch(max_batch_size=callers // 2, batch_wait_timeout_s=0.002, max_concurrent_batches=2)

    @serve.deployment(
        max_ongoing_requests=callers, ray_actor_options={"num_cpus": 0}, logging_config={"enable_access_log": False}
    )
    class Deployed:
        def __init__(self, path, reads, wanted, following):
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            self.writes = [port.name for port in self.session.get_outputs()]
            self.reads, self.wanted, self.following = reads, wanted, following

        def _compute(self, blobs):
            outputs = self.session.run(None, {name: blobs[blob] for name, blob in self.reads.items()})
            blobs = blobs | dict(zip(self.writes, outputs, strict=True))
            return {name: blobs[name] for name in self.wanted}

        @batched
        async def own_stage(self, calls):
            return parted(self._compute(joined(calls)), len(calls))

        @batched
        async def all_stages(self, calls):
            return parted(await self.onward(joined(calls)), len(calls))

        async def onward(self, blobs):
            blobs = self._compute(blobs)
            return await self.following.onward.remote(blobs) if self.following else blobs

    following, later = None, set(plan.sources)
    for stage in reversed(plan.stages):
        ha.save_model(stage.model, path := str(Path(folder, f"{stage.index}.onnx")))
        reads = {port.name: blob for port, blob in zip(stage.inputs, stage.reads, strict=True)}
        following = Deployed.options(name=f"stage{stage.index}").bind(path, reads, later, following)
        later = later - set(stage.writes) | set(stage.reads)
    serve.run(following, name="stages", route_prefix=None)
    return [f"stage{stage.index}" for stage in plan.stages]


def joined(calls):
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def parted(blobs, count):
    return [{name: blob[row : row + 1] for name, blob in blobs.items()} for row in range(count)]


async def serve_row(workload, target):
    from ray import serve

    label, model, cuts, requests, callers = workload()
    with ha.compile_model(model, "ORT", executor="ray", cuts=cuts) as ours, tempfile.TemporaryDirectory() as folder:
        names = await asyncio.to_thread(deploy, ours.plan, folder, callers)
        handles = [serve.get_deployment_handle(name, "stages") for name in names]
        methods = [handle.own_stage for handle in handles]

        async def stage_by_stage(blobs):
            for method in methods:
                blobs = await method.remote(blobs)
            return blobs

        contenders = {"ours": ours.infer, "each": stage_by_stage, "once": handles[0].all_stages.remote}
        with ha.compile_model(model, "ORT", executor="immediate") as local:
            expected = [local.infer_sync(request)[0] for request in requests[:8]]
        for infer in contenders.values():
            for result, wanted in zip(await asyncio.gather(*map(infer, requests[:8])), expected, strict=True):
                np.testing.assert_allclose(result[ours.outputs[0].name], wanted, atol=1e-4)
        rates = await race(contenders, requests, callers)
        await asyncio.to_thread(serve.delete, "stages")
    ratio = rates["ours"] / max(rates["each"], rates["once"])
    return label, callers, *(f"{rate:.0f}" for rate in rates.values()), f"{ratio:.2f}", target


async def against_serve():
    if not ray_loopback.has_namespace():
        print(
            "Ray Serve is left out: its replicas listen on every interface, and no network namespace can be made."
        )
        return
    from ray import serve

    await asyncio.to_thread(serve.start, proxy_location="Disabled")
    rows = [await serve_row(perceptron, "2 or more"), await serve_row(minilm, "1 or more")]
    await serve.shutdown_async()
    peers = ["Serve, batching at each stage", "Serve, passing whole batches on"]
    print_table(["three stages, requests/s", "callers", "ours", *peers, "ratio to the better", "target"], rows)


async def scaling_row(label, **options):
    """A batch takes 20 ms for each of its requests, so it saves nothing but remote calls."""
    core, model = ha.Core(), ha.Model(ops.relu(ops.parameter(["batch", 2])))
    core.register_device("SLOW", SimulatedDevice(seconds_per_node=0.02))
    rates = {}
    for count in (1, 8):
        async with core.compile_model(model, "SLOW", executor="ray", streams=count, **options) as compiled:
            await compiled.warm_up()
            np.testing.assert_array_equal((await compiled.infer([[-1, 1]]))[0], [[0, 1]])
            for seconds in (1, 3):  # the first lets it settle on a batch size
                rates[count] = await closed_loop(compiled.infer, [np.float32([[-1, 1]])], 8 * count, seconds)
    return label, f"{rates[1]:.0f}", f"{rates[8]:.0f}", f"{rates[8] / rates[1] / 8:.0%}", "85% or more"


async def scaling():
    rows = [await scaling_row("default options"), await scaling_row("no batching", max_batch_size=1)]
    print_table(["simulated 20 ms stage, requests/s", "1 replica", "8 replicas", "efficiency", "target"], rows)


def hold_the_gil(x):
    return x + sum(number % 7 == 0 for number in range(350_000))


async def gil():
    x = ops.parameter([1])
    build = partial(ha.compile_model, ha.Model(ops.python(hold_the_gil, [x], x)), "NUMPY")
    with build() as threads, build(executor="ray") as one, build(executor="ray", streams=2) as two:
        contenders = {"threads": threads.infer, "one": one.infer, "two": two.infer}
        for infer in contenders.values():
            np.testing.assert_array_equal((await infer([1]))[0], [50_001])
        rates = await race(contenders, [np.float32([1])], 4, rounds=2)
    ratio = rates["two"] / max(rates["threads"], rates["one"])
    row = ["pure Python", *(f"{rate:.0f}" for rate in rates.values()), f"{ratio:.2f}", "above 1"]
    header = [
        "GIL-bound stage, requests/s",
        "local threads",
        "1 replica",
        "2 replicas",
        "ratio to the better",
        "target",
    ]
    print_table(header, [row])


async def cost_row(label, call, x):
    np.testing.assert_array_equal((await call(x))[0], x)
    await closed_loop(call, [x], 1, 0.5)
    alone = (await traffic(call, [x], iterations=500)).latencies.summary()
    cpu, start = process_time(), perf_counter()
    rate = await closed_loop(call, [x], 8, 1.5)
    each = (process_time() - cpu) / (rate * (perf_counter() - start))
    return label, f"{alone.p50 * 1e3:.2f}", f"{rate:.0f}", f"{each * 1e3:.2f}", f"{1 / each:.0f}"


async def cost():
    import ray

    @ray.remote(enable_task_events=False)
    class Bare:
        def run(self, x):
            return [np.maximum(x, 0)]

    bare, rows = Bare.remote(), []
    with ha.compile_model(
        ha.Model(ops.relu(ops.parameter([None]))), "ORT", executor="ray", max_batch_size=1
    ) as ours:
        for size, x in (("256 B", np.ones(64, np.float32)), ("1 MiB", np.ones(1 << 18, np.float32))):
            rows.append(await cost_row(f"a stage, {size} each way", ours.infer, x))
            rows.append(await cost_row(f"a bare Ray actor, {size} each way", bare.run.remote, x))
    measured = ["round trip, ms", "calls/s", "driver's CPU per call, ms"]
    print_table(["one remote call", *measured, "calls/s that fill one driver core (calculated)"], rows)


PARTS = {"serve": against_serve, "scaling": scaling, "gil": gil, "cost": cost}


async def run(names):
    for name in names:
        await PARTS[name]()
        print()


def main():
    names = sys.argv[1:] or list(PARTS)
    if unknown := set(names) - set(PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}: there are {', '.join(PARTS)}")
    if not ray_loopback.is_confined():
        if "serve" in names:
            models.minilm()  # while there is a network
        sys.exit(ray_loopback.run_confined(["-m", "benchmarks.ray_stages", *names]).returncode)
    # Serve's own preset for throughput, less the HTTP port that it would open in each replica.
    os.environ.update(RAY_SERVE_THROUGHPUT_OPTIMIZED="1", RAY_SERVE_ENABLE_DIRECT_INGRESS="0")
    with ray_loopback.cluster({"CPU": 2, "object_store_memory": 1 << 30}):
        asyncio.run(run(names))


if __name__ == "__main__":
    main()
