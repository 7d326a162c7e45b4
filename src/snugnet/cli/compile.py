"""`snugnet compile`"""

from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import PATH, job_from, model_options


@click.command("compile")
@model_options
@click.option(
    "-o", "--output", "folder", type=PATH, required=True, metavar="DIR", help="Where the C goes."
)
def compile_command(folder: Path, as_json: bool, **options: Any) -> None:
    """Write C for a .tflite or .onnx model."""
    with progress("Reading the model") as stage:
        job = job_from(**options)
        compilation = job.compile(stage)

        # These load slowly, and a refusal should not wait for them.
        from snugnet.api import Build
        from snugnet.report.terminal import show_build
        from snugnet.runners.code_size import measure_code

        stage("Measuring the code")
        code = None if as_json else measure_code(compilation.code)
        integer_ram = None if as_json else compilation.ram_with_integer_ends()

        build = Build(compilation, job)
        files = build.save(folder)

    print_report(build.report, as_json, lambda report: show_build(report, code, files, integer_ram))
