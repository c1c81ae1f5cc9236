"""Pretrained networks, on inputs that they were not calibrated with."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.quantising import Quantiser
from tests.models import minilm
from tests.quantising.running import on_ort

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "in_float", "most"), [("resnet50", 0, 0.04), ("minilm", 0, 0.07), ("minilm", 12, 0.05)]
)
def test_the_error_is_small_and_nothing_is_repaired(name, in_float, most):
    real_data = pytest.importorskip("benchmarks.real_data")
    if name == "minilm":
        model = ha.read_model(minilm())
        examples, others = ([[*x.values()] for x in real_data.sentences(16, held_out=h)] for h in (False, True))
    else:
        pytest.importorskip("skimage")
        model = ha.read_model(real_data.resnet50())
        examples, others = ([[x] for x in real_data.images(10, held_out=h)] for h in (False, True))
    small, run = Quantiser(model, examples, on_ort, lambda: False).quantised(in_float), on_ort(model)
    expected = [run(x)[0] for x in others]
    for device in ("ORT", "OPENVINO"):
        with ha.compile_model(small, device) as compiled:
            pairs = zip(others, expected, strict=True)
            errors = [np.linalg.norm(compiled.infer_sync(x)[0] - y) / np.linalg.norm(y) for x, y in pairs]
            assert np.mean(errors) < most and not compiled.plan.notes
