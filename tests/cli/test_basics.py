import re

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


def test_run_says_which_inputs_it_invented():
    assert (
        "invented: b: float32[2]. Give real ones with -i" in command("run", "my model.onnx", "-i", "a.npy").stderr
    )


@pytest.mark.parametrize("arrays", [{"a": [1.0], "b": [7.0]}, {"anything": [7.0]}])
def test_a_named_npz_gives_that_input_alone(arrays):
    np.savez("in.npz", **arrays)
    np.save("one.npy", [3.0])
    assert "[-10.]" in command("run", "my model.onnx", "-i", "a=one.npy", "-i", "b=in.npz").stdout


def test_a_named_npz_that_has_no_such_array_is_refused():
    np.savez("in.npz", x=[1.0], y=[2.0])
    assert (
        "holds ['x', 'y'], and none of them is named 'b'"
        in command("run", "my model.onnx", "-i", "b=in.npz").stderr
    )


@pytest.mark.parametrize("name", ["run", "plan", "check", "bench"])
def test_every_command_takes_compile_options(name):
    assert "did you mean 'threads'" in command(name, "my model.onnx", "--option", "thread=1").stderr


def test_bench_sends_a_range_of_lengths_and_sweeps_any_option():
    onnx.save(parse("g (int64[n,t] ids, int64[n,t] mask) => (y) { y = Mul(ids, mask) }"), "text.onnx")
    flags = ["-d", "NUMPY", "-niter", "4", "--warmup", "0", "--lengths", "4..5"]
    output = command("bench", "text.onnx", *flags, "--option", "max_in_flight=[1,2]").output
    assert "ids: int64[1,4], mask: int64[1,4]" in output and "ids: int64[1,5], mask: int64[1,5]" in output
    assert "invented" in output and re.search(r"Fastest: max_in_flight=\d", output)
    assert "--lengths changes no input" in command("bench", "my model.onnx", *flags).stderr
