"""`snugnet profile`"""

import json
from pathlib import Path
from typing import Any

import click

from snugnet.cli.options import input_option, job_from, model_options
from snugnet.cli.progress import progress


@click.command("profile")
@model_options
@input_option
def profile_command(inputs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Show each layer's time, or on a Cortex-M its instructions and modelled cycles."""
    with progress("Reading the model") as stage:
        from snugnet.cli.npy import InputFiles
        from snugnet.job import profile_build
        from snugnet.report.terminal import show_profile

        compilation = job_from(**options).compile(stage)
        arrays = InputFiles.load(inputs).inputs(len(compilation.code.program.inputs))
        report = profile_build(compilation, arrays, stage)

    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show_profile(report)
