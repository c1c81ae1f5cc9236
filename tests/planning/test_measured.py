"""The search over timed segments, against trying every placement."""

import itertools
import random

import pytest

from hetero_async.planning.measured import CALLER, Piece, Site, assign


def chain(seconds, size=0, weights=0):
    return [Piece(each, {index - 1 if index else CALLER: size}, 0, weights) for index, each in enumerate(seconds)]


def busiest(pieces, sites, chosen):
    loads = dict.fromkeys((site.resource for site in sites.values()), 0.0)
    for piece, name, before in zip(pieces, chosen, (None, *chosen), strict=False):
        loads[sites[name].resource] += piece.seconds[name] + (name != before) * sites[name].call_seconds
    return max(loads.values())


@pytest.mark.parametrize("seed", range(12))
def test_uneven_costs_come_close_to_the_best_of_all_placements(seed):
    rng, names = random.Random(seed), "ABC"[: 2 + seed % 2]
    sites = {name: Site(name, rng.uniform(0, 0.3)) for name in names}
    speeds = {name: rng.uniform(0.5, 2) for name in names}
    costs = [rng.uniform(0.1, 4) for _ in range(8 if seed % 2 else 12)]
    pieces = chain([{name: cost * speeds[name] * rng.uniform(0.8, 1.2) for name in names} for cost in costs])
    best = min(busiest(pieces, sites, each) for each in itertools.product(names, repeat=len(pieces)))
    assert busiest(pieces, sites, assign(pieces, sites, for_latency=False)) <= 1.02 * best


@pytest.mark.parametrize("names", ["AB", "ABCD"])
def test_equal_pieces_make_a_balanced_pipeline_with_the_fewest_stages(names):
    pieces = chain([dict.fromkeys(names, 1.0)] * 24)
    chosen = assign(pieces, {name: Site(name, 0.01) for name in names}, for_latency=False)
    assert [len(list(run)) for _, run in itertools.groupby(chosen)] == [24 // len(names)] * len(names)


def test_devices_on_the_same_cores_gain_nothing_from_sharing_the_work():
    sites = {name: Site("cores", 0.01) for name in "AB"}
    assert assign(chain([{"A": 1.0, "B": 1.1}] * 6), sites, for_latency=False) == ("A",) * 6


@pytest.mark.parametrize("for_latency", [True, False])
@pytest.mark.parametrize(("byte_seconds", "used"), [(0.0, {"A", "B"}), (0.01, {"B"})])
def test_an_island_is_used_only_if_it_is_worth_its_crossings(for_latency, byte_seconds, used):
    sites = {"A": Site("A", 0.0, byte_seconds), "B": Site("B")}
    pieces = chain([{"B": 1.0}, {"A": 0.1, "B": 1.0}, {"B": 1.0}], size=1000)
    assert set(assign(pieces, sites, for_latency=for_latency)) == used


def test_for_latency_a_chain_stays_together_and_branches_part():
    sites, seconds = {name: Site(name, 0.01) for name in "AB"}, {"A": 1.0, "B": 1.0}
    assert len(set(assign(chain([seconds] * 4), sites, for_latency=True))) == 1
    diamond = [Piece(seconds), Piece(seconds, {0: 0}), Piece(seconds, {0: 0}), Piece(seconds, {1: 0, 2: 0})]
    chosen = assign(diamond, sites, for_latency=True)
    assert chosen[1] != chosen[2]


def test_memory_limits_are_kept_or_there_is_no_answer():
    pieces = chain([{"A": 1.0, "B": 5.0}] * 4, weights=10)
    sites = {"A": Site("A", memory_limit=25), "B": Site("B", memory_limit=25)}
    assert assign(pieces, sites, for_latency=True).count("A") == 2
    assert assign(pieces, sites | {"B": Site("B", memory_limit=15)}, for_latency=True) is None
