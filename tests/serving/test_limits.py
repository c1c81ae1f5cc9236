"""Clients that send too much, too slowly, or nonsense."""

import gzip
import json
import random
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import hetero_async as ha
from hetero_async.serving import Limits, grpc_messages, http_messages
from hetero_async.serving.refusals import refusal_for
from hetero_async.serving.tensors import DTYPES
from tests.serving.servers import PATIENCE, until

INFER = "/v2/models/double/infer"
RPC = "/inference.GRPCInferenceService/ModelInfer"
MIB = 1 << 20


def tensor(shape, data, datatype="FP32"):
    return f'{{"inputs":[{{"name":"x","datatype":"{datatype}","shape":{shape},"data":{data}}}]}}'.encode()


@contextmanager
def stays_healthy(server, mebibytes=64):
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
    before, logged = server.peak_memory(), len(server.log)
    yield
    assert server.peak_memory() - before < mebibytes * MIB
    assert server.post("double", [[1, 2, 3]]).json()["outputs"][0]["data"] == [2, 4, 6]
    assert "Traceback" not in "".join(server.log[logged:])


@contextmanager
def connection(server):
    host, port = server.address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as opened:
        yield opened


def head(length, path=INFER):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


OVERSIZE = {
    "body": (lambda: b"0" * 9 * MIB, {}, 413, "body"),
    "chunked body": (lambda: iter([b"0" * MIB] * 9), {}, 413, "body"),
    "JSON": (lambda: b" " * 5 * MIB, {}, 413, "JSON"),
    "decompressed": (lambda: gzip.compress(bytes(64 * MIB), 1), {"Content-Encoding": "gzip"}, 413, "decompressed"),
    "cut gzip": (lambda: gzip.compress(bytes(999))[:-9], {"Content-Encoding": "gzip"}, 400, "whole"),
    "encoding": (lambda: b"{}", {"Content-Encoding": "br"}, 415, "gzip"),
    "nesting": (lambda: tensor([1], "[" * MIB + "]" * MIB), {}, 400, "nested"),
    "empty lists": (lambda: tensor([1, 3], "[" + "[]," * MIB + "[]]"), {}, 400, "3 elements"),
    "ragged": (lambda: tensor([2, 3], [[1, 2], [3, 4, 5, 6]]), {}, 400, "nested as"),
    "shape": (lambda: tensor([2**31, 2**31], [1]), {}, 400, "too large"),
    "empty shape": (lambda: tensor([2**40, 0], []), {}, 400, "too large"),
    "rank": (lambda: tensor([1] * 33, [1]), {}, 400, "limit is 32"),
    "strings": (lambda: tensor([MIB], '["a"]', "BYTES"), {}, 400, "strings at most"),
    "value": (lambda: tensor([1, 3], [1e39, 0, 0]), {}, 400, "does not fit"),
    "JSON's length": (lambda: b"{}", {"Inference-Header-Content-Length": "9"}, 400, "body of 2"),
    "no length": (lambda: b"{}", {"Inference-Header-Content-Length": "-1"}, 400, "number of bytes"),
}


@pytest.mark.parametrize("case", OVERSIZE)
def test_a_request_past_a_limit_is_refused_cheaply(server, case):
    body, headers, status, cause = OVERSIZE[case]
    with stays_healthy(server):
        response = server.web.post(INFER, content=body(), headers=headers)
    assert response.status_code == status and cause in response.json()["error"]


@pytest.mark.parametrize("tensors", ['"shape":[1]', '"shape":[1,1048576]'], ids=["unread", "refused by the model"])
def test_refused_requests_are_freed_at_once(server, tensors):
    text = (
        f'{{"inputs":[{{"name":"x","datatype":"FP32",{tensors},"parameters":{{"binary_data_size":{4 * MIB}}}}}]}}'
    )
    message = service_pb2.ModelInferRequest(model_name="double", raw_input_contents=[bytes(4 * MIB)])
    message.inputs.add(name="x", datatype="FP32", shape=json.loads(tensors.partition(":")[2]))
    headers = {"Inference-Header-Content-Length": str(len(text))}
    with stays_healthy(server), grpc.insecure_channel(server.grpc_address) as channel:
        for _ in range(20):
            assert (
                server.web.post(INFER, content=text.encode() + bytes(4 * MIB), headers=headers).status_code == 400
            )
            assert channel.unary_unary(RPC).future(message.SerializeToString()).code().name == "INVALID_ARGUMENT"


def test_a_long_json_array_is_read_in_little_memory(server):
    values = np.random.default_rng(0).integers(0, 10, 3 * 400_000).tolist()
    body = tensor([400_000, 3], values)[:-1] + b',"parameters":{"binary_data_output":true}}'
    with stays_healthy(server):
        response = server.web.post(INFER, content=body)
    assert (np.frombuffer(response.content[-4 * len(values) :], np.float32) / 2).tolist() == values


def test_a_long_json_answer_is_written_in_little_memory(server):
    x = np.arange(3 * 500_000, dtype=np.float32)
    x[-1] = np.inf
    port = {"name": "x", "datatype": "FP32", "shape": [500_000, 3], "parameters": {"binary_data_size": x.nbytes}}
    text = json.dumps({"inputs": [port]}).encode()
    with stays_healthy(server, 100):
        headers = {"Inference-Header-Content-Length": str(len(text))}
        response = server.web.post(INFER, content=text + x.tobytes(), headers=headers)
    np.testing.assert_array_equal(response.json()["outputs"][0]["data"], 2 * x)


@pytest.mark.slow
def test_a_stream_whose_client_takes_no_answer_is_cut_off(server):
    request = service_pb2.ModelInferRequest(model_name="double", raw_input_contents=[bytes(3 * MIB)])
    request.inputs.add(name="x", datatype="FP32", shape=[MIB // 4, 3])
    with stays_healthy(server, 200), grpc.insecure_channel(server.grpc_address) as channel:
        stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request] * 200))
        server.logged("took no answer")
        with pytest.raises(grpc.RpcError):
            list(stream)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\x2a\x00" * 3 * MIB, "INVALID_ARGUMENT"),
        (b"\x0a\x06double" + b"\x32\x00" * 400_000, "INVALID_ARGUMENT"),
        (b"\xff" * 9, "INVALID_ARGUMENT"),
        (bytes(9 * MIB), "RESOURCE_EXHAUSTED"),
    ],
    ids=["empty inputs", "empty outputs", "no message", "size"],
)
def test_a_grpc_message_past_a_limit_is_refused_cheaply(server, data, code):
    with (
        stays_healthy(server),
        grpc.insecure_channel(server.grpc_address) as channel,
        pytest.raises(grpc.RpcError) as error,
    ):
        channel.unary_unary(RPC)(data)
    assert error.value.code().name == code


def test_a_declared_length_is_refused_before_the_body_comes(server):
    with connection(server) as opened:
        opened.sendall(head(10**12))
        assert opened.recv(99).startswith(b"HTTP/1.1 413")


def test_a_client_that_asks_for_http_2_is_told_what_to_do(server):
    with connection(server) as opened:
        opened.sendall(head(2)[:-2] + b"Connection: Upgrade, close\r\nUpgrade: h2c\r\n\r\n{}")
        assert b"set the client to HTTP/1.1" in opened.makefile("rb").read()


def test_endless_headers_are_cut_off(server):
    with stays_healthy(server), connection(server) as opened, pytest.raises(ConnectionError):
        opened.sendall(b"GET /v2 HTTP/1.1\r\nName: ")
        for _ in range(200):
            opened.sendall(b"a" * MIB)


def test_slow_senders_are_timed_out(server):
    done = threading.Event()
    with connection(server) as silent, connection(server) as in_head, connection(server) as in_body:
        in_head.sendall(b"GET /v2 HTTP/1.1\r\nHost")
        in_body.sendall(head(100) + b"{")
        with (
            grpc.insecure_channel(server.grpc_address) as channel,
            pytest.raises(grpc.RpcError, match="not arrive"),
        ):
            channel.stream_unary(RPC)(iter(lambda: done.wait() and None, None))
        done.set()
        assert in_body.recv(99).startswith(b"HTTP/1.1 408")
        for stalled in (silent, in_head):
            with suppress(ConnectionResetError):
                assert stalled.recv(99) == b""


def test_a_client_that_leaves_cancels_its_call(server, holding):
    with connection(server) as opened:
        opened.sendall(head(len(body := tensor([1], [8])), "/v2/models/held/infer") + body)
        until(lambda: server.control() == [8])
    until(lambda: server.control() == [8, -8] and not server.pending("held"))


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**64,
    1e300,
    0.5,
    "",
    "FP32",
    "BYTES",
    "\ud800",
    [],
    [[]],
    [0],
    ["a"],
    {},
]


def changed(value, generator):
    """The same JSON, with one part replaced or removed."""
    if not (isinstance(value, dict | list) and value and generator.random() < 0.85):
        return generator.choice(ODD_VALUES)
    copy = value.copy()
    key = generator.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if generator.random() < 0.1:
        del copy[key]
    else:
        copy[key] = changed(copy[key], generator)
    return copy


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(data))
        data[start : start + generator.randint(0, 2)] = generator.choice(
            [generator.randbytes(1), *(bytes([c]) for c in b'[],"\\0'), b""]
        )
    return bytes(data)


def http_mutant(generator):
    datatype = generator.choice(list(DTYPES))
    row = {"BOOL": [True, False, True], "BYTES": ["a", '"[', ""]}.get(datatype, [1, 2, 3])
    binary = bytes(6 * (4 if datatype == "BYTES" else DTYPES[datatype].itemsize)) * (generator.random() < 0.4)
    data = (
        {"parameters": {"binary_data_size": len(binary)}}
        if binary
        else {"data": generator.choice([[row, row], row * 2])}
    )
    message = {
        "id": "1",
        "inputs": [{"name": "x", "datatype": datatype, "shape": [2, 3], **data}],
        "outputs": [{"name": "y", "parameters": {"classification": 1, "binary_data": True}}],
        "parameters": {"priority": 1, "timeout": 10**8, "sequence_id": 1},
    }
    if generator.random() < 0.5:
        text = json.dumps(changed(message, generator)).encode()
        return text + binary, len(text)
    body = damaged(json.dumps(message).encode() + binary, generator)
    return body, max(1, len(body) - len(binary))


def grpc_mutant(generator):
    message = service_pb2.ModelInferRequest(model_name="double")
    port = message.inputs.add(name="x", datatype=generator.choice(["FP32", *DTYPES]), shape=[2, 3])
    message.outputs.add(name="y").parameters["classification"].int64_param = 1
    message.parameters["priority"].uint64_param = 1
    if generator.random() < 0.5:
        message.raw_input_contents.append(bytes(24))
    else:
        port.contents.fp32_contents.extend([1] * 6)
        port.contents.int_contents.extend([300] * 6)
    return damaged(message.SerializeToString(), generator)


def read_http(generator, limits):
    return http_messages.read_request(*http_mutant(generator), limits)


def read_grpc(generator, limits):
    return grpc_messages.read_request(grpc_messages.parsed_inference(grpc_mutant(generator), limits), limits)


@pytest.mark.parametrize("count", [4000, pytest.param(400_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("read", [read_http, read_grpc])
def test_a_decoder_reads_or_refuses_whatever_it_is_given(read, count):
    generator, outcomes = random.Random(0), set()
    for _ in range(count):
        try:
            read(generator, Limits(max_json_bytes=generator.choice([60, 1000, 1000])))
            outcomes.add(200)
        except ha.HeteroError as error:
            outcomes.add(refusal_for(error).status)
    assert outcomes == {200, 400, 413}


def test_the_server_outlives_mutants(server):
    generator, statuses = random.Random(1), set()
    with stays_healthy(server), grpc.insecure_channel(server.grpc_address) as channel:
        for _ in range(200):
            body, length = http_mutant(generator)
            headers = {"Inference-Header-Content-Length": str(length)}
            statuses.add(server.web.post(INFER, content=body, headers=headers).status_code)
            statuses.add(channel.unary_unary(RPC).future(grpc_mutant(generator)).code().name)
    assert statuses <= {200, 400, 503, "OK", "INVALID_ARGUMENT", "NOT_FOUND"}
