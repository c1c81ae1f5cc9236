"""IR as editors, Windows and OpenVINO itself write it, and downloads that went wrong."""

import numpy as np
import onnx
import pytest

import hetero_async as ha
from tests.models import parse

PAGES = [b"<!DOCTYPE html>\n<html>", b"\xef\xbb\xbf\n\n<!-- a -->\n<HTML lang='en'>", "<html>".encode("utf-16")]


def proto():
    proto = parse("m (float[2] x) => (float[2] y) { y = Add(x, w) }", w=np.array([1, 2], np.float32))
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "größe"
    return proto


@pytest.fixture
def path(tmp_path):
    ha.save_model(ha.read_model(proto()), tmp_path / "m.xml")
    return tmp_path / "m.xml"


def body(path):
    text = path.read_text("utf-8")
    return text[text.index("<net") :].replace("&#246;", "ö").replace("&#223;", "ß")


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ('<?xml version="1.0"?>', "utf-16"),
        ('<?xml version="1.0" encoding="UTF-8"?>', "utf-16"),
        ('\ufeff<?xml version="1.0" encoding="UTF-16"?>', "utf-16-be"),
        ("", "utf-16-le"),
        ("", "utf-32"),
        ('<?xml version="1.0" encoding="utf-16"?>', "utf-8"),
        ("<?xml version='1.0' encoding='windows-1252'?>", "cp1252"),
        ('\n<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1"),
        ('\r\n\r\n<?xml version="1.0"?>', "utf-8-sig"),
        ('<!-- Copyright\n2024 -->\n<?xml version="1.0"?>\n', "utf-8"),
    ],
)
def test_any_encoding_and_prologue_is_read(path, start, encoding):
    text = start + body(path)
    path.write_bytes(text.encode(encoding))
    for model in (ha.read_model(path), ha.read_model(text, path.with_suffix(".bin"))):
        assert model.evaluate({"größe": [1, 1]})[0].tolist() == [2, 3]


def test_an_undeclared_encoding_is_not_guessed(path):
    path.write_bytes(body(path).encode("cp1252"))
    with pytest.raises(ha.ModelError, match=r"line \d+: it is not utf-8 text; save it as UTF-8"):
        ha.read_model(path)


def test_control_characters_pass_between_openvino_and_us(path):
    ov = pytest.importorskip("openvino")
    theirs = ov.Core().read_model(path)
    theirs.set_rt_info("a\x01b\x1f&#01;", "note")
    ov.save_model(theirs, again := path.with_name("again.xml"), compress_to_fp16=False)
    assert b"a&#01;b" in again.read_bytes()
    ours = ha.read_model(again)
    assert ours.rt_info["note"] == "a\x01b\x1f&#01;"
    ha.save_model(ours, path.with_name("ours.xml"))
    assert ov.Core().read_model(path.with_name("ours.xml")).get_rt_info("note").astype(str) == "a\x01b\x1f&#01;"


def test_entities_are_refused_in_any_encoding(path):
    path.write_bytes(('\n<?xml version="1.0"?><!DOCTYPE net [<!ENTITY a "b">]>' + body(path)).encode("utf-16"))
    with pytest.raises(ha.ModelError, match="document type"):
        ha.read_model(path)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_not_taken_for_weights(path, page):
    path.with_suffix(".bin").write_bytes(page)
    external = path.with_suffix(".onnx")
    (model := proto()).graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].external_data.add(key="location", value="m.bin")
    external.write_bytes(model.SerializeToString())
    for arguments in ([path], [path, path.with_suffix(".bin")], [path.read_bytes(), page], [external]):
        with pytest.raises(ha.ModelError, match="an HTML page; download the raw file"):
            ha.read_model(*arguments)
