import pytest

from tests.formats.mutants import load_blob, load_ir, loads


@pytest.mark.parametrize(("load", "count"), [(load_ir, 1000), (load_blob, 400)])
def test_a_mutated_file_loads_or_raises_our_error(load, count):
    assert 0 < sum(loads(load, seed) for seed in range(count)) < count
