"""`snugnet check`"""

from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import (
    PATH,
    baud_option,
    input_option,
    job_from,
    model_options,
    port_option,
)


@click.command("check")
@model_options
@input_option
@click.option("--labels", type=PATH, metavar="Y.npy", help="The class of each run, for accuracies.")
@port_option
@baud_option
def check_command(
    inputs: tuple[Path, ...],
    labels: Path | None,
    port: str | None,
    baud: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Compare the target's code with the model's own framework, or a sketch's interpreter."""
    with progress("Reading the model") as stage:
        from snugnet.checking.comparison import check
        from snugnet.cli.npy import InputFiles, load_labels
        from snugnet.report.terminal.checks import show_check
        from snugnet.runners.chip.port import SerialPort

        line = SerialPort.checked(port, baud)
        job, files = job_from(**options), InputFiles.load(inputs)
        classes = None if labels is None else load_labels(labels)

        build = job.compile(stage)
        tensors = build.code.program.inputs
        classes = files.labels(tensors) if classes is None else classes
        report = check(job, build, files.inputs(tensors), classes, stage, line)

    print_report(report, as_json, show_check)
    if not report["agrees"]:
        raise click.exceptions.Exit(1)
