"""Files for inputs of bytes, in a model that is named as module:attribute."""

from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async import ops
from hetero_async.cli import main

CAT, DOG = b"\xff\xd8" * 500 + b"\0\0", b"\0"
MODEL = f"{__name__}:copying"
seen = set()


def copying():
    def copy(files):
        seen.update(files)
        return files

    return ha.Model(ops.python(copy, [ops.parameter("n", "bytes", name="image")], "bytes[n]", name="copy"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("pets").mkdir()
    Path("pets/cat.jpg").write_bytes(CAT)
    Path("pets/dog.bin").write_bytes(DOG)
    seen.clear()


def command(text):
    return CliRunner().invoke(main, text.split(), catch_exceptions=False)


def test_run_reads_files_and_saves_them_without_loss():
    result = command(f"run {MODEL} -i image=pets/cat.jpg -i image=pets/dog.bin -o out.npz")
    assert "copy: bytes[2]" in result.output and "(1,002 bytes)" in result.output and len(result.output) < 300
    with np.load("out.npz") as saved:
        assert {name: array.tobytes() for name, array in saved.items()} == {"copy.0": CAT, "copy.1": DOG}
    assert "copy: bytes[1]" in command(f"run {MODEL} -i pets/cat.jpg").output


@pytest.mark.parametrize("inputs", ["-i pets", "-i image=pets/cat.jpg,pets/dog.bin -data_shape [2]"])
def test_bench_takes_files_in_turn(inputs):
    result = command(f"bench {MODEL} {inputs} -niter 4")
    assert result.exit_code == 0 and seen == {CAT, DOG}, result.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"run {MODEL}", "no value can be invented for input image: bytes[n]: give one"),
        (f"bench {MODEL}", "no value can be invented"),
        (f"run {MODEL} -i image=absent.jpg", "cannot read absent.jpg"),
        (f"run {__name__}:absent", "cannot be imported"),
        (f"run {__name__}:CAT", "must give a Model"),
    ],
)
def test_mistakes_are_explained(text, message):
    result = command(text)
    assert result.exit_code and message in result.output and not seen
