"""`snugnet check`"""

import json
from pathlib import Path
from typing import Any

import click

from snugnet.cli.options import PATH, input_option, job_from, model_options
from snugnet.cli.progress import progress


@click.command("check")
@model_options
@input_option
@click.option("--labels", type=PATH, metavar="Y.npy", help="The class of each run, for accuracies.")
def check_command(
    inputs: tuple[Path, ...], labels: Path | None, as_json: bool, **options: Any
) -> None:
    """Compare the target's code with the model's own framework, on given or generated inputs."""
    with progress("Reading the model") as stage:
        from snugnet.checking.comparison import check
        from snugnet.cli.npy import load_inputs, load_labels
        from snugnet.report.checks import show_check

        job, arrays, classes = job_from(**options), load_inputs(inputs), load_labels(labels, inputs)
        report = check(job, job.compile(stage).code, arrays, classes, stage)

    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show_check(report)
    if not report["agrees"]:
        raise click.exceptions.Exit(1)
