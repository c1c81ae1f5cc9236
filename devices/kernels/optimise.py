"""The passes that suit every array library, in order."""

from hetero_async.plugin import Model, Node
from hetero_async.plugin.rewriting import Evaluator, Replacement, fold_constants, rewrite

from .affine import fold_affine, fold_padding
from .cells import as_layer
from .control_flow import is_control_flow
from .copying import BodyOwner
from .identities import drop_identity
from .inlining import inline, share_constants
from .patterns import recognise


def optimise(graph: Model, evaluate: Evaluator) -> None:
    """Rewrites the graph and its bodies. Beside ONNX's operators, it may then hold those of the `FUSED` domain."""

    def open_up(op: Node) -> Replacement:
        if not (isinstance(op, BodyOwner) and is_control_flow(op)):
            return None
        share_constants(op)
        for body in op.bodies:
            optimise(body, evaluate)
        return as_layer(op) or inline(op)

    inlined = True
    while inlined:
        rewrite(graph, drop_identity)
        fold_constants(graph, evaluate)
        inlined = rewrite(graph, open_up)
    for rule in (fold_padding, fold_affine, recognise):
        rewrite(graph, rule)
