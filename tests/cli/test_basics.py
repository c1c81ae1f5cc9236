import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from hetero_async.cli import main
from tests.models import parse


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(
        parse("g (float[n] a, float[n] b) => (float[n] file) { s = Add(a, b) file = Neg(s) }"), "my model.onnx"
    )
    np.save("a.npy", [1.0, 2.0])
    np.save("matrix.npy", np.eye(2))
    np.save("pickled.npy", np.array([{}]))


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_run_saves_its_outputs():
    result = command("run", "my model.onnx", "-d", "NUMPY", "-i", "a=a.npy", "-i", "b=a.npy", "-o", "out.npz")
    assert (result.exit_code, result.output) == (0, "file: float32[2]\n[-2. -4.]\n")
    assert np.load("out.npz")["file"].tolist() == [-2, -4]


def test_run_makes_up_the_inputs_that_are_not_given():
    assert command("run", "my model.onnx").output.startswith("file: float32[1]")
    assert command("run", "my model.onnx", "-i", "a.npy").output.startswith("file: float32[2]")


def test_plan_and_devices():
    assert "stage 1 on ORT" in command("plan", "my model.onnx", "--cut", "s").output
    assert ["NUMPY", "usable", "(CPU)"] in map(str.split, command("devices").output.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["a.npy"], "a.npy"),
        (["my model.onnx", "-d", "TPU"], "unknown device 'TPU'"),
        (["my model.onnx", "-i", "c=a.npy"], "unknown input 'c'"),
        (["my model.onnx", "-i", "a=absent.npy"], "absent.npy"),
        (["my model.onnx", "-i", "a=pickled.npy"], "plain arrays"),
        (["my model.onnx", "-i", "a=matrix.npy"], "expected float32[n], given float64[2,2]"),
        (["my model.onnx", "-o", "nowhere/out.npz"], "no folder nowhere"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    result = command("run", *arguments)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ") and message in result.stderr
