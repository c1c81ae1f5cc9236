"""`run`, `plan` and `devices`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import click
import numpy as np

from ..core import Core
from ..errors import InputError
from ..formats.files import replacing
from ..graph.dtypes import is_foreign
from ..graph.types import BYTES, STRING, dtype_of, type_of
from ..inventing import invent_for
from .arguments import (
    devices_option,
    inputs_option,
    load_inputs,
    model_argument,
    model_source,
    options_option,
    saying_invented,
)

_SHOWN_BYTES = 32


@click.command()
@model_argument
@devices_option
@inputs_option
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Save the outputs as .npz.")
@options_option
def run(
    model: Path, devices: str | None, inputs: Sequence[str], output: Path | None, options: dict[str, Any]
) -> None:
    """Run MODEL, a file, an hf:// address or module:attribute, once and show its outputs."""
    if output and not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}")
    for_one_call = {"performance_hint": "latency", "max_batch_size": 1}
    with Core().compile_model(model_source(model), devices, for_one_call | options) as compiled:
        given = load_inputs(inputs, (*compiled.inputs, *compiled.overridable_inputs))
        with saying_invented(invented := invent_for(compiled.plan, given)):
            outputs = compiled.create_infer_request().infer_sync(given | invented)
            with np.printoptions(threshold=12, precision=5, suppress=True, formatter={"object": _shown}):
                for name, value in outputs.items():
                    is_raw = type_of(value).dtype == BYTES  # a scalar's own text ignores the formatter
                    click.echo(f"{name}: {type_of(value)}\n{np.array2string(value) if is_raw else value}")
    if output:
        _save(outputs, output)


def _shown(item: object) -> str:
    if isinstance(item, bytes) and len(item) > _SHOWN_BYTES:
        return f"{item[:_SHOWN_BYTES]!r}... ({len(item):,} bytes)"
    return repr(item)


def _save(outputs: Mapping[str, Any], path: Path) -> None:
    """As `numpy.savez`, which cannot take an output named "file". A sequence or map is saved item by item.

    So are bytes, each as an array of uint8, since NumPy's own type for them drops trailing zeros.
    """
    pending = list(outputs.items())
    with replacing(path) as file, ZipFile(file, "w") as archive:
        for name, value in pending:  # grows as it is walked
            if isinstance(value, np.ndarray) and value.size and dtype_of(value) == BYTES:
                pending.append((name, value.tolist()))
            elif isinstance(value, list | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += [(f"{name}.{key}", item) for key, item in items]
            elif value is not None:
                array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
                plain = str if array.dtype == STRING else np.float32 if is_foreign(array.dtype) else array.dtype
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array.astype(plain, copy=False), allow_pickle=False)


@click.command()
@model_argument
@devices_option
@click.option("--cut", "cuts", metavar="TENSOR", multiple=True, help="End a stage at this tensor.")
@options_option
def plan(model: Path, devices: str | None, cuts: Sequence[str], options: dict[str, Any]) -> None:
    """Show MODEL's stages, and why each cut is there."""
    click.echo(Core().plan_model(model_source(model), devices, {"cuts": cuts} | options))


@click.command()
def devices() -> None:
    """List the devices that are usable, and why the others are not."""
    found = Core().survey_devices()
    width = max(map(len, found))
    for name, device in found.items():
        state = f"not usable: {device}" if isinstance(device, str) else f"usable ({device.kind})"
        click.echo(f"{name:{width}}  {state}")
