import errno
import os
import shutil
import sys
import tempfile

import numpy as np
import pytest

from hetero_async import memory
from tests.resident import anonymous_megabytes, resident_megabytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux pages weights out")

SIZE = (16 << 20) + 5


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(memory, "_IN_MEMORY", ())
    return memory.copied_to_room(expected())


def expected():
    return np.resize(np.arange(251, dtype=np.uint8), SIZE)


def test_paged_out_arrays_leave_the_resident_set_and_keep_their_contents(data, tmp_path):
    other, before = memory.copied_to_room(expected()[::-1]), resident_megabytes()
    descriptors = os.listdir("/proc/self/fd")
    memory.page_out([data[8:16].view(np.float32), other])
    assert resident_megabytes() < before - 30
    assert not list(tmp_path.iterdir()) and len(os.listdir("/proc/self/fd")) <= len(descriptors)
    assert np.array_equal(data, expected()) and np.array_equal(other, expected()[::-1])
    before = resident_megabytes()
    memory.drop_pages([data])
    assert resident_megabytes() < before - 15
    assert np.array_equal(data, expected())


def fill_up_midway(monkeypatch):
    class Full(tempfile.SpooledTemporaryFile):
        def write(self, piece):
            if self.tell() > SIZE // 2:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(piece)

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())


HINDRANCES = {
    "missing": lambda patch: patch.setattr(tempfile, "tempdir", tempfile.tempdir + "/missing"),
    "in memory": lambda patch: patch.setattr(memory, "_is_in_memory", lambda folder: True),
    "nearly full": lambda patch: patch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": SIZE})),
    "full": fill_up_midway,
}


@pytest.mark.parametrize("folder", HINDRANCES)
def test_without_a_disk_to_write_to_arrays_stay_as_they_are(data, monkeypatch, folder):
    HINDRANCES[folder](monkeypatch)
    memory.page_out([data])
    memory.drop_pages([data])
    assert not memory._mappings_of([data])[0].has_file
    assert np.array_equal(data, expected())


def test_a_folder_in_memory_is_recognised():
    assert memory._is_in_memory("/dev/shm")


def test_paging_out_can_be_cancelled_and_taken_up_again(data):
    answers = iter([False] * 3 + [True])
    memory.page_out([data], answers.__next__)
    assert np.array_equal(data, expected())
    before = anonymous_megabytes()
    memory.page_out([data])
    assert anonymous_megabytes() < before - 15
    assert np.array_equal(data, expected())


def test_arrays_that_lie_elsewhere_are_left_alone(tmp_path):
    np.zeros(1 << 20, np.uint8).tofile(tmp_path / "file")
    arrays = [np.memmap(tmp_path / "file", mode="c"), np.zeros(1 << 20, np.uint8)]
    for array in arrays:
        array[:] = 1
    memory.page_out(arrays)
    assert all(array.all() for array in arrays)
