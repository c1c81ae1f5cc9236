"""The container: one line, then payloads that each carry their length and checksum."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import IO, TypeAlias

from ...errors import ModelError
from .. import slips

MAGIC = b"<hetero "
MAX_LINE_BYTES = 64 << 20

Chunks: TypeAlias = Sequence[bytes | memoryview]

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


def read_payloads(stream: IO[bytes], line: bytes, count: int) -> list[bytes]:
    """Each seal covers the line and the frames so far, so a length is known to be sound before it is used."""
    payloads, seal = [], zlib.crc32(line)
    for number in range(count):
        frame = _read_exactly(stream, _FRAME.size + _SEAL.size, number)
        seal = zlib.crc32(frame[: _FRAME.size], seal)
        if _SEAL.pack(seal) != frame[_FRAME.size :]:
            raise ModelError(
                f"it is damaged: {f'the frame of payload {number}' if number else 'its header'} fails its checksum"
            )
        length, checksum = _FRAME.unpack_from(frame)
        payloads.append(_read_exactly(stream, length, number))
        if zlib.crc32(payloads[-1]) != checksum:
            raise ModelError(f"it is damaged: payload {number} fails its checksum")
    return payloads


def _read_exactly(stream: IO[bytes], length: int, payload: int) -> bytes:
    data = _read(stream, length)
    if len(data) < length:
        raise ModelError(f"it is cut short in payload {payload}")
    return data


def _read(stream: IO[bytes], length: int) -> bytes:
    parts = []
    while length and (part := stream.read(length)):
        parts.append(part)
        length -= len(part)
    return b"".join(parts)
