"""Operators on values laid out as batch, channels and space."""

from ....graph.sizes.rules.images import resized_axes
from ..facts import MIXES, Refusal
from ..site import Site, by_sizes, rule
from .lifts import follow_rows

by_sizes("GlobalAveragePool GlobalLpPool GlobalMaxPool")


@rule("Conv ConvInteger ConvTranspose DepthToSpace QLinearConv SpaceToDepth")
@rule("GridSample", rows_at=(0, 1))
def by_image(site: Site) -> None:
    site.rows_first(3)


@rule("AveragePool LpPool MaxPool")
def pool(site: Site) -> None:
    site.rows_first(3)
    if len(site.node.outputs) > 1:
        raise Refusal("counts its indices through the whole batch")


@rule("BatchNormalization GroupNormalization InstanceNormalization LRN")
def per_sample(site: Site) -> None:
    site.rows_first(2)
    if site.attribute("training_mode") or len(site.node.outputs) > 1:
        raise Refusal("takes its statistics from the whole batch")


@rule("Resize Upsample", counts_at=(3,))
def resize(site: Site) -> None:
    x, axes = site[0], resized_axes(site)
    if x.axis is None:
        raise Refusal(MIXES)
    # Interpolation weighs the next row by zero, which lets its NaNs through. Kernels spare only axis 0 of images.
    if site.attribute("mode", "nearest") != "nearest":
        site.rows_first(4)
    if x.axis in axes:
        if str(site.attribute("coordinate_transformation_mode")).startswith("tf_"):
            raise Refusal(MIXES)
        if site.entries(3):
            follow_rows(site, 3, axes.index(x.axis))
    elif (sizes := site.get(3)) and sizes.counts_rows:
        raise Refusal(MIXES)
    if not site.keeps_rows_whole:
        raise Refusal(MIXES)
