"""Each exporter's form gives the tokens of plain ONNX Runtime."""

import shutil

import numpy as np
import onnx
import pytest

import hetero_async as ha
from hetero_async import ops
from tests import decoders
from tests.decoders import assert_greedy, prompt, real, tiny
from tests.generation.streams import answer, counted, counting_model
from tests.models import download

pytestmark = pytest.mark.asyncio
slow = pytest.mark.slow


def plain_form(architecture, form):
    return tiny(architecture, "optimum" if form in ("merged", "ir") else form)


def slices_before_projecting(decoder):
    kinds = [node.op_type for stage in decoder.compiled.stages for node in stage.model.get_ordered_ops()]
    return [kind for kind in kinds if kind in ("Slice", "MatMul", "MatMulNBits", "Gemm")][-2] == "Slice"


@pytest.mark.parametrize(
    ("architecture", "form"),
    [
        *[("llama", form) for form in ("optimum", "merged", "ir", "builder", "builder-4bit")],
        ("gpt2", "optimum"),
        *[pytest.param("llama", form, marks=slow) for form in ("dynamo", "eager")],
        *[pytest.param("gpt2", form, marks=slow) for form in ("dynamo", "eager", "merged", "ir")],
    ],
)
async def test_an_export_gives_the_tokens_of_a_lone_run(architecture, form):
    async with await ha.compile_decoder_async(tiny(architecture, form)) as decoder:
        assert (decoder.stop_ids, decoder.context_limit) == ({decoders.STOP_ID}, decoders.POSITIONS)
        assert decoder.plan.stages[0].device.startswith("ORT")
        assert slices_before_projecting(decoder)
        for length in (1, 7, 300):
            tokens = await answer(decoder, prompt(length), 6, stop_ids=())
            assert len(tokens) == 6 and {*map(type, tokens)} == {int}
            assert_greedy(plain_form(architecture, form), prompt(length), tokens)
        assert decoder.statistics().completed == 3 * 6 + 1  # the longest prompt is in two pieces


@pytest.mark.parametrize(("form", "device"), [("ir", "OPENVINO"), ("optimum", "NUMPY")])
async def test_named_devices_are_used(form, device):
    with ha.compile_decoder(tiny(form=form), device) as decoder:
        assert {stage.device for stage in decoder.plan.stages} == {device}
        assert_greedy(tiny(), prompt(5), await answer(decoder, prompt(5), 4))


@pytest.mark.parametrize("is_stateful", [False, True])
async def test_a_model_is_left_as_it_was(is_stateful):
    model = ha.read_model(tiny(form="builder") / "model.onnx")
    if is_stateful:
        model.make_stateful(decoders.cache_pairs())
    before = repr(model), model.get_ordered_ops(), model.variables, dict(model.rt_info)
    with ha.compile_decoder(model) as decoder:
        assert (decoder.stop_ids, decoder.context_limit) == (set(), None)
        assert_greedy(tiny(form="builder"), prompt(5), await answer(decoder, prompt(5), 4))
    assert (repr(model), model.get_ordered_ops(), model.variables, model.rt_info) == before


@pytest.mark.parametrize("form", ["optimum", "builder"])
async def test_cache_ports_with_unrelated_names_are_paired_by_the_graph(form):
    model = ha.read_model(tiny(form=form) / "model.onnx")
    for index, (past, present) in enumerate(decoders.cache_pairs().items()):
        model.input(past).name, model.output(present).name = f"tensors_{index}", f"cat_{9 - index}"
    model.output("logits").name = "linear_14"
    model.results.reverse()
    with ha.compile_decoder(model) as decoder:
        assert_greedy(tiny(form=form), prompt(5), await answer(decoder, prompt(5), 4))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("past", "present"), [("past_key_0", "present_key_0"), ("cache_in", "cache_out")])
async def test_optional_inputs_are_supplied_in_their_own_types(past, present, dtype):
    shapes = {"attention_mask": "?,?", "position_ids": "?,?", "cache_position": "?", "beam_idx": "?"}
    extra = [ops.parameter(shape, dtype, name) for name, shape in shapes.items()]
    with ha.compile_decoder(counting_model(past, present, dtype, extra=extra)) as decoder:
        assert await answer(decoder, [1, 2], 5) == counted([1, 2], 5)


async def test_a_model_that_asks_how_many_logits_to_keep_keeps_one():
    kept = ops.parameter([], np.int64, "num_logits_to_keep")

    def head(hidden):
        return ops.slice(hidden, ops.unsqueeze(-kept, [0]), [2**62], [1]) @ np.eye(50)

    with ha.compile_decoder(counting_model(head=head, extra=[kept])) as decoder:
        assert await answer(decoder, [1, 2], 5) == counted([1, 2], 5)


def flat_head(hidden):
    product = ops.gemm(ops.reshape(hidden, [-1, 50]), np.eye(50), np.zeros(50))
    return ops.reshape(product, ops.shape(hidden))


@pytest.mark.parametrize(
    ("head", "is_before_product"),
    [
        (lambda hidden: ops.cast(ops.tanh((hidden @ np.eye(50) + np.ones(50)) / 30) * 30, "f16"), True),
        (flat_head, True),
        (lambda hidden: ops.log_softmax(hidden @ np.eye(50), axis=-1), False),
        (lambda hidden: hidden @ np.eye(50) + hidden, False),
    ],
    ids=["soft cap", "gemm", "unknown operator", "two sources"],
)
async def test_only_the_last_position_is_projected_where_that_is_safe(head, is_before_product):
    with ha.compile_decoder(counting_model(head=head)) as decoder:
        assert slices_before_projecting(decoder) == is_before_product
        assert decoder.compiled.create_infer_request().infer_sync(np.int64([[1, 2, 4]]))[0].shape == (1, 1, 50)
        assert await answer(decoder, [1, 2, 4], 5) == counted([1, 2, 4], 5)


async def test_a_model_for_one_token_gets_its_prompt_one_by_one():
    model = counting_model()
    model.reshape({"input_ids": [1, 1]})
    with ha.compile_decoder(model) as decoder:
        assert await answer(decoder, [1, 2, 4], 5) == counted([1, 2, 4], 5)


async def test_a_merged_branch_with_no_causal_mask_gets_its_prompt_one_by_one(tmp_path):
    proto = onnx.load(tiny(form="merged") / "decoder_model_merged.onnx")
    branch = next(each.g for each in proto.graph.node[0].attribute if each.name == "then_branch")
    makers = {name: node for node in branch.node for name in node.output}
    for node in [node for node in branch.node if node.op_type == "Softmax"]:
        node.input[0] = makers[node.input[0]].input[0]  # the scores, before the mask is added
    onnx.save(proto, tmp_path / "model.onnx")
    with ha.compile_decoder(tmp_path) as decoder:
        assert_greedy(tiny(), prompt(9), await answer(decoder, prompt(9), 6))
        assert decoder.statistics().completed == 9 + 5


def without_cache():
    return ha.Model(ops.gather(np.eye(5), ops.parameter("?,?", np.int64, "input_ids"), name="logits"))


def of_fixed_length():
    model = counting_model()
    model.reshape({"input_ids": [1, 8]})
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: ha.Model(-ops.parameter([1], name="pixels")), "no input 'input_ids'"),
        (without_cache, "no cache"),
        (of_fixed_length, "fixed size"),
        (lambda: counting_model(extra=[ops.parameter("?,?,8", name="encoder_states")]), "supplies encoder_states"),
    ],
)
async def test_an_unrecognised_model_gets_the_ports_expected_and_found(make, reason):
    model = make()
    with pytest.raises(
        ha.ModelError, match=rf"(?s){reason}.*expected.*past_key_values.*found.*{model.inputs[0].name}"
    ):
        ha.compile_decoder(model)


async def test_the_path_may_be_the_file_or_a_hub_repositorys_folder(tmp_path):
    source = tiny(form="builder")
    (tmp_path / "onnx").mkdir()
    shutil.copy(source / "model.onnx", tmp_path / "onnx")
    shutil.copy(source / "genai_config.json", tmp_path)
    for path in (str(source / "model.onnx"), tmp_path):
        with ha.compile_decoder(path) as decoder:
            assert decoder.context_limit == decoders.POSITIONS


@slow
@pytest.mark.parametrize(("name", "limit", "stop_id"), [("smollm2", 8192, 2), ("distilgpt2", 1024, 50256)])
async def test_a_pretrained_model_gives_the_tokens_of_a_lone_run(name, limit, stop_id):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(decoders.PRETRAINED[name], "tokenizer.json")))
    ids = tokenizer.encode("The capital of France is").ids
    with ha.compile_decoder(real(name)) as decoder:
        assert (decoder.stop_ids, decoder.context_limit) == ({stop_id}, limit)
        tokens = await answer(decoder, ids, 12, stop_ids=())
    assert len(tokens) == 12
    assert_greedy(real(name), ids, tokens)
