"""ONNX inputs that have a default."""

import gc
import threading
import weakref

import anyio
import httpx
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.serving import App
from tests.models import ort_outputs, parse

X = np.array([[1, 2]], np.float32)
DEVICES = ["ORT", "OPENVINO", "NUMPY"]


def floats(*values):
    return np.array(values, np.float32)


def affine():
    text = (
        "m (float[2] scale, float[N,2] x, float[K] shift) => (float[N,2] y) { p = Mul(x, scale) y = Add(p, shift) }"
    )
    return parse(text, scale=floats(2, 3), shift=floats(10))


def answer(compiled, **given):
    return compiled.infer_sync({"x": X, **given})["y"].tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_each_may_be_given_or_left_out(device):
    with ha.compile_model(affine(), device) as compiled:
        assert [port.name for port in compiled.inputs] == ["x"]
        assert list(map(str, compiled.overridable_inputs)) == ["scale: float32[2]", "shift: float32[K]"]
        assert answer(compiled, scale=[5, 7]) == [[15, 24]]
        assert answer(compiled, shift=[1, 2]) == [[3, 8]]
        assert answer(compiled, scale=[0, 1], shift=[1]) == [[1, 3]]
        assert answer(compiled, scale=[5, 7]) == [[15, 24]]
        assert answer(compiled) == compiled.infer_sync([X])[0].tolist() == [[12, 16]]
        assert compiled.statistics().completed == 6
        with pytest.raises(ha.InputError, match=r"'scale': expected float32\[2\]"):
            answer(compiled, scale=[1, 2, 3])
    with pytest.raises(ha.ClosedError):
        answer(compiled, scale=[5, 7])


def test_before_ir_version_4_none_can_be_given():
    (proto := affine()).ir_version = 3
    with ha.compile_model(proto, "NUMPY") as compiled, pytest.raises(ha.InputError, match="unknown input 'scale'"):
        answer(compiled, scale=[5, 7])


@pytest.mark.parametrize("device", DEVICES)
def test_nothing_that_was_inferred_from_a_default_is_kept(device):
    text = """m (float[6] x, int64[2] to, bool c) => (float[2,3] y, int64[2] s) {
        y = Reshape(x, to)
        s = If(c) <then_branch = a () => (int64[2] t) { t = Shape(y) },
                   else_branch = b () => (int64[2] e) { e = Neg(to) }>
    }"""
    with ha.compile_model(
        parse(text, to=[2, 3], c=True), [device, "NUMPY"] if device == "OPENVINO" else device
    ) as compiled:
        outputs = compiled.infer_sync({"x": np.arange(6), "to": [3, 2]})
        assert (outputs["y"].shape, outputs["s"].tolist()) == ((3, 2), [3, 2])
        assert compiled.infer_sync({"x": np.arange(6), "c": False})["s"].tolist() == [-2, -3]


async def test_callers_never_see_each_others_values():
    async def call(n):
        given = [{}, {"scale": floats(n % 5, 1)}, {"shift": floats(n)}, {"shift": floats(n, -n)}][n % 4]
        y = (await compiled.infer({"x": X + n, **given}))["y"]
        np.testing.assert_array_equal(y, (X + n) * given.get("scale", [2, 3]) + given.get("shift", 10))

    async with ha.compile_model(affine(), "ORT") as compiled:
        for _ in range(3):
            async with anyio.create_task_group() as group:
                for n in range(64):
                    group.start_soon(call, n)
        assert compiled.plan.legs[0].batching


async def test_requests_and_maps_take_them():
    async with ha.compile_model(affine(), "NUMPY") as compiled:
        frames = [{"x": X, "shift": [0]}, X, {"x": X, "scale": [1, 1]}]
        for source in (compiled, compiled.create_infer_request()):
            assert [y[0].tolist() async for y in source.map(frames)] == [[[2, 6]], [[12, 16]], [[11, 12]]]
        request = compiled.create_infer_request()
        request.set_tensor("shift", shift := floats(100))
        request.get_tensor("scale")[0] = 0
        request.start_async(X)
        shift[0] = 200
        assert (await request.wait())[0].tolist() == [[100, 106]]
        assert (await request.infer({"x": X, "scale": [1, 1]}))[0].tolist() == [[201, 202]]
        assert answer(compiled) == [[12, 16]]


@pytest.mark.asyncio
async def test_the_loop_and_other_calls_go_on_while_the_second_plan_compiles(monkeypatch):
    async with ha.compile_model(affine(), "NUMPY") as compiled, anyio.create_task_group() as group:
        overrides, may_go_on = compiled.parts.overrides, threading.Event()
        compile_plan = overrides._compile_plan
        monkeypatch.setattr(overrides, "_compile_plan", lambda model: may_go_on.wait(20) and compile_plan(model))
        group.start_soon(compiled.infer, {"x": X, "shift": [0]})
        await anyio.wait_all_tasks_blocked()
        assert (await compiled.infer(X))[0].tolist() == [[12, 16]]
        may_go_on.set()


def test_state_carries_on_across_calls_that_give_them():
    text = "m (float[1] x, float[1] old, float[1] rate) => (float[1] y, float[1] new) {"
    model = ha.read_model(parse(text + "p = Mul(x, rate) new = Add(old, p) y = Neg(new) }", rate=floats(1)))
    model.make_stateful({"old": "new"})
    with ha.compile_model(model, "ORT") as compiled:
        request = compiled.create_infer_request()
        steps = [{"x": [1]}, {"x": [2], "rate": [10]}, {"x": [3]}]
        assert [request.infer_sync(step)["y"].item() for step in steps] == [-1, -21, -24]


def test_exports_the_cache_and_saved_files_keep_them(tmp_path):
    ha.save_model(ha.read_model(affine()), path := tmp_path / "m.onnx")
    onnx.checker.check_model(path)
    assert ort_outputs(path, {"x": X, "shift": floats(1, 2)})[0].tolist() == [[3, 8]]
    with (
        ha.compile_model(path, "ORT", cache_dir=tmp_path / "cache") as first,
        ha.compile_model(path, "ORT", cache_dir=tmp_path / "cache") as cached,
        ha.import_model(first.export_model()) as imported,
        ha.compile_model(ha.plan_model(path, "ORT")) as planned,
    ):
        assert cached.loaded_from_cache
        for compiled in (cached, imported, planned):
            assert (answer(compiled, shift=[1, 2]), answer(compiled)) == ([[3, 8]], [[12, 16]])


def test_weights_listed_as_inputs_are_exported_once():
    weights = np.random.default_rng(0).random((512, 512), np.float32)
    sizes = []
    for listed in ("", ", float[512,512] w"):
        proto = parse(f"m (float[N,512] x{listed}) => (float[N,512] y) {{ y = MatMul(x, w) }}", w=weights)
        with ha.compile_model(proto, "ORT") as compiled:
            sizes.append(len(compiled.export_model().getvalue()))
    assert sizes[1] < sizes[0] + 20_000


def test_a_dropped_model_needs_no_collector():
    compiled = ha.compile_model(affine(), "NUMPY")
    answer(compiled, shift=[1])
    for helper in compiled.parts.handle.lifetime.helpers:
        helper.join()
    handle = weakref.ref(compiled.parts.handle)
    gc.disable()
    try:
        del compiled
        assert handle() is None
    finally:
        gc.enable()


@pytest.mark.asyncio
async def test_a_client_of_the_server_may_give_them():
    x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
    shift = {"name": "shift", "datatype": "FP32", "shape": [2], "data": [1, 2]}
    async with App({"m": ha.read_model(affine())}, devices="NUMPY") as app:
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
        for inputs, expected in ([x, shift], [3, 8]), ([x], [12, 16]):
            response = await client.post("/v2/models/m/infer", json={"inputs": inputs})
            assert response.json()["outputs"][0]["data"] == expected


def test_the_command_line_takes_them_and_invents_none(tmp_path):
    onnx.save(affine(), path := tmp_path / "m.onnx")
    np.save(tmp_path / "scale.npy", floats(0, 0))
    result = CliRunner().invoke(main, ["run", str(path), "-d", "NUMPY", "-i", f"scale={tmp_path / 'scale.npy'}"])
    assert "[[10. 10.]]" in result.output
