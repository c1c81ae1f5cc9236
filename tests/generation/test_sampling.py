import numpy as np
import pytest

from hetero_async.generation.sampling import chooser

DRAWS = 4000


def expected_shares(logits, temperature, top_k, top_p):
    order = np.argsort(-logits)[:top_k]
    shares = np.exp((logits[order] - logits.max()).astype(float) / temperature)
    shares /= shares.sum()
    shares *= shares.cumsum() - shares < (top_p or 2)
    return np.bincount(order, shares / shares.sum(), len(logits))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, None, None), (0.5, 5, None), (1, None, 0.6), (2, 20, 0.7), (1, 9999, 1)]
)
def test_tokens_follow_the_distribution_that_sorting_would_give(temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(0, 2.5, 700).astype(np.float32)
    logits[::7] = -np.inf
    logits.flags.writeable = False
    choose, expected = chooser(temperature, top_k, top_p, 0), expected_shares(logits, temperature, top_k, top_p)
    counts = np.bincount([choose(logits) for _ in range(DRAWS)], minlength=len(logits))
    assert not counts[expected == 0].any()
    assert (abs(counts - DRAWS * expected) < 4 * np.sqrt(DRAWS * expected) + 3).all()


@pytest.mark.parametrize("top_p", [None, 0.9])
def test_rounding_in_a_large_vocabulary_does_not_change_a_seeds_tokens(top_p):
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 1, 150_000).astype(np.float32)
    rounded = logits + np.linspace(0, 1e-4, len(logits), dtype=np.float32)
    one, other = chooser(1, None, top_p, 5), chooser(1, None, top_p, 5)
    assert [one(logits) for _ in range(100)] == [other(rounded) for _ in range(100)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [(0, None, None), (1e-300, None, None), (1e300, 1, None), (5, None, 1e-300)])
@pytest.mark.parametrize("highest", [6e4, np.inf, np.nan])
def test_extreme_settings_and_logits_give_the_likeliest_token(settings, highest):
    assert chooser(*settings, 0)(np.float16([-6e4, highest, 3, -np.inf])) == 1
