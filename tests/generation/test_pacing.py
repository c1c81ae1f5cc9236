"""The pacer, against runs whose times are made up."""

import math

import pytest

from hetero_async.generation.pacing import Pacer


def decoding(streams):
    pacer = Pacer()
    pacer.decoding = dict.fromkeys(range(streams), math.inf)
    return pacer


def run(pacer, fixed, per_token, with_piece, runs=20):
    """Returns how many times as long as a plain step the last run took."""
    pacer.reading = {"prompt"} if with_piece else set()
    plain = fixed + per_token * len(pacer.decoding)
    for _ in range(runs):
        size = pacer.piece_size(0) if with_piece else 0
        for _ in pacer.decoding:
            pacer.learn(plain + per_token * size, size)
    return (plain + per_token * size) / plain


def test_pieces_are_small_only_while_somebody_waits_for_tokens():
    pacer = Pacer()
    assert pacer.piece_size(10) == 256
    pacer.decoding["stream"] = 9.99
    assert (pacer.piece_size(10), pacer.piece_size(11)) == (32, 256)


@pytest.mark.parametrize("streams", [1, 4, 64])
@pytest.mark.parametrize("fixed", [0.01, 0.05])
def test_a_piece_slows_a_step_by_a_little_over_two(streams, fixed):
    run(pacer := decoding(streams), fixed, 0.001, with_piece=False)
    assert 2.1 < run(pacer, fixed, 0.001, with_piece=True) <= 2.31


@pytest.mark.parametrize(("per_token", "size"), [(1, 8), (0, 256)])
def test_the_size_stays_within_its_bounds(per_token, size):
    run(pacer := decoding(1), 0.01, per_token, with_piece=False)
    run(pacer, 0.01, per_token, with_piece=True)
    assert pacer.piece_size(0) == size


def test_pieces_grow_with_the_crowd_though_no_step_is_without_one():
    run(pacer := decoding(1), 0.01, 0.001, with_piece=False)
    pacer.decoding = decoding(64).decoding
    assert 2.1 < run(pacer, 0.01, 0.001, with_piece=True) <= 2.31


def test_one_long_pause_is_soon_forgotten():
    run(pacer := decoding(4), 0.02, 0.001, with_piece=False)
    run(pacer, 10, 0.001, with_piece=False, runs=1)
    run(pacer, 10, 0.001, with_piece=True, runs=1)
    assert 2 < run(pacer, 0.02, 0.001, with_piece=True, runs=15) < 2.7
