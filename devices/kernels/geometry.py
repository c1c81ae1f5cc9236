"""Where the windows of a convolution or a pool lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetero_async.plugin import Array


class Window(NamedTuple):
    """Each field has one entry per spatial axis."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    output: tuple[int, ...]
    overhang: tuple[int, ...]
    """How far `ceil_mode` lets the last window reach beyond the padding."""

    @property
    def reach(self) -> list[tuple[int, int]]:
        """The padding with which every window is whole."""
        return [(before, after + more) for (before, after), more in zip(self.pads, self.overhang, strict=True)]

    def tap(self, axis: int, offset: int) -> slice:
        """Where, along one padded axis, the windows have their element number `offset`."""
        start = offset * self.dilations[axis]
        return slice(start, start + (self.output[axis] - 1) * self.strides[axis] + 1, self.strides[axis])

    def counts(self, sizes: Sequence[int], *, with_pads: bool) -> Array:
        """How many elements of each window an average is over."""
        counts = np.ones((), np.int64)
        for axis, (size, (before, after)) in enumerate(zip(sizes, self.pads, strict=True)):
            starts = np.arange(self.output[axis]) * self.strides[axis] - before
            taps = starts[:, None] + np.arange(self.kernel[axis]) * self.dilations[axis]
            inside = taps < size + after if with_pads else (taps >= 0) & (taps < size)
            counts = np.multiply.outer(counts, inside.sum(1))
        return counts


def sliding_window(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """From the input's spatial sizes and the attributes of a Conv or a pool."""
    strides, dilations, pairs = _defaults(sizes, kernel, strides, dilations, pads)
    output, overhang = [], []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if auto_pad.startswith("SAME"):
            pairs[axis] = _shared_out(max(0, (-(-size // stride) - 1) * stride + span - size), auto_pad)
        elif auto_pad == "VALID":
            pairs[axis] = (0, 0)
        room = size + sum(pairs[axis]) - span
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode and (count - 1) * stride >= size + pairs[axis][0]:
            count -= 1  # a window may not start in the padding
        if count < 1 and size:
            raise ValueError(f"a window of {span} does not fit a padded axis of {room + span}")
        output.append(max(count, 0))
        overhang.append(max(0, (count - 1) * stride - room))
    return Window(tuple(kernel), strides, dilations, tuple(pairs), tuple(output), tuple(overhang))


def transposed_window(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Window:
    """For a ConvTranspose. `pads` is what to cut from the full result; a negative entry adds zeros."""
    strides, dilations, pairs = _defaults(sizes, kernel, strides, dilations, pads)
    output = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        extra = output_padding[axis] if output_padding else 0
        full = (size - 1) * stride + (kernel[axis] - 1) * dilations[axis] + 1
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(sizes)] if output_shape else min(size * stride, full + extra)
            before = _shared_out(max(0, full + extra - wanted), auto_pad)[0]
        else:
            before, after = (0, 0) if auto_pad == "VALID" else pairs[axis]
            wanted = full + extra - before - after
        pairs[axis] = (before, full - before - wanted)
        output.append(wanted)
    return Window(tuple(kernel), strides, dilations, tuple(pairs), tuple(output), (0,) * len(sizes))


def _defaults(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> tuple[tuple[int, ...], tuple[int, ...], list[tuple[int, int]]]:
    rank = len(sizes)
    if len(kernel) != rank:
        raise ValueError(f"the kernel has {len(kernel)} spatial axes and the input has {rank}")
    if min((*kernel, *strides, *dilations), default=1) < 1 or min(pads, default=0) < 0:
        raise ValueError("kernel sizes, strides and dilations must be positive, and pads not negative")
    pairs = list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank
    return tuple(strides) or (1,) * rank, tuple(dilations) or (1,) * rank, pairs


def _shared_out(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)
