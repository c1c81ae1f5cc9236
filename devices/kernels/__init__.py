"""What devices built on an array library share: kernels, graph passes, and binding a graph to a list of calls."""

from . import (  # noqa: F401  (importing them registers their kernels)
    elementwise,
    indexing,
    legacy,
    movement,
    normalisation,
    products,
    quantised,
    recurrent,
    reduction,
    resize,
    sampling,
    sequences,
)
