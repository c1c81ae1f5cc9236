"""`hf://` addresses, through the real client, against a small hub on loopback."""

import hashlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from huggingface_hub import constants, hf_hub_download

import hetero_async as ha
from hetero_async.cli import main
from tests.decoders import tiny
from tests.models import minilm, parse

X = np.ones((1, 300), np.float32)


class Hub(BaseHTTPRequestHandler):
    """Each revision of the repository `me/net` is a folder."""

    def do_GET(self):
        path, root = unquote(urlsplit(self.path).path), self.server.root
        revisions = {hashlib.sha1(each.name.encode()).hexdigest(): each for each in root.iterdir()}
        match = re.fullmatch(r"(?:/api/models)?/me/net(?:/(revision|tree|resolve)/([^/]+))?(?:/(.*))?", path)
        if not match:
            return self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        kind, revision, name = match[1], match[2] or "main", match[3]
        commit = next((sha for sha, folder in revisions.items() if revision in (sha, folder.name)), None)
        if commit is None:
            return self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        files = {each.relative_to(revisions[commit]).as_posix(): each for each in revisions[commit].rglob("*.*")}
        if kind == "tree":
            listing = [{"type": "file", "path": n, "size": f.stat().st_size, "oid": n} for n, f in files.items()]
            return self.answer(json.dumps(listing).encode())
        if kind != "resolve":
            return self.answer(json.dumps({"id": "me/net", "sha": commit}).encode())
        self.server.fetched.add(name)
        data = files[name].read_bytes()
        return self.answer(data, 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()})

    do_HEAD = do_GET

    def answer(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "hub", set()
        (server.root / "main").mkdir(parents=True)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish(hub, name, factor=2.0, revision="main", **external):
    path = hub.root / revision / name
    path.parent.mkdir(parents=True, exist_ok=True)
    proto = parse("g (float[n,300] x) => (y) { y = Mul(x, w) }", w=np.full(300, factor, np.float32))
    if path.suffix == ".xml":
        ha.save_model(ha.read_model(proto), path)
    else:
        onnx.save(proto, path, save_as_external_data=bool(external), **external)
    return path


def factor_of(address, **options):
    with ha.compile_model(address, "NUMPY", **options) as compiled:
        return compiled.infer_sync(X)[0].mean()


@pytest.mark.parametrize(
    ("name", "external", "weights"),
    [
        ("onnx/model.onnx", {}, []),
        ("onnx/model.onnx", {"location": "[odd] name.data"}, ["onnx/[odd] name.data"]),
        ("ir/net.xml", {}, ["ir/net.bin"]),
    ],
)
def test_a_file_comes_with_its_weights_and_nothing_else_and_then_works_offline(
    hub, monkeypatch, name, external, weights
):
    publish(hub, name, **external)
    publish(hub, "onnx/model_quantized.onnx", 3)
    assert factor_of(f"hf://me/net/{name}") == 2
    assert hub.fetched == {name, *weights}
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert factor_of(Path(f"hf://me/net/{name}")) == 2
    with pytest.raises(ha.ModelError, match="not in the hub's cache"):
        ha.read_model("hf://me/net/onnx/model_quantized.onnx")


def test_a_revision_is_chosen_after_the_repository(hub, tmp_path):
    publish(hub, "model.onnx")
    publish(hub, "model.onnx", 5, "v2")
    for _ in range(2):
        found = [factor_of(f"hf://me/net{at}/model.onnx", cache_dir=tmp_path / "blobs") for at in ("", "@v2")]
        assert found == [2, 5]


def test_a_repository_alone_means_its_usual_file_or_lists_the_choices(hub):
    publish(hub, "onnx/model_fp16.onnx", 3)
    publish(hub, "onnx/model.onnx")
    publish(hub, "voices/anna/anna.onnx", 4)
    publish(hub, "voices/bert/bert.onnx", 5)
    assert [factor_of(f"hf://me/net{path}") for path in ("", "/onnx/", "/voices/bert")] == [2, 2, 5]
    with pytest.raises(ha.ModelError, match=r"\n  voices/anna/anna.onnx\n  voices/bert/bert.onnx"):
        ha.read_model("hf://me/net/voices")


def test_offline_a_cached_variant_is_not_taken_for_the_usual_file(hub, monkeypatch):
    publish(hub, "onnx/model.onnx")
    publish(hub, "onnx/model_quantized.onnx", 3)
    hf_hub_download("me/net", "onnx/model_quantized.onnx")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert factor_of("hf://me/net/onnx/model_quantized.onnx") == 3
    with pytest.raises(ha.ModelError, match="no usual model file"):
        ha.read_model("hf://me/net")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://me/other", "no such repository"),
        ("hf://me/net@v9", "no such revision"),
        ("hf://me/net/modle.onnx", "no file 'modle.onnx'; did you mean 'model.onnx'"),
        ("hf://me/net/torch", "convert_model"),
        ("hf://me/net/torch/config.json", "it is JSON"),
        ("hf://datasets/me/net", "names a dataset"),
        ("hf://me", "hf://me"),
        ("me/net", "give hf://me/net"),
        ("me/net/onnx/model.onnx", "give hf://me/net/onnx/model.onnx"),
        ("https://huggingface.co/me/net/blob/v2/model.onnx", "hf://me/net@v2/model.onnx"),
        ("models/net.onnx", "no such file$"),
    ],
)
def test_a_wrong_address_gets_its_cause(hub, address, message):
    publish(hub, "model.onnx")
    (hub.root / "main/torch").mkdir()
    (hub.root / "main/torch/config.json").write_text('{"layers": 2}')
    with pytest.raises(ha.ModelError, match=message):
        ha.read_model(address)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ha.ModelError, match=r"hetero-async\[hub\]"):
        ha.read_model("hf://me/net")


@pytest.mark.parametrize("location", ["../b/w.data", "../../../../w.data", "{tmp}/w.data"])
def test_weights_outside_the_models_folder_are_neither_fetched_nor_read(hub, tmp_path, location):
    publish(hub, "b/model.onnx", location="w.data")
    path = publish(hub, "a/model.onnx", location="w.data")
    for folder in (tmp_path, Path(constants.HF_HUB_CACHE)):
        folder.mkdir(exist_ok=True)
        (folder / "w.data").write_bytes(path.with_name("w.data").read_bytes())
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp=tmp_path)
    path.write_bytes(proto.SerializeToString())
    for fetched in (set(), {"b/model.onnx", "b/w.data"}):
        with pytest.raises(ha.ModelError, match="outside the model's folder"):
            ha.read_model("hf://me/net/a")
        assert hub.fetched == {"a/model.onnx", *fetched}
        assert factor_of("hf://me/net/b") == 2


def test_progress_is_shown_only_while_fetching_and_a_hub_that_is_down_leaves_the_cache(hub, capfd):
    publish(hub, "model.onnx", location="w.data")
    assert factor_of("hf://me/net") == 2 and "100%" in capfd.readouterr().err
    assert factor_of("hf://me/net") == 2 and not capfd.readouterr().err
    hub.shutdown()
    hub.server_close()
    assert factor_of("hf://me/net") == 2


def test_weights_may_lie_in_the_blobs_that_repositories_share(hub):
    publish(hub, "model.onnx", location="weights.data")
    shared = Path(constants.HF_HUB_CACHE, "blobs")
    blob = (ha.download_model("hf://me/net").folder / "weights.data").resolve()
    (shared / "ab").mkdir(parents=True)
    blob.symlink_to(blob.rename(shared / "ab" / "abcd"))
    with pytest.raises(ha.ModelError, match="outside the model's folder"):
        ha.read_model("hf://me/net")
    (shared / ".huggingface-shared-blobs").touch()
    assert factor_of("hf://me/net") == 2


@pytest.mark.asyncio
async def test_a_decoder_comes_with_its_configuration_and_tokenizer(hub):
    root = hub.root / "main"
    (root / "onnx").mkdir()
    (root / "onnx/model.onnx").write_bytes((tiny(form="builder") / "model.onnx").read_bytes())
    (root / "tokenizer.json").write_text("{}")
    (root / "generation_config.json").write_text(json.dumps({"eos_token_id": list(range(1000))}))
    with ha.compile_decoder("hf://me/net") as decoder:
        assert len([token async for token in decoder.generate([1, 2], max_new_tokens=8)]) <= 1
    assert (ha.download_model("hf://me/net").folder / "tokenizer.json").is_file()


def test_an_exported_model_and_the_command_line_take_addresses(hub):
    with ha.compile_model(publish(hub, "model.onnx"), "NUMPY") as compiled:
        compiled.export_model(hub.root / "main/net.blob")
    with ha.import_model("hf://me/net/net.blob") as imported:
        assert imported.infer_sync(X)[0].mean() == 2
    for command in (["run"], ["plan"], ["check"], ["bench", "-niter", "2", "--warmup", "0"]):
        assert CliRunner().invoke(main, [*command, "hf://me/net", "-d", "NUMPY"]).exit_code == 0


def test_a_published_repository():
    minilm()
    file, folder = ha.download_model("hf://Xenova/all-MiniLM-L6-v2")
    assert file == minilm() and (folder / "tokenizer.json").is_file()
