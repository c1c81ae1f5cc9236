"""Fourier transforms. ONNX keeps the real and imaginary parts along a last axis."""

from typing import Any

import torch

from ..kernels.namespace import Tensor, axis_of, number
from .registry import kernel


def _joined(x: Tensor) -> Tensor:
    return x[..., 0] if x.shape[-1] == 1 else torch.complex(x[..., 0], x[..., 1])


def _spectrum(signal: Tensor, length: int, axis: int, onesided: int) -> Tensor:
    if onesided and not signal.is_complex():
        return torch.view_as_real(torch.fft.rfft(signal, length, axis))
    return torch.view_as_real(
        torch.fft.fft(signal, length, axis).narrow(axis, 0, length // 2 + 1 if onesided else length)
    )


@kernel("DFT", since=20, widens=True)
def dft(xp: Any, x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0) -> Tensor:
    axis, size = axis_of(-2 if axis is None else number(axis), x.ndim), None if length is None else number(length)
    if not inverse:
        return _spectrum(_joined(x), size or x.shape[axis], axis, onesided)
    if onesided:
        return torch.fft.irfft(_joined(x), size, axis)[..., None]
    return torch.view_as_real(torch.fft.ifft(_joined(x), size, axis).resolve_conj())


@kernel("DFT", widens=True)
def dft_17(xp: Any, x: Tensor, length: Any = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Tensor:
    return dft(xp, x, length, axis, inverse=inverse, onesided=onesided)


@kernel("STFT", widens=True)
def stft(xp: Any, x: Tensor, step: Any, window: Tensor = None, length: Any = None, *, onesided: int = 1) -> Tensor:
    size = number(length) if length is not None else x.shape[1] if window is None else window.shape[0]
    frames = (_joined(x) if x.ndim == 3 else x).unfold(1, size, number(step))
    return _spectrum(frames if window is None else frames * window, size, 2, onesided)
