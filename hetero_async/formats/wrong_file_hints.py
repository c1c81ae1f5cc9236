"""What people give in place of a model, and what to tell them."""

import json
import os
import re
from pathlib import Path

from ..errors import suggest

HEAD_BYTES = 1024

LFS_POINTER = b"version https://git-lfs."
LFS_ADVICE = "a Git LFS pointer, not the file that it points to; fetch that with `git lfs pull`"

_XML_START = rb"(\xef\xbb\xbf)?\s*<"
_HUB_NAME = r"\w[\w.-]*/(?![^/]*\.(onnx|xml|blob)$)\w[\w.@-]*(/.+)?"
_HUB_PAGE = r"https?:/(?:huggingface|hf)\.co/([^/]+/[^/?]+)(?:/(?:blob|resolve|tree)/([^/?]+)(/[^?]+)?)?(?:\?.*)?"
_CONVERT = "export the model to ONNX first"
_BY_HEAD = {
    rb"\Z": "it is empty",
    re.escape(LFS_POINTER): f"it is {LFS_ADVICE}",
    rb"(?i)" + _XML_START + rb"(.*<)?(!doctype html|html|head|body)\b": (
        "it is an HTML page, not a model; download the raw file, not the page that shows it"
    ),
    rb"(<\?xml[^>]*>)?<hetero": "it is an exported compiled model; open it with import_model",
    rb"PK\x03\x04.*\.pkl|\x80\x02\x8a\x0a\x6c\xfc\x9c": (
        "it is a PyTorch checkpoint; load it into its module and give that to convert_model"
    ),
    rb"\x80[\x02-\x05]": f"it is a Python pickle, which is never loaded; {_CONVERT}",
    rb'.{4}\0{4}\{\s*"': f"it is a safetensors file, which holds weights but no graph; {_CONVERT}",
    rb"GGUF": f"it is a GGUF file; {_CONVERT}",
    rb"\x89HDF": f"it is an HDF5 file, as Keras writes; {_CONVERT}",
    rb".{4}TFL3": f"it is a TensorFlow Lite model; {_CONVERT}",
    rb".{4}ORTM": "it is in ONNX Runtime's own .ort format; give the .onnx that it was made from",
    rb"PK\x03\x04|\x1f\x8b\x08|.{257}ustar": "it is an archive; unpack it first",
    rb"\x93NUMPY": "it is a NumPy array, not a model",
    rb'\s*\{\s*"': "it is JSON, not a model",
}


def is_xml(head: bytes) -> bool:
    return re.match(_XML_START, _narrow(head)) is not None


def _narrow(head: bytes) -> bytes:
    """Text of any Unicode encoding as UTF-8. JSON's way to tell them apart suits whatever starts in ASCII."""
    encoding = json.detect_encoding(head)
    return head if encoding == "utf-8" else head.decode(encoding, "replace").encode()


def mistaken_weights(head: bytes) -> str | None:
    """What a failed download has left in place of weights. Those have no header, so only a sure sign counts."""
    if head.startswith(LFS_POINTER):
        return LFS_ADVICE
    if re.match(rb"(?is)\s*(?:<!--.*?-->\s*|<\?xml[^>]*>\s*)*+<(!doctype html|html|head|body)[\s>]", _narrow(head)):
        return "an HTML page; download the raw file, not the page that shows it"
    return "XML text, not weights" if re.match(rb"\s*<\?xml\s", _narrow(head)) else None


def mistaken_file(head: bytes, path: Path | None) -> str | None:
    """What a file that could not be read really is, if that can be told."""
    head = _narrow(head) if is_xml(head) else head
    for pattern, hint in _BY_HEAD.items():
        if re.match(pattern, head, re.DOTALL):
            return hint
    if path is None or is_xml(head):
        return None
    if path.suffix.lower() == ".bin":
        return f"a .bin file holds only weights; for OpenVINO IR give the graph, {path.with_suffix('.xml').name!r}"
    if weights := re.fullmatch(r"(.+\.onnx)[._]data", path.name, re.IGNORECASE):
        return f"it holds only the external weights of a model; give {weights[1]!r}"
    return None


def mistaken_path(path: Path) -> str | None:
    """Why there is no file to open, or None."""
    if os.path.isdir(path):
        found = _models_in(path)
        return "it is a folder; give the .onnx or .xml file" + (f", such as {found[0]!r}" if found else "")
    if os.path.exists(path):
        return None
    if page := re.fullmatch(_HUB_PAGE, path.as_posix()):
        revision = f"@{page[2]}" if page[2] not in (None, "main") else ""
        return f"it is a URL; give the address hf://{page[1]}{revision}{page[3] or ''}"
    if re.match(r"https?:", str(path)):
        return "it is a URL; download the file and give its path"
    if os.path.islink(path):
        return f"it is a link to {os.readlink(path)}, which does not exist"
    if re.fullmatch(_HUB_NAME, name := path.as_posix()) and not os.path.exists(path.parts[0]):
        return f"there is no such file; for a model on the Hugging Face Hub, give hf://{name}"
    return f"there is no such file{suggest(path.name, _models_in(path.parent))}"


def _models_in(folder: Path) -> list[str]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if name.lower().endswith((".onnx", ".xml")))
