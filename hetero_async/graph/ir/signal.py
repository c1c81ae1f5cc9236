"""Fourier transforms. A complex tensor has a last axis of two."""

import math
from functools import partial

import numpy as np

from ..build.nodes import constant
from ..node import Value
from .table import lowers
from .terms import (
    dim,
    dims,
    dtype,
    flip,
    from_start,
    ints,
    move_axis,
    op,
    pad,
    part,
    rank,
    scalar,
    sizes,
    uniform,
    unsqueeze,
    vector,
)


def _axes_and_lengths(x: Value, axes: Value, lengths: Value | None) -> list[tuple[int, Value]]:
    wanted = vector(lengths) if lengths else sizes([-1] * len(ints(axes)))
    return [(from_start(axis, rank(x) - 1), part(wanted, 0, i, i + 1)) for i, axis in enumerate(ints(axes))]


def _or_else(length: Value, usual: Value) -> Value:
    """A length of -1 asks for the usual one."""
    if (fixed := uniform(length)) is not None:
        return usual if fixed == -1 else length
    return op("Where", op("Equal", length, -1), usual, length)


def _fitted(x: Value, axis: int, length: Value | None) -> Value:
    """Cut or padded with zeros."""
    if length is None or uniform(length) == -1:
        return x
    inner, now = [0] * (rank(x) - axis - 1), dim(x, axis)
    return pad(x, [0, *inner], sizes(op("Sub", _or_else(length, now), now), inner))


def _transform(x: Value, axis: int, length: Value | None, **attributes: bool) -> Value:
    return op("DFT", _fitted(x, axis, length), None, constant(axis, "int64"), **attributes)


def dft(inverse: bool, x: Value, axes: Value, lengths: Value | None = None) -> Value:
    for axis, length in _axes_and_lengths(x, axes, lengths):
        x = _transform(x, axis, length, inverse=inverse)
    return x


lowers("DFT")(partial(dft, False))
lowers("IDFT")(partial(dft, True))


@lowers("RDFT")
def real_dft(x: Value, axes: Value, lengths: Value | None = None) -> Value:
    x = unsqueeze(x, [-1])
    *others, last = _axes_and_lengths(x, axes, lengths)
    x = _transform(x, *last, onesided=True)
    for axis, length in others:
        x = _transform(x, axis, length)
    return x


@lowers("IRDFT")
def inverse_real_dft(x: Value, axes: Value, lengths: Value | None = None) -> Value:
    *others, (last, wanted) = _axes_and_lengths(x, axes, lengths)
    for axis, length in others:
        x = _transform(x, axis, length, inverse=True)
    wanted = _or_else(wanted, op("Mul", op("Sub", dim(x, last), 1), 2))
    half = _fitted(x, last, op("Add", op("Div", wanted, 2), 1))
    mirrored = flip(part(half, last, 1, op("Div", op("Add", wanted, 1), 2)), [last])
    whole = op("Concat", half, op("Mul", mirrored, constant([1, -1], dtype(x))), axis=last)
    return op("Gather", _transform(whole, last, None, inverse=True), constant(0, "int64"), axis=-1)


@lowers("STFT")
def stft(signal: Value, window: Value, frame: Value, step: Value, *, transpose_frames: bool) -> Value:
    window = _centred(window, frame)
    batched = unsqueeze(signal, [0, 2] if rank(signal) == 1 else [2])
    y = op("STFT", batched, scalar(vector(step)), window, scalar(vector(frame)), onesided=1)
    y = op("Squeeze", y, [0]) if rank(signal) == 1 else y
    return move_axis(y, -2, -3) if transpose_frames else y


@lowers("ISTFT")
def istft(
    spectra: Value,
    window: Value,
    frame: Value,
    step: Value,
    length: Value | None = None,
    *,
    center: bool,
    normalized: bool,
) -> Value:
    (width,), (hop,) = ints(frame), ints(step)
    frames = inverse_real_dft(spectra if rank(spectra) == 4 else unsqueeze(spectra, [0]), sizes(1), sizes(width))
    window = unsqueeze(_centred(window, frame), [0, 2])
    # A transposed convolution with the identity adds up frames that overlap.
    identity = constant(np.eye(width)[:, None], dtype(spectra))
    signal, energy = (
        op("Squeeze", op("ConvTranspose", each, identity, kernel_shape=[width], strides=[hop]), [1])
        for each in (op("Mul", frames, window), op("Expand", op("Mul", window, window), sizes(1, dims(frames, 1))))
    )
    signal = op("Where", op("Equal", energy, 0), 0, op("Div", signal, energy))
    signal = op("Mul", signal, math.sqrt(width)) if normalized else signal
    margin = width // 2 if center else 0
    signal = _fitted(pad(signal, -margin, 0 if length else -margin), 1, length and vector(length))
    return signal if rank(spectra) == 4 else op("Squeeze", signal, [0])


def _centred(window: Value, frame: Value) -> Value:
    spare = op("Sub", vector(frame), dim(window, 0))
    return pad(window, before := op("Div", spare, 2), op("Sub", spare, before))
