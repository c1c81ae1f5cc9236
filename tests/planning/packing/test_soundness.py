import pytest

import hetero_async as ha
from hetero_async.planning.packing import verdict
from tests.planning.packing.harness import AT_ONCE, packed_runs
from tests.planning.packing.random_graphs import random_case

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(1000, 3000), marks=pytest.mark.slow)], ids=str)
def test_on_random_graphs_a_packed_run_gives_each_call_what_it_gets_alone(seeds, monkeypatch, caplog):
    monkeypatch.setattr(verdict, "_LEAST_BYTES_UNSTACKED", 0)  # these graphs have hardly any weights
    packed_whole = 0
    for seed in seeds:
        model, cuts, calls = random_case(seed)
        try:
            with ha.compile_model(model, "ORT", cuts=cuts, **AT_ONCE) as compiled:
                packed_whole += any(count == len(calls) for _, count in packed_runs(compiled, calls, 1e-3))
            assert "goes on without" not in caplog.text, "a variant could not be built"
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert packed_whole > len(seeds) // 4
