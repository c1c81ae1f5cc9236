"""`check`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import click
import numpy as np
from attrs import evolve

from ..api.compiled import CompiledModel
from ..compiling.auditing import Audit
from ..compiling.hosts import REFERENCE, Hosts
from ..compiling.self_check import seeded
from ..core import Core
from ..device import Cancel, Settings
from ..errors import InputError
from ..graph.model import Model
from ..inventing import invent_for
from ..measuring.examples import read_examples
from ..planning.plan import StagePlan
from ..report.check import Inspection
from ..threads import thread_budget
from .arguments import devices_option, inputs_option, load_inputs, model_argument, options_option, saying_invented

_ROWS = 9
"""Enough for kernels that take eight rows at once, and for a row that is left over."""


@click.command()
@model_argument
@devices_option
@inputs_option
@click.option(
    "-r", "--reference", metavar="DEVICES", default="NUMPY", show_default=True, help="What to compare with."
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    default=1e-3,
    show_default=True,
    help="How far floats may differ, relative to their size plus the usual size in their tensor.",
)
@options_option
def check(
    model: Path,
    devices: str | None,
    inputs: Sequence[str],
    reference: str,
    tolerance: float,
    options: dict[str, Any],
) -> None:
    """Compare MODEL on some devices with a reference, and name the first tensor that differs (exit status 1)."""
    core = Core()
    graph = core.read_model(model)
    with core.compile_model(graph, devices, {"performance_hint": "latency"} | options, verify=False) as compiled:
        hosted, plan = core.hosted_devices(reference, compiled.options), compiled.plan

        def audit(stage: StagePlan) -> Audit:
            own = hosted.local(stage.device)
            assert own is not None
            hosts = Hosts(own, (), hosted.local)
            references = [hosts.reference if name == REFERENCE else hosted.local(name) for name in hosted.names]
            allowed = evolve(own.tolerance(stage.model.get_ordered_ops()), relative=tolerance)
            settings = Settings(threads=thread_budget())
            return Audit(stage.model, hosts, settings, list(filter(None, references)), allowed, Cancel())

        inspection = Inspection(plan, lambda s, blobs: anyio.run(compiled.stages[s.index].infer, blobs), audit)
        given = load_inputs(inputs, compiled.inputs)
        with saying_invented(invented := invent_for(plan, given)):
            feed = given | invented
            fault = inspection.first_fault(read_examples(feed, plan)[0].values)
            if not fault and (rows := _several_rows(graph, compiled, feed, is_invented=not inputs)):
                with suppress(InputError):  # the open axis is no batch
                    fault = inspection.first_fault(read_examples(rows, plan)[0].values)
            used = ", ".join(plan.used_devices) or "no device"
            verdict = "differ" if fault else "agree"
            click.echo(
                f"The results on {used} and on {reference} {verdict} (tensors compared: {inspection.tensors})."
            )
            if inspection.unchecked:
                kinds = ", ".join(sorted(inspection.unchecked))
                click.echo(f"{reference} cannot run {kinds}, so only the other nodes were compared.")
            if fault:
                click.echo(fault)
    raise SystemExit(int(bool(fault)))


def _several_rows(
    model: Model, compiled: CompiledModel, feed: dict[str, Any], *, is_invented: bool
) -> dict[str, Any] | None:
    """A second set of inputs, if a first axis is open. Rows that are alike would hide a leak between them."""
    ports = compiled.inputs
    short = [p for p in ports if p.shape and not isinstance(p.shape[0], int) and 0 < len(feed[p.name]) < _ROWS]
    if not short:
        return None
    rows = feed | {port.name: np.take(feed[port.name], range(_ROWS), axis=0, mode="wrap") for port in short}
    if is_invented:
        return invent_for(compiled.plan, shapes={port.name: rows[port.name].shape for port in short})
    others = seeded(model, [rows[port.name] for port in ports])
    return dict(zip((port.name for port in ports), others, strict=True)) if others else rows
