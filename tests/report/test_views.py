import csv
from itertools import combinations

import pytest
from lxml import etree, html

import hetero_async as ha
from hetero_async import ops
from hetero_async.report.arranging import ticks, tracks
from hetero_async.report.markup import CHARACTER_WIDTH
from hetero_async.report.tables import csv_table
from hetero_devices.simulated import SimulatedDevice
from tests.report import split
from tests.scheduling.parts import compile_on, doubling_chain, gather, row

ODD = '=<b/a="&">\x00\ud800'
SPELT = '=<b/a="&">\\x00\\ud800'
ELEMENTS = {
    "svg",
    "text",
    "rect",
    "title",
    "polyline",
    "circle",
    "div",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
}


def shapes(view, kind):
    return etree.fromstring(view._repr_svg_().encode()).findall(f"{{*}}{kind}")


def texts(view):
    return [element.text for element in shapes(view, "text")]


def assert_legible(view):
    """Every text lies inside the picture, and no two overlap."""
    picture, frames = etree.fromstring(view._repr_svg_().encode()), []
    for text in filter(lambda text: text.text, picture.findall("{*}text")):
        width = len(text.text) * CHARACTER_WIDTH
        left = float(text.get("x")) - width * {"start": 0, "middle": 0.5, "end": 1}[text.get("text-anchor")]
        frames.append((left, left + width, float(text.get("y")), text.text))
        assert 0 <= left <= left + width <= int(picture.get("width")) and frames[-1][2] <= int(
            picture.get("height")
        )
    for one, other in combinations(frames, 2):
        assert abs(one[2] - other[2]) >= 12 or one[1] <= other[0] or other[1] <= one[0], (one, other)


def test_a_plan_shows_its_devices_in_colours_and_the_tensors_on_each_cut():
    with split.compiled() as compiled:
        assert compiled._repr_html_() == compiled.plan._repr_html_()
        assert {"stage 1 on PYTHON", "x: float32[1,16,5,6]", "relu: float32[1,16,5,6] (stage 0)"} < {
            *texts(compiled)
        }
        assert len({box.get("fill") for box in shapes(compiled, "rect")[1:-1]}) == 3


def test_a_long_model_is_cut_short_and_says_so():
    assert "and 102 more" in texts(doubling_chain(*[None] * 500))


@pytest.mark.asyncio
async def test_200_stages_stay_legible():
    model = doubling_chain(*"AB" * 100)
    with compile_on({name: SimulatedDevice() for name in "AB"}, model) as compiled, compiled.trace() as trace:
        result = await ha.benchmark(compiled, iterations=2, warmup=0)
    for view in (compiled.plan, trace, result):
        assert "stage 199 on B" in texts(view)
        assert_legible(view)
    assert_legible(model)


@pytest.mark.asyncio
async def test_names_stay_text_in_every_view():
    odd_device = '=<b/a="&">'
    core = ha.Core()
    core.register_device(odd_device, SimulatedDevice())
    model = ha.Model(ops.relu(ops.parameter([1], name=ODD[:-1]), name="y" * 500), name=ODD)
    with core.compile_model(model, odd_device) as compiled, compiled.trace() as trace:
        result = await ha.benchmark(compiled, iterations=2, warmup=0)
    sweep = await ha.sweep(model, core=core, devices=[odd_device], iterations=2, warmup=0)
    for view in (model, compiled, trace, result, sweep):
        page = html.fromstring(view._repr_html_().encode())
        assert {element.tag for element in page.iter()} <= ELEMENTS
        assert odd_device in page.text_content().lower() and any(odd_device in text.lower() for text in texts(view))
    assert_legible(model)
    assert_legible(compiled)
    assert next(csv.DictReader(result.to_csv().splitlines()))["model"] == f"'{SPELT}"


@pytest.mark.asyncio
async def test_a_timeline_shows_a_part_of_a_long_trace():
    with compile_on({"A": SimulatedDevice()}) as compiled, compiled.trace() as trace:
        assert "nothing ran" in trace.to_svg()
        await gather(compiled.infer, [row(1)] * 100)
    assert len(shapes(trace, "rect")) == 24 and "24 of 100 requests" in texts(trace)[0]
    assert "request 99 " in trace.to_svg(since=trace.runs[90].start)


def test_csv_keeps_numbers_and_disarms_formulas():
    assert csv_table([[-1.5, "-x", " =1", "a,b", "c\n@d"]]) == "-1.5,'-x,' =1,\"a,b\",c\\n@d\n"


def test_tracks_are_reused_and_ticks_are_round():
    assert tracks([(0, 3), (1, 2), (2, 5), (3, 4), (1, 9)]) == [0, 1, 1, 0, 2]
    assert ticks(31_000) == list(range(0, 35_001, 5000))
