"""Exported models. Each ends with its config, so that importing can start before the graph is decoded."""

import json
import os
import struct
from typing import Any, TypeAlias

Config: TypeAlias = dict[str, str]

_END = struct.Struct("<QQ8s")  # the lengths of OpenVINO's own part and of the config, and a mark
_MARK = b"config\r\n"
_HARMLESS = {
    *("INFERENCE_PRECISION_HINT", "EXECUTION_MODE_HINT", "PERF_COUNT", "LP_TRANSFORMS_MODE"),
    *("INFERENCE_NUM_THREADS", "ENABLE_CPU_PINNING", "NUM_STREAMS", "CPU_RUNTIME_CACHE_CAPACITY"),
}
"""Other properties may name a file, which a form must not be able to do."""


def exported(compiled: Any, config: Config) -> bytes:
    stream = compiled.export_model()
    length, text = stream.seek(0, os.SEEK_END), json.dumps(config if _is_harmless(config) else None).encode()
    stream.write(text + _END.pack(length, len(text), _MARK))
    return bytes(stream.getvalue())


def parted(form: bytes) -> tuple[memoryview, Config | None]:
    """OpenVINO's own part, and the config. An older form has none, and nor have several forms in a row."""
    whole = memoryview(form)
    if len(whole) > _END.size:
        length, text_length, mark = _END.unpack(whole[-_END.size :])
        if mark == _MARK and length + text_length + _END.size == len(whole):
            config = json.loads(bytes(whole[length : -_END.size]))
            return whole[:length], config if _is_harmless(config) else None
    return whole, None


def _is_harmless(config: Any) -> bool:
    return isinstance(config, dict) and config.keys() <= _HARMLESS
