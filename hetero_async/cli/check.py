"""`check`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..core import Core
from ..graph.model import Model
from ..planning.plan import Plan, ports_of
from ..report.check import compare
from .arguments import devices_option, inputs_option, load_inputs, model_argument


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
    help="How far floats may differ, relative to their size plus the mean size in their tensor.",
)
def check(model: Path, devices: str | None, inputs: Sequence[str], reference: str, tolerance: float) -> None:
    """Compare MODEL on some devices with a reference, and name the first tensor that differs (exit status 1)."""
    core = Core()
    graph = core.read_model(model)
    feed = load_inputs(inputs, ports_of(graph.inputs))

    def run(where: str | None, variant: Model) -> tuple[Plan, list[Any]]:
        with core.compile_model(variant, where, performance_hint="latency") as compiled:
            outputs = compiled.create_infer_request().infer_sync(feed)
        return compiled.plan, [outputs[index] for index in range(len(compiled.outputs))]

    comparison = compare(
        graph, core.plan_model(graph, devices), partial(run, devices), partial(run, reference), tolerance
    )
    used = ", ".join(dict.fromkeys(stage.device for stage in comparison.plan.stages)) or "no device"
    verdict = "differ" if comparison.difference else "agree"
    click.echo(f"The results on {used} and on {reference} {verdict} (tensors compared: {comparison.tensors}).")
    if comparison.difference:
        click.echo(comparison.difference)
        raise SystemExit(1)
