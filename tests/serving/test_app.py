"""The ASGI application in someone else's process, and the sources that it takes."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import hetero_async as ha
from hetero_async import ops
from hetero_async.serving import App
from tests.serving.servers import counting, install, scaling

REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}]}


@asynccontextmanager
async def serving(*sources, **options):
    async with App(*sources, **options) as app:
        yield httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


async def index(client):
    return (await client.post("/v2/repository/index")).json()


@pytest.mark.parametrize("has_lifespan", [True, False])
def test_it_mounts_in_fastapi(has_lifespan):
    with ha.compile_model(scaling(2)) as compiled:
        models = App({"double": compiled})
        app = FastAPI(lifespan=models.lifespan if has_lifespan else None)
        app.mount("/models", models)
        with TestClient(app) as client:
            answer = client.post("/models/v2/models/double/infer", json=REQUEST).json()
        assert answer["outputs"][0]["data"] == [2, 4, 6]
        assert compiled.infer_sync([[1, 1, 1]])[0].sum() == 6  # it is its owner's to close


@pytest.mark.asyncio
async def test_middleware_has_a_response_when_a_client_leaves():
    app, statuses = FastAPI(), []

    @app.middleware("http")
    async def log(request, call_next):
        statuses.append((response := await call_next(request)).status_code)
        return response

    async def leave(*message):
        return {"type": "http.disconnect"}

    async with App({"m": scaling(2)}, devices="NUMPY") as models:
        app.mount("/", models)
        scope = {"type": "http", "method": "POST", "path": "/v2/models/m/infer", "headers": [], "query_string": b""}
        await app(scope, leave, leave)
    assert statuses == [499]


def test_it_starts_again_after_it_has_closed():
    app = App({"double": scaling(2)}, devices="NUMPY")
    for _ in range(2):
        with TestClient(app) as client:
            assert client.post("/v2/models/double/infer", json=REQUEST).status_code == 200
    assert TestClient(app).get("/v2/health/ready").status_code == 400


@pytest.mark.asyncio
async def test_a_stream_of_text_that_is_cut_short_ends_with_the_reason(repository):
    app, sent = App(repository / "writer"), []
    messages = [{"type": "http.request", "body": b'{"text_input": "Hello", "temperature": 0.8, "seed": 3}'}]

    async def receive():
        return messages.pop() if messages else await asyncio.Future()

    async def send(message):
        sent.append(message)
        if len(sent) == 2:
            app.close()

    scope = {"type": "http", "method": "POST", "path": "/v2/models/writer/generate_stream", "headers": []}
    await asyncio.create_task(app(scope, receive, send))
    assert sent[-1]["body"].startswith(b'data: {"error":') and not sent[-1]["more_body"]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("config", "batch", "shape", "classes"),
    [
        ('input { name: "x" dims: [3] format: FORMAT_NCHW }', 256, [-1, 3], [1, 2]),
        ('max_batch_size: 8 input { name: "x" dims: [3] } version_policy { all {} }', 8, [-1, 3], [1, 2]),
        ('max_batch_size: 0 input { name: "x" dims: [-1, 3] }', 0, [-1, 3], [2]),
        ('input { name: "x" dims: [1, 3] reshape { shape: [1, 3] } }', 0, [1, 3], [2]),
    ],
)
async def test_the_config_settles_open_sizes_and_can_be_sent_back(tmp_path, config, batch, shape, classes):
    install(tmp_path / "m", ha.Model(ops.relu(ops.parameter(["batch", "n"], name="x"), name="y")), 1, config)
    async with serving(tmp_path, devices="NUMPY", allow_loading=True) as client:
        shown = (await client.get("/v2/models/m/config")).json()
        assert shown["max_batch_size"] == batch
        assert all((key in config) == (key in str(shown)) for key in ("FORMAT_NCHW", "version_policy", "reshape"))
        assert (await client.get("/v2/models/m")).json()["inputs"][0]["shape"] == shape
        request = REQUEST | {"outputs": [{"name": "y", "parameters": {"classification": 2}}]}
        assert (await client.post("/v2/models/m/infer", json=request)).json()["outputs"][0]["shape"] == classes
        loaded = await client.post(
            "/v2/repository/models/m/load", json={"parameters": {"config": json.dumps(shown)}}
        )
        assert loaded.status_code == 200 and (await client.get("/v2/models/m/config")).json() == shown


@pytest.mark.asyncio
async def test_a_model_of_several_files_may_be_a_folder_named_as_its_file(tmp_path):
    (tmp_path / "m/1/model.onnx").mkdir(parents=True)
    ha.save_model(scaling(2), tmp_path / "m/1/model.onnx/model.onnx")
    async with serving(tmp_path, devices="NUMPY") as client:
        assert (await client.post("/v2/models/m/infer", json=REQUEST)).status_code == 200


@pytest.mark.asyncio
async def test_each_version_that_is_served_has_sequences_of_its_own(tmp_path):
    for version in (1, 2):
        install(tmp_path / "m", counting(version), version, "version_policy { all {} }")
    async with serving(tmp_path, devices="NUMPY", drain_seconds=0) as client:

        async def add(version, start):
            request = {
                "inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}],
                "parameters": {"sequence_id": 1, "sequence_start": start},
            }
            answer = await client.post(f"/v2/models/m/versions/{version}/infer", json=request)
            return answer.json()["outputs"][0]["data"][0]

        assert [await add(version, start) for start in (True, False) for version in (1, 2)] == [1, 2, 2, 4]


@pytest.mark.asyncio
async def test_a_step_whose_answer_cannot_be_written_is_never_taken_twice(tmp_path):
    install(tmp_path / "m", counting(), 1, 'output [{ name: "y" dims: [2] reshape { shape: [-1] } }]')
    async with serving(tmp_path, devices="NUMPY", drain_seconds=0) as client:
        x = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        steps = ({"inputs": [x], "parameters": {"sequence_id": 1, "sequence_start": s}} for s in (True, False))
        first, again = [await client.post("/v2/models/m/infer", json=step) for step in steps]
        assert "cannot become" in first.text and "is not open" in again.text


@pytest.mark.asyncio
async def test_a_load_tells_only_of_its_own_failure(tmp_path):
    install(tmp_path / "m", scaling(1))
    async with serving(tmp_path, devices="NUMPY", allow_loading=True) as client:
        for config in ('{"input": [{"name": "z"}]}', "{"):
            answer = await client.post("/v2/repository/models/m/load", json={"parameters": {"config": config}})
            assert answer.status_code == 400 and ("'z'" in answer.text) == ("z" in config)
        assert (await client.post("/v2/models/m/infer", json=REQUEST)).status_code == 200


@pytest.mark.asyncio
async def test_no_config_upsets_the_other_models(tmp_path):
    install(tmp_path / "good", scaling(1))
    install(tmp_path / "looped", scaling(1), 1, 'output { name: "y" label_filename: "loop" }')
    (tmp_path / "looped/loop").symlink_to("loop")
    install(tmp_path / "wordy", scaling(1), 1, f'backend: "{"/a" * 5000}"')
    async with serving(tmp_path, devices="NUMPY") as client:
        assert [entry["state"] for entry in await index(client)] == ["READY", "UNAVAILABLE", "UNAVAILABLE"]


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("policy", "served"),
    [("", ["10"]), ("latest {num_versions: 2}", ["2", "10"]), ("specific {versions: [1, 7]}", ["1"])],
)
async def test_the_version_policy_chooses(tmp_path, policy, served):
    for version in (1, 2, 10, "011", "new"):
        install(tmp_path / "m", scaling(1), version, f"version_policy {{ {policy} }}")
    async with serving(tmp_path / "m") as client:
        assert (await client.get("/v2/models/m")).json()["versions"] == served


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.pbtxt", 'backend: "python"', "only ONNX and OpenVINO IR"),
        ("config.pbtxt", "max_batch_sise: 2", "max_batch_sise"),
        ("config.pbtxt", 'input { name: "z" }', "names the input 'z'"),
        ("config.pbtxt", 'output { name: "y" label_filename: "../good/1/model.onnx" }', "outside"),
        ("config.pbtxt", 'default_model_filename: "../../good/1/model.onnx"', "cannot hold a folder"),
        ("config.pbtxt", 'default_model_filename: "other.onnx"', "other.onnx"),
        ("model.toml", 'cache_dir = "."', "'cache_dir' is none of"),
        ("model.toml", "max_queued = -1", "max_queued must be"),
        ("1/model.toml", "threads = ", "model.toml"),
        ("1/model.toml", 'warm_up_inputs = "../../x.npz"', "same folder"),
    ],
)
async def test_a_bad_configuration_stops_only_its_model(tmp_path, name, text, cause):
    for model in ("bad", "good"):
        install(tmp_path / model, scaling(1))
    (tmp_path / "bad" / name).write_text(text)
    async with serving(tmp_path, devices="NUMPY") as client:
        bad, good = await index(client)
        assert (await client.get("/v2/health/ready")).status_code == 200
    assert (bad["state"], good["state"]) == ("UNAVAILABLE", "READY")
    assert cause in bad["reason"] and tmp_path.name not in bad["reason"]


@pytest.mark.asyncio
async def test_a_file_takes_options_from_the_toml_beside_it(tmp_path):
    ha.save_model(scaling(2), tmp_path / "m.onnx")
    np.savez(tmp_path / "usual.npz", x=np.ones((2, 3), np.float32))
    (tmp_path / "m.toml").write_text('devices = "NUMPY"\nwarm_up_inputs = "usual.npz"')
    async with serving(f"other={tmp_path / 'm.onnx'}") as client:
        assert (await client.post("/v2/models/other/infer", json=REQUEST)).status_code == 200
        metrics = (await client.get("/metrics")).text
    assert 'hetero_stage_calls_total{model="other",version="1",stage="0",device="NUMPY"} 1\n' in metrics


@pytest.mark.asyncio
async def test_the_bytes_that_are_held_are_bounded():
    arrived, release = asyncio.Event(), asyncio.Event()

    async def hold(x):
        arrived.set()
        await release.wait()
        return x[:1]

    model = ha.Model(ops.python(hold, [ops.parameter([None], name="x")], ["float32[1]"], name="y"))
    async with serving({"m": model}, max_buffered_bytes=150_000) as client:

        async def post():
            headers = {"Inference-Header-Content-Length": "0"}
            return (await client.post("/v2/models/m/infer", content=bytes(100_000), headers=headers)).status_code

        first = asyncio.create_task(post())
        await arrived.wait()
        assert await post() == 503
        release.set()
        assert [await first, await post()] == [200, 200]


def test_a_mistake_in_the_sources_is_reported_at_once(tmp_path):
    install(tmp_path / "m", scaling(1))
    for sources, cause in (
        ([tmp_path / "missing.onnx"], "no file or folder"),
        ([tmp_path, {"m": scaling(1)}], "two models are named 'm'"),
        ([scaling(1)], "needs a name"),
        ([], "nothing to serve"),
    ):
        with pytest.raises(ha.ConfigError, match=cause):
            App(*sources)
