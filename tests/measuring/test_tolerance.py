"""`tolerance`: less precision, only as far as the user accepts."""

import re
import time

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.compiling.closeness import relative_error
from hetero_async.measuring import harness, precisions
from tests.measuring.devices import Paced, chain, core_with
from tests.models import parse

RNG = np.random.default_rng(0)
EXAMPLES = [RNG.standard_normal((16, 8), np.float32) for _ in range(8)]
MEASURED = {"example_inputs": EXAMPLES, "performance_hint": "latency"}


class Halving(Paced):
    """In bf16 it takes no time, and is 1% off. In int8 it takes time only for products in float."""

    default_properties = {"INFERENCE_PRECISION_HINT": "f32"}  # noqa: RUF012

    def __init__(self, *precisions):
        super().__init__()
        self.precisions = precisions

    def lower_precisions(self):
        return self.precisions

    def compile(self, model, settings):
        run, is_low = super().compile(model, settings), settings.properties["INFERENCE_PRECISION_HINT"] == "bf16"
        products = [node for node in model.get_ordered_ops() if node.op_type in ("MatMul", "Gemm")]
        in_float = sum(node.inputs[1].node.op_type != "DequantizeLinear" for node in products)

        def paced(inputs, cancel):
            time.sleep(0 if is_low else 0.005 * in_float)
            return [output * np.float32(1.01) if is_low else output for output in run(inputs, cancel)]

        return paced


def perceptron(layers=1):
    weights = {f"w{n}": np.linalg.qr(RNG.standard_normal((8, 8)))[0].astype(np.float32) for n in range(layers)}
    return chain([f"MatMul {name}" for name in weights], **weights)


@pytest.mark.parametrize(("tolerance", "precision"), [(None, ""), (0.005, ""), (0.02, "bf16")])
def test_less_precision_wins_only_within_the_tolerance(tmp_path, tolerance, precision):
    core, model, x = core_with(A=Halving("bf16")), perceptron(), EXAMPLES[0]
    with (
        ha.compile_model(model, "NUMPY") as exact,
        core.compile_model(model, "A", tolerance=tolerance, **MEASURED) as ours,
    ):
        assert ours.plan.precision == precision
        assert bool(
            re.search(r"measured A in bf16: .* a call with 1 caller; error 0.01\b", str(ours.plan))
        ) == bool(tolerance)
        assert ("beyond the tolerance" in str(ours.plan)) == (tolerance == 0.005)
        assert ours.get_property("INFERENCE_PRECISION_HINT") == (precision or "f32")
        if precision:
            with pytest.raises(ha.ConfigError, match="lowered to bf16"):
                core.import_model(ours.export_model(), precision="f32")
        with core.import_model(ours.export_model()) as imported:
            for each in (ours, imported):
                error = relative_error(each.infer_sync(x)[0], exact.infer_sync(x)[0])
                assert error == pytest.approx(0.01 * bool(precision), abs=1e-5)


def error_of(plan, label):
    return float(re.search(rf"measured {label}: .*; error ([\d.e-]+)", str(plan))[1])


def test_sensitive_products_stay_in_float_where_the_tolerance_needs_that():
    core, model = core_with(A=Halving("int8")), perceptron(6)
    whole = core.plan_model(model, "A", tolerance=0.5, **MEASURED)
    assert whole.precision == "int8" and "in float" not in str(whole)
    tolerance = 0.8 * error_of(whole, "A in int8")
    partly = core.plan_model(model, "A", tolerance=tolerance, **MEASURED)
    assert (
        partly.precision == "int8"
        and error_of(partly, "A in int8, with . of 6 products in float") <= 1.02 * tolerance
    )


def test_int8_is_judged_on_examples_that_did_not_calibrate_it():
    examples = [x * np.float32(100 if index % 2 else 1) for index, x in enumerate(EXAMPLES)]
    plan = core_with(A=Halving("int8")).plan_model(perceptron(), "A", tolerance=0.2, example_inputs=examples)
    assert not plan.precision and error_of(plan, "A in int8") > 0.5


@pytest.mark.parametrize("position", [0, 1])
def test_every_example_judges(position):
    model = parse("g (float[n,8] x) => (float[n,8] y) { y = Neg(x) }")
    examples = [np.zeros((1, 8), np.float32)] * 2  # on which bf16 makes no error
    examples[position] = EXAMPLES[0]
    plan = core_with(A=Halving("bf16")).plan_model(
        model, "A", tolerance=0.005, **MEASURED | {"example_inputs": examples}
    )
    assert "beyond the tolerance" in str(plan)


def test_a_bad_example_is_named_though_it_is_not_timed():
    model = parse("g (int64[n] at) => (y) { y = Gather(w, at) }", w=EXAMPLES[0])
    examples = [{"at": [99 * (index == 1)]} for index in range(32)]
    with pytest.raises(ha.InputError, match="fails on example_inputs"):
        core_with(A=Halving("bf16")).plan_model(
            model, "A", tolerance=0.1, **MEASURED | {"example_inputs": examples}
        )


def test_with_no_time_left_for_the_tolerance_the_exact_plan_stays(monkeypatch):
    def offered_late(self, plan):
        monkeypatch.setattr(harness.Harness, "spent", 1.0)
        return ["bf16"]

    monkeypatch.setattr(precisions.Precisions, "_offered", offered_late)
    plan = core_with(A=Halving("bf16")).plan_model(perceptron(), "A", tolerance=0.1, **MEASURED)
    assert plan.forecast and not plan.precision and "did not leave time" in str(plan)


@pytest.mark.parametrize(
    "options", [{"precision": "f32"}, {"device_properties": {"A": {"INFERENCE_PRECISION_HINT": "f32"}}}]
)
def test_a_precision_that_the_user_set_is_kept(options):
    plan = core_with(A=Halving("bf16")).plan_model(perceptron(), "A", tolerance=0.1, **MEASURED, **options)
    assert "bf16" not in str(plan)


def test_one_example_cannot_both_calibrate_and_judge():
    plan = core_with(A=Halving("int8")).plan_model(perceptron(), "A", tolerance=0.5, example_inputs=EXAMPLES[0])
    assert not plan.precision and "int8 was not tried" in str(plan)


def test_the_cache_tells_apart_examples_of_other_values(tmp_path):
    core, model = core_with(A=Halving("bf16")), perceptron()
    for examples, is_cached in ((EXAMPLES, False), (EXAMPLES, True), (EXAMPLES[::-1], False)):
        options = MEASURED | {"example_inputs": examples, "tolerance": 0.02, "cache_dir": tmp_path}
        with core.compile_model(model, "A", **options) as compiled:
            assert (compiled.loaded_from_cache, compiled.plan.precision) == (is_cached, "bf16")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"placement": "measured"},
        {"placement": "priority", **MEASURED},
        {"tolerance": -1, **MEASURED},
        {"precision": "bf16", **MEASURED},
    ],
)
def test_a_tolerance_that_cannot_be_heeded_is_an_error(options):
    with pytest.raises(ha.ConfigError, match="tolerance"):
        ha.compile_model(perceptron(), **{"tolerance": 0.1, **options})


def test_labels_and_non_finite_values_have_no_small_errors():
    assert relative_error(np.float32([3, 4.05]), np.float32([3, 4])) == pytest.approx(0.01, rel=1e-3)
    assert relative_error(np.int64([1000]), np.int64([1001])) == np.inf
    assert relative_error(np.float32([1, np.nan]), np.float32([1, 1])) == np.inf
    assert relative_error([{"a": 1.0}], [{"a": 1.0}]) == relative_error(np.zeros(2), np.zeros(2)) == 0
