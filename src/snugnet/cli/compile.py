"""`snugnet compile`"""

import os
from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import PATH, files_read, job_from, model_options
from snugnet.support.errors import InputError


@click.command("compile")
@model_options
@click.option(
    "-o", "--output", "folder", type=PATH, required=True, metavar="DIR", help="Where the C goes."
)
@click.option(
    "--list-sources",
    "listing",
    type=PATH,
    metavar="FILE",
    help="Write the paths of the files that hold the model, for a build system to watch.",
)
def compile_command(folder: Path, listing: Path | None, as_json: bool, **options: Any) -> None:
    """Write C for a .tflite or .onnx model, or for a .py file that defines a sketch."""
    with progress("Reading the model") as stage:
        from snugnet.support.files import check_writable, refuse_to_overwrite, write_files

        job = job_from(**options)
        if listing:
            refuse_to_overwrite(listing, files_read(job, options["board"]))
            check_writable(listing)
        compilation = job.compile(stage)

        # These load slowly, and a refusal should not wait for them.
        from snugnet.api import Build
        from snugnet.report.terminal.build import show_build
        from snugnet.runners.code_size import measure_code

        stage("Measuring the code")
        code = None if as_json else measure_code(compilation.code)
        integer_ram = None if as_json else compilation.ram_with_integer_ends()

        build = Build(compilation, job)
        files = build.save(folder)
        if listing:
            if listing.exists() and any(map(listing.samefile, files)):
                raise InputError(f"{listing}: this is a file of the build. Choose another path.")
            paths = (os.fsencode(path.as_posix()) for path in job.imported.sources)
            write_files({listing: b"".join(path + b"\n" for path in paths)})

    print_report(build.report, as_json, lambda report: show_build(report, code, files, integer_ram))
