"""The `hetero-async` command."""

from typing import Any

import click

from ..errors import HeteroError
from .basics import devices, plan, run
from .bench import bench
from .check import check
from .serve import serve


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """A user's mistake gets one message and no traceback."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (HeteroError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hetero-async")
def main() -> None:
    """Run, serve, explain and measure ONNX and OpenVINO IR models across devices."""


for command in (run, serve, plan, bench, check, devices):
    main.add_command(command)
