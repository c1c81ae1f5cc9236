"""Text models as their users export them."""

import asyncio

import numpy as np
import pytest

import hetero_async as ha
from tests.planning.packing.harness import AT_ONCE, alone, assert_one_run, packed_runs, watch_packing
from tests.runtimes import each_of
from tests.scheduling.parts import gather
from tests.text_models import ARCHITECTURES, CONVERSIONS, POSITIONS, PRETRAINED, VOCABULARY, real, text_inputs, tiny

slow = pytest.mark.slow

# Two calls have one shape, and some bring several rows with their own padding.
LENGTHS = [5, 1, [9, 4], 17, 5, [3, 12, 7], 2, 30]
TOLERANCES = {"float16": 2e-2, "int8": 2e-2, "4bit": 1e-3}
QUICK = [("bert", "torchscript"), ("gpt2", "torchscript")]
FORMS = [
    *((name, form) for name in ARCHITECTURES for form in ("torchscript", "eager", "dynamo")),
    *((name, form) for name in ("bert", "roberta", "t5", "gpt2", "llama") for form in ("opset23", *CONVERSIONS)),
    ("llama-positions", "opset23"),
]


def calls_of(path, lengths=LENGTHS):
    ports = ha.read_model(path).inputs
    return [text_inputs(ports, each, seed) for seed, each in enumerate(lengths)]


@pytest.fixture(scope="module")
def bert():
    with ha.compile_model(tiny("bert"), "ORT", **AT_ONCE) as compiled:
        yield compiled


@pytest.mark.parametrize(
    ("name", "form"), [pytest.param(*each, marks=() if each in QUICK else slow) for each in FORMS]
)
def test_calls_of_any_length_share_one_run(name, form):
    path = tiny(name, form)
    lengths = [np.max(each) for each in LENGTHS] if (name, form) == ("llama", "opset23") else LENGTHS
    assert_one_run(path, calls_of(path, lengths), tolerance=TOLERANCES.get(form, 1e-4))


@pytest.mark.parametrize("name", ["bert", *(pytest.param(name, marks=slow) for name in ("gpt2", "mpnet", "llama"))])
@pytest.mark.parametrize("device", each_of("OPENVINO", "NUMPY", "TORCH.cpu"))
def test_they_do_on_every_device(device, name):
    path = tiny(name)  # OPENVINO declines the int64 arithmetic of MPNet's relative positions
    with ha.compile_model(
        path, [device, "ORT"] if name == "mpnet" else device, **AT_ONCE | {"verify": True}
    ) as compiled:
        assert set(packed_runs(compiled, calls_of(path))) == {
            (i, len(LENGTHS)) for i in range(len(compiled.stages))
        }
        assert not compiled.plan.notes


@slow
@pytest.mark.parametrize("name", PRETRAINED)
def test_a_pretrained_model_takes_32_lengths_in_one_run(name):
    path = real(name)
    assert_one_run(path, calls_of(path, range(1, 33)), tolerance=1e-3)


@slow
@pytest.mark.parametrize("form", ["torchscript", *CONVERSIONS])
def test_minilm_does_as_it_is_deployed_and_passes_the_check(form):
    path = real("minilm", form)
    assert_one_run(path, calls_of(path, range(1, 33)), tolerance=TOLERANCES.get(form, 1e-4), verify=True)


def test_a_mask_may_be_all_zeros_or_have_holes(bert):
    calls = calls_of(tiny("bert"), [6, 9, 4, [7, 7], 11])
    calls[0]["attention_mask"][:] = 0
    calls[1]["attention_mask"][:, ::2] = 0
    calls[2]["attention_mask"][:, :2] = 0
    calls[3]["attention_mask"][1] = 0
    assert packed_runs(bert, calls) == [(0, 5)]


def test_a_length_beyond_the_table_or_a_bad_id_fails_that_caller_alone(bert):
    calls = calls_of(tiny("bert"), [3, 4, 5, POSITIONS + 1, POSITIONS, 6, 7, 8])
    calls[7]["input_ids"][0, 2] = VOCABULARY
    assert packed_runs(bert, calls)
    failed = [index for index, call in enumerate(calls) if isinstance(alone(bert, call), ha.InputError)]
    assert failed == [3, 7]


def test_the_positions_of_a_run_may_outnumber_the_table(bert):
    assert packed_runs(bert, calls_of(tiny("bert"), [POSITIONS, POSITIONS - 1, POSITIONS - 2])) == [(0, 3)]


def test_each_output_owns_its_memory(bert):
    runs = watch_packing(bert)
    results = asyncio.run(gather(bert.infer, calls_of(tiny("bert"))))
    assert runs == [(0, len(LENGTHS))]
    assert all(each[name].flags.owndata and each[name].flags.writeable for each in results for name in each)


@pytest.mark.parametrize("devices", ["ORT", "NUMPY,ORT"])
def test_a_run_stays_packed_across_cuts_and_devices(devices):
    model = ha.read_model(tiny("bert"))
    softmaxes = [node for node in model.get_ordered_ops() if node.op_type == "Softmax"]
    if devices == "ORT":
        assert_one_run(model, calls_of(tiny("bert")), cuts=[softmaxes[0].outputs[0].name])
    else:
        for node in model.get_ordered_ops():
            node.affinity = "NUMPY" if node in softmaxes else "ORT"
        assert_one_run(model, calls_of(tiny("bert")), ["ORT", "NUMPY"])
