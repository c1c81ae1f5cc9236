import numpy as np
import pytest

import hetero_async as ha
from hetero_devices.simulated import SimulatedDevice
from tests.measuring.devices import chain, core_with

WEIGHTS = {name: np.eye(8, dtype=np.float32) * (index + 1) for index, name in enumerate("uvw")}  # 256 bytes each
LAYERS = ["MatMul u", "Relu", "MatMul v", "Relu", "MatMul w", "Relu"]


def layout(model, **limits):
    core = core_with(A=SimulatedDevice(), B=SimulatedDevice())
    properties = {name: {"memory_limit": limit} for name, limit in limits.items()}
    return [(s.device, len(s.nodes)) for s in core.plan_model(model, "A,B", device_properties=properties).stages]


@pytest.mark.parametrize("limit", [512, "0.6 kB", "0.5KiB", "767"])
def test_what_does_not_fit_goes_to_the_next_device_in_one_piece(limit):
    assert layout(chain(LAYERS, **WEIGHTS), A=limit) == [("A", 4), ("B", 2)]


def test_a_weight_that_several_nodes_read_counts_once():
    assert layout(chain(["MatMul u"] * 3, **WEIGHTS), A=256) == [("A", 3)]


def test_pinned_nodes_get_the_room_first():
    model = ha.read_model(chain(LAYERS[:5], **WEIGHTS))
    next(node for node in model.get_ordered_ops() if node.name == "t5").affinity = "A"
    assert layout(model, A=256) == [("B", 4), ("A", 1)]


def test_a_model_that_fits_nowhere_is_an_error_that_names_the_node():
    with pytest.raises(ha.PlacementError, match=r"256 bytes of weights of 't5'.*memory_limit leaves on A, B"):
        layout(chain(LAYERS, **WEIGHTS), A=256, B=300)


@pytest.mark.parametrize("limit", ["plenty", -1, True])
def test_a_limit_must_be_a_size(limit):
    with pytest.raises(ha.ConfigError, match="memory_limit of A"):
        layout(chain(LAYERS, **WEIGHTS), A=limit)
