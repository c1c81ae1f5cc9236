import csv
import json

import pytest

import hetero_async as ha
from tests.scheduling.parts import Gate, doubling_chain, row

QUICK = {"iterations": 4, "warmup": 0}


class Counting(Gate):
    def __init__(self):
        super().__init__(shut=False)
        self.streams_asked = []

    def compile(self, model, settings):
        self.streams_asked.append(settings.streams)
        return super().compile(model, settings)


@pytest.fixture
def device():
    return Counting()


@pytest.fixture
def core(device):
    core = ha.Core()
    core.register_device("A", device)
    return core


async def test_each_combination_is_measured_and_each_configuration_compiled_once(core, device):
    settings = {"devices": "A", "callers": range(1, 3), "streams": [1, 3], "max_batch_size": 1}
    sweep = await ha.sweep(doubling_chain(None), row(1), core=core, **settings, **QUICK)
    assert [result.settings for result in sweep] == [{"streams": s, "callers": c} for s in (1, 3) for c in (1, 2)]
    assert [result.callers for result in sweep] == [1, 2, 1, 2]
    assert (device.streams_asked, len(device.runs)) == ([1, 3], 16)
    assert sweep.best.throughput == max(result.throughput for result in sweep)


@pytest.mark.asyncio
async def test_a_list_of_cuts_is_one_setting_and_a_list_of_such_lists_an_axis(core):
    model = doubling_chain(None, None)
    one = await ha.sweep(model, core=core, devices="A", cuts=["double_0"], **QUICK)
    two = await ha.sweep(model, core=core, devices="A", cuts=[[], ["double_0"]], **QUICK)
    assert [len(result.stages) for result in (*one, *two)] == [2, 1, 2]


@pytest.mark.asyncio
async def test_a_configuration_that_fails_is_reported_beside_the_others(core, tmp_path):
    sweep = await ha.sweep(doubling_chain(None), core=core, devices=["ABSENT", "A"], executor=["streams"], **QUICK)
    assert len(sweep) == 1 and "devices=ABSENT, executor=streams failed: unknown device" in repr(sweep)
    for suffix in ("json", "csv", "svg", "html"):
        sweep.save(tmp_path / f"sweep.{suffix}")
    saved = json.loads((tmp_path / "sweep.json").read_text())
    assert saved["results"][0]["latency"]["p99"] == sweep[0].latency.p99 and len(saved["failures"]) == 1
    good, bad = csv.DictReader((tmp_path / "sweep.csv").read_text().splitlines())
    assert float(good["throughput"]) == sweep[0].throughput and "ABSENT" in bad["error"]
    with pytest.raises(ha.ConfigError, match=r"must end in \.json"):
        sweep.save(tmp_path / "sweep.png")
    with pytest.raises(ha.DeviceError, match="ABSENT"):
        await ha.sweep(doubling_chain(None), core=core, devices=["ABSENT"], **QUICK)


@pytest.mark.asyncio
@pytest.mark.parametrize("mistake", [{"streams": [1, 0]}, {"callers": [1, -1]}, {"stream": [1]}, {"rate": []}])
async def test_a_mistake_is_found_before_anything_is_compiled(core, device, mistake):
    with pytest.raises(ha.ConfigError, match=next(iter(mistake))):
        await ha.sweep(doubling_chain(None), core=core, devices="A", **mistake, **QUICK)
    assert not device.streams_asked
