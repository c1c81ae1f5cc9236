import shutil

import pytest
import tritonclient.grpc
import tritonclient.http
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.decoders import tiny
from tests.serving.servers import ROOT, counting, echoing, install, running, scaling

LABELLED = """\ufeff# as Notepad saves it\r
name: "labelled" backend: "onnxruntime" max_batch_size: 4\r
input [{ name: "x" data_type: TYPE_FP32 dims: [1, 3] reshape { shape: [3] } }]\r
output [{ name: "y" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" }]\r
version_policy { all {} } instance_group [{ count: 2 }] dynamic_batching { preferred_batch_size: [4] }\r
"""
ODD_NAME = 'a "b" \\{c}é'


def write_tokenizer(folder):
    vocabulary = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(vocabulary)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(vocabulary[:3])
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name, model in {"double": scaling(2), ODD_NAME: scaling(2), "echo": echoing(), "sum": counting()}.items():
        install(folder / name, model)
    write_tokenizer(folder / "double/1")
    install(folder / "brief", counting())
    (folder / "brief/model.toml").write_text("max_sequences = 2\nsequence_idle_seconds = 0.5")
    for version in (1, 2):
        install(folder / "labelled", scaling(version), version, LABELLED)
    (folder / "labelled/labels.txt").write_bytes("\ufeffcat\r\ndog\r\nlynx:é\r\n".encode())
    (folder / "damaged/1").mkdir(parents=True)
    (folder / "damaged/1/model.onnx").write_text("<html>Not found</html>")
    shutil.copytree(tiny(form="builder"), folder / "writer/1")
    write_tokenizer(folder / "writer/1")
    return folder


@pytest.fixture(scope="package")
def server(repository):
    pipelines = [f"tests.serving.pipelines:{name}" for name in ("held", "control", "failing", "shouting")]
    flags = ("--max-queued", 70, "--read-seconds", 1, "--max-body-bytes", 8 << 20, "--max-json-bytes", 4 << 20)
    with running(repository, ROOT / "examples/digits.onnx", *pipelines, *flags) as server:
        yield server


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def client(server, request):
    client = server.client(request.param)
    yield client
    client.triton.close()


@pytest.fixture
def holding(server):
    """Calls of the model "held" wait until the test ends, or calls `server.control(1)`."""
    server.control(2)
    yield
    server.control(1)
