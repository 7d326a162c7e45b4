"""`snugnet profile`"""

from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import baud_option, input_option, job_from, model_options, port_option


@click.command("profile")
@model_options
@input_option
@port_option
@baud_option
def profile_command(
    inputs: tuple[Path, ...], port: str | None, baud: int | None, as_json: bool, **options: Any
) -> None:
    """Show each layer's time, or on a Cortex-M its instructions and modelled cycles."""
    with progress("Reading the model") as stage:
        from snugnet.cli.npy import InputFiles
        from snugnet.report.profile import profile_build
        from snugnet.report.terminal.measured import show_profile
        from snugnet.runners.chip.port import SerialPort

        line = SerialPort.checked(port, baud)
        job, files = job_from(**options), InputFiles.load(inputs)
        compilation = job.compile(stage)
        arrays = files.inputs(compilation.code.program.inputs)
        report = profile_build(compilation, arrays, stage, line)

    print_report(report, as_json, show_profile)
