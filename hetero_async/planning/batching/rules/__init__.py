"""How each operator treats rows. An operator that has no rule here may not be given any."""

from . import control_flow, elementwise, images, indexing, layers, reshaping, vendor

__all__ = ["control_flow", "elementwise", "images", "indexing", "layers", "reshaping", "vendor"]
