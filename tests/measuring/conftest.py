import pytest

from hetero_async.measuring import ranking, trial


@pytest.fixture(autouse=True)
def short_samples(monkeypatch):
    """The tests' devices differ by far more than noise."""
    monkeypatch.setattr(trial, "SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr(ranking, "_CROWD_SECONDS", 0.02)
    monkeypatch.setattr(ranking, "_ROUNDS", 2)
