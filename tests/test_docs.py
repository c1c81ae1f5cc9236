"""Every code block of the manual runs, its links resolve, and the examples run."""

import ast
import asyncio
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from hetero_async.serving.model_options import ModelOptions
from tests import ray_loopback
from tests.decoders import PRETRAINED, tiny
from tests.models import download, minilm
from tests.serving.servers import running

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
OWN_PROCESS = {README, ROOT / "docs/ray.md"}
SLOW = {ROOT / "docs/getting-models.md"}


def blocks(page, language):
    return [code for found, code in BLOCK.findall(page.read_text()) if found == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def each_page(pages, slow=()):
    marked = [pytest.param(page, marks=[pytest.mark.slow] * (page in slow)) for page in pages]
    return pytest.mark.parametrize("page", marked, ids=lambda page: page.relative_to(ROOT).as_posix())


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The current folder, with what the manual reads from a clone."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def output_of(command):
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@each_page(PAGES)
def test_a_page_has_only_blocks_that_are_run(page):
    assert {language for language, _ in BLOCK.findall(page.read_text())} <= {"python", "sh", "toml"}
    assert "```" not in prose(page)


@each_page(PAGES)
def test_a_pages_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path


def run_python(page):
    """As `python -m asyncio` would, with the CPU in place of a GPU."""
    source = "\n".join(blocks(page, "python")).replace("TORCH.cuda", "TORCH.cpu")
    result = eval(compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"__name__": "manual"})
    if inspect.iscoroutine(result):
        asyncio.run(result)


@each_page([page for page in pages_with("python") if page not in OWN_PROCESS], SLOW)
def test_a_pages_python_runs(page, clone):
    source = "".join(blocks(page, "python"))
    if "torch" in source.lower():
        pytest.importorskip("torch")
    if '"export"' in source:
        shutil.copytree(tiny(form="builder"), clone / "export")
    run_python(page)


def test_the_readmes_example_runs_as_a_plain_script(tmp_path):
    minilm()
    (script,) = blocks(README, "python")
    (tmp_path / "first.py").write_text(script)
    assert f"  # {output_of([sys.executable, tmp_path / 'first.py'])}" in script


def run_on_a_cluster(page):
    import ray

    with ray_loopback.cluster({"CPU": 2}) as cluster:
        ray.shutdown()  # the page joins it
        os.environ["RAY_ADDRESS"] = cluster.address
        run_python(page)


@pytest.mark.slow
def test_the_ray_example_runs(clone):
    pytest.importorskip("ray")
    script = "from tests.test_docs import *; run_on_a_cluster(ROOT / 'docs/ray.md')"
    finished = ray_loopback.run_confined(["-c", script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def check_install(command):
    (extras,) = re.fullmatch(r"pip install '\.\[(.*)\]'\n", command).groups()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(extras.split(",")) <= project["optional-dependencies"].keys()


@each_page(pages_with("sh"))
def test_a_pages_commands_run(page, clone):
    commands = iter(blocks(page, "sh"))
    for command in commands:
        if "hf://" in command:
            minilm()
        if command.startswith("pip install"):
            check_install(command)
        elif command.startswith("hetero-async serve"):
            with running(*shlex.split(command)[2:]) as server:
                client = next(commands)
                assert client.startswith("curl localhost:8000/")
                client = client.replace("localhost:8000", f"--noproxy '*' {server.address}")
                (logits,) = json.loads(output_of(["sh", "-ec", client]))["outputs"]
                assert np.argmax(logits["data"]) == 0  # the page sends a picture of a zero
        else:
            assert output_of(["sh", "-ec", command])


@each_page(pages_with("toml"))
def test_the_server_reads_a_pages_toml(page, tmp_path):
    np.savez(tmp_path / "usual.npz", pixels=np.zeros((1, 64), np.float32))
    for text in blocks(page, "toml"):
        (tmp_path / "model.toml").write_text(text)
        assert ModelOptions().with_file(tmp_path / "model.toml").devices == tomllib.loads(text)["devices"]


def example(name, *arguments):
    return output_of([sys.executable, ROOT / "examples" / name, *arguments])


def test_the_demo_classifies_digits_on_two_devices():
    output = example("demo.py")
    assert "on ORT" in output and "on NUMPY" in output and "requests per second" in output
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) > 95


def test_the_demo_runs_the_users_own_model():
    assert "requests per second" in example("demo.py", ROOT / "examples/digits.onnx")


def test_semantic_search_finds_the_passage():
    minilm()
    assert "bread" in example("semantic_search.py", "how do I bake a loaf?").splitlines()[0]


@pytest.mark.slow
def test_the_chat_exports_its_model_and_answers(tmp_path):
    pytest.importorskip("torch")
    download(PRETRAINED["smollm2"], "model.safetensors")
    question = "What is the capital of France?"
    assert "Paris" in example("chat.py", question, "--folder", tmp_path / "export", "--temperature", "0")
