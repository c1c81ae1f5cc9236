"""What every device must do."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

from ..api.compiled import CompiledModel
from ..core import Core
from ..device import Device
from ..errors import InputError
from ..graph.build import ops
from ..graph.model import Model
from ..graph.node import Node, is_computing
from ..graph.types import Array

_WEIGHTS = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)

_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Array], Array]]] = {
    "Add": (lambda x: x + _WEIGHTS[0], lambda x: x + _WEIGHTS[0]),
    "Identity": (lambda x: ops.identity(x), lambda x: x),
    "MatMul": (lambda x: ops.mat_mul(x, _WEIGHTS), lambda x: x @ _WEIGHTS),
    "Mul": (lambda x: x * x, lambda x: x * x),
    "Relu": (lambda x: ops.relu(x), lambda x: np.maximum(x, 0)),
    "Tanh": (lambda x: ops.tanh(x), np.tanh),
    "Transpose": (lambda x: ops.transpose(x), np.transpose),
}

Case = tuple[CompiledModel, Callable[[Array], Array]]


def _sample(rows: int = 3, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal((rows, 4)).astype(np.float32)


def _claims(device: Device, model: Model) -> bool:
    decline = device.survey(model)
    return not any(decline(node) for node in model.get_ordered_ops() if is_computing(node))


def _compile(device: Device, model: Model) -> CompiledModel:
    core = Core()
    core.register_device("TESTED", device)
    return core.compile_model(model, "TESTED", streams=2)


class DeviceContract:
    """Give it a fixture `device`. It must claim Add, Identity, MatMul, Mul, Relu, Tanh or Transpose."""

    @pytest.fixture
    def cases(self, device: Device) -> Iterator[list[Case]]:
        models = [(Model(build(ops.parameter(["rows", 4]))), oracle) for build, oracle in _FUNCTIONS.values()]
        cases = [(_compile(device, model), oracle) for model, oracle in models if _claims(device, model)]
        assert cases, f"the device claims none of {list(_FUNCTIONS)}"
        yield cases
        for compiled, _ in cases:
            compiled.close()

    def test_declines_an_unknown_operator_with_a_reason(self, device: Device) -> None:
        reason = device.decline(Node("Unheard", [ops.parameter([2])], domain="org.nowhere", opset=1))
        assert isinstance(reason, str) and reason

    def test_ignores_the_names_of_nodes(self, device: Device) -> None:
        for build, _ in _FUNCTIONS.values():
            plain, odd = (Model(build(ops.parameter(["rows", 4]))) for _ in range(2))
            odd.results[0].source.node.name = 'Unheard "é"\n'
            assert _claims(device, plain) == _claims(device, odd)

    def test_computes_what_it_claims_in_float32_at_every_size(self, cases: list[Case]) -> None:
        for compiled, oracle in cases:
            for x in (_sample(1), _sample(70), _sample(2)):
                result = compiled.infer_sync(x)[0]
                assert result.dtype == np.float32
                np.testing.assert_allclose(result, oracle(x), rtol=1e-5, atol=1e-5)

    def test_takes_strided_and_read_only_inputs(self, cases: list[Case]) -> None:
        views = [_sample(4).T, _sample(6)[::-2], np.broadcast_to(_sample(1), (3, 4))]
        for compiled, oracle in cases:
            for x in views:
                np.testing.assert_allclose(compiled.infer_sync(x)[0], oracle(x), rtol=1e-5, atol=1e-5)

    def test_leaves_inputs_alone_and_gives_outputs_away(self, cases: list[Case]) -> None:
        for compiled, oracle in cases:
            inputs = [_sample(seed=seed) for seed in range(4)]
            results = [compiled.infer_sync(x)[0] for x in inputs]
            for seed, (x, result) in enumerate(zip(inputs, results, strict=True)):
                np.testing.assert_array_equal(x, _sample(seed=seed))
                np.testing.assert_allclose(result, oracle(x), rtol=1e-5, atol=1e-5)
                assert not np.shares_memory(result, x)
                result.fill(np.nan)
            np.testing.assert_allclose(compiled.infer_sync(inputs[0])[0], oracle(inputs[0]), rtol=1e-5, atol=1e-5)

    def test_keeps_concurrent_calls_apart(self, cases: list[Case]) -> None:
        inputs = [_sample(1 + seed % 3, seed) for seed in range(60)]
        for compiled, oracle in cases:
            with ThreadPoolExecutor(4) as threads:
                results = list(threads.map(compiled.infer_sync, inputs))
            for x, result in zip(inputs, results, strict=True):
                np.testing.assert_allclose(result[0], oracle(x), rtol=1e-5, atol=1e-5)

    def test_is_usable_after_a_failed_call(self, device: Device) -> None:
        model = Model(ops.parameter(["n"]) + ops.parameter(["m"]))
        if not _claims(device, model):
            pytest.skip("the device does not claim Add")
        with _compile(device, model) as compiled:
            with pytest.raises(InputError, match="Add"):
                compiled.infer_sync([[1, 2], [1, 2, 3]])
            assert compiled.infer_sync([[1, 2], [3, 4]])[0].tolist() == [4, 6]

    @pytest.mark.parametrize("value", [np.int64(2**40 + 5), np.float64(1 + 1e-10)])
    def test_never_narrows_silently(self, device: Device, value: np.generic) -> None:
        x = ops.parameter([1], value.dtype)
        if not _claims(device, model := Model(x + x)):
            pytest.skip(f"the device does not claim Add on {value.dtype}")
        with _compile(device, model) as compiled:
            assert compiled.infer_sync(np.array([value]))[0].tolist() == [2 * value.item()]
