"""What a client is told when its request fails."""

import logging
import os
import re
from http import HTTPStatus

from .. import ClosedError, HeteroError, InputError, Overloaded, RequestError, StageError

logger = logging.getLogger("hetero_async.serving")

_LONGEST_MESSAGE = 600  # it may quote the request, and gRPC carries it in a header
_PATH = re.compile(r"(?:[A-Za-z]:)?(?:[/\\][^/\\'\"\n]+){1,32}[/\\]")


class Refusal(HeteroError):
    """Its text is fit for a client. gRPC's codes follow from the HTTP status."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status = status


def too_large(what: str, limit: int) -> Refusal:
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{what} is over the limit of {limit:,} bytes")


def stopping() -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the server is stopping")


def refusal_for(error: Exception) -> Refusal:
    """A fault of the server's own is logged, since its text may hold paths or another caller's data."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError | RequestError):
        return Refusal(HTTPStatus.BAD_REQUEST, str(error))
    if isinstance(error, Overloaded | ClosedError):
        return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
    logger.error("a request failed", exc_info=error)
    where = f"stage {error.stage} on {error.device}" if isinstance(error, StageError) else "the request"
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, f"{where} failed: the server's log says why")


def told(error: Exception) -> tuple[HTTPStatus, str]:
    """Plain values, since an error that a frame in its own traceback holds would keep the request's data alive."""
    refusal = refusal_for(error)
    return refusal.status, str(refusal)


def load_failure(error: Exception) -> str:
    """Why a model did not load, in one line and without the folders of this machine."""
    if not isinstance(error, HeteroError | OSError) or isinstance(error, StageError):
        return f"{type(error).__name__} while loading: the server's log says why"
    text = str(error)[: 8 * _LONGEST_MESSAGE]  # it may quote a client's config
    return " ".join(_PATH.sub(_without_folders, text).split())[:_LONGEST_MESSAGE]


def _without_folders(match: re.Match[str]) -> str:
    """Exporters name nodes like paths, such as /encoder/layer.0/Add, so the text must lead to a real folder."""
    text = match[0]
    for end in reversed([separator.end() for separator in re.finditer(r"(?<=.)[/\\]", text)]):
        if os.path.isdir(text[:end]):
            return _PATH.sub(_without_folders, text[end:])
    return text[0] + _PATH.sub(_without_folders, text[1:])
