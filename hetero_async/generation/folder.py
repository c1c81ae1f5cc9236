"""An export's folder: which file is the model, and what the files beside it say."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from ..errors import ModelError
from ..formats.choosing import usual_model
from ..formats.files import own_folders
from ..graph.transform.editing import nested

# Each file, and the section of it to read. The first that has a setting decides.
_SECTIONS = (
    ("generation_config.json", ()),
    ("genai_config.json", ("model",)),
    ("config.json", ()),
    ("config.json", ("text_config",)),
)
_LIMIT_KEYS = ("context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")


@frozen
class TextSettings:
    stop_ids: frozenset[int] = frozenset()
    context_limit: int | None = None


def model_file(path: Path) -> Path:
    """The path itself, or the decoder in the folder that it names. Hub repositories keep theirs in `onnx/`."""
    if not path.is_dir():
        return path
    files = (file for pattern in ("*.onnx", "*.xml", "onnx/*.onnx") for file in path.glob(pattern))
    found = sorted(file.relative_to(path).as_posix() for file in files)
    if usual := usual_model(found):
        return path / usual
    if not found:
        raise ModelError(f"{path} holds no .onnx or .xml file: export the model first")
    raise ModelError(f"{path} holds {found}: give the path of one")


def read_settings(folder: Path, model: Path) -> TextSettings:
    sections = [(name, nested(_read(folder / name, model), keys)) for name, keys in _SECTIONS]

    def values(*keys: str, least: int, may_be_list: bool = False) -> Iterator[list[int]]:
        for name, section in sections:
            for key in keys:
                if (value := nested(section, [key])) is not None:
                    numbers = value if may_be_list and isinstance(value, list) else [value]
                    if not all(type(number) is int for number in numbers):
                        raise ModelError(f"{folder / name}: {key} must be an integer, not {value!r:.80}")
                    if numbers := [number for number in numbers if number >= least]:  # -1 stands for none
                        yield numbers

    stop_ids = next(values("eos_token_id", least=0, may_be_list=True), [])
    limits = next(values(*_LIMIT_KEYS, least=1), None)
    return TextSettings(frozenset(stop_ids), limits[0] if limits else None)


def _read(path: Path, model: Path) -> Any:
    if not path.is_file():
        return None
    if not any(map(path.resolve().is_relative_to, (path.parent.resolve(), *own_folders(model)))):
        raise ModelError(f"{path} leads outside the model's folder")
    try:
        return json.loads(path.read_bytes())  # given bytes, it allows a byte order mark
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error
