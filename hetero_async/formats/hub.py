"""Addresses on the Hugging Face Hub: `hf://owner/repository[@revision]/path`."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import DecodeError

from ..errors import ModelError, suggest
from .choosing import MODEL_SUFFIXES, usual_model
from .onnx.files import outline_of

_Source = TypeVar("_Source")

_TEXT_FILES = (
    *("config.json", "generation_config.json", "genai_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
)
_TOKENS = "input_ids"
_MOST_LISTED = 20


class Download(NamedTuple):
    file: Path
    folder: Path
    """Where a text model's configuration and tokenizer are. It is the file's own, or one above."""


def is_address(source: object) -> bool:
    """A `Path` keeps only one of the slashes."""
    return isinstance(source, str | os.PathLike) and re.match(r"hf:[/\\]", str(os.fspath(source))) is not None


def local(source: _Source) -> _Source | Path:
    """The file that an address stands for. Any other source is returned as it is."""
    return download_model(source).file if is_address(source) else source  # type: ignore[arg-type]


def download_model(address: str | os.PathLike[str]) -> Download:
    """Fetches a model and the files that belong to it into the hub's cache, which also serves them offline."""
    if not is_address(address):
        raise ModelError(f"{address!r} is not of the form hf://owner/repository[@revision]/path")
    text = "hf://" + str(os.fspath(address))[3:].replace("\\", "/").strip("/")
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise ModelError(f"{text} needs huggingface_hub: pip install 'hetero-async[hub]'") from error
    try:
        return _Repository(hub, text).download()
    except hub.errors.GatedRepoError as error:
        reason = "the repository is gated; accept its terms on the hub, and run `hf auth login`"
        raise ModelError(f"cannot fetch {text}: {reason}") from error
    except hub.errors.RepositoryNotFoundError as error:
        reason = "there is no such repository; for a private one, run `hf auth login`"
        raise ModelError(f"cannot fetch {text}: {reason}") from error
    except hub.errors.RevisionNotFoundError as error:
        raise ModelError(f"cannot fetch {text}: the repository has no such revision") from error
    except (hub.errors.RevisionResolutionError, hub.errors.LocalEntryNotFoundError) as error:
        reason = f"it is not in the hub's cache, and the hub did not supply it: {error.__cause__ or error}"
        raise ModelError(f"cannot fetch {text}: {reason}") from error
    except Exception as error:  # the client also lets its HTTP library's errors through
        raise ModelError(f"cannot fetch {text}: {error}") from error


class _Repository:
    """One commit of it, so that a model and its weights belong together."""

    def __init__(self, hub: Any, address: str) -> None:
        uri = hub.parse_hf_uri(address)
        if uri.type != "model":
            raise ModelError(f"it names a {uri.type}, not a model's repository")
        self._hub, self._id, self._path = hub, uri.id, uri.path_in_repo
        self._commit = hub.HfApi().resolve_revision(uri.id, revision=uri.revision)
        self._is_whole = True
        """False offline, if the cache has some of the files but no list of them all."""
        self._names = self._listing()

    def _listing(self) -> list[str]:
        hub = self._hub
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            return [file.path for file in hub.get_cached_repo_tree(self._id, revision=self._commit)]
        try:
            return list(hub.HfApi().list_repo_files(self._id, revision=self._commit))
        except Exception as error:
            with suppress(hub.errors.LocalEntryNotFoundError):
                root = Path(hub.snapshot_download(self._id, revision=self._commit, local_files_only=True))
                self._is_whole = False
                return [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
            raise error

    def download(self) -> Download:
        name = self._chosen()
        root = self._fetch([name])
        weights, is_text = _needs(root / name)
        folder = PurePosixPath(name).parent
        named = (posixpath.normpath(folder / each) for each in weights)
        wanted = {each for each in named if PurePosixPath(each).is_relative_to(folder)}  # the reader refuses others
        if is_text:
            folder = next((each for each in PurePosixPath(name).parents if any(self._text_files(each))), folder)
            wanted.update(self._text_files(folder))
        if wanted := wanted.intersection(self._names):  # the reader says which are missing
            self._fetch(wanted)
        return Download(root / name, root / folder)

    def _text_files(self, folder: PurePosixPath) -> Iterator[str]:
        return (name for each in _TEXT_FILES if (name := str(folder / each)) in self._names)

    def _fetch(self, names: Collection[str]) -> Path:
        """Nothing is asked of the hub, and no progress is shown, if the cache has them."""
        request = {"revision": self._commit, "allow_patterns": list(map(escape, names))}
        with suppress(self._hub.errors.LocalEntryNotFoundError):
            root = Path(self._hub.snapshot_download(self._id, local_files_only=True, **request))
            if all((root / name).is_file() for name in names):
                return root
        return Path(self._hub.snapshot_download(self._id, **request))

    def _chosen(self) -> str:
        if self._path in self._names:
            return str(self._path)
        prefix = f"{self._path}/" if self._path else ""
        inside = [name.removeprefix(prefix) for name in self._names if name.startswith(prefix)]
        models = sorted(name for name in inside if name.lower().endswith(MODEL_SUFFIXES))
        chosen = usual_model(models)
        # The only file in the cache may be a quantised variant of one that is not there.
        if chosen and (self._is_whole or not re.search(r"model[-_.]\w+\.\w+$", chosen)):
            return prefix + chosen
        where = "the repository" if self._is_whole else "the hub did not answer, and its cache"
        if models:
            more = f"\n  and {len(models) - _MOST_LISTED} more" if models[_MOST_LISTED:] else ""
            choices = "".join(f"\n  {prefix}{name}" for name in models[:_MOST_LISTED])
            raise ModelError(f"{where} has no usual model file; add one of these to the address:{choices}{more}")
        if not inside:
            raise ModelError(f"{where} has no file {self._path!r}{suggest(self._path, self._names)}")
        raise ModelError(f"{where} has no ONNX or IR file; load the model in PyTorch, and give it to convert_model")


def _needs(path: Path) -> tuple[Collection[str], bool]:
    """The names of a model's weights files, and whether it reads tokens."""
    if path.suffix.lower() == ".xml":
        return [path.with_suffix(".bin").name], _TOKENS.encode() in path.read_bytes()
    try:
        inputs, weights = outline_of(path)
    except DecodeError:
        return (), False  # the reader says what it is
    return weights, _TOKENS in inputs
