import pytest

from hetero_async.scheduling.packing_costs import PackingCosts

LENGTH = 16


def learning():
    costs = PackingCosts()
    costs.allow(True)
    return costs


def serve(costs, runs, packed_seconds, lone_seconds):
    """Under a load that never ends. Says for each run whether packing was on."""
    history = []
    for _ in range(runs):
        history.append(costs.is_on)
        positions = max(LENGTH, min(costs.limit, 4096)) if costs.is_on else LENGTH
        costs.observe(positions, packed_seconds(positions) if positions > LENGTH else lone_seconds, had_choice=True)
    return history


def amortising(fixed, each=1e-4):
    return (lambda positions: fixed + each * positions), fixed + each * LENGTH


def test_a_run_grows_until_its_fixed_cost_is_a_small_part_of_it():
    limits = []
    for fixed in (1e-3, 4e-3):
        serve(costs := learning(), 16, *amortising(fixed))
        assert 0.01 < fixed / (1e-4 * costs.limit) < 0.05
        limits.append(costs.limit)
    assert limits[0] < limits[1]


def test_packing_that_pays_is_on_but_for_short_trials():
    history = serve(learning(), 5000, *amortising(2e-3))
    assert 0.97 < sum(history) / len(history) < 1


def test_packing_that_does_not_pay_is_off_but_for_short_trials():
    history = serve(learning(), 5000, lambda positions: 2e-4 * positions, 1e-4 * LENGTH)
    assert 0 < sum(history) / len(history) < 0.03


def test_it_comes_back_when_it_begins_to_pay():
    serve(costs := learning(), 1000, lambda positions: 2e-4 * positions, 1e-4 * LENGTH)
    assert sum(serve(costs, 3000, *amortising(2e-3))[-1000:]) > 900


def test_packed_runs_that_keep_failing_turn_it_off():
    costs = learning()
    for _ in range(40):
        costs.observe(0 if costs.is_on else LENGTH, 1e-3, had_choice=True)
    assert not costs.is_on


@pytest.mark.parametrize("fixed_rows", [None, 8])
def test_nothing_turns_it_on_while_it_is_not_allowed(fixed_rows):
    assert not any(serve(PackingCosts(fixed_rows), 500, *amortising(2e-3)))


def test_runs_that_had_nothing_to_pack_decide_nothing():
    costs = learning()
    for _ in range(500):
        costs.observe(LENGTH, 1.0, had_choice=False)
        assert costs.is_on


def test_a_size_that_the_user_chose_is_kept_whatever_is_measured():
    (costs := PackingCosts(8)).allow(True)
    assert all(serve(costs, 500, lambda positions: 1.0 * positions, 1e-6))
    assert costs.most_rows == 8


def test_one_slow_short_run_does_not_set_the_size_for_ever():
    (costs := PackingCosts()).allow(True)
    costs.observe(2, 0.2, had_choice=False)  # the only call of this length, and its thread was preempted
    for positions in [16, 64, 256, 1024] * 200:
        costs.observe(positions, 1e-3 + 5e-5 * positions, had_choice=True)
    assert costs.limit < 4000
