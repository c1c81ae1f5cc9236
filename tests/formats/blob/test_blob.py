import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from lxml import etree

import hetero_async as ha
from hetero_async import ops
from hetero_devices.numpy_engine import NumpyDevice
from tests.formats.blob.models import check_everything, everything, exported, new_core, opened, sealed
from tests.formats.ir.models import EXAMPLES, floats, run_openvino, saved
from tests.models import parse

DEVICES = ["NUMPY", "ORT", "OPENVINO"]
LAYER = "g (float[1,128] x) => (y) { a = MatMul(x, w) y = Relu(a) }"


@pytest.fixture(scope="module")
def blob():
    return exported(new_core().compile_model(everything(), "NUMPY"))


def layer():
    return parse(LAYER, w=floats(128, 128))


class Exporting(NumpyDevice):
    """Its compiled form is a word, and it keeps those that it is given back."""

    def __init__(self, version="1"):
        super().__init__()
        self.version, self.restored = version, []

    def fingerprint(self):
        return self.version

    def compile(self, model, settings):
        program = super().compile(model, settings)
        return type(
            "WithForm", (ha.Program,), {"runner": lambda _: program.runner(), "export": lambda _: b"form"}
        )()

    def restore(self, compiled_form, model, settings):
        self.restored.append(compiled_form.decode())
        if compiled_form != b"form":
            raise RuntimeError("not my form")
        return self.compile(model, settings)


def core_with(device):
    core = ha.Core()
    core.register_device("A", device)
    return core


@pytest.mark.parametrize("device", DEVICES)
def test_an_import_has_the_same_plan_and_plans_nothing(device, tmp_path, monkeypatch):
    core = new_core()
    with core.compile_model(everything(), [device, "NUMPY"]) as compiled:
        compiled.export_model(tmp_path / "é model.blob")
    monkeypatch.setattr("hetero_async.planning.planner.Planner.__init__", None)
    with core.import_model(tmp_path / "é model.blob") as again:
        (tmp_path / "é model.blob").write_bytes(b"overwritten")
        check_everything(again)
        assert (repr(again.plan), again.blob_name_map) == (repr(compiled.plan), compiled.blob_name_map)
        assert (again.inputs, again.outputs) == (compiled.inputs, compiled.outputs)
        assert again.get_property("LOADED_FROM_CACHE") is False
        check_everything(core.import_model(again.export_model()))


def test_a_version_1_blob_still_opens():
    check_everything(new_core().import_model(Path(__file__).with_name("version_1.blob")))


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("device", ["OPENVINO", "ORT"])
def test_ir_layers_and_bodies_survive(example, device, tmp_path):
    source, inputs = example()
    path = saved(source, tmp_path, compress=True)
    outputs = ha.import_model(exported(ha.compile_model(path, device))).infer_sync(inputs)
    for ours, theirs in zip(outputs.values(), run_openvino(path, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_values_that_only_a_body_reads_survive():
    text = """g (float[1] x, bool c) => (y) { t = Add(x, one) y = If(c) <
        then_branch = a () => (float[1] p) { p = Mul(t, w) },
        else_branch = b () => (float[1] q) { q = Identity(t) }> }"""
    model = ha.read_model(parse(text, one=np.float32(1), w=np.float32(3)))
    next(node for node in model.get_ops() if node.op_type == "If").affinity = "NUMPY"
    compiled = ha.import_model(exported(ha.compile_model(model, "ORT,NUMPY")))
    assert [stage.device for stage in compiled.stages] == ["ORT", "NUMPY"]
    assert [compiled.infer_sync([[1], flag])[0].item() for flag in (True, False)] == [6, 2]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4, np.bool_, np.complex64, np.uint64])
def test_constants_and_odd_names_survive(dtype):
    x, array = ops.parameter([1], name='"<x>\n\0\udc80'), np.arange(6).astype(dtype).reshape(2, 3).T
    y = ops.relu(x)
    y.node.rt_info.update(kept={"limit": float("inf"), 1: [b"\xff"]}, dropped=object())
    compiled = ha.import_model(
        exported(ha.compile_model(ha.Model([y, ops.constant(array), ops.constant(array[:0])], [x]), "NUMPY"))
    )
    _, full, empty = compiled.infer_sync({x.name: [1]}).values()
    assert (full.dtype, full.tolist(), empty.shape) == (array.dtype, array.tolist(), (0, 2))
    assert compiled.stages[0].model.results[0].source.node.rt_info == {"kept": y.node.rt_info["kept"]}


def test_a_pipe_carries_three_stages_to_a_new_process():
    x = ops.parameter([1, 2])
    model = ha.Model(-ops.custom("com.example::Shift", [x * 2], "f32[1,2]", by=1.0))
    script = (
        "import sys; from tests.formats.blob.models import new_core;"
        "compiled = new_core().import_model(sys.stdin.buffer);"
        "print([stage.device for stage in compiled.stages], compiled.infer_sync([[[1, 2]]])[0].tolist())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        new_core().compile_model(model, "NUMPY").export_model(child.stdin)
        assert child.communicate()[0].strip() == b"['NUMPY', 'PYTHON', 'NUMPY'] [[-3.0, -5.0]]"


class Trickle:
    """Moves a few bytes at a time, and can do nothing else."""

    def __init__(self):
        self.data = bytearray()

    def write(self, data):
        self.data += data[:7]
        return min(len(data), 7)

    def read(self, count):
        part, self.data = self.data[: min(count, 5)], self.data[min(count, 5) :]
        return bytes(part)


async def test_blobs_can_follow_each_other_in_any_stream(blob):
    core, stream = new_core(), Trickle()
    for _ in range(2):
        core.import_model(blob).export_model(stream)
    stream.write(b"rest")
    for _ in range(2):
        with await core.import_model_async(stream) as compiled:
            assert (await compiled.create_infer_request().infer([[[1, 1]]]))["total"].item() == 22
    assert stream.data == b"rest"


def test_the_first_line_describes_the_model():
    compiled = ha.compile_model(
        layer(), "ORT", cuts=["a"], streams=2, device_properties={"ORT": {"exclude_ops": ["Abs"]}}
    )
    root = etree.fromstring(exported(compiled).partition(b"\n")[0])
    assert (root.tag, root.get("version"), root.get("name")) == ("hetero", "1", "g")
    assert root.xpath("inputs/input/@*") == ["x", "float32[1,128]"]
    assert root.xpath("subnetworks/subnetwork/@device") == ["ORT", "ORT"]
    assert root.xpath("subnetworks/subnetwork/outputs/output/@name") == ["a", "y"]
    assert root.xpath("hetero_config/config[@key='streams']/@value") == ["2"]
    assert root.xpath("device_config/device[@name='ORT']/config/@*") == ["exclude_ops", '["Abs"]']
    assert dict(entry.values() for entry in root.find("blob_names_map")) == compiled.blob_name_map


def test_weights_that_a_compiled_form_holds_are_stored_once():
    blob, x = exported(ha.compile_model(layer(), "OPENVINO")), floats(1, 128)
    assert len(blob) < 1.5 * floats(128, 128).nbytes
    line, payloads = opened(blob)
    from_elsewhere = sealed(line.replace(b'fingerprint="', b'fingerprint="another machine '), payloads)
    for each in (blob, from_elsewhere):
        np.testing.assert_allclose(
            ha.import_model(each).infer_sync(x)[0], (x @ floats(128, 128)).clip(0), atol=1e-4
        )


@pytest.mark.parametrize(
    ("version", "options", "form", "restored"),
    [
        ("1", {}, b"form", ["form"]),
        ("2", {}, b"form", []),
        ("1", {"device_properties": {"A": {"optimise": False}}}, b"form", []),
        ("1", {}, b"junk", ["junk"]),
    ],
)
def test_a_compiled_form_is_used_only_where_it_is_valid(version, options, form, restored):
    line, payloads = opened(exported(core_with(Exporting()).compile_model(layer(), "A")))
    device = Exporting(version)
    compiled = core_with(device).import_model(sealed(line, [*payloads[:-1], form]), **options)
    assert device.restored == restored
    assert compiled.infer_sync(floats(1, 128))[0].shape == (1, 128)


def test_a_form_at_lower_precision_is_not_reused_for_float32():
    blob, x = exported(ha.compile_model(layer(), "OPENVINO", precision="bf16")), floats(1, 128)
    assert ha.import_model(blob).get_property("INFERENCE_PRECISION_HINT") == "bf16"
    exact = ha.import_model(blob, {"INFERENCE_PRECISION_HINT": "f32"}).infer_sync(x)[0]
    np.testing.assert_allclose(exact, (x @ floats(128, 128)).clip(0), atol=1e-4)


def test_options_at_import_override_stored_ones_which_override_the_cores():
    blob = exported(ha.compile_model(layer(), "NUMPY", max_queued=5, max_batch_size=1, executor={0: "exclusive"}))
    core = ha.Core()
    core.set_property({"max_queued": 7, "max_in_flight": 3})
    stored, changed = (
        core.import_model(blob),
        core.import_model(blob, "HETERO:NUMPY", max_batch_size=4, max_queued=6),
    )
    assert (stored.options.max_queued, stored.options.max_in_flight, changed.options.max_queued) == (5, 3, 6)
    assert str(stored.stages[0].executor) == "exclusive"
    assert (stored.plan.legs[0].batching, bool(changed.plan.legs[0].batching)) == (None, True)
    with pytest.raises(ha.ConfigError, match="cuts cannot change an exported model"):
        core.import_model(blob, cuts=["a"])
    with pytest.raises(ha.ConfigError, match="a stage on NUMPY, which is not among"):
        core.import_model(blob, "ORT")


def test_a_device_must_exist_only_if_it_has_a_stage():
    core = core_with(Exporting())
    assert ha.import_model(exported(core.compile_model(layer(), "NUMPY,A", streams={"A": 2}))).stages
    with pytest.raises(ha.DeviceError, match="unknown device 'A'"):
        ha.import_model(exported(core.compile_model(layer(), "A")))


def test_a_blob_cannot_name_a_folder_or_start_a_cluster(tmp_path):
    line, payloads = opened(exported(ha.compile_model(layer(), "OPENVINO", streams=1)))
    root, folder = etree.fromstring(line), str(tmp_path / "written")
    for key, value in {"dump_dir": folder, "cache_dir": folder, "executor": "ray"}.items():
        etree.SubElement(root.find("hetero_config"), "config", key=key, value=json.dumps(value))
    device = etree.SubElement(root.find("device_config"), "device", name="OPENVINO")
    etree.SubElement(
        device, "config", key="config", value=json.dumps({"CACHE_DIR": folder, "WEIGHTS_PATH": folder})
    )
    options = ha.import_model(sealed(etree.tostring(root), payloads)).options
    assert (options.executor, options.device_properties) == ("auto", {"OPENVINO": {"config": {}}})
    assert not list(tmp_path.iterdir())


def test_a_python_stage_is_stored_by_its_registered_name_only(blob):
    with pytest.raises(ha.ModelError, match=r"'com.example::Shift', which is not registered"):
        ha.import_model(blob)
    core, x = ha.Core(), ops.parameter([None])
    compiled = core.compile_model(ha.Model(ops.python(np.negative, x, x, rowwise=True)))
    with pytest.raises(ha.ModelError, match=r"stored by name only.*register_op"):
        compiled.export_model()
    core.register_op("flip", np.negative)
    other = ha.Core()
    other.register_op("flip", np.flip)
    again = other.import_model(compiled.export_model())
    assert again.infer_sync([[1, 2]])[0].tolist() == [2, 1]
    assert (bool(compiled.plan.legs[0].batching), again.plan.legs[0].batching) == (True, None)


def test_every_truncation_and_changed_byte_is_refused(blob):
    core = new_core()
    for at in [*range(1, 30), *range(30, len(blob), 97), len(blob) - 1]:
        with pytest.raises(ha.ModelError, match="cut short"):
            core.import_model(blob[:at])
        with pytest.raises(ha.ModelError, match=r"damaged|not an exported|version|line 1"):
            core.import_model(blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b'<hetero version="2" <anything at all\n', "format version 2, and this release reads up to 1"),
        (b"", "it is empty"),
        (b"\x80\x04cos\nsystem\n", "pickle, which is never loaded"),
        (b"\x08\x0a\x12\x00", "ONNX and IR files are for compile_model"),
        (".", "it is a folder"),
        ("no such.blob", "no such file"),
        (io.StringIO(), "binary stream"),
    ],
)
def test_slips_are_named(source, message):
    with pytest.raises(ha.ModelError, match=message):
        ha.import_model(source)


def test_read_model_points_to_import_model(blob):
    with pytest.raises(ha.ModelError, match="import_model"):
        ha.read_model(blob)


def test_a_closed_model_or_a_missing_folder_is_an_error(tmp_path):
    with ha.compile_model(layer(), "NUMPY") as compiled, pytest.raises(ha.ModelError, match="cannot export"):
        compiled.export_model(tmp_path / "missing" / "m.blob")
    with pytest.raises(ha.ClosedError):
        compiled.export_model()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_and_not_replaced(blob, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=new_core().import_model(blob).export_model, args=[pipe], daemon=True).start()
    check_everything(new_core().import_model(pipe))
    assert pipe.is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_process_killed_in_the_middle_of_an_export_leaves_the_old_file(blob, tmp_path):
    (path := tmp_path / "model.blob").write_bytes(blob)
    script = f"""if True:
        import resource, signal, sys
        from tests.formats.blob.models import new_core
        compiled = new_core().import_model(sys.argv[1])
        compiled.export_model()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the write that passes the limit kills it
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({len(blob) // 2},) * 2)
        compiled.export_model(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode < 0
    assert sorted(each.stat().st_size for each in tmp_path.iterdir()) == [len(blob) // 2, len(blob)]
    assert path.read_bytes() == blob
