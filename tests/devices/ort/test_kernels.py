import gc
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hetero_async.device import Cancel
from hetero_devices.ort import profiling
from hetero_devices.ort.program import OrtProgram
from tests.devices.ort.running import program, random, residual_block
from tests.models import parse

X = random(1, 16, 4, 5)


@pytest.mark.parametrize("profiling", [False, True])
def test_each_node_is_traced_to_one_kernel_and_kernels_link_input_to_output(profiling):
    kernels = program(residual_block(), profiling=profiling).kernels()
    assert [name for kernel in kernels for name in kernel.origins] == [
        "first",
        "norm",
        "relu",
        "second",
        "sum",
        "y",
    ]
    assert ("first", "norm", "relu") in [kernel.origins for kernel in kernels]
    known = {"x"}
    for kernel in kernels:
        assert set(kernel.inputs) <= known and kernel.output_precisions == ("float32",) and not kernel.runs
        known.update(kernel.outputs)
    assert kernels[-1].outputs == ("y",) and kernels[-1].output_layouts == ("planar",)


def test_times_add_up_over_streams_and_over_readings_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    compiled = program(residual_block(), profiling=True, threads=2, streams=2)
    runners = [compiled.runner(), compiled.runner()]
    for calls in (2, 4, 6):
        for runner in runners:
            runner([X], Cancel())
        kernels = compiled.kernels()
        assert {kernel.runs for kernel in kernels} == {calls} and sum(kernel.seconds for kernel in kernels) > 0
    del compiled, runners, runner
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_no_call_is_lost_while_profiles_are_read_and_renewed(monkeypatch):
    monkeypatch.setattr(profiling, "_EVENTS_PER_TURN", 40)
    compiled = program(residual_block(), profiling=True)

    def stream(_):
        runner = compiled.runner()
        for call in range(60):
            runner([X], Cancel())
            if call % 25 == 0:
                compiled.kernels()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(stream, range(3)))
    assert {kernel.runs for kernel in compiled.kernels()} == {180}


def test_a_body_counts_towards_its_owner_which_reads_what_the_body_reads():
    branch = "b () => (float[2] inner) { inner = Neg (a) }"
    proto = parse(f"""g (float[2] x, bool on) => (float[2] y) {{
        a = Exp (x)
        y = If (on) <then_branch = {branch}, else_branch = {branch}>
    }}""")
    compiled = program(proto, profiling=True)
    compiled.runner()([random(2), np.array(True)], Cancel())
    assert [(k.name, set(k.inputs), k.runs) for k in compiled.kernels()] == [("a", {"x"}, 1), ("y", {"on", "a"}, 1)]


def test_without_an_optimised_graph_the_profile_alone_names_the_kernels(monkeypatch):
    def refuse(source, recipe, family):
        raise RuntimeError("this provider cannot save its graph")

    monkeypatch.setattr(f"{OrtProgram.__module__}.optimised", refuse)
    proto = parse("g (float[2] x) => (float[2] y) { a = Exp (x) y = Neg (a) }")
    assert program(proto).kernels() is None
    compiled = program(proto, profiling=True)
    compiled.runner()([random(2)], Cancel())
    assert [(k.origins, k.inputs, k.runs) for k in compiled.kernels()] == [(("a",), ("x",), 1), (("y",), ("a",), 1)]
