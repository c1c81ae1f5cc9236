"""Which of a folder's or a repository's files is its model."""

from collections.abc import Collection

MODEL_SUFFIXES = (".onnx", ".xml")

_USUAL_NAMES = ("model.onnx", "model.xml", "decoder_model_merged.onnx", "openvino_model.xml")
_USUAL_FOLDERS = ("", "onnx/", "openvino/")


def usual_model(names: Collection[str]) -> str | None:
    """Of relative paths with forward slashes: the one that exporters write by default, or else the only one."""
    usual = [path for name in _USUAL_NAMES for folder in _USUAL_FOLDERS if (path := folder + name) in names]
    return next(iter(usual or names)) if usual or len(names) == 1 else None
