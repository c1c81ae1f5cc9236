"""Converted networks run with no node on OpenVINO, and give what it gives."""

import numpy as np
import pytest

import hetero_async as ha
from tests.graph.ir.layers import run_openvino
from tests.graph.ir.networks import NETWORKS, QUICK

openvino = pytest.importorskip("openvino")
pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in NETWORKS],
)
def network(request):
    # Rounding can move a quantised value to the next of its 256 levels.
    return *NETWORKS[request.param](), 0.02 if request.param.endswith("int8") else 1e-4


@pytest.mark.parametrize("compress", [False, True], ids=["f32", "f16"])
def test_matches_openvino(network, compress, tmp_path):
    converted, calls, tolerance = network
    path = tmp_path / "model.xml"
    openvino.save_model(converted, path, compress)
    expected = [run_openvino(path, inputs) for inputs in calls]
    model = ha.read_model(path)
    path.with_suffix(".bin").unlink()  # pytest would keep gigabytes
    for device in ("ORT", "NUMPY"):
        with ha.compile_model(model, device) as compiled:
            assert {stage.device for stage in compiled.stages} == {device}
            for inputs, outputs in zip(calls, expected, strict=True):
                found = compiled.create_infer_request().infer_sync(inputs).values()
                for output, wanted in zip(found, outputs, strict=True):
                    slack = tolerance * np.ptp(wanted)
                    np.testing.assert_allclose(output, wanted, rtol=0, atol=slack, err_msg=device, strict=True)
