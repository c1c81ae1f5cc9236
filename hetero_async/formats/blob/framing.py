"""The container: one line, then payloads that each carry their length and checksum."""

import io
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, Any, TypeAlias

import numpy as np

from ...errors import ModelError
from .. import slips

MAGIC = b"<hetero"
MAX_LINE_BYTES = 64 << 20

Chunks: TypeAlias = Sequence[bytes | memoryview]

_MAX_PAYLOAD_BYTES = 1 << 40
_ALIGNMENT = 64  # runtimes copy weights that lie otherwise
_PIECE_BYTES = 1 << 20  # it is summed while still in the processor's cache
_FRAME = struct.Struct("<QI")  # the payload's length and CRC-32
_SEAL = struct.Struct("<I")


def write_container(stream: IO[bytes], line: bytes, payloads: Iterable[Chunks]) -> None:
    _write(stream, line + b"\n")
    seal = zlib.crc32(line)
    for chunks in payloads:
        checksum = 0
        for chunk in chunks:
            checksum = zlib.crc32(chunk, checksum)
        frame = _FRAME.pack(sum(map(len, chunks)), checksum)
        seal = zlib.crc32(frame, seal)
        for chunk in (frame + _SEAL.pack(seal), *chunks):
            _write(stream, chunk)


def _write(stream: IO[bytes], data: bytes | memoryview) -> None:
    while len(data):
        written = stream.write(data)  # a raw pipe or socket may take only a part
        data = b"" if written is None else memoryview(data)[written:]


def read_line(stream: IO[bytes]) -> bytes:
    """Byte by byte, since a stream need not be able to give back what was read too early."""
    line = bytearray(_read(stream, len(MAGIC)))
    if line != MAGIC and not (line and MAGIC.startswith(line)):
        head = bytes(line) + _read(stream, slips.HEAD_BYTES)
        advice = "it is not an exported model; ONNX and IR files are for compile_model"
        raise ModelError(slips.mistaken_file(head, None) or advice)
    while (byte := stream.read(1)) != b"\n":
        if not byte:
            raise ModelError("it is cut short in its header")
        if len(line) > MAX_LINE_BYTES:
            raise ModelError(f"its header is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        line += byte
    return bytes(line)


def read_payloads(stream: IO[bytes], line: bytes, count: int) -> list[memoryview]:
    """Each seal covers the line and the frames so far, so a length is known to be sound before it is used."""
    payloads, seal = [], zlib.crc32(line)
    for number in range(count):
        frame = _read(stream, _FRAME.size + _SEAL.size)
        if len(frame) < _FRAME.size + _SEAL.size:
            raise ModelError(f"it is cut short before payload {number}")
        seal = zlib.crc32(frame[: _FRAME.size], seal)
        if _SEAL.pack(seal) != frame[_FRAME.size :]:
            part = f"the frame of payload {number}" if number else "its header"
            raise ModelError(f"it is damaged: {part} fails its checksum")
        payloads.append(_read_payload(stream, number, *_FRAME.unpack_from(frame)))
    return payloads


def _read_payload(stream: IO[bytes], number: int, length: int, stated: int) -> memoryview:
    if length > _MAX_PAYLOAD_BYTES:
        raise ModelError(f"payload {number} is declared as {length:,} bytes, beyond the limit of 1 TiB")
    room = np.empty(length + _ALIGNMENT, np.uint8)  # NumPy asks for huge pages, which fill faster
    payload = room[-room.ctypes.data % _ALIGNMENT :][:length].data
    filled = checksum = 0
    while filled < length:
        piece = payload[filled : filled + _PIECE_BYTES]
        if not (count := _read_into(stream, piece)):
            raise ModelError(f"it is cut short in payload {number}")
        filled, checksum = filled + count, zlib.crc32(piece[:count], checksum)
    if checksum != stated:
        raise ModelError(f"it is damaged: payload {number} fails its checksum")
    return payload.toreadonly()


def _read_into(stream: Any, piece: memoryview) -> int | None:
    if isinstance(stream, io.BufferedReader | io.BytesIO):
        return stream.readinto(piece)
    data = stream.read(len(piece)) or b""
    piece[: len(data)] = data
    return len(data)


def _read(stream: IO[bytes], length: int) -> bytes:
    data = b""
    while len(data) < length and (part := stream.read(length - len(data))):
        data += part
    return data
