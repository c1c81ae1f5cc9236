"""The public names. Changing one breaks users' code."""

import inspect

import attrs
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.decoders import tiny

ENTRY_POINTS = """compile_model compile_model_async convert_model import_model import_model_async plan_model
    query_model read_model read_model_async"""
ERRORS = """ClosedError ConfigError DeviceError HeteroError InputError ModelError Overloaded PlacementError
    RequestError StageError"""
RUNNING = """CompiledModel Core HeteroAsyncInferRequest Options Outputs Plan Stage Statistics VariableState
    benchmark random_inputs sweep"""
GENERATION = "Decoder DecoderStatistics compile_decoder compile_decoder_async"
PLUG_INS = "Cancel Device Executor Program Settings"
GRAPHS = """Assign BodyOutputDescription Bounds ColorFormat ConcatOutputDescription Constant If
    InvariantInputDescription Layout Loop MapType MergedInputDescription Model MultiSubGraphOp Node OptionalType
    Parameter Port PrePostProcessor ReadValue ResizeAlgorithm Result SequenceType SliceInputDescription SubGraphOp
    TensorIterator TensorType Value Variable download_model get_batch ops replace_node save_model set_batch"""
MEMBERS = {
    "core": f"{ENTRY_POINTS} register_device register_op",
    "model": "get_ordered_ops",
    "node": "affinity name op_type rt_info",
    "plan": "stages",
    "compiled": """__aenter__ __aexit__ __enter__ __exit__ aclose blob_name_map close create_infer_request
        export_model get_property get_runtime_model infer infer_sync inputs map outputs plan stages statistics
        warm_up""",
    "decoder": """__aenter__ __aexit__ __enter__ __exit__ aclose close compiled context_limit generate plan
        statistics stop_ids""",
    "request": "get_profiling_info infer infer_sync query_state reset_state start_async",
    "stage": "device executor infer inputs model nodes outputs",
    "port": "dtype name shape",
}
OPTIONS = """cache_dir cuts device_properties dump_dir example_inputs executor max_batch_delay max_batch_size
    max_in_flight max_queued pad performance_hint pin_threads placement profiling streams threads"""


@pytest.fixture(scope="module")
def objects():
    core, model = ha.Core(), ha.Model(-ops.parameter([1]))
    with core.compile_model(model, "NUMPY") as compiled, ha.compile_decoder(tiny(form="builder")) as decoder:
        yield {
            "core": core,
            "model": model,
            "node": model.get_ordered_ops()[0],
            "plan": compiled.plan,
            "compiled": compiled,
            "decoder": decoder,
            "request": compiled.create_infer_request(),
            "stage": compiled.stages[0],
            "port": compiled.inputs[0],
        }


def test_the_package_exports_these_names_and_no_others():
    public = {name for name, value in vars(ha).items() if name[0] != "_" and not inspect.ismodule(value)}
    expected = " ".join([ENTRY_POINTS, ERRORS, RUNNING, GENERATION, PLUG_INS, GRAPHS]).split()
    assert sorted(ha.__all__) == sorted(public | {"ops"}) == sorted(expected)


@pytest.mark.parametrize("kind", MEMBERS)
def test_each_object_keeps_its_members(objects, kind):
    assert [name for name in MEMBERS[kind].split() if not hasattr(objects[kind], name)] == []


def test_every_error_is_a_hetero_error():
    assert [name for name in ERRORS.split() if not issubclass(getattr(ha, name), ha.HeteroError)] == []


def test_the_options_keep_their_names_and_are_frozen():
    assert set(OPTIONS.split()) <= attrs.fields_dict(ha.Options).keys()
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        ha.Options().threads = 1
