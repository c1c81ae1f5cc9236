"""Models as real exporters write them."""

import numpy as np
import pytest

from tests.models import LIGHT_FOLDER, LIGHT_NETWORKS, download, light_network, minilm, tokenize
from tests.planning.batching.harness import check_batches, only_leg, plan_of, random_calls

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TRANSFORMERS = {
    "Bert": {"vocab_size": 50, **SMALL},
    "CLIPText": {"vocab_size": 50, "eos_token_id": 2, **SMALL},
    "GPT2": {"vocab_size": 50, "use_cache": False, **SMALL},
    "Llama": {"vocab_size": 50, "use_cache": False, "num_key_value_heads": 2, **SMALL},
    "Swin": {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4},
    "ViT": {"image_size": 32, "patch_size": 8, **SMALL},
}


def as_ir(source, folder):
    import openvino

    openvino.save_model(openvino.Core().read_model(source), folder / "model.xml", compress_to_fp16=False)
    return folder / "model.xml"


def sentences():
    return [tokenize(["one two three"]), tokenize(["a cat sat", "dogs"])]


def test_minilm_is_batched_and_padded():
    pad = {"input_ids": 0, "attention_mask": 0, "token_type_ids": 0}
    plan = plan_of(minilm(), pad=pad)
    assert plan.legs[0].batching.length_axes == dict.fromkeys([*pad, "last_hidden_state"], (1,))
    assert check_batches(plan, sentences(), 1e-4) == 1


def test_a_dynamically_quantised_transformer_is_refused_in_one_piece():
    assert "DynamicQuantizeLinear" in only_leg(minilm("onnx/model_quantized.onnx")).refusal


@pytest.mark.parametrize("name", LIGHT_NETWORKS)
def test_image_networks_with_a_batch_of_one_are_lifted(name):
    (lifted,) = only_leg(LIGHT_FOLDER / f"light_{name}.onnx").batching.lifted
    assert lifted.input().shape == (None, 3, 224, 224)


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_NETWORKS)
def test_lifted_image_networks_give_the_same(name):
    plan = plan_of(light_network(name))
    assert check_batches(plan, random_calls(plan, (1, 1)), 1e-3) == 1


@pytest.mark.slow
def test_whispers_encoder_is_batched():
    plan = plan_of(download("Xenova/whisper-tiny", "onnx/encoder_model.onnx"))
    clips = np.random.default_rng(0).normal(size=(2, 1, 80, 3000)).astype(np.float32)
    assert check_batches(plan, [{"input_features": clip} for clip in clips], 1e-3) == 1


@pytest.mark.slow
def test_minilm_is_batched_as_ir(tmp_path):
    assert check_batches(plan_of(as_ir(minilm(), tmp_path)), sentences(), 1e-4) == 1


@pytest.mark.parametrize("name", ["squeezenet", pytest.param("shufflenet", marks=pytest.mark.slow)])
def test_image_networks_are_lifted_as_ir(name, tmp_path):
    plan = plan_of(as_ir(light_network(name).SerializeToString(), tmp_path))
    assert check_batches(plan, random_calls(plan, (1, 1)), 1e-3) == 1


def export(name, is_fixed, path):
    import torch
    import transformers

    class Outputs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            config = getattr(transformers, f"{name}Config")(**TRANSFORMERS[name])
            self.model = getattr(transformers, f"{name}Model")(config)

        def forward(self, x, mask=None):
            return self.model(x, **({} if mask is None else {"attention_mask": mask})).to_tuple()

    torch.manual_seed(0)
    rows, is_text = 1 if is_fixed else 2, "vocab_size" in TRANSFORMERS[name]
    example = (torch.ones(rows, 5, dtype=torch.long),) * 2 if is_text else (torch.zeros(rows, 3, 32, 32),)
    names = ["x", "mask"][: len(example)]
    axes = None if is_fixed else dict.fromkeys(names, {0: "N", 1: "S"} if is_text else {0: "N"})
    example = tuple(each.clone() for each in example)
    torch.onnx.export(Outputs().eval(), example, path, input_names=names, dynamic_axes=axes, dynamo=False)
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["dynamic", "fixed", "dynamic IR", "fixed IR"])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_exported_by_torch_are_batched(name, form, tmp_path):
    pytest.importorskip("transformers")
    path = export(name, "fixed" in form, tmp_path / "model.onnx")
    calls = random_calls(plan_of(path))
    plan = plan_of(as_ir(path, tmp_path) if "IR" in form else path)
    assert plan.legs[0].refusal == ""
    assert check_batches(plan, calls, 1e-4) == 1
