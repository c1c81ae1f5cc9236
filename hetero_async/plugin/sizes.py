"""The analysis of sizes, in whose terms a device states its `limits`."""

from ..graph.sizes.analysis import Analysis
from ..graph.sizes.arithmetic import real, rounded
from ..graph.sizes.expressions import (
    LARGEST_SIZE,
    Dim,
    all_of,
    any_of,
    at_most,
    equal,
    highest,
    less,
    lowest,
    maximum,
    unknown,
)
from ..graph.sizes.facts import Fact, Span, Unknown, span_of_type, vector
from ..graph.sizes.inputs import entering, outline_of
from ..graph.sizes.local import data_positions, fact_of, is_made_of_sizes, parts_of
from ..graph.sizes.rules.images import resized_axes, scales_of
from ..graph.sizes.rules.vendor import MICROSOFT
from ..graph.sizes.site import Site
from ..graph.sizes.spans import span_of

__all__ = [
    "LARGEST_SIZE",
    "MICROSOFT",
    "Analysis",
    "Dim",
    "Fact",
    "Site",
    "Span",
    "Unknown",
    "all_of",
    "any_of",
    "at_most",
    "data_positions",
    "entering",
    "equal",
    "fact_of",
    "highest",
    "is_made_of_sizes",
    "less",
    "lowest",
    "maximum",
    "outline_of",
    "parts_of",
    "real",
    "resized_axes",
    "rounded",
    "scales_of",
    "span_of",
    "span_of_type",
    "unknown",
    "vector",
]
