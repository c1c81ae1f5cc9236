"""The passes that suit every array library, in order."""

from .affine import fold_affine, fold_padding
from .cells import as_layer
from .control_flow import is_control_flow
from .folding import Evaluator, drop_identity, fold_constants
from .graph import Graph, Op
from .inlining import inline, share_constants
from .patterns import recognise


def optimise(graph: Graph, evaluate: Evaluator) -> None:
    """Rewrites the graph and its bodies. Beside ONNX's operators, it may then hold those of the `FUSED` domain."""
    inlined = True

    def open_up(op: Op) -> list[Op] | None:
        nonlocal inlined
        if not is_control_flow(op):
            return None
        share_constants(op)
        for body in op.bodies:
            optimise(body, evaluate)
        replacements = as_layer(op) or inline(op)
        inlined |= replacements is not None
        return replacements

    while inlined:
        graph.rewrite(drop_identity)
        fold_constants(graph, evaluate)
        inlined = False
        graph.rewrite(open_up)
    for rule in (fold_padding, fold_affine, recognise):
        graph.rewrite(rule)
