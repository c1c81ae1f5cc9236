"""For each operator, the sizes of its outputs and what it needs of its inputs. Importing adds the rules."""

from . import control_flow, elementwise, images, indexing, layers, reshaping, vendor  # noqa: F401
