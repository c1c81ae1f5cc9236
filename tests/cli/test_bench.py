import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.cli.bench_inputs import frames_per_call, reshape, samples_for
from tests.models import parse

BENCHMARK_APP = "import tests.conftest; from openvino.tools.benchmark.main import main; main()"
OURS = """
import signal, sys
from hetero_async.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
sys.modules["hetero_async.cli.bench"]._LOG_EVERY = 0
main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    onnx.save(parse("g (float[n,2] a, float[n,2] b) => (float[n,2] y) { s = Add(a, b) y = Tanh(s) }"), "m.onnx")
    Path("frames").mkdir()
    for rows in (1, 2):
        np.save(f"frames/{rows}.npy", np.full((rows, 2), rows, np.float32))
    np.savez("both.npz", a=np.ones((3, 2)), b=np.zeros((3, 2)))
    np.arange(4, dtype=np.float32).tofile("raw.bin")


def bench(arguments):
    return CliRunner().invoke(main, ["bench", "--warmup", "0", *arguments.split()], catch_exceptions=False)


def figure(output, label):
    return float(re.search(rf"{label}: +([\d.]+)", output)[1])


def test_the_closing_lines_and_report_files_are_those_of_the_real_benchmark_app():
    arguments = "-m m.onnx -d CPU -niter 8 -b 2 -latency_percentile 90 -json_stats -report_type average_counters"
    command = [sys.executable, "-c", BENCHMARK_APP, *arguments.split()]
    theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    ours = bench(f"{arguments} -report_folder ours").stdout

    def form(output):
        return [re.sub(r"\d+\.\d\d( [mu]s)?", "#", line) for line in output.splitlines()[-8:]]

    def keys(data):
        return {key: keys(value) for key, value in data.items()} if isinstance(data, dict) else None

    assert form(ours) == form(theirs)
    mine, real = (json.loads(Path(folder, "benchmark_report.json").read_text()) for folder in ("ours", "."))
    assert all(set(mine[section]) - {"--warmup", "-report_folder"} <= set(real[section]) for section in real)
    mine, real = (json.loads(Path(f, "benchmark_average_counters_report.json").read_text()) for f in ("ours", "."))
    assert keys(mine) == keys(real)
    assert keys(mine["avg_performance"]["nodes"][0]) == keys(real["avg_performance"]["nodes"][0])


@pytest.mark.parametrize(
    "flags",
    ["-api sync", "-hint latency", "-hint tput -nireq 4 -nstreams ORT:2 -nthreads 2", "--rate 500", "-cdir c"],
)
def test_throughput_counts_the_frames_of_each_call(flags):
    output = bench(f"m.onnx -niter 12 -b 4 {flags}").stdout
    assert figure(output, "Count") == 12 and "bottleneck" in output and "Median" in output
    assert figure(output, "Throughput") == pytest.approx(48e3 / figure(output, "Duration"), rel=0.05)


def test_counters_the_runtime_graph_and_csv_reports_are_written():
    output = bench(
        "m.onnx -d NUMPY --cut s -t 0.02 -pc -exec_graph_path g.xml -report_type detailed_counters"
    ).stdout
    assert re.search(r"(?m)^y +Status.EXECUTED +layerType: Tanh", output)
    assert "execOrder" in Path("g.xml").read_text()
    assert (
        f"\ntotal number of iterations;{figure(output, 'Count'):.0f}\n" in Path("benchmark_report.csv").read_text()
    )
    assert "\ny;Status.EXECUTED;Tanh;" in Path("benchmark_detailed_counters_report.csv").read_text()


def test_lists_are_swept():
    result = bench("m.onnx -niter 2 -d NUMPY -d ORT --executor immediate,streams -nireq 1,2 -o s.json -o s.svg")
    results = json.loads(Path("s.json").read_text())["results"]
    assert len({str(each["settings"]) for each in results}) == 8 and "Fastest" in result.stdout
    assert all(each["stages"][0]["device"] == each["settings"]["devices"] for each in results)
    assert Path("s.svg").read_text().count("<circle") == 8 + 4
    assert (result.exit_code, bench("m.onnx -niter 2 -d NUMPY -d ABSENT").exit_code) == (0, 1)


def test_a_model_with_state_is_measured_and_niter_0_only_compiles():
    model = ha.read_model("m.onnx")
    model.reshape({"a": [1, 2], "b": [1, 2]})
    model.add_outputs("s")
    model.make_stateful({"b": "s"})
    ha.save_model(model, "state.xml")
    for flags in ("-api sync", "-nireq 2"):
        assert figure(bench(f"state.xml -d NUMPY -niter 5 {flags}").stdout, "Count") == 5
    assert "compiles" in bench("state.xml -d NUMPY -niter 0").stdout


@pytest.mark.parametrize(
    ("data_shape", "files", "rows"),
    [
        (None, [], [1]),
        ("[3,2]", [], [3]),
        ("a[2,2][5,2]", [], [2, 5]),
        (None, ["b:frames"], [1, 2]),
        (None, ["a:frames/2.npy,frames/1.npy,b=frames/2.npy", "b:frames/1.npy"], [2, 1]),
        (None, ["frames/2.npy"], [2]),
        (None, ["both.npz"], [3]),
        ("[2,2]", ["raw.bin"], [2]),
    ],
)
def test_shapes_and_files_take_turns(data_shape, files, rows):
    samples, _ = samples_for(ha.read_model("m.onnx"), data_shape, files)
    assert [(sample["a"].shape, sample["b"].shape) for sample in samples] == [((n, 2), (n, 2)) for n in rows]


def test_raw_files_are_read_and_the_images_of_a_call_are_its_frames():
    model = ha.Model(ha.ops.relu(ha.ops.parameter([1, 3, 2, 2], name="image:0")))
    reshape(model, "image:0[?,3,1,2]", None)
    np.arange(12, dtype=np.float32).tofile("two.bin")
    samples, _ = samples_for(model, "[2,3,1,2]", ["image:0:two.bin"])
    assert samples[0]["image:0"].ravel().tolist() == list(range(12)) and frames_per_call(model, samples) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give one model"),
        ("m.onnx -t 0", "duration must be a positive"),
        ("m.onnx -nireq many", "not of the form"),
        ("m.onnx -nstreams ORT:2,3", "not of the form"),
        ("m.onnx -api sync -nireq 2", "one call at a time"),
        ("m.onnx -nireq 1,2 -pc", "no sweep"),
        ("m.onnx -shape 1,2", "must look like"),
        ("m.onnx -shape c[1,2]", "unknown input 'c'"),
        ("m.onnx -shape [3,2] -b 2", "-b finds no input"),
        ("m.onnx -data_shape [1,3]", "sizes that fit input a"),
        ("m.onnx -i cat.jpg", "-i takes .npy"),
        ("m.onnx -i raw.bin", "give -data_shape"),
        ("m.onnx -i raw.bin -b 3", "16 bytes"),
        ("m.onnx -i absent.npy", "absent.npy"),
        ("m.onnx -o nowhere/s.csv", "no folder"),
        ("m.onnx -o s.png", "must end in"),
        ("m.onnx --executor treams", "treams"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message):
    result = bench(arguments)
    assert result.exit_code in (1, 2) and message in result.stderr.partition("Error: ")[2]


@pytest.mark.parametrize("api", ["async", "sync"])
def test_a_long_run_shows_progress_and_ctrl_c_prints_what_was_measured(api):
    command = [
        sys.executable,
        "-c",
        OURS,
        "bench",
        "m.onnx",
        "-d",
        "NUMPY",
        "-t",
        "600",
        "-api",
        api,
        "-o",
        "r.json",
    ]
    with subprocess.Popen(
        [*command, "--warmup", "0"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            next(line for line in run.stderr if re.fullmatch(r"\d+% done, [1-9][\d,]* calls\n", line))
            run.send_signal(signal.SIGINT)
            output, errors = run.communicate(timeout=60)
        finally:
            run.kill()
    assert run.returncode == 130 and "Traceback" not in errors and "Interrupted" in output
    assert figure(output, "Count") == json.loads(Path("r.json").read_text())["count"] > 0
