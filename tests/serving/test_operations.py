"""New versions, loading and stopping, in a real server."""

import asyncio
import itertools
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
import tritonclient.http.aio
from tritonclient.utils import InferenceServerException

import hetero_async as ha
from hetero_async import ops
from tests.serving.servers import COMMAND, ROOT, Client, counting, install, running, scaling, until


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    install(folder / "secret", scaling(9))
    install(folder / "models/scale", scaling(1))
    install(folder / "models/sum", counting(1))
    return folder / "models"


@pytest.fixture(scope="module")
def server(folder):
    with running(folder, "--poll-seconds", 0.05, "--allow-loading") as server:
        yield server


def factor(server, model):
    return server.post(model, [[1, 1, 1]]).json()["outputs"][0]["data"][0]


@pytest.mark.asyncio
async def test_a_swap_under_64_callers_drops_no_call_and_breaks_no_sequence(server, folder):
    http = Client(tritonclient.http.aio, server.address)
    grpc = Client(tritonclient.grpc.aio, server.grpc_address)
    seen, has_swapped = set(), asyncio.Event()

    async def call(client):
        while not has_swapped.is_set():
            seen.add(("scale", *set((await client.infer("scale", [[1, 1, 1]])).as_numpy("y").flat)))

    async def converse(client, key):
        while not has_swapped.is_set():
            totals = []
            for step in range(5):
                flags = {"sequence_id": key, "sequence_start": step == 0, "sequence_end": step == 4}
                totals.append((await client.infer("sum", [1], **flags)).as_numpy("y").item())
            assert totals == [totals[0] * step for step in range(1, 6)]
            seen.add(("sum", totals[0]))

    def swap():
        until(lambda: len(seen) == 2)
        assert server.post("sum", [5], sequence_id="long", sequence_start=True).status_code == 200
        install(folder / "scale", scaling(2), 2)
        install(folder / "sum", counting(2), 2)
        until(lambda: len(seen) == 4)
        assert server.states("sum") == {"1": "UNLOADING", "2": "READY"}
        last = server.post("sum", [5], sequence_id="long", sequence_end=True).json()
        assert (last["model_version"], last["outputs"][0]["data"]) == ("1", [10])
        until(lambda: server.states("sum") == server.states("scale") == {"1": "UNAVAILABLE", "2": "READY"})

    async with asyncio.TaskGroup() as tasks:
        for key, client in zip(range(1, 33), itertools.cycle([http, grpc])):
            tasks.create_task(call(client))
            tasks.create_task(converse(client, key))
        await asyncio.to_thread(swap)
        has_swapped.set()
    await http.triton.close()
    await grpc.triton.close()
    assert seen == {("scale", 1), ("scale", 2), ("sum", 1), ("sum", 2)}


def test_a_bad_version_leaves_the_old_in_place(server, folder):
    install(folder / "kept", scaling(3))
    until(lambda: server.states("kept") == {"1": "READY"})
    (folder / "kept/2").mkdir()
    (folder / "kept/2/model.onnx").write_bytes((folder / "kept/1/model.onnx").read_bytes()[:30])
    until(lambda: server.states("kept") == {"1": "READY", "2": "UNAVAILABLE"})
    (folder / "kept/1/model.onnx").write_bytes(b"")
    with pytest.raises(InferenceServerException, match=r"version 1: .*empty"):
        server.client(tritonclient.http).triton.load_model("kept")
    assert factor(server, "kept") == 3
    install(folder / "kept", scaling(4), 2)
    until(lambda: factor(server, "kept") == 4)
    shutil.rmtree(folder / "kept")
    until(lambda: server.post("kept", [[1, 1, 1]]).status_code == 404 and not server.states("kept"))


@pytest.mark.parametrize("protocol", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_counters_never_go_backwards_across_loads(server, folder, protocol):
    triton, name, readings = server.client(protocol).triton, protocol.__name__, []
    for number in (1, 2, 3):
        install(folder / name, scaling(number))
        triton.load_model(name)
        assert factor(server, name) == number
        readings.append({key: value for key, value in server.metrics().items() if ("model", name) in key})
        if number == 2:
            triton.unload_model(name)
            assert not triton.is_model_ready(name)
    assert all(later[key] >= earlier[key] for earlier, later in itertools.pairwise(readings) for key in earlier)
    counts = {value for key, value in readings[-1].items() if "success" in key[0] or "stage_runs" in key[0]}
    assert counts == {3}
    triton.load_model(name, config='{"max_batch_size": 2}')
    assert server.post(name, [[1, 1, 1]] * 3).status_code == 400


def test_no_name_leaves_the_repository(server, folder):
    triton = server.client(tritonclient.grpc).triton
    for name in ("../secret", str(folder.parent / "secret"), "..", ".", "", "scale/../../secret", "a\0b"):
        with pytest.raises(InferenceServerException, match="no model"):
            triton.load_model(name)
    with pytest.raises(InferenceServerException, match="cannot be sent"):
        triton.load_model("scale", config="{}", files={"file:1/model.onnx": b""})
    assert server.web.post("/v2/repository/models/scale/unload", headers={"Origin": "null"}).status_code == 403


def test_sigterm_lets_calls_and_sequences_end(tmp_path):
    install(tmp_path / "sum", counting())
    pipelines = ("tests.serving.pipelines:held", "tests.serving.pipelines:control")
    with running(tmp_path, *pipelines) as server, ThreadPoolExecutor() as pool:
        over_grpc = server.client(tritonclient.grpc)
        server.client(tritonclient.grpc).triton.start_stream(lambda result, error: None)  # left idle
        calls = [pool.submit(server.post, "held", [1]), pool.submit(over_grpc.infer, "held", [2])]
        until(lambda: server.pending("held") == 2)
        server.post("sum", [1], sequence_id=1, sequence_start=True)
        server.process.send_signal(signal.SIGTERM)
        until(lambda: server.web.get("/v2/health/ready").status_code == 400)
        assert server.post("sum", [1], sequence_id=2, sequence_start=True).status_code == 503
        server.control(1)
        assert server.post("sum", [2], sequence_id=1, sequence_end=True).json()["outputs"][0]["data"] == [3]
        assert calls[0].result().status_code == 200 and calls[1].result().as_numpy("y") == 2
        assert server.process.wait(20) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("drain_seconds", "signals"), [(0.3, 1), (600, 2), (600, 3)])
def test_stuck_calls_and_loads_are_refused_and_the_process_ends(drain_seconds, signals):
    pipelines = (f"tests.serving.pipelines:{name}" for name in ("stuck", "slow_to_reload"))
    with (
        running(*pipelines, "--allow-loading", "--drain-seconds", drain_seconds) as server,
        ThreadPoolExecutor() as pool,
    ):
        over_grpc = pool.submit(server.client(tritonclient.grpc).infer, "stuck", [1])
        load = pool.submit(server.web.post, "/v2/repository/models/slow_to_reload/load")
        call = pool.submit(server.post, "stuck", [1])
        until(lambda: server.pending("stuck") == 2)
        server.process.terminate()
        assert load.result().status_code == 503
        if signals > 1:
            server.process.send_signal(signal.SIGINT)
        assert call.result().status_code == 503 and "UNAVAILABLE" in str(over_grpc.exception())
        if signals > 2:
            server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 0
    assert "Traceback" not in "".join(server.log)


@pytest.mark.slow
def test_a_closed_version_gives_its_memory_back(tmp_path):
    size = 128 << 20
    weights = np.ones((size // 4096, 1024), np.float32)
    install(tmp_path / "m", ha.Model(ops.gather(weights, ops.parameter(["n"], "int64", name="x"), name="y")))
    with running(tmp_path, "--allow-loading", "-d", "NUMPY") as server:
        process = psutil.Process(server.process.pid)
        loaded = process.memory_info().rss
        server.web.post("/v2/repository/models/m/unload")
        until(lambda: process.memory_info().rss < loaded - size * 0.9)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_one_message(server, flag):
    port = (server.address if "http" in flag else server.grpc_address).rpartition(":")[2]
    ports = {"--http-port": "0", "--grpc-port": "0", flag: port}
    command = [*COMMAND, ROOT / "examples/digits.onnx", *itertools.chain(*ports.items())]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1 and "cannot listen" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["-m digits -i http", "-m digits -i grpc -b 4", "-m sum -i grpc --streaming"])
def test_perf_analyzer_runs_with_no_configuration(tmp_path, arguments):
    program = shutil.which("perf_analyzer", path=f"{os.path.dirname(COMMAND[0])}{os.pathsep}{os.environ['PATH']}")
    if not program:
        pytest.skip("perf_analyzer is not installed")
    install(tmp_path / "sum", counting())
    with running(tmp_path, ROOT / "examples/digits.onnx") as server:
        address = server.grpc_address if "grpc" in arguments else server.address
        command = [program, *arguments.split(), "-u", address, "-p", "300", "-s", "999", "--concurrency-range", "4"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert np.float64(output.rpartition("throughput: ")[2].split()[0]) > 0 and "Execution count" in output
