"""`snugnet inspect`"""

import json
from pathlib import Path

import click

from snugnet.cli.options import model_options
from snugnet.cli.progress import progress


@click.command("inspect")
@model_options
def inspect_command(model: Path, target: str, name: str | None, as_json: bool) -> None:
    """List a model's operators, what is unsupported, and the memory it takes."""
    with progress("Reading the model") as stage:
        from snugnet.api import inspect_file
        from snugnet.report.terminal import show_inspection

        report = inspect_file(model, target, name, stage)

    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show_inspection(report)
