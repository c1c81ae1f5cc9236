"""What ONNX defines for windows, normalisations, resizing and recurrent cells, as plain NumPy in float64."""

import math

import numpy as np

from tests.fuzz.operators import need, sigmoid, undefined_if


def per_channel(x, values):
    need(values.shape == x.shape[1:2])
    return values.reshape(-1, *[1] * (x.ndim - 2))


def window_counts(x, kernel, strides, pads, dilations, ceil_mode=0):
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        room = size + pads[axis] + pads[axis + len(kernel)] - (kernel[axis] - 1) * dilations[axis] - 1
        count = (math.ceil if ceil_mode else math.floor)(room / strides[axis]) + 1
        undefined_if(size == 0 or (room < 0 and (count >= 0 or not x.size)))
        need(room >= 0)
        starts_in_padding = ceil_mode and (count - 1) * strides[axis] >= size + pads[axis]
        counts.append(count - starts_in_padding)
    return counts


def taps(kernel, counts, strides, dilations):
    """For each place in the kernel, the index of what it meets in all the windows."""
    for place in np.ndindex(*kernel):
        spans = zip(place, counts, strides, dilations, strict=True)
        yield place, (..., *(slice(at * gap, at * gap + (n - 1) * step + 1, step) for at, n, step, gap in spans))


def padded(x, pads, strides, value):
    """With room at the end for the window that `ceil_mode` adds."""
    widths = [(pads[axis], pads[axis + len(strides)] + stride) for axis, stride in enumerate(strides)]
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=value)


def conv(x, w, bias=None, *, strides, pads, dilations, group):
    need(x.shape[1] == w.shape[1] * group)
    counts = window_counts(x, w.shape[2:], strides, pads, dilations)
    x = padded(x, pads, strides, 0)
    y = np.zeros((len(x), len(w), *counts))
    for inputs, weights, outputs in zip(
        np.split(x, group, 1), np.split(w, group), np.split(y, group, 1), strict=True
    ):
        for place, index in taps(w.shape[2:], counts, strides, dilations):
            outputs += np.einsum("nc...,mc->nm...", inputs[index], weights[(..., *place)])
    return y if bias is None else y + per_channel(y, bias)


def conv_transpose(x, w, bias=None, *, strides, pads):
    need(x.ndim == w.ndim and x.shape[1] == len(w))
    sizes = (np.array(x.shape[2:]) - 1) * strides + w.shape[2:]
    starts, ends = pads[: len(sizes)], sizes - pads[len(sizes) :]
    undefined_if(0 in x.shape[2:] or np.any(ends <= starts))
    y = np.zeros((len(x), w.shape[1], *sizes))
    for place, index in taps(w.shape[2:], x.shape[2:], strides, [1] * len(sizes)):
        y[index] += np.einsum("nc...,cm->nm...", x, w[(..., *place)])
    y = y[(..., *map(slice, starts, ends))]
    return y if bias is None else y + per_channel(y, bias)


def windows(x, fill, *, kernel_shape, strides, pads, ceil_mode):
    dilations = [1] * len(strides)
    counts = window_counts(x, kernel_shape, strides, pads, dilations, ceil_mode)
    x = padded(x, pads, strides, fill)
    return np.stack([x[index] for _, index in taps(kernel_shape, counts, strides, dilations)])


def average_pool(x, *, count_include_pad, **window):
    return windows(x, 0, **window).sum(0) / windows(np.ones_like(x), count_include_pad, **window).sum(0)


def global_pool(function):
    def apply(x):
        undefined_if(0 in x.shape[2:])
        return function(x, tuple(range(2, x.ndim)), keepdims=True)

    return apply


def standardised(x, first_axis, epsilon):
    undefined_if(0 in x.shape[first_axis:])
    axes = tuple(range(first_axis % x.ndim, x.ndim))
    centred = x - x.mean(axes, keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(axes, keepdims=True) + epsilon)


def layer_norm(x, scale, bias=0.0, *, axis, epsilon):
    return standardised(x, axis, epsilon) * np.broadcast_to(scale, x.shape) + np.broadcast_to(bias, x.shape)


def instance_norm(x, scale, bias, *, epsilon):
    scale, bias = per_channel(x, scale), per_channel(x, bias)
    return standardised(x, 2, epsilon) * scale + bias


def batch_norm(x, *statistics):
    scale, bias, mean, variance = (per_channel(x, each) for each in statistics)
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias


def source_places(size, count, scale, mode):
    places = np.arange(count)
    # Runtimes and the specification disagree on whether the new length is rounded in these two formulas.
    is_rounded = abs(size * scale - count) > 1e-9
    if mode == "align_corners":
        undefined_if(is_rounded)
        return places * (size - 1) / max(count - 1, 1)
    if mode == "pytorch_half_pixel" and count == 1:
        undefined_if(is_rounded)
        return np.zeros(1)
    return places / scale if mode == "asymmetric" else (places + 0.5) / scale - 0.5


def resize(x, roi, scales, sizes=None, *, mode, coordinate_transformation_mode, nearest_mode):
    for axis, size in enumerate(x.shape):
        count = math.floor(size * scales[axis]) if sizes is None else sizes[axis]
        if count == size and (sizes is not None or scales[axis] == 1):
            continue
        undefined_if(not size or not count)
        scale = scales[axis] if sizes is None else count / size
        places = source_places(size, count, scale, coordinate_transformation_mode).clip(0, size - 1)
        if mode == "linear":
            low = np.floor(places).astype(int)
            share = (places - low).reshape(-1, *[1] * (x.ndim - axis - 1))
            x = x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, size - 1), axis) * share
            continue
        shifted = places + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(nearest_mode, 0)
        is_exact = scale in (0.5, 2) and coordinate_transformation_mode != "align_corners"
        undefined_if(not is_exact and np.any((np.abs(shifted - np.rint(shifted)) < 1e-4) & (places > 0)))
        x = x.take(
            (np.ceil if nearest_mode in ("ceil", "round_prefer_floor") else np.floor)(shifted).astype(int), axis
        )
    return x


def rnn_cell(fed, r, bias, h, c):
    return np.tanh(fed + h @ r.T + bias), c


def gru_cell(fed, r, bias, h, c):
    (xz, xr, xh), (rz, rr, rh), (bz, br, bh) = np.split(fed, 3, 1), np.split(r, 3), np.split(bias, 3)
    update, reset = sigmoid(xz + h @ rz.T + bz), sigmoid(xr + h @ rr.T + br)
    return (1 - update) * np.tanh(xh + (reset * h) @ rh.T + bh) + update * h, c


def lstm_cell(fed, r, bias, h, c):
    enter, leave, forget, new = np.split(fed + h @ r.T + bias, 4, 1)
    c = sigmoid(forget) * c + sigmoid(enter) * np.tanh(new)
    return sigmoid(leave) * np.tanh(c), c


def recurrent(cell):
    def apply(x, w, r, bias, lengths=None, *, hidden_size, direction):
        steps, rows, width = x.shape
        lengths = np.full(rows, steps) if lengths is None else lengths
        need(width == w.shape[2] and lengths.shape == (rows,))
        undefined_if(not steps or 0 in lengths)
        need(np.all((lengths > 0) & (lengths <= steps)))
        y, last = np.zeros((steps, len(w), rows, hidden_size)), np.zeros((len(w), rows, hidden_size))
        for side in range(len(w)):
            h = c = np.zeros((rows, hidden_size))
            input_bias, state_bias = np.split(bias[side], 2)
            for step in range(steps)[:: -1 if side or direction == "reverse" else 1]:
                is_live = (step < lengths)[:, None]
                new_h, new_c = cell(x[step] @ w[side].T + input_bias, r[side], state_bias, h, c)
                h, c = np.where(is_live, new_h, h), np.where(is_live, new_c, c)
                y[step, side] = np.where(is_live, h, 0)
            last[side] = h
        return y, last

    return apply


LAYERS = {
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "GlobalAveragePool": global_pool(np.mean),
    "GlobalMaxPool": global_pool(np.max),
    "GRU": recurrent(gru_cell),
    "InstanceNormalization": instance_norm,
    "LayerNormalization": layer_norm,
    "LSTM": recurrent(lstm_cell),
    "MaxPool": lambda x, **window: windows(x, -np.inf, **window).max(0),
    "Resize": resize,
    "RNN": recurrent(rnn_cell),
}
