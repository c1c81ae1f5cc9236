"""The `.bin` file: constants as IR stores them."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ...errors import ModelError
from ...graph.node import Constant
from ...graph.types import STRING, Array, Shape
from ...lazy import cached_property
from ..wrong_file_hints import HEAD_BYTES, mistaken_weights
from .spelling import WIDENED, parse_dtype, spell_dtype

STORED_AS = "element_type"
"""The key in a Constant's `rt_info` for its type in the file, where its array has a wider one."""

_BITS = {"u1": 1, "u2": 2, "u3": 3, "u4": 4, "i4": 4, "nf4": 4, "f4e2m1": 4, "u6": 6}
_NF4 = np.array(
    [
        *(-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941),
        *(0.7229568362236023, 1),
    ],
    np.float32,
)
_ALIGNMENT = 64
_MAX_GROWTH = 64
"""Constants may overlap, so a small file could unpack to any size. An ordinary one grows 8 times at most."""


class WeightsReader:
    """Plain, aligned constants are views of one buffer, which is loaded when the first of them is met."""

    def __init__(self, load: Callable[[], Array]) -> None:
        self._load = load
        self._arrays: dict[tuple[str, int, int], Array] = {}
        self._unpacked_bytes = 0

    @cached_property
    def _data(self) -> Array:
        data = self._load()
        if hint := mistaken_weights(data[:HEAD_BYTES].tobytes()):
            raise ModelError(f"its weights file is {hint}")
        return data

    def read(self, element_type: str, shape: Shape, offset: int, size: int) -> Array:
        sizes = [dim for dim in shape or () if isinstance(dim, int)]
        if shape is None or len(sizes) != len(shape):
            raise ModelError("a constant's shape must be static")
        key = (element_type, math.prod(sizes), offset)
        if key not in self._arrays:
            array = self._arrays[key] = self._read_flat(*key, size)
            if array.size and not np.may_share_memory(array, self._data):
                self._unpacked_bytes += array.nbytes
                if self._unpacked_bytes > _MAX_GROWTH * len(self._data) + 2**20:
                    raise ModelError(f"the constants unpack to over {_MAX_GROWTH} times the size of the weights")
        return self._arrays[key].reshape(sizes)

    def _read_flat(self, element_type: str, count: int, offset: int, size: int) -> Array:
        dtype = parse_dtype(element_type)
        if dtype is None:
            raise ModelError("a constant needs an element type")
        if count == 0:
            return np.empty(0, dtype)
        needed = size if dtype == STRING else (count * _BITS.get(element_type, 8 * dtype.itemsize) + 7) // 8
        if size < needed:
            raise ModelError(f"its shape needs {needed} bytes, but its size is {size}")
        if not 0 <= offset <= offset + needed <= len(self._data):
            raise ModelError(
                f"it needs bytes {offset} to {offset + needed}, but the weights end at {len(self._data)}"
            )
        stored = self._data[offset : offset + needed]
        if dtype == STRING:
            return _unpack_strings(stored, count)
        if element_type in _BITS:
            codes = _unpack_bits(stored, _BITS[element_type], count)
            return _NF4[codes] if element_type == "nf4" else codes.view(dtype)
        return stored != 0 if element_type == "boolean" else np.require(stored.view(dtype), requirements="A")


def _unpack_bits(stored: Array, bits: int, count: int) -> Array:
    if bits == 1:
        return np.unpackbits(stored, count=count)  # the one type that starts at the high bit
    if 8 % bits == 0:
        parts = [(stored >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return np.stack(parts, axis=1).ravel()[:count]
    stream = np.unpackbits(stored, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").ravel()


def _pack_bits(codes: Array, bits: int) -> Array:
    if bits == 1:
        return np.packbits(codes)
    if bits == 4:
        packed = codes[::2] & 15
        packed[: len(codes) // 2] |= codes[1::2] << 4
        return packed
    return np.packbits(np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little"), bitorder="little")


def _unpack_strings(stored: Array, count: int) -> Array:
    start = 4 * (count + 2)
    if len(stored) < start or stored[:4].view(np.int32)[0] != count:
        raise ModelError(f"its bytes do not hold {count} strings")
    ends, text = stored[4:start].view(np.int32).tolist(), stored[start:].tobytes()
    if any(low > high for low, high in pairwise([0, *ends, len(text)])):
        raise ModelError("its strings lie outside its bytes")
    return np.array([text[low:high].decode(errors="surrogateescape") for low, high in pairwise(ends)], STRING)


def _pack_strings(strings: Array) -> Array:
    encoded = [text if isinstance(text, bytes) else text.encode(errors="surrogateescape") for text in strings]
    header = np.array([len(encoded), 0, *np.cumsum([len(text) for text in encoded])], np.int32)
    return np.frombuffer(b"".join([header.tobytes(), *encoded]), np.uint8)


def packed(constant: Constant) -> tuple[str, Array]:
    """The constant's element type and bytes, which are a view of its array where they can be."""
    flat = constant.array.ravel()
    name = constant.rt_info.get(STORED_AS)
    if name in WIDENED and flat.dtype == WIDENED[name]:
        codes = np.searchsorted(_NF4[:-1], flat).astype(np.uint8) if name == "nf4" else flat
        if (_NF4[codes] == flat if name == "nf4" else codes < 2 ** _BITS[name]).all():  # it may have been edited
            return name, _pack_bits(codes, _BITS[name])
    name = spell_dtype(flat.dtype)
    if name == "string":
        return name, _pack_strings(flat)
    return name, _pack_bits(flat.view(np.uint8), _BITS[name]) if name in _BITS else flat.view(np.uint8)


class WeightsWriter:
    """Lays constants out one after another, without copying them. Views of the same memory are stored once."""

    def __init__(self) -> None:
        self.chunks: list[memoryview] = []
        self._end = 0
        self._offsets: dict[tuple[int, int], int] = {}

    def add(self, data: Array) -> int:
        key = (data.ctypes.data, data.nbytes)
        if key not in self._offsets:
            padding = -self._end % min(_ALIGNMENT, 1 << data.nbytes.bit_length())
            self.chunks += (memoryview(bytes(padding)), data.data)
            self._offsets[key] = self._end + padding
            self._end += padding + data.nbytes
        return self._offsets[key]
