import operator
import random

import pytest

from hetero_async.graph.sizes import expressions as e

RANGES = [(0, 9), (1, 9), (1, 4), (2, 40), (-6, 6), (-9, -1), (0, 1)]
OPERATIONS = [
    *[(each, each) for each in (operator.add, operator.sub, operator.mul)] * 2,
    (e.divide, operator.floordiv),
    (e.remainder, operator.mod),
    (e.divide_up, lambda a, b: -(-a // b)),
    (e.minimum, min),
    (e.maximum, max),
    (e.at_most, operator.le),
    (e.less, operator.lt),
    (e.equal, operator.eq),
    (lambda a, _: e.absolute(a), lambda a, _: abs(a)),
    (lambda a, b: e.select(e.less(a, 2), a, b), lambda a, b: a if a < 2 else b),
    (lambda a, b: e.implies(e.less(a, 2), e.equal(a, b)), lambda a, b: a >= 2 or a == b),
]


def random_expressions(rng):
    """Pairs of an expression and its value, given that each symbol has the value that is its source."""
    pool = [(number, number) for number in (rng.randint(-4, 6) for _ in range(3))]
    for low, high in rng.sample(RANGES, 3):
        number = rng.choice([low, high, rng.randint(low, high)])
        pool.append((e.symbol(number, low, high), number))
    for _ in range(12):
        (first, a), (second, b) = rng.choice(pool[-4:]), rng.choice(pool)
        symbolic, plain = rng.choice(OPERATIONS)
        if min(e.lowest(first), e.lowest(second)) >= 0 and (a == b or 1 in (a, b)) and rng.random() < 0.3:
            pool.append((e.broadcast(first, second), b if a == 1 else a))
        elif b or symbolic not in (e.divide, e.remainder, e.divide_up):
            pool.append((symbolic(first, second), int(plain(a, b))))
    return pool


@pytest.mark.parametrize("block", [0, *(pytest.param(block, marks=pytest.mark.slow) for block in range(1, 6))])
def test_expressions_have_the_value_that_python_gives_and_lie_within_their_bounds(block):
    for seed in range(3000 * block, 3000 * (block + 1)):
        for expression, value in random_expressions(random.Random(seed)):
            assert e.evaluate(expression, int) == value, f"with seed {seed}"
            assert e.lowest(expression) <= value <= e.highest(expression), f"with seed {seed}"


def test_equal_expressions_have_one_form():
    a, b = e.unknown(1), e.unknown(1)
    assert (a + b) * (a - b) == a * a - b * b
    assert (2 * a + 1) // 2 == a
    assert e.exact_quotient(a * b + a, b + 1) == a
    assert e.broadcast(e.broadcast(a, b), a) == e.broadcast(b, a)


def test_what_rests_on_an_unknown_is_unknown():
    size = e.symbol("size", 1, 9)
    assert e.is_known(size // 2)
    assert not e.is_known(e.maximum(size, e.unknown()) + 1)


def test_bounds_stay_true_and_short_however_often_sizes_are_multiplied():
    size, value = e.symbol(2, 2, e.LARGEST_SIZE), 2
    for _ in range(12):
        size, value = e.maximum(size * size, e.symbol(1, 0, 9)), value * value
        assert 2 <= e.lowest(size) <= value <= e.highest(size)
        assert len(f"{e.lowest(size)} {e.highest(size)}") < 200
