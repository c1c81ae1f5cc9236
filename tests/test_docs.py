"""Each ```python block of the manual runs, and the examples do."""

import ast
import asyncio
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.decoders import PRETRAINED, tiny
from tests.models import download, minilm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?s)```.*?```|`.*?`", "", text)):
        assert (page.parent / target).exists(), target
    shutil.copy(ROOT / "examples/digits.onnx", tmp_path / "model.onnx")
    shutil.copytree(tiny(form="builder"), tmp_path / "export")
    monkeypatch.chdir(tmp_path)
    source = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", text))
    running = eval(compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {"__name__": "manual"})
    if inspect.iscoroutine(running):
        asyncio.run(running)


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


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
