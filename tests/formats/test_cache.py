import errno
import json
import os
import subprocess
import sys
from pathlib import Path
from threading import current_thread

import numpy as np
import onnx
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.formats import cache, cache_stamps
from tests.formats.blob.models import check_everything, everything, new_core, opened, sealed
from tests.formats.blob.test_blob import Exporting, core_with
from tests.formats.ir.models import perceptron, saved
from tests.models import parse

X = np.ones((1, 32), np.float32)


def layer(weight=1.0):
    return parse(
        "g (float[1,32] x) => (y) { a = MatMul(x, w) y = Relu(a) }", w=np.full((32, 32), weight, np.float32)
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "the caché" / "inner"


@pytest.fixture
def run(folder):
    """Whether the model came from the cache, and its first output."""

    def run(source, devices="NUMPY", core=ha, **options):
        with core.compile_model(source, devices, cache_dir=folder, **options) as compiled:
            return compiled.get_property("LOADED_FROM_CACHE"), compiled.infer_sync(X)[0][0, 0]

    return run


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 0)


@pytest.mark.parametrize("devices", ["NUMPY", "ORT", "OPENVINO"])
def test_a_split_model_is_one_entry(run, folder, devices, monkeypatch):
    assert run(layer(), devices, cuts=["a"]) == (False, 32)
    monkeypatch.setattr("hetero_async.planning.planner.Planner.__init__", None)
    assert run(layer().SerializeToString(), devices, cuts=["a"]) == (True, 32)
    assert [path.suffix for path in folder.iterdir() if path.suffix != ".findings"] == [".blob"]


def test_state_bodies_and_registered_operators_are_cached(folder):
    core, model = new_core(), everything()
    core.set_property({"CACHE_DIR": folder})
    first, second = (core.compile_model(model, "NUMPY") for _ in range(2))
    assert (first.loaded_from_cache, second.loaded_from_cache) == (False, True)
    check_everything(second)
    check_everything(core.import_model(second.export_model()))


def test_a_function_comes_from_the_model_and_never_from_the_cache(run):
    def model(factor):
        x = ops.parameter([1, 32], name="x")
        return ha.Model(ops.python(lambda array: array * factor, x, x, name="scale"))

    assert [run(model(2)), run(model(3))] == [(False, 2), (True, 3)]


def test_whatever_went_into_an_entry_is_part_of_its_key(run):
    pinned, reshaped, core = ha.read_model(layer()), ha.read_model(layer()), ha.Core()
    pinned.results[0].source.node.affinity = "NUMPY"
    reshaped.reshape([None, 32])
    core.register_op("Relu", np.negative)
    variants = [
        (32, layer(), {}),
        (64, layer(2), {}),
        (32, pinned, {}),
        (32, reshaped, {}),
        (-32, layer(), {"core": core}),
        (32, layer(), {"devices": "NUMPY,ORT"}),
        (32, layer(), {"cuts": ["a"]}),
        (32, layer(), {"max_batch_size": 1}),
        (32, layer(), {"device_properties": {"NUMPY": {"optimise": False}}}),
    ]
    for is_warm in (False, True):
        for expected, source, options in variants:
            assert run(source, **options) == (is_warm, expected)


def test_another_version_of_a_runtime_compiles_again(run):
    hits = [run(layer(), "A", core_with(Exporting(version)))[0] for version in "1122"]
    assert hits == [False, True, False, True]


def test_an_unchanged_file_is_not_read_again(folder, tmp_path, settled, monkeypatch):
    path = saved(perceptron()[0], tmp_path)
    ha.compile_model(path, cache_dir=folder)
    monkeypatch.setattr("hetero_async.stored.read_model", None)
    compiled = ha.compile_model(path, cache_dir=folder)
    assert (compiled.loaded_from_cache, compiled.get_property("EXECUTION_DEVICES")) == (True, ["OPENVINO"])


@pytest.mark.parametrize("name", ["m.onnx", "m.xml"])
def test_changed_external_weights_are_noticed_though_size_and_time_are_kept(run, tmp_path, settled, name):
    path, weights = tmp_path / name, tmp_path / "m.bin"
    if name == "m.xml":
        ha.save_model(ha.read_model(layer()), path)
    else:
        onnx.save(layer(), path, save_as_external_data=True, location=weights.name)
    assert [run(path), run(path)] == [(False, 32), (True, 32)]
    before = weights.stat()
    weights.write_bytes(np.full((32, 32), 2, np.float32).tobytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [run(path), run(path)] == [(False, 64), (True, 64)]
    weights.unlink()
    with pytest.raises(ha.ModelError, match="missing"):
        run(path)


def test_a_young_file_is_hashed_every_time(run, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 3600)
    onnx.save(layer(), tmp_path / "m.onnx")
    assert [run(tmp_path / "m.onnx")[0] for _ in range(2)] == [False, True]
    assert [path.suffix for path in folder.iterdir()] == [".blob"]


@pytest.mark.parametrize("suffix", [".blob", ".json"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"f", b"e")]
)
def test_a_damaged_file_costs_a_recompile_at_most(run, folder, tmp_path, settled, suffix, damage):
    onnx.save(layer(), path := tmp_path / "m.onnx")
    run(path)
    (entry,) = folder.glob(f"*{suffix}")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(path), run(path)] == [(suffix == ".json", 32), (True, 32)]


def test_an_entry_under_anothers_name_is_not_used(run, folder):
    run(layer(1)), run(layer(2))
    first, second = folder.iterdir()
    contents = first.read_bytes()
    second.replace(first)
    second.write_bytes(contents)
    assert [run(layer(1)), run(layer(2))] == [(False, 32), (False, 64)]


def test_a_folder_that_cannot_be_made_costs_a_recompile(run, folder, caplog):
    folder.parent.write_text("a file")
    assert [run(layer()), run(layer())] == [(False, 32)] * 2
    assert "the cache cannot be written" in caplog.text


def test_a_read_only_disk_still_serves_its_entries(run, monkeypatch):
    run(layer())

    def read_only(path, mode="r", *rest, open_file=Path.open, **more):
        if "r" not in mode:  # permissions would not stop root
            raise OSError(errno.EROFS, "Read-only file system")
        return open_file(path, mode, *rest, **more)

    monkeypatch.setattr(Path, "open", read_only)
    assert [run(layer()), run(layer(2)), run(layer(2))] == [(True, 32), (False, 64), (False, 64)]


def test_a_full_disk_leaves_nothing_behind(run, folder, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert run(layer()) == (False, 32)
    assert not list(folder.iterdir())


def test_processes_that_write_one_entry_at_once_never_see_a_part_of_it(run, folder, tmp_path):
    onnx.save(layer(), path := tmp_path / "m.onnx")
    script = """if True:
        import pathlib, sys, hetero_async as ha
        print(flush=True), input()
        for turn in range(12):
            with ha.compile_model(sys.argv[1], "NUMPY", cache_dir=sys.argv[2]) as compiled:
                assert compiled.infer_sync([[[1] * 32]])[0][0, 0] == 32
            for entry in pathlib.Path(sys.argv[2]).glob("*.blob") if turn % 2 == 0 else ():
                entry.unlink(missing_ok=True)"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    writers = [subprocess.Popen([sys.executable, "-c", script, path, folder], text=True, **pipes) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        warnings = writer.communicate()[1].splitlines()
        assert (writer.returncode, [line for line in warnings if "such file" not in line]) == (0, [])
    assert run(path) == (True, 32)
    assert not list(folder.glob(".*"))


def test_without_change_times_a_files_contents_decide(run, tmp_path, settled, monkeypatch):
    def as_on_windows(device, inode, size, modified, changed, digest, stamp=cache_stamps.Stamp):
        return stamp(device, inode, size, modified, 0, digest)

    monkeypatch.setattr(cache_stamps, "HAS_CHANGE_TIMES", False)
    monkeypatch.setattr(cache_stamps, "Stamp", as_on_windows)
    for weight in (1, 2):
        onnx.save(layer(weight), path := tmp_path / "m.onnx")
        os.utime(path, (1, 1))
        assert [run(path), run(path)] == [(False, 32 * weight), (True, 32 * weight)]


@pytest.mark.parametrize(
    ("change", "importers"),
    [
        (lambda own, config: (own, config), ["hetero-async importer"]),
        (lambda own, config: (own, {**config, "PERF_COUNT": "YES"}), ["MainThread", "hetero-async importer"]),
        (lambda own, config: (own, {**config, "CACHE_DIR": "elsewhere"}), ["MainThread"]),
        (lambda own, config: (own, None), ["MainThread"]),
    ],
    ids=["as written", "another config", "a config that names a file", "an older form"],
)
def test_openvino_imports_early_only_what_it_would_import_anyway(run, folder, monkeypatch, change, importers):
    from hetero_devices.openvino import forms, program

    run(layer(), "OPENVINO", streams=1, verify=False)
    line, payloads = opened((entry := next(folder.glob("*.blob"))).read_bytes())
    own, config = change(*forms.parted(payloads[-1]))
    text = json.dumps(config).encode()
    form = bytes(own) + (text + forms._END.pack(len(own), len(text), forms._MARK) if config else b"")
    entry.write_bytes(sealed(line, [*payloads[:-1], form]))
    seen, load = [], program._import
    monkeypatch.setattr(program, "_import", lambda *given: seen.append(current_thread().name) or load(*given))
    assert (run(layer(), "OPENVINO", streams=1, verify=False), sorted(seen)) == ((True, 32), importers)
