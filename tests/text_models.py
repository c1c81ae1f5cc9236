"""Text models with an open batch and length, tiny or pretrained, in the forms that their users make."""

import os
from functools import partial

import numpy as np
import onnx
import pytest
from attrs import frozen

import hetero_async as ha
from tests.exported import export
from tests.models import download, kept, minilm

VOCABULARY, POSITIONS, HIDDEN, HEADS = 100, 64, 64, 4

_TOKENS, _ROWS = {0: "batch", 1: "length"}, {0: "batch"}
_HIDDEN = {"last_hidden_state": _TOKENS}
_POOLED = _HIDDEN | {"pooler_output": _ROWS}
_LOGITS = {"logits": _TOKENS}
_UNTYPED = ("input_ids", "attention_mask")
_TYPED = (*_UNTYPED, "token_type_ids")


@frozen
class Architecture:
    class_name: str
    inputs: tuple
    outputs: dict
    tiny_config: dict


_SIZES = {"vocab_size": VOCABULARY, "hidden_size": HIDDEN, "num_attention_heads": HEADS, "num_hidden_layers": 2}
_COMMON = _SIZES | {"max_position_embeddings": POSITIONS}
_BERT = _COMMON | {"intermediate_size": 128}
_LLAMA = _BERT | {"num_key_value_heads": 2}
_ENDS = {"bos_token_id": 1, "eos_token_id": 2}
_MODERNBERT = _ENDS | {"pad_token_id": 0, "cls_token_id": 1, "sep_token_id": 2, "local_attention": 8}
_DEBERTA = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
_T5 = {"vocab_size": VOCABULARY, "d_model": HIDDEN, "num_heads": HEADS, "num_layers": 2, "d_kv": 16, "d_ff": 128}

ARCHITECTURES = {
    "bert": Architecture("BertModel", _TYPED, _POOLED, _BERT),
    "bert-ner": Architecture("BertForTokenClassification", _TYPED, _LOGITS, _BERT | {"num_labels": 9}),
    "bert-classifier": Architecture("BertForSequenceClassification", _TYPED, {"logits": _ROWS}, _BERT),
    "bert-mean-pooled": Architecture("BertModel", _TYPED, {"sentence_embedding": _ROWS}, _BERT),
    "distilbert": Architecture("DistilBertModel", _UNTYPED, _HIDDEN, _COMMON | {"hidden_dim": 128}),
    "roberta": Architecture("RobertaModel", _UNTYPED, _POOLED, _BERT),
    "mpnet": Architecture("MPNetModel", _UNTYPED, _POOLED, _BERT),
    "t5": Architecture("T5EncoderModel", _UNTYPED, _HIDDEN, _T5),
    "gpt2": Architecture("GPT2LMHeadModel", _UNTYPED, _LOGITS, _COMMON | _ENDS),
    # Without position_ids, PyTorch writes an opset 23 RotaryEmbedding that takes only one row.
    "llama": Architecture("LlamaForCausalLM", _UNTYPED, _LOGITS, _LLAMA),
    "llama-positions": Architecture("LlamaForCausalLM", (*_UNTYPED, "position_ids"), _LOGITS, _LLAMA),
    "modernbert": Architecture("ModernBertModel", _UNTYPED, _HIDDEN, _BERT | _MODERNBERT),
    "deberta-v2": Architecture("DebertaV2Model", _UNTYPED, _HIDDEN, _BERT | _DEBERTA),
    "albert": Architecture("AlbertModel", _TYPED, _POOLED, _BERT | {"embedding_size": 32}),
    "electra": Architecture("ElectraModel", _TYPED, _HIDDEN, _BERT | {"embedding_size": 32}),
}

PRETRAINED = {
    "bert-ner": ("dslim/bert-base-NER", "bert-ner"),
    "cross-encoder": ("cross-encoder/ms-marco-MiniLM-L6-v2", "bert-classifier"),
    "distilbert": ("distilbert/distilbert-base-uncased", "distilbert"),
    "roberta": ("FacebookAI/roberta-base", "roberta"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "mpnet"),
    "e5": ("intfloat/e5-small-v2", "bert-mean-pooled"),
    "t5": ("google-t5/t5-small", "t5"),
    "distilgpt2": ("distilbert/distilgpt2", "gpt2"),
}

# The attention (None is SDPA where the architecture has it), whether to use dynamo, and the opset.
EXPORTS = {
    "torchscript": (None, False, 17),
    "eager": ("eager", False, 14),
    "dynamo": (None, True, None),
    "opset23": (None, True, 23),
}


def tiny(architecture, form="torchscript"):
    """One of ARCHITECTURES in one of EXPORTS or CONVERSIONS. Every form has the same seeded weights."""
    if form in CONVERSIONS:
        return _converted(f"tiny-{architecture}", form, partial(tiny, architecture))
    return kept(f"tiny-{architecture}-{form}", partial(_export, ARCHITECTURES[architecture], _seeded, form))


def real(name, form="torchscript"):
    """One of PRETRAINED in any form, or "minilm", which is published as a TorchScript export."""
    if form in CONVERSIONS:
        return _converted(f"real-{name}", form, partial(real, name))
    if (name, form) == ("minilm", "torchscript"):
        return minilm()
    repository, architecture = PRETRAINED[name]
    load = partial(_pretrained, repository)
    return kept(f"real-{name}-{form}", partial(_export, ARCHITECTURES[architecture], load, form))


def text_inputs(model, lengths, seed=0):
    """A row for each of `lengths`, padded on the right. `model` is a path, or the inputs as ports or names."""
    ports = ha.read_model(model).inputs if isinstance(model, str | os.PathLike) else model
    generator, lengths = np.random.default_rng(seed), np.reshape(lengths, (-1, 1))
    positions = np.arange(lengths.max())
    mask = (positions < lengths).astype(np.int64)
    arrays = {
        # Ids below 3 are left out, as some architectures take 0 or 1 for padding.
        "input_ids": generator.integers(3, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": (positions > lengths // 2) * mask,
        "position_ids": positions * mask,
    }
    return {
        getattr(port, "name", port): arrays[getattr(port, "name", port)].astype(getattr(port, "dtype", np.int64))
        for port in ports
    }


def _seeded(network_class, architecture, attention):
    import torch

    network = network_class(network_class.config_class(**architecture.tiny_config, attn_implementation=attention))
    generator = torch.Generator().manual_seed(0)
    # The usual small weights make attention almost uniform, and zero biases hide mistakes.
    for weight in network.parameters():
        is_scale = bool((weight == 1).all())
        weight.data.normal_(float(is_scale), 0.15, generator=generator)
    return network


def _pretrained(repository, network_class, architecture, attention):
    import torch

    download(repository, "config.json")
    folder = download(repository, "model.safetensors").parent
    with torch.random.fork_rng():
        torch.manual_seed(0)  # RoBERTa's checkpoint has no pooler, so it gets a random one
        return network_class.from_pretrained(folder, attn_implementation=attention)


def _export(architecture, load, form, path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    attention, dynamo, opset = EXPORTS[form]
    network = load(getattr(transformers, architecture.class_name), architecture, attention)
    network.config.use_cache = False

    def forward(*tensors):
        inputs = dict(zip(architecture.inputs, tensors, strict=True))
        outputs = network(**inputs)
        if "sentence_embedding" in architecture.outputs:
            mask = inputs["attention_mask"].unsqueeze(-1).expand(outputs.last_hidden_state.size()).float()
            mean = (outputs.last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
            return torch.nn.functional.normalize(mean, dim=1)
        return tuple(outputs[name] for name in architecture.outputs)

    # The example has padding, or the trace might leave the mask out.
    example = tuple(map(torch.from_numpy, text_inputs(architecture.inputs, [11, 7]).values()))
    inputs = dict.fromkeys(architecture.inputs, _TOKENS)
    export(network, forward, example, path, inputs, architecture.outputs, dynamo, opset)


def _converted(name, form, source):
    return kept(
        f"{name}-{form}", lambda path: CONVERSIONS[form](source(), path), ".xml" if form == "ir" else ".onnx"
    )


def _float16(source, path):
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def _int8(source, path):
    from hetero_devices.ort import quantize

    ha.save_model(quantize(source, [text_inputs(source, [length] * 2, length) for length in (5, 12, 30)]), path)


def _four_bit(source, path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def _ir(source, path):
    openvino = pytest.importorskip("openvino")
    openvino.save_model(openvino.convert_model(source), path, compress_to_fp16=False)


def _optimised(source, path, multi_head=False):
    """Attention and the embeddings are fused only in older exports, such as MiniLM's."""
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.use_multi_head_attention = multi_head
    optimize_model(str(source), optimization_options=options).save_model_to_file(str(path))


CONVERSIONS = {
    "float16": _float16,
    "int8": _int8,
    "4bit": _four_bit,
    "ir": _ir,
    "optimised": _optimised,
    "optimised-mha": partial(_optimised, multi_head=True),
}
