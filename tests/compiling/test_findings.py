"""Exports and the cache keep what the self-check found."""

import json
from contextlib import suppress

import numpy as np
import pytest
from lxml import etree

import hetero_async as ha
from tests.compiling.mocks import (
    CHAIN,
    Mock,
    assert_right,
    chain,
    compile_on,
    core_with,
    crowd,
    rows,
    watching_the_reference,
)
from tests.formats.blob.models import opened, sealed
from tests.models import parse


@pytest.fixture(params=["export", "cache"])
def stored(request, tmp_path):
    """Compiles a model and makes one call. Gives its notes, and a function that loads it again."""

    def store(core, devices="MOCK"):
        options = {"cache_dir": tmp_path} if request.param == "cache" else {}
        with core.compile_model(CHAIN, devices, **options) as compiled:
            assert_right(compiled, rows(1))
            blob = compiled.export_model().getvalue()
        return (
            compiled.plan.notes,
            lambda: core.compile_model(CHAIN, devices, **options) if options else core.import_model(blob),
        )

    return store


@pytest.mark.parametrize(
    ("devices", "when"), [("ORT", ()), ("OPENVINO", ()), ("MOCK", {"Sin", "Neg"}), ("MOCK,ORT", {"Sin"})]
)
def test_the_verdict_and_the_repairs_are_kept(stored, devices, when):
    notes, load = stored(core_with(MOCK=Mock(when)), devices)
    with watching_the_reference() as programs, load() as compiled:
        assert compiled.plan.notes == notes and len(notes) == bool(when)
        assert_right(compiled, rows(1, seed=1))
        assert not programs
        assert_right(compiled, rows(3))
        assert programs


@pytest.mark.parametrize(("before", "after"), [((), {"Sin"}), ({"Sin"}, ())], ids=["broken", "mended"])
def test_another_version_of_the_runtime_is_checked_afresh(stored, before, after):
    _, load = stored(core_with(MOCK=(device := Mock(before))))
    device.version, device.when = "2", set(after)
    with load() as compiled:
        assert not compiled.plan.notes
        assert_right(compiled, rows(1))
        assert len(compiled.plan.notes) == bool(after)


def test_another_version_of_the_device_that_took_over_is_checked_afresh():
    core = core_with(MOCK=Mock({"Sin"}), NEXT=(later := Mock()))
    with core.compile_model(CHAIN, "MOCK,NEXT") as compiled:
        assert_right(compiled, rows(1))
        blob = compiled.export_model()
    assert later.calls
    later.version, later.when = "2", {"Sin"}
    with core.import_model(blob) as imported:
        assert_right(imported, rows(1))


def test_a_model_exported_unchecked_is_checked_when_the_importer_asks():
    core = core_with(MOCK=Mock({"Sin"}))
    with core.compile_model(CHAIN, "MOCK", verify=False) as compiled:
        compiled.infer_sync(rows(1))
        blob = compiled.export_model()
    with core.import_model(blob, verify=True) as imported:
        assert_right(imported, rows(1))


def test_the_gate_of_an_imported_model_still_refuses():
    with ha.compile_model(parse("g (float[n] x, float[m] z) => (y) { y = Add(x, z) }"), "OPENVINO") as compiled:
        blob = compiled.export_model()
    with ha.import_model(blob) as imported, pytest.raises(ha.InputError, match=r"'y' \(Add\)"):
        imported.infer_sync([[1, 2], [1, 2, 3]])


@pytest.mark.asyncio
async def test_the_verdict_on_sharing_a_run_is_kept():
    core, inputs = core_with(MOCK=(device := Mock())), list(rows(4)[:, None])
    async with core.compile_model(CHAIN, "MOCK", max_batch_size=4, max_batch_delay=0.05) as compiled:
        await crowd(compiled, inputs)
        blob = compiled.export_model()
    device.calls.clear()
    async with core.import_model(blob) as imported:
        np.testing.assert_allclose(await crowd(imported, inputs), chain(np.array(inputs)), atol=1e-5)
    assert [callers for _, callers, _ in device.calls] == [4]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: b"7",
        lambda data: b"\xff" + data,
        lambda data: data.replace(b"NUMPY", b"MOCK"),
    ],
    ids=["empty", "cut short", "no list", "no text", "edited"],
)
def test_a_damaged_findings_file_is_harmless(tmp_path, damage):
    with compile_on(Mock({"Sin"}), cache_dir=tmp_path) as compiled:
        assert_right(compiled, rows(1))
    (path,) = tmp_path.glob("*.findings")
    path.write_bytes(damage(path.read_bytes()))
    with compile_on(Mock({"Sin"}), cache_dir=tmp_path) as compiled:
        assert compiled.loaded_from_cache
        assert_right(compiled, rows(1))


def with_one_part_replaced(data, other):
    """Every way to do that."""
    yield other
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        for part in with_one_part_replaced(data[key], other):
            changed = data.copy()
            changed[key] = part
            yield changed


def test_a_damaged_header_is_refused():
    with compile_on(Mock({"Sin"})) as compiled:
        assert_right(compiled, rows(1))
        head, mark, tail = compiled.export_model().getvalue().partition(b"<findings>")
    with pytest.raises(ha.ModelError, match="damaged"):
        core_with(MOCK=Mock()).import_model(head + mark + tail.replace(b"NUMPY", b"MOCK ", 1))


@pytest.mark.parametrize("other", [None, "open('ran', 'w')", [], -7])
def test_nonsense_in_findings_with_right_checksums_runs_no_code_and_changes_no_answer(other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    core, x = core_with(MOCK=Mock()), rows(1)[0]
    with core.compile_model(parse("g (float[n] x) => (y) { y = Add(x, w) }", w=x), "MOCK") as compiled:
        compiled.infer_sync(x)
        line, payloads = opened(compiled.export_model().getvalue())
    header = etree.fromstring(line)
    entry = header.find("findings/config")
    for findings in with_one_part_replaced(json.loads(entry.get("value")), other):
        entry.set("value", json.dumps(findings))
        with core.import_model(sealed(etree.tostring(header), payloads)) as imported, suppress(ha.HeteroError):
            np.testing.assert_allclose(imported.infer_sync(x)[0], 2 * x, err_msg=str(findings))
    assert not list(tmp_path.iterdir())
