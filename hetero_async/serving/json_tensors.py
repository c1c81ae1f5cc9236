"""Tensors as JSON arrays.

A parsed number takes up to sixteen times the room of its text. So the commas and brackets are compared with the
declared shape first, and the numbers are then parsed a piece at a time. They are written in pieces too.
"""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from .. import InputError
from .tensors import BOOL, BYTES, Array, DType, from_values

_PIECE_BYTES, _PIECE_ELEMENTS = 1 << 16, 1 << 14
_ONLY_TEXT = "JSON carries BYTES only as strings of UTF-8: send other bytes as binary data"
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"[],"))
_FLOATS, _INTEGERS, _FLAGS = (msgspec.json.Decoder(kind) for kind in (list[float], list[int], list[bool]))


def from_json(data: msgspec.Raw, dtype: DType, shape: Sequence[int]) -> Array:
    """`data` is valid JSON: a flat list, or lists that are nested as the shape says."""
    text, count = bytes(data), math.prod(shape)
    if dtype is BYTES:
        return from_values(_strings(text, shape), dtype, shape)
    _check_punctuation(text.translate(None, _NOT_PUNCTUATION), shape)
    decoder: Any = _FLAGS if dtype is BOOL else _INTEGERS if dtype.kind in "iu" else _FLOATS
    numbers = text.translate(None, b"[]") if count else text.translate(None, b"[],")
    lists = map(decoder.decode, _pieces(numbers))
    parts = [from_values(values, dtype, [len(values)]) for values in lists]
    array = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if array.size != count:
        raise _mismatch(shape)
    return array.reshape(shape)


def _mismatch(shape: Sequence[int]) -> InputError:
    return InputError(f"the data is not {math.prod(shape)} elements, in a flat list or nested as {list(shape)}")


def _check_punctuation(given: bytes, shape: Sequence[int]) -> None:
    for sizes in ([math.prod(shape)], shape):
        expected = b""
        for size in reversed(sizes):
            if size * len(expected) + size > len(given):
                break
            expected = b"[" + ((expected + b",") * size)[:-1] + b"]"
        else:
            if given == expected:
                return
    raise _mismatch(shape)


def _pieces(numbers: bytes) -> Iterator[bytes]:
    start = 0
    while (end := numbers.find(b",", start + _PIECE_BYTES)) >= 0:
        yield b"[" + numbers[start:end] + b"]"
        start = end + 1
    yield b"[" + numbers[start:] + b"]"


def _strings(text: bytes, shape: Sequence[int]) -> list[str]:
    """Strings may hold commas and brackets, so those are taken out before the punctuation is compared."""
    plain = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') != 2 * math.prod(shape):
        raise InputError(f"{_mismatch(shape)}; {_ONLY_TEXT}")
    outside = b"".join(plain.split(b'"')[::2])
    _check_punctuation(outside.translate(None, b" \t\r\n"), shape)
    try:
        return list(np.array(msgspec.json.decode(text), object).flat)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(_ONLY_TEXT) from None


def to_json(array: Array) -> Any:
    if array.dtype == BYTES:
        try:
            return [item if isinstance(item, str) else item.decode() for item in array.flat]
        except UnicodeDecodeError:
            raise InputError("an output holds bytes that are not UTF-8: ask for it as binary data") from None
    if array.size > _PIECE_ELEMENTS:
        pieces = (array.flat[start : start + _PIECE_ELEMENTS] for start in range(0, array.size, _PIECE_ELEMENTS))
        return msgspec.Raw(b"[%b]" % b",".join(msgspec.json.encode(to_json(piece))[1:-1] for piece in pieces))
    if array.dtype.kind in "biu" or np.isfinite(array).all():
        return array.ravel().tolist()
    # JSON has no NaN or infinity. msgspec would write null for each, where Triton's clients read these words.
    return msgspec.Raw(json.dumps(array.ravel().tolist()))
