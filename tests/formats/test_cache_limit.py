import os
import subprocess
import sys
import time

import onnx
import pytest

import hetero_async as ha
from hetero_async.formats import cache
from tests.formats.test_cache import X, layer


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def is_hit(folder):
    def is_hit(source, limit=None, device="NUMPY"):
        for path in folder.iterdir():  # file times are too coarse to tell two quick uses apart
            os.utime(path, (time.time(), path.stat().st_mtime - 10))
        with ha.compile_model(source, device, cache_dir=folder, cache_limit=limit) as compiled:
            compiled.infer_sync(X)
            return compiled.loaded_from_cache

    return is_hit


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_least_recently_used_entry_goes_first_with_its_findings(is_hit, folder):
    is_hit(layer(1), device="ORT")
    limit = size_of(folder) * 5 // 2
    hits = [is_hit(layer(weight), limit, "ORT") for weight in (2, 1, 3, 1, 3, 2)]
    assert hits == [False, True, False, True, True, False]
    assert sorted(path.suffix for path in folder.iterdir()) == [".blob", ".blob", ".findings", ".findings"]
    assert size_of(folder) <= limit


def test_the_limit_is_no_part_of_a_key_or_an_export(is_hit):
    assert [is_hit(layer(), limit) for limit in (1 << 20, None, 1 << 30)] == [False, True, True]
    with ha.compile_model(layer(), "NUMPY", cache_limit=5) as compiled:
        assert ha.import_model(compiled.export_model()).options.cache_limit is None


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1G", True])
def test_the_limit_is_a_number_of_bytes(limit):
    with pytest.raises(ha.ConfigError, match="cache_limit must be a positive number of bytes"):
        ha.compile_model(layer(), cache_limit=limit)


def test_a_model_beyond_the_limit_is_not_stored_and_displaces_nothing(is_hit, caplog):
    assert [is_hit(layer(1)), is_hit(layer(2), 1000), is_hit(layer(1)), is_hit(layer(2))] == [0, 0, 1, 0]
    assert "beyond the limit of 1,000" in caplog.text


def test_notes_on_files_are_evicted_too(is_hit, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 0)
    onnx.save(layer(), tmp_path / "m.onnx")
    is_hit(tmp_path / "m.onnx")
    assert list(folder.glob("*.json"))
    is_hit(layer(2), next(folder.glob("*.blob")).stat().st_size + 64)
    assert [path.suffix for path in folder.iterdir()] == [".blob"]


def test_only_our_own_files_are_counted_or_deleted(is_hit, folder):
    is_hit(layer(1))
    entry = next(folder.iterdir()).read_bytes()
    others = {
        "model.blob": entry,
        f"{'a' * 64}.blob": entry,
        f"{'b' * 64}.blob": bytes(100_000),
        f"{'c' * 64}.json": b'{"digest": "theirs"}',
        f"{'d' * 64}.findings": b"[]",
        ".download.partial": b"theirs",
    }
    for name, contents in others.items():
        (folder / name).write_bytes(contents)
        os.utime(folder / name, (0, 0))
    (folder / f"{'e' * 64}.blob").mkdir()
    assert [is_hit(layer(weight), len(entry) * 5 // 2) for weight in (2, 1, 3, 2)] == [False, True, False, False]
    assert {name: (folder / name).read_bytes() for name in others} == others


def test_a_killed_writers_file_is_cleared_and_a_live_ones_is_not(is_hit, folder):
    abandoned, live = (folder / f".{digit * 16}.partial" for digit in "01")
    abandoned.touch(), live.touch()
    os.utime(abandoned, (0, time.time() - 7200))
    is_hit(layer())
    assert (abandoned.exists(), live.exists()) == (False, True)


def test_an_entry_that_another_process_evicts_is_a_quiet_miss(is_hit, folder, monkeypatch, caplog):
    is_hit(layer())
    opened_blob = cache.opened_blob
    monkeypatch.setattr(cache, "opened_blob", lambda path: path.unlink() or opened_blob(path))
    assert (is_hit(layer()), caplog.text) == (False, "")


@pytest.mark.slow
def test_processes_that_evict_each_others_entries_stay_right_and_quiet(folder):
    script = """if True:
        import random, sys, hetero_async as ha
        from tests.formats.blob.test_heavy import ROWS, TABLE, parse
        for shift in random.choices(range(4), k=40):
            model = parse("g (int64[1100] rows) => (y) { y = Gather(table, rows) }", table=TABLE + shift)
            with ha.compile_model(model, "NUMPY", cache_dir=sys.argv[1], cache_limit=10 << 20) as compiled:
                assert (compiled.infer_sync([ROWS])[0] == TABLE + shift).all()"""
    workers = [subprocess.Popen([sys.executable, "-c", script, folder], stderr=subprocess.PIPE) for _ in range(3)]
    assert [(worker.communicate()[1], worker.returncode) for worker in workers] == [(b"", 0)] * 3
    assert size_of(folder) <= 10 << 20
