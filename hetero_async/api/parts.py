"""What a compiled model shares with its requests and with the rest of the library."""

from collections.abc import Mapping

from attrs import define, field

from ..compiling.findings import Findings
from ..graph.python_op import Function
from ..planning.plan import Plan
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.lifetime import ModelHandle
from .caching import Caching
from .inputs import InputReader
from .outputs import PortIndex


@define
class Parts:
    handle: ModelHandle
    dispatcher: Dispatcher
    plan: Plan
    """As it was made, without what checking has found since."""
    findings: Findings
    reader: InputReader
    outputs: PortIndex
    caching: Caching | None
    """For a model with state."""
    functions: Mapping[str, Function] = field(factory=dict)
    """The registered operators, by which an export names its functions."""
