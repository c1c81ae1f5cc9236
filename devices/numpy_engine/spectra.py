"""Fourier transforms. ONNX keeps the real and imaginary parts along a last axis."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..kernels.namespace import Namespace, Tensor, along, axis_of, number
from .registry import kernel


def _joined(x: Tensor) -> Tensor:
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _spectrum(signal: Tensor, length: int, axis: int, onesided: int) -> Tensor:
    if onesided and signal.dtype.kind == "f":
        return np.fft.rfft(signal, length, axis)
    return np.fft.fft(signal, length, axis)[along(axis, slice(length // 2 + 1 if onesided else None))]


def _parts(z: Tensor, like: Tensor) -> Tensor:
    return np.stack([np.real(z), np.imag(z)], -1).astype(like.dtype)


@kernel("DFT", since=20, widens=True)
def dft(
    xp: Namespace, x: Tensor, length: Tensor = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    axis, size = axis_of(-2 if axis is None else number(axis), x.ndim), None if length is None else number(length)
    if not inverse:
        return _parts(_spectrum(_joined(x), size or x.shape[axis], axis, onesided), x)
    if onesided:
        return np.fft.irfft(_joined(x), size, axis)[..., None].astype(x.dtype)
    return _parts(np.fft.ifft(_joined(x), size, axis), x)


@kernel("DFT", widens=True)
def dft_17(
    xp: Namespace, x: Tensor, length: Tensor = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(xp, x, length, axis, inverse=inverse, onesided=onesided)


@kernel("STFT", widens=True)
def stft(
    xp: Namespace, x: Tensor, step: Tensor, window: Tensor = None, length: Tensor = None, *, onesided: int = 1
) -> Tensor:
    size = number(length) if length is not None else x.shape[1] if window is None else len(window)
    frames = sliding_window_view(_joined(x) if x.ndim == 3 else x, size, 1)[:, :: number(step)]
    # In float32 the bins of a steady signal cancel to exact zeros, which vocoders then divide by.
    frames = frames.astype(np.promote_types(frames.dtype, np.float64))
    return _parts(_spectrum(frames if window is None else frames * window, size, 2, onesided), x)
