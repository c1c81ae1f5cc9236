"""Conditions on sizes that the CPU provider neither checks nor meets."""

from collections.abc import Iterator

from hetero_async.plugin.sizes import Dim, Site, all_of, any_of, at_most, equal, less, parts_of, unknown

from ..runtimes.resizing import nearest_by_scales, resize_limits

_UNCHECKED = frozenset(["AveragePool", "Compress", "Concat", "GatherND", "LpPool", "MaxPool"])
"""It answers even if their sizes do not fit. Concat passes over an empty part, and leaves the result unwritten."""
_ATTENTION = frozenset(["Attention", "GroupQueryAttention", "MultiHeadAttention"])


def limits(site: Site) -> Iterator[Dim]:
    for part in parts_of(site):
        name, dims = part.node.op_type, part.get(0) and part[0].dims
        if name in _UNCHECKED:
            yield from (need.holds for need in part.needs if not need.is_on_contents)
        elif name in ("Resize", "Upsample"):
            yield from resize_limits(part, is_rewritten=True)
            if nearest_by_scales(part.node) == "half_pixel_symmetric":
                yield unknown(0, 1)  # it rounds the offset another way, and so picks other pixels at boundaries
            if part.attribute("coordinate_transformation_mode") == "tf_crop_and_resize" and dims:
                # It does not crop a tensor whose shape stays.
                yield any_of(1 - equal(*pair) for pair in zip(dims, part.outputs[0].dims or (), strict=False))
        elif name == "RoiAlign" and dims:
            yield all_of(less(0, dim) for dim in dims[2:])
        elif name in _ATTENTION and dims:
            yield all_of(less(0, dim) for dim in dims)  # only the past may be empty
            yield from _mask_covers_keys(part)


def _mask_covers_keys(site: Site) -> Iterator[Dim]:
    mask, keys, past = (fact and fact.dims for fact in map(site.get, (3, 1, 4)))
    if mask and keys and not site.node.domain:
        yield at_most(keys[-2] + (past[-2] if past else 0), mask[-1])
