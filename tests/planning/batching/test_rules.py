import re

import numpy as np
import pytest

from tests.models import parse
from tests.planning.batching.cases import FIXED, INDEPENDENT, MIXING
from tests.planning.batching.harness import check_batches, plan_of, random_calls


def model_of(inputs, nodes, opset=21):
    constants, rng = {}, np.random.default_rng(0)

    def named(array):
        constants[f"constant_{len(constants)}"] = array
        return f"constant_{len(constants) - 1}"

    def numbers(text):
        return np.array(text.split(","), np.float32 if "." in text else np.int64)

    nodes = re.sub(r"\{\{(.*?)\}\}", lambda found: named(numbers(found[1])[0]), nodes)
    nodes = re.sub(r"\{(.*?)\}", lambda found: named(numbers(found[1])), nodes)
    nodes = re.sub(r"\bw\((.*?)\)", lambda found: named(rng.random(numbers(found[1]), np.float32)), nodes)
    output = "y" if re.search(r"\by\b", nodes) else "bad"
    nodes = nodes.replace("[[", "{").replace("]]", "}").replace(";", "\n")
    proto = parse(f"case ({inputs}) => ({output}) {{ {nodes} }}", opset, **constants)
    proto.opset_import.add(domain="com.microsoft", version=1)
    for graph in (attribute.g for node in proto.graph.node for attribute in node.attribute):
        for node in graph.node:
            node.name = node.output[0]
    return proto


@pytest.mark.parametrize("name", INDEPENDENT)
def test_rows_that_stay_apart_are_batched_and_give_the_same(name):
    plan = plan_of(model_of(*INDEPENDENT[name]))
    (leg,) = plan.legs
    assert leg.refusal == ""
    assert leg.batching.lifted is None
    assert check_batches(plan, random_calls(plan)) == 1


@pytest.mark.parametrize("name", FIXED)
def test_a_model_written_for_one_row_is_lifted_and_gives_the_same(name):
    plan = plan_of(model_of(*FIXED[name]))
    assert plan.legs[0].refusal == ""
    assert check_batches(plan, random_calls(plan)) == 1


@pytest.mark.parametrize("name", MIXING)
def test_what_mixes_rows_is_refused_by_name(name):
    (leg,) = plan_of(model_of(*MIXING[name])).legs
    assert leg.batching is None
    assert leg.refusal.startswith("'bad' (")
