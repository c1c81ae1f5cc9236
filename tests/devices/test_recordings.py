from types import SimpleNamespace

from hetero_devices.recordings import Recordings


def call(recordings, key, held_bytes=1):
    """What an engine does with a call. Without a size, recording fails."""
    if recordings.use(key):
        return "replayed"
    if not recordings.is_due(key):
        return "ran"
    recordings.keep(key, held_bytes and SimpleNamespace(held_bytes=held_bytes))
    return "recorded"


def test_a_call_is_recorded_the_second_time_and_a_failure_is_not_tried_again():
    recordings = Recordings(4, 10)
    assert [call(recordings, "small") for _ in range(3)] == ["ran", "recorded", "replayed"]
    assert [call(recordings, "large", 11) for _ in range(3)] == ["ran", "recorded", "ran"]
    assert [call(recordings, "fails", None) for _ in range(3)] == ["ran", "recorded", "ran"]
    assert list(recordings.kept) == ["small"]


def test_the_least_recently_used_goes_when_either_limit_is_passed():
    for recordings in (Recordings(2, 100), Recordings(100, 2)):
        for key in "aabbacc":
            call(recordings, key)
        assert list(recordings.kept) == ["a", "c"]


def test_evicting_may_take_more_sightings():
    recordings = Recordings(1, 10, sightings_to_evict=4)
    assert [call(recordings, key) for key in "aabbbb"] == ["ran", "recorded", "ran", "ran", "ran", "recorded"]
