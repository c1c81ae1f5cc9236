"""The flags of `bench`: benchmark_app's under both of its spellings, and then our own."""

import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..experiments import DEFAULT_WARMUP
from .arguments import COMPILE_OPTION

HINTS = {
    **dict.fromkeys(("throughput", "tput", "cumulative_throughput", "ctput"), "throughput"),
    "latency": "latency",
    "none": None,
}

_MOST_LENGTHS = 64
_COUNT = click.IntRange(1)
_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": False}


def _several(convert: Callable[[str], object], metavar: str) -> dict[str, Any]:
    """A list with commas, which is swept."""

    def split(context: click.Context, option: click.Parameter, text: str | None) -> list[object]:
        try:
            return [convert(word.strip()) for word in text.split(",")] if text else []
        except ValueError:
            raise click.BadParameter(f"{text!r} is not of the form {metavar}") from None

    return {"callback": split, "metavar": metavar}


def _streams(context: click.Context, option: click.Parameter, text: str | None) -> list[object]:
    """Counts to sweep, or one count for each device."""
    words = [word.strip() for word in text.split(",")] if text else []
    try:
        if words and all(":" in word for word in words):
            return [{device: int(count) for device, count in (word.rsplit(":", 1) for word in words)}]
        return [None if word.upper() == "AUTO" else int(word) for word in words]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not of the form 2 or 1,2,4 or ORT:2,NUMPY:1") from None


def _lengths(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    """Of a range, some that are spread evenly. They are shuffled, since neighbours would batch too well."""
    lengths: list[int] = []
    for word in text.split(",") if text else ():
        ends = re.fullmatch(r"\s*([1-9]\d{0,6})(?:(?:\.\.|-|:)(\d{1,7}))?\s*", word)
        if not ends or (low := int(ends[1])) > (high := int(ends[2] or low)):
            raise click.BadParameter(f"{text!r} is not of the form 32 or 8,16,128 or 4..64")
        lengths += np.linspace(low, high, min(high - low + 1, _MOST_LENGTHS)).round().astype(int).tolist()
    random.Random(0).shuffle(lengths)
    return lengths


def _option(spellings: str, help: str, **details: Any) -> click.Option:
    return click.Option(spellings.split(), help=help, **details)


PARAMETERS: list[click.Parameter] = [
    click.Argument(["model"], type=click.Path(path_type=Path), required=False),
    _option("-m --path_to_model", "The model, if it is not given as MODEL.", type=click.Path(path_type=Path)),
    _option("-d --devices --target_device devices", "Such as HETERO:ORT,NUMPY. Repeat it to sweep.", multiple=True),
    _option("-hint --perf_hint hint", "What to tune for.", type=click.Choice(list(HINTS), case_sensitive=False)),
    _option("-t --time duration", "Seconds for each measurement. 10 unless -niter is given.", type=float),
    _option("-niter --number_iterations iterations", "Calls to count. 0 only compiles.", type=click.IntRange(0)),
    _option("-api --api_type api", "sync: one thread that blocks.", type=click.Choice(["async", "sync"])),
    _option("-nireq --callers --number_infer_requests callers", "Calls at once.", **_several(int, "N[,N...]")),
    _option(
        "-nstreams --number_streams streams", "Or by device: ORT:2,NUMPY:1.", callback=_streams, metavar="N[,N...]"
    ),
    _option("-nthreads --number_threads threads", "Threads in all.", **_several(int, "N[,N...]")),
    _option("-shape", 'Reshape the model: "[1,3,?]" or "a[1,3],b[4]".'),
    _option("-data_shape", 'The shapes to send. Several take turns: "a[1,8][1,32]".'),
    _option("-b --batch_size", "Reshape the model to this batch size.", type=_COUNT),
    _option(
        "-i --paths_to_input inputs",
        "[NAME:]PATH,... of .npy, .npz, .bin or folders. Else invented.",
        multiple=True,
    ),
    _option("-infer_precision --infer_precision --precision infer_precision", "f32, tf32, f16 or bf16."),
    _option("-pc --perf_counts", "Show each node's time.", **_SWITCH),
    _option("-cdir --cache_dir", "Cache compiled models here.", type=_FOLDER),
    _option("-exec_graph_path --exec_graph_path", "Save the runtime graph as .xml or .dot.", type=_FILE),
    _option(
        "-latency_percentile --latency_percentile",
        "In place of the median.",
        type=click.IntRange(1, 100),
        default=50,
    ),
    _option(
        "-report_type --report_type",
        "Write benchmark_app's report files.",
        type=click.Choice(["no_counters", "average_counters", "detailed_counters"]),
    ),
    _option("-report_folder --report_folder", "Where they go.", type=_FOLDER),
    _option("-json_stats --json_stats", "Write them as JSON, not CSV.", **_SWITCH),
    _option("--rate", "Arrivals per second. Latency then includes waiting.", **_several(float, "R[,R...]")),
    _option("--executor", "auto, immediate, streams, exclusive or ray.", **_several(str, "NAME[,NAME...]")),
    _option("--max-batch-size", "1 turns batching off.", **_several(int, "N[,N...]")),
    _option("--cut cuts", "End a stage at this tensor.", multiple=True, metavar="TENSOR"),
    _option("--lengths", "Of invented sentences or sounds, which take turns.", callback=_lengths, metavar="4..64"),
    click.Option(["--option", "options"], **COMPILE_OPTION),
    _option("--warmup", "Seconds of load that are not counted.", type=float, default=DEFAULT_WARMUP),
    _option("-o --output outputs", "Save the results as .json, .csv, .svg or .html.", type=_FILE, multiple=True),
]
