"""`convert_model` on PyTorch modules. Each export takes about a second, so most of these tests are slow ones."""

import subprocess
import sys
import threading
from collections import namedtuple

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.planning.describing import batching_of
from tests.planning.packing.harness import assert_one_run

torch = pytest.importorskip("torch")
nn = torch.nn
slow = pytest.mark.slow


def module_of(forward, **parts):
    module = type("Network", (nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def shapes_of(model):
    return {value.name: value.shape for value in model.inputs}


def assert_matches(model, module, *arrays):
    with torch.no_grad():
        expected = module.eval()(*map(torch.from_numpy, arrays))
    expected = expected if isinstance(expected, torch.Tensor) else expected[0]
    with ha.compile_model(model) as compiled:
        np.testing.assert_allclose(compiled.infer_sync(list(arrays))[0], expected.numpy(), atol=1e-4, strict=True)


def batching(model):
    plan = ha.plan_model(model)
    return batching_of(plan, plan.legs[0])


@pytest.fixture(scope="module")
def trained():
    """A module in the middle of training, what it was before its conversion, and the result."""

    def forward(self, image):
        self.calls.append(1)
        return self.head(self.drop(self.normalised(self.conv(image.mul_(2)))).mean((2, 3)))

    layers = {"conv": nn.Conv2d(3, 4, 3), "norm": nn.BatchNorm2d(4), "drop": nn.Dropout(), "head": nn.Linear(4, 5)}
    module = module_of(forward, **layers, calls=[], lock=threading.Lock())
    module.normalised = lambda x: module.norm(x)
    module.last_output = module(torch.randn(8, 3, 6, 6))
    module.head.eval().bias.requires_grad_(False)
    example = torch.randn(1, 3, 8, 8)

    def state():
        return {
            "tensors": {name: each.tolist() for name, each in module.state_dict().items()},
            "training": [each.training for each in module.modules()],
            "requires_grad": [each.requires_grad for each in module.parameters()],
            "calls": len(module.calls),
            "random": torch.get_rng_state().tolist(),
            "example": example.tolist(),
        }

    before = state()
    model = ha.convert_model(module, example_input=example)
    return module, model, before, state()


def test_the_module_the_example_and_the_random_state_are_unchanged(trained):
    *_, before, after = trained
    assert after == before


def test_one_row_gives_a_model_that_batches_and_keeps_what_the_module_fixes(trained):
    _, model, *_ = trained
    assert shapes_of(model) == {"image": ("batch", 3, "height", "width")}
    assert [value.name for value in model.outputs] == ["output"]
    assert batching(model).startswith("yes")


def test_a_module_in_training_answers_as_in_eval_mode_at_other_sizes(trained):
    module, model, *_ = trained
    image = noise(5, 3, 11, 7)
    found = model.evaluate(image)[0]
    np.testing.assert_allclose(found, module.eval()(torch.from_numpy(image)).detach(), atol=1e-5)


def test_a_branch_on_a_size_bounds_that_size_in_a_saved_file_too(tmp_path):
    module = module_of(lambda self, x: x * 2 if 5 <= x.shape[1] <= 100 else x + 1)
    model = ha.convert_model(module, noise(1, 9))
    assert shapes_of(model) == {"x": ("batch", ha.Bounds(5, 100))}
    assert_matches(model, module, noise(3, 100))
    ha.save_model(model, tmp_path / "model.onnx")
    for each in (model, ha.read_model(tmp_path / "model.onnx")):
        assert shapes_of(each) == shapes_of(model)
        with pytest.raises(ha.InputError, match="101"):
            each.evaluate(noise(3, 101))


BRANCHES = {
    "parity": (lambda self, x: x * 2 if x.shape[1] % 2 else x + 1, (1, 9), ("batch", 9)),
    "one size": (lambda self, x: x * 2 if x.shape[1] != 77 else x + 1, (1, 9), ("batch", ha.Bounds(0, 76))),
    "far off": (lambda self, x: x * 2 if x.shape[1] < 10**6 else x, (1, 9), ("batch", ha.Bounds(0, 10**6 - 1))),
    "two sizes": (lambda self, x: x * 2 if x.shape[1] > x.shape[2] else x + 1, (1, 9, 5), ("batch", 9, 5)),
    "only large values": (
        lambda self, x: x if x.shape[1] < 20 else x.clamp(max=6),
        (1, 9),
        ("batch", ha.Bounds(0, 19)),
    ),
    "equal sizes": (lambda self, x: x * 2 if x.shape[1] == x.shape[2] else x + 1, (1, 9, 9), ("batch", 9, 9)),
    "harmless": (lambda self, x: x * 2 if x.shape[1] < 20 else x + x, (1, 9), ("batch", "length")),
    "a Python number": (lambda self, x: x / int(x.shape[1]), (1, 9), ("batch", 9)),
    "the example's one row": (lambda self, x: x + 1 if x.shape[0] == 1 else x, (1, 9), (1, "length")),
    "one square": (lambda self, x: x * 2 if x.shape[1] ** 2 != 1369 else x, (1, 9), ("batch", ha.Bounds(0, 36))),
    "gradual": (lambda self, x: x if x.shape[1] < 20 else x / 20 * x.shape[1], (1, 9), ("batch", ha.Bounds(0, 19))),
    "one row only": (lambda self, x: x.view(1, 9), (1, 9), (1, 9)),
    "one position": (lambda self, x: x.cumsum(1), (1, 1), ("batch", "length")),
    "the lone row": (lambda self, x: x + 1 if x.shape[0] == 1 else x, (4, 9), (ha.Bounds(2), "length")),
}


@slow
@pytest.mark.parametrize("name", BRANCHES)
def test_the_model_takes_only_sizes_at_which_it_is_right(name):
    forward, example, expected = BRANCHES[name]
    model = ha.convert_model(module := module_of(forward), noise(*example))
    assert shapes_of(model) == {"x": expected}
    assert_matches(model, module, noise(*example))
    assert_matches(model, module, noise(*(dim if isinstance(dim, int) else 6 for dim in expected)))


@slow
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_layer_takes_any_batch_and_length(layer, batch_first):
    module = module_of(
        lambda self, x: self.head(self.layer(x)[0]),
        layer=layer(4, 6, batch_first=batch_first),
        head=nn.Linear(6, 2),
    )
    model = ha.convert_model(module, noise(1, 7, 4) if batch_first else noise(7, 1, 4))
    assert_matches(model, module, noise(3, 11, 4))


@slow
def test_pytorchs_own_transformer_takes_any_batch_and_length():
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
    model = ha.convert_model(module, noise(1, 7, 16))
    assert_matches(model, module, noise(3, 11, 16))
    assert batching(model).startswith("yes")


@slow
def test_a_tokenisers_output_is_an_example_and_the_model_packs():
    transformers = pytest.importorskip("transformers")
    from tests.text_models import ARCHITECTURES, text_inputs

    module = transformers.BertModel(transformers.BertConfig(**ARCHITECTURES["bert"].tiny_config))
    names = ["input_ids", "token_type_ids", "attention_mask"]
    model = ha.convert_model(module, transformers.BatchEncoding(text_inputs(names, [6]), tensor_type="pt"))
    assert shapes_of(model) == dict.fromkeys(names, ("batch", "length"))
    assert [value.name for value in model.inputs] == ["input_ids", "attention_mask", "token_type_ids"]
    assert [value.name for value in model.outputs] == ["last_hidden_state", "pooler_output"]
    assert batching(model) == "yes, any length"
    assert_matches(model, module, *text_inputs(model.inputs, [13, 4, 9]).values())


@slow
def test_a_language_models_cache_object_is_left_out():
    transformers = pytest.importorskip("transformers")
    from tests.text_models import ARCHITECTURES, text_inputs

    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**ARCHITECTURES["llama"].tiny_config))
    model = ha.convert_model(module, text_inputs(["input_ids", "attention_mask"], [6]))
    assert [value.name for value in model.outputs] == ["logits"]
    inputs = text_inputs(model.inputs, [13, 13])
    expected = module.eval()(**{name: torch.from_numpy(each) for name, each in inputs.items()}).logits.detach()
    np.testing.assert_allclose(model.evaluate(inputs)["logits"], expected, atol=1e-4)


@slow
def test_nested_arguments_and_results_are_named_by_their_paths():
    pair = namedtuple("Pair", "low high")

    def forward(self, x, state, scale=1, absent=None, **extras):
        return {"x": x * scale + extras["bias"], "range": pair(state[0] - x, state[1] + x), "none": None, "same": x}

    x = noise(2, 3)
    model = ha.convert_model(module_of(forward), {"bias": x, "scale": 3, "state": (x, x), "x": x, "absent": None})
    assert list(shapes_of(model)) == ["x", "state.0", "state.1", "bias"]
    found = model.evaluate([np.full((4, 5), number, np.float32) for number in (1, 10, 100, 1000)])
    expected = {"x_1": 1003, "range.low": 9, "range.high": 101, "same": 1}
    assert {name: array[3, 4] for name, array in found.items()} == expected


@slow
@pytest.mark.parametrize("kind", [tuple, list])
def test_a_sequence_is_positional_arguments_whose_lengths_stay_apart(kind):
    module = module_of(lambda self, query, passage: (query.mean(1) * passage.mean(1), query.sum(1)))
    model = ha.convert_model(module, kind([noise(1, 4), torch.ones(1, 4)]))
    assert shapes_of(model) == {"query": ("batch", "length"), "passage": ("batch", "length_1")}
    assert list(model.evaluate([noise(2, 3), noise(2, 8)])) == ["output.0", "output.1"]


@slow
def test_a_size_that_is_the_sum_of_two_others_leaves_all_three_open():
    module = module_of(lambda self, new, past, mask: torch.cat([past, new], 1) * mask)
    model = ha.convert_model(module, (noise(1, 3), noise(1, 4), noise(1, 7)))
    assert_matches(model, module, noise(2, 1), noise(2, 9), noise(2, 10))


@slow
def test_the_sizes_of_an_image_with_its_channels_last_are_named_so():
    module = module_of(lambda self, x: self.conv(x.permute(0, 3, 1, 2)), conv=nn.Conv2d(3, 2, 3))
    assert ha.convert_model(module, noise(1, 8, 8, 3)).input().shape == ("batch", "height", "width", 3)


@slow
def test_a_dict_may_be_the_one_argument():
    model = ha.convert_model(module_of(lambda self, features: features["a"] + 1), {"a": noise(1, 4)})
    assert list(shapes_of(model)) == ["features.a"]


@slow
@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_the_modules_precision_is_kept(dtype):
    module = nn.Linear(4, 2).to(getattr(torch, dtype))
    model = ha.convert_model(module, torch.ones(1, 4, dtype=module.weight.dtype))
    assert (model.input().dtype.name, model.input().shape, model.output().dtype.name) == (
        dtype,
        ("batch", 4),
        dtype,
    )


@slow
def test_a_module_that_samples_is_converted():
    model = ha.convert_model(module_of(lambda self, x: x + torch.randn_like(x)), noise(1, 4))
    assert 0.9 < model.evaluate(np.zeros((100, 100), np.float32))[0].std() < 1.1


@slow
def test_weights_that_forward_rewrites_are_left_alone_and_later_training_does_not_reach_the_model():
    module = nn.Linear(4, 2, bias=False)
    module.register_forward_pre_hook(lambda layer, _: layer.weight.clamp_(-0.01, 0.01) is None or None)
    weight = module.weight.detach().clone()
    model = ha.convert_model(module, noise(1, 4))
    assert torch.equal(module.weight, weight)
    module.weight.data.zero_()
    np.testing.assert_allclose(model.evaluate(np.eye(4, dtype=np.float32))[0], weight.clamp(-0.01, 0.01).T)


@slow
def test_weights_beyond_a_protobufs_limit_are_converted():
    module = nn.Embedding(2**19 + 8, 1024, _weight=torch.zeros(2**19 + 8, 1024))
    module.weight.data[-1] = 7
    model = ha.convert_model(module, np.int64([[1, 2]]))
    assert model.get_graph_size() > 2**31
    assert model.evaluate(np.int64([[2**19 + 7]]))[0].min() == 7


def with_cond(self, x):
    return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,))


WRAPPED = {
    "compiled": lambda: torch.compile(nn.Linear(4, 2), backend="eager"),
    "parametrised": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)),
    "traced by fx": lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(4, 2), nn.Dropout())),
    "data parallel": lambda: nn.DataParallel(nn.Linear(4, 2)),
    "cond": lambda: module_of(with_cond),
}


@slow
@pytest.mark.parametrize("name", WRAPPED)
def test_pytorchs_wrappers_are_converted(name):
    module = WRAPPED[name]()
    model = ha.convert_model(module, noise(1, 4))
    assert_matches(model, module, noise(3, 4))
    assert_matches(model, module, -noise(3, 4))


@slow
def test_bounded_sizes_still_share_a_run():
    def forward(self, x):
        return self.layer(x) + (0 if x.shape[0] <= 3 and x.shape[1] <= 8 else 1)

    model = ha.convert_model(module_of(forward, layer=nn.Linear(4, 4)), noise(1, 6, 4))
    assert model.input().shape == (ha.Bounds(0, 3), ha.Bounds(0, 8), 4)
    assert_one_run(model, [noise(2, length, 4) for length in (5, 8, 3, 8)])


@slow
def test_torchscript_is_refused():
    with pytest.raises(ha.ModelError, match="does not take TorchScript"):
        ha.convert_model(torch.jit.trace(nn.Linear(4, 2), torch.ones(1, 4)), noise(1, 4))


@slow
def test_nothing_is_printed():
    code = "import torch, hetero_async as ha; ha.convert_model(torch.nn.Linear(4, 2), torch.ones(1, 4))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


def counting(self, x):
    self.count += 1
    return x + self.count


MISTAKES = {
    "no example": (nn.Linear(4, 2), None, r"Linear is a torch.nn.Module.*convert_model\(module, example_input="),
    "no tensor": (nn.Linear(4, 2), "text", "example_input holds no tensor"),
    "wrong size": (nn.Linear(4, 2), noise(1, 5), "Linear fails on example_input: RuntimeError: mat1 and mat2"),
    "wrong keyword": (nn.Bilinear(4, 4, 2), {"x": noise(1, 4)}, "does not fit Bilinear.forward: .*'input1'"),
    "no result": (module_of(lambda self, x: None), noise(1, 4), "returns no tensor"),
    "state": (module_of(counting, count=0), noise(1, 4), "keeps state between calls"),
    "no weights": (nn.Linear(4, 2, device="meta"), noise(1, 4), "meta device"),
    "a class": (nn.Linear, noise(1, 4), "takes one of torch.nn.Module, .* not a type"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(name):
    source, example, message = MISTAKES[name]
    with pytest.raises(ha.ModelError, match=message):
        ha.convert_model(source, example)


@slow
def test_a_branch_on_values_is_refused():
    with pytest.raises(ha.ModelError, match=r"PyTorch cannot export Network: .*data-dependent"):
        ha.convert_model(module_of(lambda self, x: x if x.sum() > 0 else -x), noise(2, 4))


@slow
def test_an_export_that_differs_on_the_example_is_refused():
    module = module_of(lambda self, x: x + 1 if torch.compiler.is_exporting() else x + 2)
    with pytest.raises(ha.ModelError, match="differs from it on example_input: output 'output'"):
        ha.convert_model(module, noise(2, 4))


@pytest.mark.parametrize("take", [ha.compile_model, ha.read_model, ha.plan_model])
def test_a_module_in_place_of_a_model_is_sent_to_convert_model(take):
    with pytest.raises(ha.ModelError, match="call convert_model"):
        take(nn.Linear(4, 2))


def test_a_missing_exporter_comes_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ha.ModelError, match=r"onnxscript: pip install 'hetero-async\[torch\]'"):
        ha.convert_model(nn.Linear(4, 2), noise(1, 4))
