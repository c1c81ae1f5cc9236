"""optimum's merged decoders, in which an If chooses between a graph with a cache and one without."""

import numpy as np

from ..api.compiled import CompiledModel
from ..errors import InputError, StageError
from ..graph.build import ops
from ..graph.control_flow import If
from ..graph.model import Model
from .ports import feed_for

_SWITCH = "use_cache_branch"
_TRIAL_IDS = (1, 5, 3, 7)
_TOLERANCE = 0.02
"""As a share of the logits' range. A quantised model stays within it."""


def keep_cached_branch(model: Model) -> bool:
    """That branch takes an empty cache too. False if the model is not a merged one."""
    switch = next((port for port in model.inputs if port.name == _SWITCH), None)
    readers = [node for node in model.get_ordered_ops() if switch and switch in node.inputs]
    choices = [node for node in readers if isinstance(node, If) and node.inputs[0] is switch]
    if not choices or choices != readers:
        return False
    for choice in choices:
        inputs = {
            each.body_parameter_index: choice.inputs[each.input_index] for each in choice.get_input_descriptions()
        }
        outputs = ops.call(choice.get_then_body(), inputs, name="with_past")
        described = sorted(choice.get_output_descriptions(), key=lambda each: each.output_index)
        model.replace_node(choice, [outputs[each.body_value_index] for each in described])
    model.remove_parameter(switch)
    model.refresh_types()
    return True


def takes_several_tokens(compiled: CompiledModel) -> bool:
    """Older exporters traced the branch with one token, which left out the causal mask."""
    feed, apart, together = (
        feed_for(compiled.inputs),
        compiled.create_infer_request(),
        compiled.create_infer_request(),
    )
    for past, token in enumerate(_TRIAL_IDS):
        expected = apart.infer_sync(feed([token], past))[0]
    apart.reset_state()
    try:
        together.infer_sync(feed(_TRIAL_IDS[:2], 0))
        logits = together.infer_sync(feed(_TRIAL_IDS[2:], 2))[0]
    except (InputError, StageError):
        return False
    finally:
        together.reset_state()
        compiled.reset_statistics()
    return bool(np.abs(logits - expected).max() <= _TOLERANCE * np.ptp(expected))
