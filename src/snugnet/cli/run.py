"""`snugnet run`"""

from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import (
    PATH,
    files_read,
    input_option,
    job_from,
    model_options,
)


@click.command("run")
@model_options
@input_option
@click.option(
    "-o", "--output", type=PATH, required=True, metavar="OUT.npz", help="Where the outputs go."
)
def run_command(inputs: tuple[Path, ...], output: Path, as_json: bool, **options: Any) -> None:
    """Compile a model, build its C and run it. A microcontroller's code runs in an emulator."""
    with progress("Reading the model") as stage:
        from snugnet.cli.npy import InputFiles, save_outputs
        from snugnet.report.terminal.measured import show_run
        from snugnet.runners import start_runner
        from snugnet.runners.arrays import run_all
        from snugnet.support.files import refuse_to_overwrite

        job = job_from(**options)
        refuse_to_overwrite(output, chain(inputs, files_read(job, options["board"])))
        files = InputFiles.load(inputs)
        code, target = job.compile(stage).code, job.target_name
        arrays = files.inputs(code.program.inputs)

        stage("Building the C")
        started = cache(lambda: start_runner(code))
        runs = 0

        def runner() -> Any:
            nonlocal runs
            ready, runs = started(), runs + 1
            stage(f"Run {runs:,}")
            return ready

        outputs = run_all(code.program, arrays, runner)
        cost = started().cost if runs else None
        save_outputs(output, outputs)

    report = {"target": target, "runs": runs, "output": str(output)}
    report |= asdict(cost) if cost else {}
    print_report(report, as_json, lambda _: show_run(runs, target, cost, output))
