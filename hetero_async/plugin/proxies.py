"""For an executor that compiles, checks and runs stages in another process."""

from ..compiling.hosts import REFERENCE, Host
from ..compiling.packed import compile_packed
from ..compiling.programs import Build
from ..compiling.relaying import FarEnd
from ..compiling.trimming import SOON, Trimmer
from ..compiling.variant import Variant, compile_variant
from ..formats.blob.graphs import GraphDecoder, GraphEncoder
from ..planning.device_list import PYTHON
from ..planning.support import Verdict, verdict_of
from ..registry import open_installed

__all__ = [
    "PYTHON",
    "REFERENCE",
    "SOON",
    "Build",
    "FarEnd",
    "GraphDecoder",
    "GraphEncoder",
    "Host",
    "Trimmer",
    "Variant",
    "Verdict",
    "compile_packed",
    "compile_variant",
    "open_installed",
    "verdict_of",
]
