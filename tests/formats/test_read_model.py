"""Whatever a user gives to `read_model` is read, or the error says what it really is."""

import gzip
import io
import os
import pickle
import subprocess
import sys
import threading
import zipfile

import numpy as np
import onnx
import pytest

from hetero_async import Constant, compile_model
from hetero_async.errors import ModelError
from hetero_async.formats import read_model, save_model
from hetero_async.formats.onnx import files as onnx_file
from hetero_async.graph.build import ops
from hetero_async.graph.model import Model
from tests.formats.onnx.test_reader import heavy
from tests.graph.running import run
from tests.models import ort_outputs, parse

WEIGHT = np.random.default_rng(0).random((40, 40), np.float32)
X = np.eye(40, dtype=np.float32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n"


def proto():
    return parse("g (float[n, 40] x) => (float[n, 40] y) { h = MatMul(x, w) y = Relu(h) }", w=WEIGHT)


def assert_is_the_model(model):
    np.testing.assert_array_equal(run(model, X)[0], WEIGHT)


def saved(path):
    save_model(read_model(proto()), path)
    return path


def with_external_data(folder):
    onnx.save(proto(), folder / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    return folder / "m.onnx"


def refusal(*arguments):
    with pytest.raises(ModelError) as caught:
        read_model(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "m.xml", "M.XML", "mon modèle [1] %s.onnx", "a.b c/é#.xml"])
def test_any_name_is_saved_and_read_again(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    assert_is_the_model(read_model(str(saved(tmp_path / name))))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO])
def test_both_formats_are_read_from_memory(tmp_path, wrap):
    assert_is_the_model(read_model(wrap(proto().SerializeToString())))
    xml, weights = saved(tmp_path / "m.xml"), tmp_path / "m.bin"
    assert_is_the_model(read_model(wrap(xml.read_bytes()), wrap(weights.read_bytes())))
    assert_is_the_model(read_model(wrap(xml.read_bytes()), weights))


def test_openvinos_ways_to_give_a_model_work(tmp_path):
    xml = saved(tmp_path / "m.xml")
    assert_is_the_model(read_model(xml.read_text(), np.fromfile(tmp_path / "m.bin", np.uint8)))
    assert_is_the_model(read_model(xml, ""))


def test_the_contents_decide_the_format(tmp_path):
    assert_is_the_model(read_model(saved(tmp_path / "m.onnx").rename(tmp_path / "m.bin")))
    assert_is_the_model(read_model(saved(tmp_path / "n.xml").rename(tmp_path / "n.onnx")))


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[proto().SerializeToString()], daemon=True).start()
    assert_is_the_model(read_model(pipe))


def test_a_model_does_not_change_with_its_source(tmp_path):
    xml, weights = saved(tmp_path / "m.xml"), bytearray((tmp_path / "m.bin").read_bytes())
    models = [read_model(xml, weights), read_model(xml), read_model(with_external_data(tmp_path))]
    weights[:] = bytes(len(weights))
    for path in tmp_path.iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    for model in models:
        assert_is_the_model(model)


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"contents")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("contents", "hint"),
    [
        (b"", "it is empty"),
        (POINTER, "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>", "HTML page"),
        (b'<?xml version="1.0"?><html lang="en"></html>', "HTML page"),
        (b'<hetero version="1"/>\n\x00\x01', "import_model"),
        (zipped("archive/data.pkl"), "PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch checkpoint"),
        (pickle.dumps({"weights": [1]}), "pickle"),
        (zipped("model.onnx"), "unpack it"),
        (gzip.compress(b"model", mtime=0), "unpack it"),
        (b'\x40\0\0\0\0\0\0\0{"w":{"dtype":"F32"}}', "safetensors"),
        (b'{"architectures": ["BertModel"]}', "JSON"),
        (proto().SerializeToString()[:3000], "cut short"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, name, contents, hint):
    (path := tmp_path / name).write_bytes(contents)
    assert hint in refusal(path) and refusal(path).count(str(path)) == 1
    assert hint in refusal(contents)


def test_a_wrong_path_is_named_with_the_right_one(tmp_path):
    saved(tmp_path / "net.xml")
    with_external_data(tmp_path)
    (tmp_path / "link.onnx").symlink_to("gone")
    assert "give the graph, 'net.xml'" in refusal(tmp_path / "net.bin")
    assert "give 'm.onnx'" in refusal(tmp_path / "m.onnx.data")
    assert "it is a folder" in refusal(tmp_path)
    assert "no such file; did you mean 'net.xml'" in refusal(tmp_path / "nett.xml")
    assert "link to gone" in refusal(tmp_path / "link.onnx")
    assert "URL" in refusal("https://example.invalid/model.onnx")
    assert "no such file" in refusal("a\0b")


def test_a_wrong_argument_is_named(tmp_path):
    assert "not a NoneType" in refusal(None)
    assert "text mode" in refusal(io.StringIO("<net/>"))
    assert "is for OpenVINO IR" in refusal(saved(tmp_path / "m.onnx"), b"weights")
    assert "other.bin: there is no such file" in refusal(saved(tmp_path / "m.xml"), tmp_path / "other.bin")


@pytest.mark.parametrize("weights_name", ["m.onnx.data", "m.bin"])
def test_what_is_wrong_with_a_weights_file_is_named(tmp_path, weights_name):
    path = saved(tmp_path / "m.xml") if weights_name == "m.bin" else with_external_data(tmp_path)
    weights = tmp_path / weights_name
    weights.write_bytes(weights.read_bytes()[:100])
    assert " end" in refusal(path)
    weights.write_bytes(POINTER)
    assert f"{weights_name!r} is a Git LFS pointer" in refusal(path)
    weights.unlink()
    assert f"{weights_name!r} is missing" in refusal(path) and refusal(path).count(str(path)) == 1


def test_external_data_is_read_through_links_but_never_from_elsewhere(tmp_path):
    for name in ("blobs", "snapshot", "other"):
        (tmp_path / name).mkdir()
    path = with_external_data(tmp_path / "blobs")
    for name, blob in (("m.onnx", "1"), ("m.onnx.data", "2")):
        (tmp_path / "snapshot" / name).symlink_to(path.with_name(name).rename(path.with_name(blob)))
    assert_is_the_model(read_model(tmp_path / "snapshot/m.onnx"))
    graph_only = onnx.load(tmp_path / "snapshot/m.onnx", load_external_data=False)
    assert "by its path" in refusal(graph_only)
    for location in ("../blobs/2", str(tmp_path / "blobs/2")):
        graph_only.graph.initializer[0].external_data[0].value = location
        (tmp_path / "other/m.onnx").write_bytes(graph_only.SerializeToString())
        assert "outside the model's folder" in refusal(tmp_path / "other/m.onnx")


def test_a_heavy_model_is_saved_with_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_SINGLE_FILE_BYTES", 1000)
    path = saved(tmp_path / "m.onnx")
    assert path.stat().st_size < 1000 and (tmp_path / "m.onnx.data").stat().st_size == WEIGHT.nbytes
    np.testing.assert_array_equal(ort_outputs(path, {"x": X})[0], WEIGHT)
    assert_is_the_model(read_model(path))


def test_types_that_numpy_lacks_go_into_external_data_too(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "_SINGLE_FILE_BYTES", 1000)
    original, weights = heavy()
    save_model(read_model(original), path := tmp_path / "m.onnx")
    assert path.stat().st_size < 1000
    ours = [result.source.node.input_value(0).node.array for result in read_model(path).results]
    theirs = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    for arrays in (ours, theirs):
        assert [(each.dtype, each.tolist()) for each in arrays] == [(each.dtype, each.tolist()) for each in weights]


@pytest.mark.slow
def test_a_model_beyond_two_gigabytes_is_saved_read_and_run(tmp_path):
    table = np.zeros((2_200_000, 256), np.float32)
    table[-1] = 7
    save_model(Model(ops.gather(Constant(table), ops.parameter([1], "i64"))), tmp_path / "m.onnx")
    with compile_model(tmp_path / "m.onnx") as compiled:
        assert compiled.infer_sync([[len(table) - 1]])[0].tolist() == [[7] * 256]


@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_affinities_survive_saving(tmp_path, name):
    model = read_model(proto())
    pins = {"h": "ORT", "y": "NUMPY"}
    for node in model.get_ordered_ops():
        node.affinity = pins.get(node.name)
    save_model(model, tmp_path / name)
    assert {node.name: node.affinity for node in read_model(tmp_path / name).get_ops() if node.affinity} == pins


def test_nested_rt_info_and_layouts_survive_saving_as_onnx(tmp_path):
    model = read_model(proto())
    model.rt_info = {"author": "me", "labels": {"names": ["cat", "dog"], "threshold": 0.5}}
    model.input().layout = "NC"
    model.result.source.node.set_rt_info(3, "rank")
    save_model(model, tmp_path / "m.onnx")
    again = read_model(tmp_path / "m.onnx")
    assert again.rt_info == model.rt_info and str(again.input().layout) == "[N,C]"
    assert again.result.source.node.rt_info == {"rank": 3}


def test_tensors_that_cover_their_file_many_times_over_are_refused(tmp_path):
    path = with_external_data(tmp_path)
    graph_only = onnx.load(path, load_external_data=False)
    tensors = graph_only.graph.initializer
    for index in range(9):
        tensors.append(tensors[0])
        tensors[-1].name = f"w{index}"
    path.write_bytes(graph_only.SerializeToString())
    assert_is_the_model(read_model(path))
    for index, tensor in enumerate(tensors[1:], start=1):
        tensor.dims[0] -= index
    path.write_bytes(graph_only.SerializeToString())
    assert "overlap to more than 4 times" in refusal(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path = saved(tmp_path / "m.onnx")
    with pytest.raises(ModelError, match=r"cannot save .*m\.onnx.*Python"):
        save_model(Model(ops.python(abs, ops.parameter([1]), "f32[1]")), path)
    with pytest.raises(ModelError, match=r"ONNX has no variables.*save it as \.xml"):
        save_model(Model(ops.read_value([0.0], "total")), path)
    with pytest.raises(ModelError, match="no outputs"):
        save_model(Model([]), path)
    with pytest.raises(ModelError, match="not a BytesIO"):
        saved(io.BytesIO())
    with pytest.raises(ModelError, match=r"must end in \.onnx"):
        saved(tmp_path / "m.pb")
    with pytest.raises(ModelError, match="No such file or directory"):
        saved(tmp_path / "absent/m.onnx")
    assert list(tmp_path.iterdir()) == [path]
    assert_is_the_model(read_model(path))


def test_saving_again_keeps_the_files_permissions(tmp_path):
    saved(tmp_path / "m.onnx").chmod(0o600)
    assert saved(tmp_path / "m.onnx").stat().st_mode & 0o777 == 0o600


def test_reading_onnx_does_not_import_the_ir_reader(tmp_path):
    program = "import sys, hetero_async.formats as f; f.read_model(sys.argv[1]); assert 'lxml' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, saved(tmp_path / "m.onnx")], check=True)
