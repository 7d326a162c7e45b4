"""`snugnet inspect`"""

from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import job_from, model_options


@click.command("inspect")
@model_options
def inspect_command(as_json: bool, **options: Any) -> None:
    """List a model's operators, what is unsupported, and the memory it takes."""
    with progress("Reading the model") as stage:
        from snugnet.report.inspection import inspect_model
        from snugnet.report.terminal.inspection import show_inspection

        report = inspect_model(job_from(**options), stage)

    print_report(report, as_json, show_inspection)
