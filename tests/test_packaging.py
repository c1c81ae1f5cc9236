"""Installing as a user would, in a new environment outside the checkout."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_every_source_folder_is_packaged():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {"hetero_async": "hetero_async", **setup["package-dir"]}
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in folders.items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setup["packages"])


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("extras", ["", "[onnxruntime,openvino]"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_model(tmp_path, source, extras):
    url = f"git+file://localhost{ROOT}"  # older pips want a host in a named requirement
    if source == "wheel":
        run("git", "clone", ROOT, "clone", cwd=tmp_path)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=tmp_path)
        url = next(tmp_path.glob("dist/*.whl")).as_uri()
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", f"hetero-async{extras} @ {url}", cwd=tmp_path)
    model = ROOT / "examples/digits.onnx"
    assert "logits: float32[1,10]" in run("env/bin/hetero-async", "run", model, cwd=tmp_path)
    assert f"stage 0 on {'ORT' if extras else 'NUMPY'}" in run("env/bin/hetero-async", "plan", model, cwd=tmp_path)
    advice = "pip install 'hetero-async[onnxruntime]'"
    assert (advice in run("env/bin/hetero-async", "devices", cwd=tmp_path)) != bool(extras)
