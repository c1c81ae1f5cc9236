"""Repairs OpenVINO's Loop, which cannot be cancelled and returns stale data when it runs no iteration."""

from typing import Any

import numpy as np

from hetero_async.plugin import Array

from .binding import ov
from .convert import Converted
from .mending import all_ops

SHORT_LOOP = 4096
"""A loop with a fixed trip count up to this is left to end by itself."""

ops = ov.opset13


def mend_loops(converted: Converted) -> Array | None:
    """Returns the switch that the long loops read in each iteration, if there are any. False ends them."""
    switch = None
    for loop in [node for node in all_ops(converted.model) if node.get_type_name() == "Loop"]:
        count, condition = (_fixed(loop.input_value(index)) for index in (0, 1))
        if converted.is_onnx and count is None:  # a negative count means no iteration there, not no limit
            trips = loop.input_value(0)
            loop.input(0).replace_source_output(ops.maximum(trips, _like(0, trips)).output(0))
        if not (count and condition):
            _drop_stale_parts(loop)
        if count is None or not 0 <= count <= SHORT_LOOP:
            switch = np.ones(2, np.int32) if switch is None else switch
            _read_switch(loop, switch)
    return switch


def _fixed(value: Any) -> int | None:
    return int(value.node.data.item()) if value.node.get_type_name() == "Constant" else None


def _like(number: int, value: Any) -> Any:
    return ops.constant(number, value.get_element_type())


def _drop_stale_parts(loop: Any) -> None:
    trips = loop.input_value(0)
    runs = ops.logical_and(ops.not_equal(trips, _like(0, trips)), loop.input_value(1))
    length = ops.reshape(ops.select(runs, np.int32(2**31 - 1), np.int32(0)), [1], special_zero=False)
    for description in loop.get_output_descriptions():
        if isinstance(description, ov.op.util.ConcatOutputDescription):
            joined = loop.output(description.output_index)
            readers = joined.get_target_inputs()
            kept = ops.slice(joined, np.int32([0]), length, np.int32([1]), np.int32([description.axis]))  # type: ignore[arg-type]
            for reader in readers:
                reader.replace_source_output(kept.output(0))


def _read_switch(loop: Any, switch: Array) -> None:
    body = loop.get_function()
    counter, condition = loop.get_special_body_ports()
    if counter < 0:
        body.add_parameters([ops.parameter([], np.int64)])
        counter = len(body.get_parameters()) - 1
        loop.set_special_body_ports([counter, condition])
    # An index that depends on the iteration keeps the compiler from reading the switch once and for all.
    iteration = ops.reshape(body.get_parameters()[counter], np.zeros(0, np.int64), special_zero=False)
    shared = ov.op.Constant(switch, shared_memory=True)
    is_on = ops.gather(shared, ops.minimum(iteration, _like(1, iteration.output(0))), 0)
    go_on = ops.greater(is_on, np.int32(0))  # a Convert here would be folded into a copy of the switch
    port = body.get_results()[condition].input(0)
    port.replace_source_output(ops.logical_and(port.get_source_output(), go_on).output(0))
