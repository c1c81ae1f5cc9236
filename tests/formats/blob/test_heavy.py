"""Blobs whose weights are large enough to be mapped, and not simply read."""

import errno
import io
import os
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.formats.blob import leasing, opened_blob
from hetero_async.formats.blob.framing import read_line
from tests.formats.blob.models import exported, opened, sealed
from tests.formats.blob.test_blob import Exporting, core_with
from tests.models import parse

TABLE = np.arange(1100 * 1024, dtype=np.float32).reshape(1100, 1024)
ROWS = np.arange(len(TABLE))


def lookup():
    return parse("g (int64[1100] rows) => (y) { y = Gather(table, rows) }", table=TABLE)


def check(compiled):
    np.testing.assert_array_equal(compiled.infer_sync([ROWS])[0], TABLE)


@pytest.fixture(scope="module")
def blob():
    return exported(core_with(Exporting()).compile_model(lookup(), "A"))


@pytest.fixture
def path(blob, tmp_path, monkeypatch):
    monkeypatch.setattr(leasing, "_PIECE_BYTES", 1 << 20)
    (path := tmp_path / "model.blob").write_bytes(blob)
    return path


@pytest.fixture
def leased(path):
    with path.open("rb") as file:
        if not leasing._lease(file):
            pytest.skip("this file system gives no leases")
    return path


def load(source, device=None):
    return core_with(device or Exporting()).import_model(source)


def zero(path):
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))


@pytest.mark.parametrize("spoil", [zero, lambda path: path.write_bytes(b""), Path.unlink])
@pytest.mark.parametrize("can_lease", [True, False])
def test_spoiling_the_file_does_not_affect_the_model(path, spoil, can_lease, monkeypatch):
    if not can_lease:
        monkeypatch.setattr(leasing, "_lease", lambda file: False)
    with load(path) as compiled:
        spoil(path)
        check(compiled)


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_emptying_a_caches_entry_does_not_affect_the_model(device, tmp_path):
    ha.compile_model(lookup(), device, cache_dir=tmp_path).close()
    with ha.compile_model(lookup(), device, cache_dir=tmp_path) as compiled:
        next(tmp_path.glob("*.blob")).write_bytes(b"")
        assert compiled.loaded_from_cache
        check(compiled)


def test_a_writer_waits_until_the_weights_are_copied(leased, monkeypatch):
    may_copy, make_private = threading.Event(), leasing._make_private
    monkeypatch.setattr(leasing, "_make_private", lambda *piece: may_copy.wait(10) and make_private(*piece))

    def restore(*arguments):
        with pytest.raises(BlockingIOError):
            os.open(leased, os.O_WRONLY | os.O_NONBLOCK)
        may_copy.set()
        leased.write_bytes(b"")
        return Exporting.restore(device, *arguments)

    (device := Exporting()).restore = restore
    check(load(leased, device))
    assert device.restored == ["form"]


def test_a_writer_that_outlasts_the_lease_is_noticed(leased, monkeypatch):
    make_private = leasing._make_private

    def overtaken(piece, file):
        leasing._unlease(file)  # as the kernel does in the end
        os.utime(leased, (0, 0))
        make_private(piece, file)

    monkeypatch.setattr(leasing, "_make_private", overtaken)
    with pytest.raises(ha.ModelError, match="overwritten while it was being read"):
        load(leased)


def test_a_file_that_is_open_for_writing_is_read(path):
    with path.open("r+b") as file, load(path) as compiled:
        file.truncate(0)
        check(compiled)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_nothing_is_left_open_or_mapped(leased):
    with load(leased):
        assert str(leased) not in Path("/proc/self/maps").read_text()
        assert leased.resolve() not in [each.resolve() for each in Path("/proc/self/fd").iterdir()]
        assert not [thread for thread in threading.enumerate() if thread.name.endswith("copier")]


@pytest.mark.parametrize("at", [100_000, TABLE.nbytes - 1])
def test_damaged_weights_never_reach_a_device(path, blob, at):
    device = Exporting()
    path.write_bytes(blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :])
    with pytest.raises(ha.ModelError, match="payload 0 fails its checksum"):
        load(path, device)
    with pytest.raises(ha.ModelError, match="payload 0 fails its checksum"), opened_blob(path) as damaged:
        damaged.payload(0)
    path.write_bytes(blob[:at])
    with pytest.raises(ha.ModelError, match="cut short in payload 0"):
        load(path, device)
    assert not device.restored


def test_payloads_lie_aligned_and_an_older_blobs_need_not(path, blob):
    stream = io.BytesIO(blob)
    read_line(stream)
    line, payloads = opened(blob)
    starts = stream.tell() + np.cumsum([16, *(len(payload) + 16 for payload in payloads[:-1])])
    assert not (starts % 64).any()
    path.write_bytes(sealed(line.rstrip() + b" " * (len(line.rstrip()) % 2 == 1), payloads))
    check(load(path))


@pytest.mark.parametrize("has_files_in_memory", [True, False])
def test_a_full_temporary_folder_does_no_harm(path, blob, monkeypatch, has_files_in_memory):
    def full(*arguments, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    if not has_files_in_memory:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with load(path) as from_file, load(blob) as from_bytes:
        path.write_bytes(b"")
        check(from_file)
        check(from_bytes)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a mapping keeps one")
def test_an_imported_model_keeps_no_descriptor(path, blob):
    before = os.listdir("/proc/self/fd")
    with load(path) as from_file, load(blob) as from_bytes:
        assert len(os.listdir("/proc/self/fd")) <= len(before)
        check(from_file)
        check(from_bytes)


def test_a_limit_on_the_size_of_files_does_no_harm(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, limits[1]))
    try:
        compiled = load(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    path.write_bytes(b"")
    check(compiled)


def test_a_temporary_folder_that_fills_half_way_does_no_harm(blob, monkeypatch):
    class Small(io.BytesIO):
        def write(self, data):
            return super().write(data[: 1_500_000 - self.tell()])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **keywords: Small())
    check(load(blob))
