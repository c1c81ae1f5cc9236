import gc
import weakref

import numpy as np

import hetero_async as ha
from hetero_async.graph.node import Node
from hetero_async.graph.transform.folding import fold_constants
from hetero_async.graph.transform.matching import array_of, is_a, private
from hetero_async.graph.transform.rules import computing_nodes, fused, origins_of, rewrite, sources


def fuse_negated_sine(node):
    sine = private(node.inputs[0], "Sin") if is_a(node, "Neg") else None
    return sine and fused("NegatedSine", sine.inputs, [sine, node])


def test_a_fused_node_keeps_its_place_and_other_models_keep_their_order():
    x = ha.ops.parameter([2])
    sine = ha.ops.sin(x)
    negated = ha.ops.neg(sine)
    model = ha.Model([negated, ha.ops.cos(x)])
    names, rewirings = (sine.node.name, negated.node.name), Node.rewirings
    assert rewrite(model, fuse_negated_sine)
    first, second = computing_nodes(model)
    assert (first.op_type, second.op_type, origins_of(first)) == ("NegatedSine", "Cos", names)
    assert set(x.readers) == {first, second} and Node.rewirings == rewirings
    assert not rewrite(model, fuse_negated_sine)


def test_a_value_is_private_only_if_it_is_read_once():
    x = ha.ops.parameter([2])
    shown, squared = ha.ops.sin(x), ha.ops.sin(x)
    model = ha.Model([ha.ops.neg(shown), shown, squared * squared])
    assert not rewrite(model, fuse_negated_sine) and private(squared, "Sin") is None


def test_a_folded_chain_lets_go_of_each_step_without_the_garbage_collector():
    y = ha.ops.constant(np.ones(1000, np.float32))
    for _ in range(5):
        y = ha.ops.neg(y)
    model, made, alive = ha.Model(y), [], []

    def evaluate(node, inputs):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(result := -inputs[0]))
        return result

    gc.disable()
    try:
        fold_constants(model, evaluate)
    finally:
        gc.enable()
    assert alive == [0, 1, 1, 1, 1] and (array_of(*sources(model)) == -1).all()
