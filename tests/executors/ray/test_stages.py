import asyncio
import io
import os
import socket
import threading

import anyio
import numpy as np
import psutil
import pytest
import ray

import hetero_async as ha
from hetero_async import ops
from hetero_async.errors import ConfigError, DeviceError
from hetero_executors.ray import RayExecutor
from hetero_executors.ray.program import Stored
from tests import models, ray_loopback
from tests.executors.ray.parts import GpuOnly, inside, node_resources, replicas_of, until

pytestmark = pytest.mark.usefixtures("cluster")

TABLE = np.random.default_rng(0).random((10, 40_000), np.float32)  # a row is too large to travel in a reply


def on(node, **options):
    return RayExecutor(resources={node: 1}, **options)


@pytest.fixture(scope="module")
def lookup(cluster):
    """A stage on each node, then a local one. The batch size is fixed, so batches need second builds."""
    found = ops.gather(TABLE, ops.parameter([1], np.int64, name="index"), name="found")
    model = ha.Model(ops.add(ops.mul(found, 2.0, name="doubled"), 1.0, name="y"))
    executors = {0: on("near"), 1: on("far")}
    options = {"cuts": ["found", "doubled"], "max_batch_size": 4, "profiling": True}
    with ha.compile_model(model, "NUMPY", executor=executors, **options) as compiled:
        yield compiled


def test_the_cluster_listens_on_loopback_only():
    family = psutil.Process().children(recursive=True)
    pids = {os.getpid(), *(process.pid for process in family)}
    listening = {c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids}
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not ray_loopback.has_namespace() or [name for _, name in socket.if_nameindex()] == ["lo"]


def test_stages_run_on_the_nodes_asked_for(lookup):
    assert [str(stage.executor) for stage in lookup.stages] == ["ray", "ray", "auto"]
    assert "near" in inside(replicas_of(lookup, 0)[0], node_resources)
    assert "far" in inside(replicas_of(lookup, 1)[0], node_resources)


def test_only_a_tensor_between_two_remote_stages_stays_in_the_store(lookup, monkeypatch):
    kinds = []
    monkeypatch.setattr(
        lookup.parts.dispatcher, "observers", [lambda stage, batch, *_: kinds.append(type(batch.values[-1]))]
    )
    np.testing.assert_array_equal(lookup.infer_sync([3])["y"], TABLE[[3]] * 2 + 1)
    assert kinds == [Stored, np.ndarray, np.ndarray]
    assert lookup.statistics().stages[1].bytes_in > 0


async def test_a_crowd_is_batched_and_an_error_stays_with_its_caller(lookup):
    results = {}

    async def call(number, index):
        try:
            results[number] = (await lookup.infer([index]))["y"]
        except ha.InputError as error:
            results[number] = error

    lookup.reset_statistics()
    async with anyio.create_task_group() as group:
        for number in range(24):
            group.start_soon(call, number, 99 if number == 13 else number % 10)
    error = results.pop(13)
    assert "'found' (Gather)" in str(error) and "99" in str(error) and "'index'" in str(error)
    for number, result in results.items():
        np.testing.assert_array_equal(result, TABLE[[number % 10]] * 2 + 1)
    assert max(lookup.statistics().stages[1].batch_sizes) > 1


@pytest.mark.asyncio
async def test_stages_run_one_by_one_and_give_their_outputs_away(lookup):
    await lookup.warm_up()
    blobs = {"index": np.array([4])}
    for stage in lookup.stages:
        blobs = await stage.infer(blobs)
    np.testing.assert_array_equal(blobs["found"], TABLE[[4]])
    np.testing.assert_array_equal(blobs["y"], TABLE[[4]] * 2 + 1)
    assert blobs["found"].flags.writeable and blobs["doubled"].flags.writeable


def test_profiles_come_from_the_actors(lookup):
    lookup.infer_sync([0])
    assert any(kernel.runs and "found" in kernel.origins for kernel in lookup.stages[0].kernels())


def test_a_driver_plans_and_runs_for_a_device_that_only_workers_have():
    core = ha.Core()
    core.register_device("CARD", GpuOnly)
    x, lock = ops.parameter([2]), threading.Lock()
    squared = ops.mul(ops.python(lambda x: lock and x, [x], x, name="own"), x, name="squared")
    model = ha.Model(ops.relu(ops.tanh(squared, name="tanh"), name="relu"))
    squared.node.affinity = "CARD"
    with pytest.raises(DeviceError, match="no GPU here"):
        core.compile_model(model, "CARD,NUMPY")
    options = {
        "executor": {"CARD": RayExecutor(num_gpus=1)},
        "device_properties": {"CARD": {"exclude_ops": "Relu"}},
    }
    with core.compile_model(model, "CARD,NUMPY", **options) as compiled:
        placed = [(stage.device, stage.nodes) for stage in compiled.stages]
        assert placed == [("PYTHON", ("own",)), ("CARD", ("squared",)), ("NUMPY", ("tanh", "relu"))]
        np.testing.assert_allclose(compiled.infer_sync([1, 2])[0], np.tanh([1, 4]), rtol=1e-6)


@pytest.mark.asyncio
async def test_an_async_function_runs_in_its_actor_and_is_cancelled_there(tmp_path):
    async def wait(seconds):
        (tmp_path / f"began-{seconds.item()}").touch()
        try:
            await asyncio.sleep(seconds.item())
        except asyncio.CancelledError:
            (tmp_path / "cancelled").touch()
            raise
        return np.array([os.getpid()])

    seconds = ops.parameter([1], np.int64)
    async with ha.compile_model(
        ha.Model(ops.python(wait, [seconds], seconds)), "NUMPY", executor="ray"
    ) as compiled:
        endless = asyncio.ensure_future(compiled.infer([9999]))
        await until((tmp_path / "began-9999").exists)
        assert (await compiled.infer([0]))[0].item() != os.getpid()
        endless.cancel()
        await until((tmp_path / "cancelled").exists)


@pytest.mark.asyncio
async def test_a_function_that_cannot_be_pickled_is_a_clear_error_and_keeps_no_actor():
    x, lock = ops.parameter([2]), threading.Lock()
    model = ha.Model(ops.python(lambda x: lock and x, [x], x))
    with pytest.raises(ha.StageError, match=r"cannot be sent to Ray.*lock") as caught:
        ha.compile_model(model, "NUMPY", executor={"PYTHON": RayExecutor(num_gpus=1)})
    assert isinstance(caught.value.__cause__, ConfigError)
    await until(lambda: ray.available_resources().get("GPU") == 1)


@pytest.mark.slow
@pytest.mark.asyncio
async def test_minilm_in_three_stages_over_two_nodes_matches_the_local_result(minilm):
    model = ha.read_model(minilm)
    ends = [f"/encoder/layer.{layer}/output/LayerNorm/Add_1_output_0" for layer in (1, 3)]
    requests = [models.tokenize([f"sentence number {n} " * (1 + n % 3)]) for n in range(12)]
    requests.append(models.tokenize(["a batch that is large enough for the object store " * 8] * 3))
    executors = {"ORT": on("near"), 1: on("far")}
    async with ha.compile_model(model, "ORT", executor=executors, cuts=ends) as compiled:
        nodes = [inside(replicas_of(compiled, stage.index)[0], node_resources) for stage in compiled.stages]
        assert ["far" in resources for resources in nodes] == [False, True, False]
        results = await asyncio.gather(*map(compiled.infer, requests))
    for request, result in zip(requests, results, strict=True):
        np.testing.assert_allclose(result[0], models.ort_outputs(minilm, request)[0], atol=1e-4)


@pytest.mark.slow
def test_an_export_and_the_cache_restore_compiled_forms_in_actors(tmp_path):
    model, blob = ha.Model(ops.relu(ops.parameter([1, 10]) @ TABLE[:, :3])), io.BytesIO()
    for is_second in (False, True):
        with ha.compile_model(model, "OPENVINO", executor="ray", cache_dir=tmp_path) as compiled:
            assert compiled.loaded_from_cache == is_second and compiled.stages[0].export()
            np.testing.assert_allclose(compiled.infer_sync(np.ones((1, 10)))[0], [TABLE[:, :3].sum(0)], rtol=1e-5)
            compiled.export_model(blob)
    with ha.import_model(blob.getvalue()) as local:
        np.testing.assert_allclose(local.infer_sync(np.ones((1, 10)))[0], [TABLE[:, :3].sum(0)], rtol=1e-5)


class OverClaiming(GpuOnly):
    def compile(self, model, settings):
        if any(node.op_type == "Sigmoid" for node in model.all_nodes()):
            raise NotImplementedError("no Sigmoid after all")
        return super().compile(model, settings)


@pytest.mark.slow
def test_a_node_that_fails_to_compile_on_a_worker_moves_to_the_next_device():
    core = ha.Core()
    core.register_device("CARD", OverClaiming)
    product = ops.matmul(ops.parameter([1, 10]), TABLE[:, :3], name="product")
    model = ha.Model(ops.sigmoid(product, name="sigmoid"))
    product.node.affinity = "CARD"
    with core.compile_model(model, "CARD,NUMPY", executor={"CARD": RayExecutor(num_gpus=1)}) as compiled:
        assert [stage.device for stage in compiled.stages] == ["CARD", "NUMPY"]
        assert "no Sigmoid after all" in compiled.plan.notes[0]
        assert compiled.infer_sync(np.zeros((1, 10)))[0].tolist() == [[0.5] * 3]


@pytest.mark.slow
def test_measured_placement_measures_on_the_workers():
    model, x = ha.Model(ops.relu(ops.parameter([1, 10]) @ TABLE[:, :3])), np.ones((1, 10), np.float32)
    with ha.compile_model(model, "ORT,NUMPY", executor="ray", example_inputs=[x], measure_seconds=40) as compiled:
        assert compiled.plan.forecast
        np.testing.assert_allclose(compiled.infer_sync(x)[0], [TABLE[:, :3].sum(0)], rtol=1e-5)
