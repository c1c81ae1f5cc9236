"""Making calls together and alone, and seeing which runs were packed."""

import asyncio

import numpy as np

import hetero_async as ha
from tests.scheduling.parts import gather

# Every waiting call joins the next run. Nothing is verified, since a repair would hide a fault.
AT_ONCE = {"max_batch_size": 128, "executor": "immediate", "verify": False}


def watch_packing(compiled):
    """Gives a list that gains the stage's index and the number of calls, for each packed run that succeeds."""
    runs = []

    def observe(stage, batch, start, end):
        if batch.is_packed:
            runs.append((stage.index, len(batch.calls)))

    compiled.parts.dispatcher.observers.append(observe)
    return runs


def alone(compiled, inputs):
    try:
        return compiled.infer_sync(inputs)
    except ha.HeteroError as error:
        return error


def assert_same(results, expected, tolerance=1e-4):
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(wanted), (result, wanted)
        for name in () if isinstance(wanted, Exception) else wanted:
            np.testing.assert_allclose(result[name], wanted[name], tolerance, tolerance, strict=True)


def packed_runs(compiled, calls, tolerance=1e-4):
    """Checks that each call gets what it gets alone, which may be an error."""
    runs = watch_packing(compiled)
    results = asyncio.run(gather(compiled.infer, calls))
    assert_same(results, [alone(compiled, inputs) for inputs in calls], tolerance)
    return runs


def assert_one_run(model, calls, devices="ORT", tolerance=1e-4, **options):
    """All the calls pass through every stage in one packed run."""
    with ha.compile_model(model, devices, **AT_ONCE | options) as compiled:
        runs = packed_runs(compiled, calls, tolerance)
        assert runs == [(index, len(calls)) for index in range(len(compiled.stages))], str(compiled.plan)
        assert "batching  yes, any length" in str(compiled.plan)
        assert not [note for note in compiled.plan.notes if "repaired" in note]
