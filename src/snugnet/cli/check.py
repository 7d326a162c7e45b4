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
        from snugnet.cli.npy import InputFiles, load_labels
        from snugnet.report.checks import show_check

        job, files = job_from(**options), InputFiles.load(inputs)
        classes = None if labels is None else load_labels(labels)

        code = job.compile(stage).code
        count = len(code.program.inputs)
        classes = files.labels(count) if classes is None else classes
        report = check(job, code, files.inputs(count), classes, stage)

    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        show_check(report)
    if not report["agrees"]:
        raise click.exceptions.Exit(1)
