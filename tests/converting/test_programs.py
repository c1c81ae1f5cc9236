"""Objects that hold a graph already, and so need no example."""

import numpy as np
import pytest

import hetero_async as ha

X = np.random.default_rng(0).standard_normal((5, 300), np.float32)
WEIGHT = np.random.default_rng(1).standard_normal((2, 300), np.float32)


def exported_program():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(300, 2, bias=False)
    module.weight.data = torch.from_numpy(WEIGHT)
    return torch.export.export(module, (torch.ones(2, 300),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def onnx_program():
    return pytest.importorskip("torch").onnx.export(exported_program(), verbose=False)


def openvino_model():
    openvino = pytest.importorskip("openvino")
    x = openvino.opset13.parameter([-1, 300], np.float32, name="input")
    return openvino.Model([openvino.opset13.matmul(x, WEIGHT, False, True)], [x])


@pytest.mark.parametrize(
    "make",
    [openvino_model, *(pytest.param(each, marks=pytest.mark.slow) for each in (exported_program, onnx_program))],
)
def test_it_converts_at_full_precision_and_compiles_directly_too(make, tmp_path):
    source = make()
    np.testing.assert_allclose(ha.convert_model(source).evaluate({"input": X})[0], X @ WEIGHT.T, atol=1e-4)
    with ha.compile_model(source, cache_dir=tmp_path) as compiled:
        np.testing.assert_allclose(compiled.infer_sync(X)[0], X @ WEIGHT.T, atol=1e-4)
        assert compiled.plan.legs[0].batching


@pytest.mark.slow
@pytest.mark.parametrize("as_onnx", [False, True])
def test_the_sizes_that_an_export_is_valid_for_are_kept(as_onnx):
    torch = pytest.importorskip("torch")

    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if 5 <= x.shape[1] <= 100 else x

    open_sizes = dict.fromkeys([0, 1], torch.export.Dim.AUTO)
    program = torch.export.export(Branching(), (torch.ones(2, 9),), dynamic_shapes=(open_sizes,))
    model = ha.convert_model(torch.onnx.export(program, verbose=False) if as_onnx else program)
    assert model.input().shape[1] == ha.Bounds(5, 100)
    assert model.evaluate(X[:1, :100])[0].shape == (1, 100)


def test_read_model_takes_one():
    assert ha.read_model(openvino_model()).input().shape == (None, 300)


def test_an_example_is_refused_since_it_would_change_nothing():
    with pytest.raises(ha.ModelError, match="leave example_input out"):
        ha.convert_model(openvino_model(), X)
