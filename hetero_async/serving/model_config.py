"""Triton's `config.pbtxt`: the parts that have a meaning here."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2

from .. import ConfigError

FILE_NAME = "config.pbtxt"
BACKEND, PLATFORM = "hetero_async", "onnx_onnxv1"

_HEEDED = {
    *("name", "platform", "backend", "default_model_filename", "version_policy", "max_batch_size"),
    *(f"{side}.{key}" for side in ("input", "output") for key in ("name", "data_type", "dims", "reshape")),
    *("input.format", "output.label_filename", "sequence_batching.max_sequence_idle_microseconds"),
}
_BACKENDS = ("", BACKEND, PLATFORM, "onnxruntime", "onnxruntime_onnx", "openvino")


@frozen
class TensorConfig:
    dims: tuple[int, ...] = ()
    reshape: tuple[int, ...] | None = None
    """The model's own shape, where clients see `dims`. Neither has the batch axis."""
    labels: tuple[str, ...] = ()
    echoed: Mapping[str, Any] = field(factory=dict)
    """Settings that are shown as they were given, since clients read them, and send them back with a load."""


@frozen
class ModelConfig:
    file_name: str = ""
    latest: int | None = 1
    """How many of the newest versions are served. None for all, or for those of `specific`."""
    specific: frozenset[int] | None = None
    max_batch_size: int = 0
    sequence_idle_seconds: float | None = None
    inputs: Mapping[str, TensorConfig] = field(factory=dict)
    outputs: Mapping[str, TensorConfig] = field(factory=dict)
    ignored: tuple[str, ...] = ()
    echoed: Mapping[str, Any] = field(factory=dict)


def read_config(folder: Path, override: str | None = None) -> ModelConfig:
    """`override` is the JSON of a load request, which takes the file's place."""
    message = model_config_pb2.ModelConfig()
    try:
        if override is not None:
            json_format.Parse(override, message)
        elif (folder / FILE_NAME).exists():
            text_format.Parse((folder / FILE_NAME).read_text("utf-8-sig"), message)
    except (text_format.Error, json_format.Error, UnicodeDecodeError, RecursionError) as error:
        raise ConfigError(f"cannot read {FILE_NAME if override is None else 'the config'}: {error}") from None
    for backend in (message.backend, message.platform):
        if backend not in _BACKENDS:
            raise ConfigError(f"{backend!r} models are not served: only ONNX and OpenVINO IR files are")
    if message.max_batch_size < 0 or not _is_plain_name(message.default_model_filename):
        raise ConfigError("max_batch_size cannot be negative, and default_model_filename cannot hold a folder")
    policy, misnamed = message.version_policy, message.name not in ("", folder.name)
    choice = policy.WhichOneof("policy_choice")
    return ModelConfig(
        file_name=message.default_model_filename,
        latest=None if choice in ("all", "specific") else policy.latest.num_versions or 1,
        specific=frozenset(policy.specific.versions) if choice == "specific" else None,
        max_batch_size=message.max_batch_size,
        sequence_idle_seconds=message.sequence_batching.max_sequence_idle_microseconds / 1e6 or None,
        inputs={each.name: _tensor(each, ()) for each in message.input},
        outputs={each.name: _tensor(each, _labels(folder, each.label_filename)) for each in message.output},
        ignored=(*dict.fromkeys(_ignored(message)), *["name, which is not the folder's"] * misnamed),
        echoed=_echoed(message, "default_model_filename", "version_policy"),
    )


def _is_plain_name(name: str) -> bool:
    return name != ".." and not set(name) & set("/\\:\0")


def _tensor(message: Any, labels: tuple[str, ...]) -> TensorConfig:
    reshape = tuple(message.reshape.shape) if message.HasField("reshape") else None
    echoed = _echoed(message, "format", "label_filename") | (
        {} if reshape is None else {"reshape": {"shape": [*reshape]}}
    )
    return TensorConfig(tuple(message.dims), reshape, labels, echoed)


def _echoed(message: Any, *keys: str) -> dict[str, Any]:
    given = json_format.MessageToDict(message, preserving_proto_field_name=True)
    return {key: given[key] for key in keys if key in given}


def _labels(folder: Path, name: str) -> tuple[str, ...]:
    """Clients can read the labels, so they must be the model's own file."""
    if not name:
        return ()
    if "\0" in name or not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ConfigError("a label_filename leads outside the model's folder")
    if not (folder / name).is_file():
        raise ConfigError(f"there is no file of labels {name!r}")
    try:
        return tuple((folder / name).read_text("utf-8-sig").split("\n"))
    except UnicodeDecodeError:
        raise ConfigError(f"the labels in {name!r} are not UTF-8") from None


def _ignored(message: Any, prefix: str = "") -> Iterator[str]:
    for descriptor, value in message.ListFields():
        name = prefix + descriptor.name
        if any(heeded.startswith(f"{name}.") for heeded in _HEEDED):
            for part in value if descriptor.is_repeated else [value]:
                yield from _ignored(part, f"{name}.")
        elif name not in _HEEDED:
            yield name
