"""`snugnet inspect`"""

import json
from typing import Any

import click

from snugnet.cli.options import job_from, model_options
from snugnet.cli.progress import progress


@click.command("inspect")
@model_options
def inspect_command(as_json: bool, **options: Any) -> None:
    """List a model's operators, what is unsupported, and the memory it takes."""
    with progress("Reading the model") as stage:
        from snugnet.report.terminal import show_inspection

        report = job_from(**options).inspect(stage)

    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show_inspection(report)
