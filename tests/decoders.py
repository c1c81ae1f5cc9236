"""Language models with a cache, tiny or pretrained, in the forms that exporters write. Each is a folder."""

import json
import shutil
from functools import cache, partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.exported import export
from tests.models import download, kept
from tests.text_models import CONVERSIONS

VOCABULARY, POSITIONS, STOP_ID = 259, 512, 2
LAYERS, HEADS, KEY_HEADS, HEAD_SIZE = 2, 4, 2, 16
HIDDEN = HEADS * HEAD_SIZE
PRETRAINED = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}

_CONFIG = {"vocab_size": VOCABULARY, "max_position_embeddings": POSITIONS, "eos_token_id": STOP_ID}
_SIZES = {"hidden_size": HIDDEN, "num_attention_heads": HEADS, "num_hidden_layers": LAYERS, "bos_token_id": 1}
_OWN_SIZES = {"llama": {"intermediate_size": 128, "num_key_value_heads": KEY_HEADS}, "gpt2": {}}
_TOKENS = {0: "batch_size", 1: "sequence_length"}
_TIE = 1e-3


def tiny(architecture="llama", form="optimum"):
    """The folder of a seeded "llama" or "gpt2".

    "optimum", "eager", "dynamo", "merged" and "ir" have the same weights. "builder" and "builder-4bit" are a
    Llama with weights of its own, and need no PyTorch.
    """
    writers = {
        "merged": lambda folder: _merge(tiny(architecture), folder),
        "ir": lambda folder: _stateful_ir(tiny(architecture), folder),
        "builder": _build,
        "builder-4bit": lambda folder: _four_bit(tiny(architecture, "builder"), folder),
    }
    write = writers.get(form) or partial(_export, partial(_seeded, architecture), form)
    return _kept_folder(f"decoder-tiny-{architecture}-{form}", write)


def real(name, form="optimum"):
    """The folder of one of PRETRAINED, as "optimum", "eager" or "dynamo"."""
    return _kept_folder(f"decoder-{name}-{form}", partial(_export, partial(_pretrained, PRETRAINED[name]), form))


def cache_pairs(layers=LAYERS):
    """What `make_stateful` takes."""
    parts = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    return {f"past_key_values.{part}": f"present.{part}" for part in parts}


def prompt(length, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, length).tolist()


def step_inputs(names, ids, past=0):
    """Those of `names` that are not the cache, for one row of `ids` after `past` positions."""
    total = past + len(ids)
    arrays = {
        "input_ids": np.int64([ids]),
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(past, total)[None],
        "beam_idx": np.int32([0]),
    }
    return {name: arrays[name] for name in names if name in arrays}


def lone_logits(folder, ids):
    """Plain ONNX Runtime's logits for each position of one whole text. The folder holds a plain ONNX form."""
    session = _session(folder)
    ports = {port.name: port.shape for port in session.get_inputs()}
    past = {
        name: np.zeros((1, shape[1], 0, HEAD_SIZE if isinstance(shape[3], str) else shape[3]), np.float32)
        for name, shape in ports.items()
        if name.startswith("past")
    }
    return session.run(["logits"], step_inputs(ports, ids) | past)[0][0]


def assert_greedy(folder, prompt_ids, tokens, tie=_TIE):
    """Each token is the one that a lone run would choose after those before it, or ties with it."""
    if tokens:
        logits = lone_logits(folder, [*prompt_ids, *tokens[:-1]])[-len(tokens) :]
        np.testing.assert_allclose(logits[range(len(tokens)), tokens], logits.max(axis=1), rtol=0, atol=tie)


@cache
def _session(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(str(folder / "model.onnx"), options, providers=["CPUExecutionProvider"])


def _kept_folder(name, write):
    def fill(folder):
        folder.mkdir()
        write(folder)

    return kept(name, fill, suffix="")


def _copy_configs(source, folder):
    for file in source.glob("*.json"):
        shutil.copy(file, folder)


# PyTorch's exporters, with optimum's ports


def _seeded(architecture, transformers, attention):
    import torch

    config = transformers.AutoConfig.for_model(architecture, **_CONFIG, **_SIZES, **_OWN_SIZES[architecture])
    network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    generator = torch.Generator().manual_seed(0)
    # The usual small weights make attention almost uniform, and zero biases hide mistakes.
    for weight in network.parameters():
        weight.data.normal_(float(bool((weight == 1).all())), 0.15, generator=generator)
    return network


def _pretrained(repository, transformers, attention):
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        folder = download(repository, name).parent
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation=attention, dtype="float32")


def _export(load, form, folder):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    attention, dynamo, opset = {
        "optimum": ("sdpa", False, 18),
        "eager": ("eager", False, 18),
        "dynamo": ("sdpa", True, None),
    }[form]
    network = load(transformers, attention)
    config, pairs = network.config, cache_pairs(network.config.num_hidden_layers)

    def forward(ids, mask, positions, *past):
        held = transformers.DynamicCache()
        for layer in range(config.num_hidden_layers):
            held.update(past[2 * layer], past[2 * layer + 1], layer)
            # `update` joins them to an empty tensor, which optimum's exports do not have.
            held.layers[layer].keys, held.layers[layer].values = past[2 * layer : 2 * layer + 2]
        logits = network(ids, attention_mask=mask, position_ids=positions, past_key_values=held).logits
        return logits, *(tensor for layer in held.layers for tensor in (layer.keys, layer.values))

    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past = [torch.zeros(2, heads, 5, config.hidden_size // config.num_attention_heads) for _ in pairs]
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[0, 0] = 0  # without padding, the trace might leave the mask out
    example = (torch.ones(2, 3, dtype=torch.int64), mask, torch.arange(5, 8).repeat(2, 1), *past)
    total = "total_sequence_length" if dynamo else "past_sequence_length + sequence_length"
    inputs = {"input_ids": _TOKENS, "attention_mask": {0: "batch_size", 1: total}, "position_ids": _TOKENS}
    inputs |= {name: {0: "batch_size", 2: "past_sequence_length"} for name in pairs}
    outputs = {"logits": _TOKENS} | {name: {0: "batch_size", 2: total} for name in pairs.values()}
    export(network, forward, example, folder / "model.onnx", inputs, outputs, dynamo, opset)
    config.save_pretrained(folder)
    network.generation_config.save_pretrained(folder)


# Forms that are made from another


def _merge(source, folder):
    """As optimum's `merge_decoders` does it: an If chooses between two graphs that share their weights."""
    proto = onnx.load(source / "model.onnx")
    graph = proto.graph
    past = [port for port in graph.input if port.name.startswith("past")]
    shared = {each.name for each in (*graph.input, *graph.initializer)} | {""}

    def branch(title, own):
        def renamed(names):
            return [name if name in shared - own.keys() else f"{title}/{name}" for name in names]

        nodes = [helper.make_node("Constant", [], renamed([name]), value=value) for name, value in own.items()]
        for node in graph.node:
            nodes.append(helper.make_node(node.op_type, renamed(node.input), renamed(node.output)))
            nodes[-1].attribute.extend(node.attribute)
        outputs = [helper.make_value_info(*renamed([port.name]), port.type) for port in graph.output]
        return helper.make_graph(nodes, title, [], outputs)

    empty = np.zeros((1, past[0].type.tensor_type.shape.dim[1].dim_value, 0, HEAD_SIZE), np.float32)
    choice = helper.make_node(
        "If",
        ["use_cache_branch"],
        [port.name for port in graph.output],
        then_branch=branch("with_past", {}),
        else_branch=branch("no_past", {port.name: numpy_helper.from_array(empty) for port in past}),
    )
    del graph.node[:], graph.value_info[:]
    graph.node.append(choice)
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    onnx.save(proto, folder / "decoder_model_merged.onnx")
    _copy_configs(source, folder)


def _stateful_ir(source, folder):
    """As optimum-intel does it: each variable starts empty, and `beam_idx` gathers its rows."""
    openvino = pytest.importorskip("openvino")
    from openvino import opset13 as ops
    from openvino._offline_transformations import apply_make_stateful_transformation

    model = openvino.convert_model(source / "model.onnx")
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    beams.output(0).set_names({"beam_idx"})
    model.add_parameters([beams])
    for port in map(model.input, cache_pairs()):
        readers, gathered = port.get_target_inputs(), ops.gather(port, beams, 0)
        for reader in readers:
            reader.replace_source_output(gathered.output(0))
    model.validate_nodes_and_infer_types()
    apply_make_stateful_transformation(model, cache_pairs())
    rows = ops.gather(ops.shape_of(model.input("input_ids")), [0], 0)
    for node in [node for node in model.get_ops() if node.get_type_name() == "ReadValue"]:
        sizes = [np.int64([size.min_length]) for size in node.get_output_partial_shape(0)]
        node.set_arguments([ops.broadcast(np.float32(0), ops.concat([rows, *sizes[1:]], 0))])
    model.validate_nodes_and_infer_types()
    openvino.save_model(model, folder / "openvino_model.xml", compress_to_fp16=False)
    _copy_configs(source, folder)


def _four_bit(source, folder):
    CONVERSIONS["4bit"](source / "model.onnx", folder / "model.onnx")
    _copy_configs(source, folder)


# The graph that onnxruntime-genai's builder writes


def _build(folder):
    generator, nodes, weights = np.random.default_rng(0), [], []

    def constant(array):
        weights.append(numpy_helper.from_array(array, f"weight_{len(weights)}"))
        return weights[-1].name

    def random(*shape, mean=0):
        return constant(generator.normal(mean, 0.15, shape).astype(np.float32))

    def add(operator, *inputs, outputs=(None,), **attributes):
        """An output of None is given a name, and returned."""
        (*domain, op_type), name = operator.split("::"), f"{operator.split('::')[-1]}_{len(nodes)}"
        names = [f"{name}/output_{i}" if each is None else each for i, each in enumerate(outputs)]
        nodes.append(helper.make_node(op_type, inputs, names, name, domain="".join(domain), **attributes))
        made = [each for each, given in zip(names, outputs, strict=True) if given is None]
        return made[0] if len(made) == 1 else made

    def add_and_normalise(total, change, outputs=(None, "", "", None)):
        operator = "com.microsoft::SkipSimplifiedLayerNormalization"
        return add(operator, total, change, random(HIDDEN, mean=1), outputs=outputs, epsilon=1e-6)

    one = constant(np.int64([1]))
    last = add("Cast", add("Sub", add("ReduceSum", "attention_mask", one, keepdims=0), one), to=TensorProto.INT32)
    width = add("Gather", add("Shape", "attention_mask"), constant(np.array(1)), axis=0)
    width = add("Cast", width, to=TensorProto.INT32)
    angles = np.outer(np.arange(POSITIONS), 1e4 ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)).astype(np.float32)
    rotation = constant(np.cos(angles)), constant(np.sin(angles))
    total = add("Gather", random(VOCABULARY, HIDDEN), "input_ids")
    hidden = add("SimplifiedLayerNormalization", total, random(HIDDEN, mean=1), epsilon=1e-6, axis=-1, stash_type=1)
    for layer in range(LAYERS):
        packed = add("MatMul", hidden, random(HIDDEN, (HEADS + 2 * KEY_HEADS) * HEAD_SIZE))
        attended = add(
            "com.microsoft::GroupQueryAttention",
            *(packed, "", "", f"past_key_values.{layer}.key", f"past_key_values.{layer}.value"),
            *(last, width, *rotation),
            outputs=(None, f"present.{layer}.key", f"present.{layer}.value"),
            num_heads=HEADS,
            kv_num_heads=KEY_HEADS,
            scale=HEAD_SIZE**-0.5,
            local_window_size=-1,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
        )
        hidden, total = add_and_normalise(total, add("MatMul", attended, random(HIDDEN, HIDDEN)))
        gate, up = (add("MatMul", hidden, random(HIDDEN, 128)) for _ in range(2))
        change = add("MatMul", add("Mul", add("Mul", gate, add("Sigmoid", gate)), up), random(128, HIDDEN))
        if layer < LAYERS - 1:
            hidden, total = add_and_normalise(total, change)
    add("MatMul", add_and_normalise(total, change, [None]), random(HIDDEN, VOCABULARY), outputs=["logits"])

    def port(name, *shape, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, ["batch_size", *shape])

    names = sorted(
        cache_pairs().items(), key=lambda pair: pair[0].endswith("value")
    )  # the builder lists keys first
    inputs = [
        port("input_ids", "sequence_length", kind=TensorProto.INT64),
        port("attention_mask", "total_sequence_length", kind=TensorProto.INT64),
        *(port(name, KEY_HEADS, "past_sequence_length", "kv_cache_dim") for name, _ in names),
    ]
    outputs = [
        port("logits", "sequence_length", VOCABULARY),
        *(port(name, KEY_HEADS, "total_sequence_length", "kv_cache_dim") for _, name in names),
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "main_graph", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    settings = {"context_length": POSITIONS, "eos_token_id": STOP_ID, "decoder": {"filename": "model.onnx"}}
    (folder / "genai_config.json").write_text(json.dumps({"model": settings}))
