"""`serve`."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import click

from .arguments import devices_option, options_option

_EXIT_SECONDS = 2
_PORT = click.IntRange(0, 65535)
_FLAGS = (
    ("--threads", int, "The thread budget of each model."),
    ("--max-batch-size", int, "The most rows in a shared run. By default it is learnt."),
    ("--cache-dir", str, "Keep compiled models here, to start quicker."),
    ("--max-queued", int, "Calls that may wait for each model.  [default: 1024]"),
    ("--max-sequences", int, "Sequences that may be open in each model.  [default: 1024]"),
    ("--sequence-idle-seconds", float, "A sequence ends after this long without a call.  [default: 60]"),
    ("--max-body-bytes", int, "Of a request, also when decompressed.  [default: 64 MiB]"),
    ("--max-json-bytes", int, "Of a request without its binary tensors.  [default: 16 MiB]"),
    ("--max-buffered-bytes", int, "Of all the requests that are held.  [default: 1 GiB]"),
    ("--read-seconds", float, "For a request to arrive.  [default: 30]"),
    ("--drain-seconds", float, "For calls and sequences to end after SIGTERM.  [default: 30]"),
    ("--poll-seconds", float, "How often to look for new versions; 0 is never.  [default: 1]"),
)


def _flags(command: Callable[..., None]) -> Callable[..., None]:
    for flag, kind, meaning in reversed(_FLAGS):
        command = click.option(flag, type=kind, help=meaning)(command)
    return command


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines in.")
@click.option("--http-port", type=_PORT, default=8000, show_default=True, help="0 takes a free one.")
@click.option("--grpc-port", type=_PORT, default=8001, show_default=True, help="0 takes a free one.")
@click.option("--no-grpc", is_flag=True, help="Serve HTTP alone.")
@click.option("--allow-loading", is_flag=True, help="Let clients load and unload models.")
@devices_option
@_flags
@options_option
def serve(
    sources: Sequence[str],
    host: str,
    http_port: int,
    grpc_port: int,
    no_grpc: bool,
    options: dict[str, Any],
    **flags: Any,
) -> None:
    """Serve models over HTTP and gRPC, to Triton's and KServe's clients.

    A SOURCE is a model's file, folder or hf:// address, a repository (NAME/VERSION/model.onnx), or
    package.module:attribute. NAME=SOURCE gives a model another name.
    """
    try:
        from .. import serving
    except ModuleNotFoundError as error:
        raise click.ClickException(str(error)) from error
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("hetero_async").setLevel(logging.INFO)
    places = (source.rpartition("=")[2] for source in sources)
    if any(":" in place and ":/" not in place and not os.path.exists(place) for place in places):
        sys.path.insert(0, os.getcwd())  # only for module:attribute, since a repository's files are never run
    options |= {name: value for name, value in flags.items() if value is not None}
    app = serving.App(*sources, **options)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)  # for when the server is not listening for them
    serving.serve(app, host, http_port, None if no_grpc else grpc_port)
    deadline = threading.Timer(_EXIT_SECONDS, _exit)  # Python would wait for a stuck stage, or for a compilation
    deadline.daemon = True
    deadline.start()


def _exit(*signal_and_frame: object) -> None:
    os._exit(0)
