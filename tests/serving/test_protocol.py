"""Triton's own clients against a real server."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tokenizers import Tokenizer
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import hetero_async as ha
from hetero_async.serving.tensors import DTYPES
from tests.serving.conftest import ODD_NAME
from tests.serving.servers import PATIENCE, ROOT, until

CODES = {
    400: "INVALID_ARGUMENT",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


def refused(status, text):
    statuses = (str(status), f"StatusCode.{CODES[status]}")
    return pytest.raises(InferenceServerException, match=text, check=lambda error: error.status() in statuses)


def extremes(dtype):
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max, 7]], dtype)
    values = {"b": [True, False, True], "O": [b"", 'é"[,\\'.encode(), b"a\0b"]}.get(dtype.kind, [-1.5, 0, 2**14])
    return np.array([values], dtype)


def test_it_listens_on_loopback_alone(server):
    assert {address.removeprefix("::ffff:") for address in server.listeners()} == {"127.0.0.1"}


def test_health_and_metadata(client):
    triton = client.triton
    assert triton.is_server_live() and triton.is_server_ready() and triton.is_model_ready("labelled", "1")
    assert not any(triton.is_model_ready(*model) for model in (["damaged"], ["nothing"], ["double", "2"]))
    assert "statistics" in triton.get_server_metadata(**client.as_json)["extensions"]
    metadata = triton.get_model_metadata("double", **client.as_json)
    (port,) = metadata["inputs"]
    assert (metadata["versions"], port["datatype"], list(map(int, port["shape"]))) == (["1"], "FP32", [-1, 3])
    config = triton.get_model_config("labelled", **client.as_json)
    config = config.get("config", config)
    assert (config["max_batch_size"], list(map(int, config["input"][0]["dims"]))) == (4, [1, 3])


def test_a_file_answers_as_the_library_does(client):
    pixels = np.random.default_rng(0).random((5, 64), np.float32)
    with ha.compile_model(ROOT / "examples/digits.onnx") as compiled:
        expected = compiled.infer_sync(pixels)["logits"]
    np.testing.assert_allclose(client.infer("digits", {"pixels": pixels}).as_numpy("logits"), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [np.s_[:], np.s_[:0]], ids=["extremes", "empty"])
def test_every_datatype_comes_back_as_it_went(client, shape):
    arrays = {name: extremes(dtype)[shape] for name, dtype in DTYPES.items()}
    result = client.infer("echo", arrays)
    for name, array in arrays.items():
        assert result.as_numpy(f"{name}_out").tolist() == array.tolist(), name


@pytest.mark.parametrize("nested", [False, True])
def test_every_datatype_travels_as_json(server, nested):
    data = {name: extremes(dtype).tolist()[0] for name, dtype in DTYPES.items()}
    data["BYTES"] = [item.decode() for item in data["BYTES"]]
    inputs = [{"name": n, "datatype": n, "shape": [1, 3], "data": [v] if nested else v} for n, v in data.items()]
    answer = server.web.post("/v2/models/echo/infer", json={"id": "7", "inputs": inputs}).json()
    assert answer["id"] == "7"
    assert {each["datatype"]: each["data"] for each in answer["outputs"]} == data


@pytest.mark.parametrize("rows", [1, 50_000])
def test_typed_contents_travel_over_grpc(server, rows):
    request = service_pb2.ModelInferRequest(model_name="double")
    request.inputs.add(name="x", datatype="FP32", shape=[rows, 3]).contents.fp32_contents.extend(range(3 * rows))
    with grpc.insecure_channel(server.grpc_address) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert np.frombuffer(response.raw_output_contents[0], np.float32).tolist() == [*range(0, 6 * rows, 2)]


def test_json_outputs_keep_nan_and_infinity_apart(server):
    client, x = server.client(tritonclient.http), [[np.nan, np.inf, -np.inf]]
    result = client.infer("double", x, outputs=[tritonclient.http.InferRequestedOutput("y", binary_data=False)])
    np.testing.assert_array_equal(result.as_numpy("y"), x)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm):
    x = np.arange(3 * 200_000, dtype=np.float32).reshape(-1, 3)
    keyword = "compression_algorithm" if client.as_json else "request_compression_algorithm"
    np.testing.assert_array_equal(client.infer("double", x, **{keyword: algorithm}).as_numpy("y"), 2 * x)


def test_a_body_may_be_the_bare_input(server):
    headers = {"Inference-Header-Content-Length": "0"}
    response = server.web.post("/v2/models/double/infer", content=np.float32([1, 2, 3]).tobytes(), headers=headers)
    assert np.frombuffer(response.content[-12:], np.float32).tolist() == [2, 4, 6]


def test_a_python_stage_takes_strings(client):
    assert client.infer("shouting", {"x": np.array(["é", "b"], object)}).as_numpy("y").tolist() == [
        "É".encode(),
        b"B",
    ]


def test_the_config_gives_versions_labels_and_a_batch_limit(server, client):
    best = [client.protocol.InferRequestedOutput("y", class_count=2)]
    classes = client.infer("labelled", [[[1, 2, 3]], [[3, 1, 1]]], outputs=best).as_numpy("y")
    assert [[text.decode() for text in row] for row in classes] == [
        ["6.000000:2:lynx:é", "4.000000:1:dog"],
        ["6.000000:0:cat", "2.000000:1:dog"],
    ]
    assert client.infer("labelled", [[[1, 2, 3]]], model_version="1").as_numpy("y").tolist() == [[1, 2, 3]]
    with refused(400, "max_batch_size is 4"):
        client.infer("labelled", np.ones((5, 1, 3)))
    assert {*server.logged(r"config's (.*) are ignored")[1].split(", ")} == {"instance_group", "dynamic_batching"}


def test_each_failure_has_its_status(client):
    with refused(400, r"expected float32\[batch,3\], given float32\[1,2\]"):
        client.infer("double", [[1, 2]])
    with refused(400, "expected FP32, given INT64"):
        client.infer("double", {"x": np.ones((1, 3), np.int64)})
    with refused(400, "unknown output 'z'"):
        client.infer("double", [[1, 2, 3]], outputs=[client.protocol.InferRequestedOutput("z")])
    with refused(404, "unknown model"):
        client.infer("nothing", [1])
    with refused(404, "no version '3'"):
        client.infer("double", [1], model_version="3")
    with refused(403, "--allow-loading"):
        client.triton.unload_model("double")
    with refused(403, "--allow-loading"):
        client.triton.load_model("double")


def test_no_error_shows_a_path(server, client, repository):
    with refused(500, "stage 0 on PYTHON failed: the server's log says why$"):
        client.infer("failing", [1])
    server.logged("cannot open .*pipelines.py")
    index = client.triton.get_model_repository_index(**client.as_json)
    (entry,) = (each for each in (index["models"] if client.as_json else index) if each["name"] == "damaged")
    assert entry["state"] == "UNAVAILABLE" and "HTML" in entry["reason"] and repository.name not in entry["reason"]


def test_statistics_count_requests_and_rows(client):
    def counts():
        (figures,) = client.triton.get_inference_statistics("double", **client.as_json)["model_stats"]
        timers = figures["inference_stats"]
        assert int(timers["success"]["ns"]) > int(timers["compute_infer"]["ns"]) > 0
        ended = (timers[name].get("count", 0) for name in ("success", "fail"))
        return np.int64([*ended, figures["inference_count"], figures["execution_count"]])

    client.infer("double", np.ones((1, 3)))
    before = counts()
    client.infer("double", np.ones((5, 3)))
    with refused(400, "expected"):
        client.infer("double", [1])
    assert (counts() - before).tolist() == [1, 1, 5, 1]


def test_a_models_name_stays_text(server, client):
    assert client.infer(ODD_NAME, [[1, 2, 3]]).as_numpy("y").tolist() == [[2, 4, 6]]
    assert [value for key, value in server.metrics().items() if ("model", ODD_NAME) in key and "success" in key[0]]


def test_sequences_keep_their_own_state(client):
    def add(key, x, **flags):
        return client.infer("sum", [x], sequence_id=key, **flags).as_numpy("y").item()

    assert [add(1, 1, sequence_start=True), add("1", 10, sequence_start=True), add(1, 2)] == [1, 10, 3]
    with refused(400, "expected float32"):
        client.infer("sum", [1, 2], sequence_id=1, sequence_end=True)
    assert [add(1, 4, sequence_end=True), add("1", 10, sequence_end=True)] == [7, 20]
    with refused(400, "not open"):
        add(1, 1)
    with refused(400, "needs the parameter sequence_id"):
        client.infer("sum", [1])


def test_sequences_are_capped_and_idle_ones_end(server):
    def start(key):
        return server.post("brief", [1], sequence_id=key, sequence_start=True).status_code

    until(lambda: [start(1), start(2), start(3)] == [200, 200, 503])
    until(lambda: start(4) == start(5) == 200)
    assert server.post("brief", [1], sequence_id=1).status_code == 400


def test_a_stream_answers_in_order_and_goes_on_after_an_error(server):
    client, answers = server.client(tritonclient.grpc), queue.SimpleQueue()
    client.triton.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
    for step, x in enumerate([[1]] * 20 + [[1, 1]] + [[1]] * 20):
        flags = {"sequence_start": step == 0, "sequence_end": step == 40}
        client.triton.async_stream_infer("sum", client.inputs({"x": np.float32(x)}), sequence_id=9, **flags)
    received = [answers.get(timeout=PATIENCE) for _ in range(41)]
    client.triton.close()
    assert "expected float32" in str(received.pop(20))
    assert received == list(range(1, 41))


def test_an_urgent_call_goes_first(server, holding):
    with ThreadPoolExecutor(4) as pool:
        for count, (x, priority) in enumerate([(1, 0), (2, 0), (3, 5), (4, 1)], 1):
            pool.submit(server.post, "held", [x], priority=priority)
            until(lambda count=count: server.pending("held") == count)
        server.control(1)
    assert server.control() == [1, 4, 3, 2]


def test_a_timeout_cancels_its_call(server, client, holding):
    with refused(503, "timeout of 50000 microseconds"):
        client.infer("held", [5], timeout=50_000)
    assert server.control() == [5, -5]


def test_a_grpc_client_that_leaves_cancels_its_call(server, holding):
    client = server.client(tritonclient.grpc)
    call = client.triton.async_infer("held", client.inputs({"x": np.float32([6])}), lambda result, error: None)
    until(lambda: server.control() == [6])
    call.cancel()
    until(lambda: server.control() == [6, -6] and not server.pending("held"))


def test_a_full_queue_refuses(server, client, holding):
    filler, answers = server.client(tritonclient.grpc), queue.SimpleQueue()
    for _ in range(71):
        filler.triton.async_infer(
            "held", filler.inputs({"x": np.float32([1])}), lambda result, error: answers.put(error)
        )
    until(lambda: server.pending("held") == 71)
    with refused(503, "71 calls"):
        client.infer("held", [1])
    server.control(1)
    assert [answers.get(timeout=PATIENCE) for _ in range(71)] == [None] * 71


@pytest.mark.asyncio
async def test_generate_gives_the_decoders_text(server, repository):
    tokenizer = Tokenizer.from_file(str(repository / "writer/1/tokenizer.json"))
    with ha.compile_decoder(repository / "writer/1") as decoder:
        tokens = decoder.generate(tokenizer.encode("Hello").ids, 40, temperature=0.8, seed=3)
        expected = tokenizer.decode([token async for token in tokens])
    request = {"id": "a", "text_input": "Hello", "max_tokens": 40, "parameters": {"temperature": 0.8, "seed": 3}}
    answer = server.web.post("/v2/models/writer/generate", json=request).json()
    assert answer == {"id": "a", "model_name": "writer", "model_version": "1", "text_output": expected}
    events = server.web.post("/v2/models/writer/generate_stream", json=request).content.split(b"\n\n")[:-1]
    assert len(events) > 5
    assert "".join(json.loads(event.removeprefix(b"data: "))["text_output"] for event in events) == expected


def test_a_prompt_that_ends_in_a_broken_character_is_not_repeated(server):
    answer = server.web.post("/v2/models/writer/generate", json={"text_input": "Hello \ufffd", "max_tokens": 20})
    assert "Hello" not in answer.json()["text_output"]


@pytest.mark.parametrize(
    ("model", "request_", "cause"),
    [
        ("writer", {"text_input": ""}, "empty"),
        ("writer", {"text_input": "a" * 5000}, "512"),
        ("writer", {"text_input": "a", "temperature": -1}, "temperature"),
        ("writer", {"text_input": "a", "parameters": {"beams": 2}}, "beams"),
        ("double", {"text_input": "a"}, "not a decoder"),
    ],
)
def test_generate_refuses_before_it_streams(server, model, request_, cause):
    response = server.web.post(f"/v2/models/{model}/generate_stream", json=request_)
    assert response.status_code == 400 and cause in response.json()["error"]
