"""The container: one line, then payloads that each carry their length and checksum."""

import io
import struct
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, TypeAlias

from ...errors import ModelError
from ...memory import HEAVY_BYTES
from .. import wrong_file_hints
from .leasing import LeasedFile
from .spooling import spooled

crc32: Callable[[bytes | memoryview, int], int]
try:
    from isal.isal_zlib import crc32  # the same sums, three times as fast
except ImportError:
    from zlib import crc32

MAGIC = b"<hetero"
MAX_LINE_BYTES = 64 << 20

Chunks: TypeAlias = Sequence[bytes | memoryview]

_MAX_PAYLOAD_BYTES = 1 << 40
_ALIGNMENT = 64  # runtimes copy weights that lie otherwise
_PIECE_BYTES = 1 << 20  # it is summed while still in the processor's cache
_FRAME = struct.Struct("<QI")  # the payload's length and CRC-32
_SEAL = struct.Struct("<I")
_FRAME_BYTES = _FRAME.size + _SEAL.size


def container_size(line: bytes, payloads: Iterable[Chunks]) -> int:
    return len(line) + 1 + sum(_FRAME_BYTES + sum(map(len, chunks)) for chunks in payloads)


def aligned(line: bytes, payloads: Sequence[Chunks], fixed: Container[int]) -> tuple[bytes, list[Chunks]]:
    """With spaces after each part that is not `fixed`, so that the next payload can be read where it lies."""
    line += b" " * (-(len(line) + 1 + _FRAME_BYTES) % _ALIGNMENT)
    padded, start = list[Chunks](), 0
    for number, chunks in enumerate(payloads):
        start += sum(map(len, chunks)) + _FRAME_BYTES
        spaces = 0 if number in fixed else -start % _ALIGNMENT
        padded.append([*chunks, b" " * spaces])
        start += spaces
    return line, padded


def write_container(stream: IO[bytes], line: bytes, payloads: Iterable[Chunks]) -> None:
    _write(stream, line + b"\n")
    seal = crc32(line, 0)
    for chunks in payloads:
        checksum = 0
        for chunk in chunks:
            checksum = crc32(chunk, checksum)
        frame = _FRAME.pack(sum(map(len, chunks)), checksum)
        seal = crc32(frame, seal)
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
        head = bytes(line) + _read(stream, wrong_file_hints.HEAD_BYTES)
        advice = "it is not an exported model; ONNX and IR files are for compile_model"
        raise ModelError(wrong_file_hints.mistaken_file(head, None) or advice)
    if isinstance(stream, io.BufferedReader | io.BytesIO):  # they keep what they read too early
        line += stream.readline(MAX_LINE_BYTES)
        if line.endswith(b"\n"):
            return bytes(line[:-1])
    while (byte := stream.read(1)) != b"\n":
        if not byte:
            raise ModelError("it is cut short in its header")
        if len(line) > MAX_LINE_BYTES:
            raise ModelError(f"its header is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        line += byte
    return bytes(line)


def read_payloads(stream: IO[bytes], line: bytes, count: int, leased: LeasedFile | None = None) -> list[memoryview]:
    """Each seal covers the line and the frames so far, so a length is known to be sound before it is used."""
    payloads, seal = [], crc32(line, 0)
    for number in range(count):
        frame = _read(stream, _FRAME_BYTES)
        if len(frame) < _FRAME_BYTES:
            raise ModelError(f"it is cut short before payload {number}")
        seal = crc32(frame[: _FRAME.size], seal)
        if _SEAL.pack(seal) != frame[_FRAME.size :]:
            part = f"the frame of payload {number}" if number else "its header"
            raise ModelError(f"it is damaged: {part} fails its checksum")
        length, stated = _FRAME.unpack_from(frame)
        if length > _MAX_PAYLOAD_BYTES:
            raise ModelError(f"payload {number} is declared as {length:,} bytes, beyond the limit of 1 TiB")
        payload = None
        if leased and length >= HEAVY_BYTES and stream.tell() % _ALIGNMENT == 0:
            payload = leased.map_next(length, partial(_check, number, stated))
        payloads.append(payload or spooled(_pieces(stream, number, length, stated), length))
    return payloads


def _pieces(stream: IO[bytes], number: int, length: int, stated: int) -> Iterator[bytes]:
    checksum = 0
    while length:
        if not (piece := stream.read(min(length, _PIECE_BYTES))):
            raise ModelError(f"it is cut short in payload {number}")
        length, checksum = length - len(piece), crc32(piece, checksum)
        yield piece
    _check(number, stated, b"", checksum)


def _check(number: int, stated: int, data: bytes | memoryview, before: int = 0) -> None:
    if crc32(data, before) != stated:
        raise ModelError(f"it is damaged: payload {number} fails its checksum")


def _read(stream: IO[bytes], length: int) -> bytes:
    data = b""
    while len(data) < length and (part := stream.read(length - len(data))):
        data += part
    return data
