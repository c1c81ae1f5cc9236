"""BYTES tensors reach an input of bytes unchanged."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from .servers import running

FILES = [b"\xff\xd8\x00\x00", b"", b"\x00", bytes(range(256))]
ADDRESS = "/v2/models/reversing/infer"


@pytest.fixture(scope="module")
def reverser():
    with running("tests.serving.pipelines:reversing") as server:
        yield server


def body(data):
    return b'{"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1], "data": %b}]}' % data


@pytest.mark.parametrize("protocol", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_binary_tensors_go_in_and_come_back(reverser, protocol):
    client = reverser.client(protocol)
    result = client.infer("reversing", {"x": np.array(FILES, object)})
    client.triton.close()
    assert result.as_numpy("y").tolist() == [each[::-1] for each in FILES]


def test_a_file_may_be_the_whole_body(reverser):
    answer = reverser.web.post(ADDRESS, content=FILES[0], headers={"Inference-Header-Content-Length": "0"})
    assert answer.content.endswith(b"\4\0\0\0" + FILES[0][::-1])
    assert reverser.web.get("/v2/models/reversing").json()["inputs"][0]["datatype"] == "BYTES"


def test_json_carries_text_as_utf8(reverser):
    assert reverser.web.post(ADDRESS, content=body(b'["ab\\u0000"]')).json()["outputs"][0]["data"] == ["\0ba"]


@pytest.mark.parametrize("data", [b'["\xff"]', b'["\\udcff"]', b"[255]", b'["\\u00e9"]'])
def test_what_json_cannot_carry_is_refused(reverser, data):
    answer = reverser.web.post(ADDRESS, content=body(data))
    assert answer.status_code == 400
    assert "as binary data" in answer.text or "surrogate" in answer.text
