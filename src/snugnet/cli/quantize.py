"""`snugnet quantize`"""

from pathlib import Path
from typing import Any

import click

from snugnet.cli.display import print_report, progress
from snugnet.cli.options import (
    PATH,
    job_from,
    json_option,
    shape_option,
    signature_option,
    state_option,
)


@click.command("quantize")
@click.argument("model", type=PATH)
@click.option(
    "--input",
    "inputs",
    type=PATH,
    multiple=True,
    required=True,
    metavar="X.npy",
    help="Real samples along a leading axis: one file for each input, or an .npz of all.",
)
@click.option(
    "-o", "--output", type=PATH, required=True, metavar="OUT", help="Where the new model goes."
)
@click.option("--labels", type=PATH, metavar="Y.npy", help="Each sample's class, for accuracies.")
@click.option(
    "--target", metavar="TARGET", help="The core whose costs count.  [default: cortex-m4]"
)
@click.option("--flash", metavar="SIZE", help="Give layers int4 weights until the build fits.")
@signature_option
@shape_option
@state_option
@json_option
def quantize_command(
    inputs: tuple[Path, ...],
    output: Path,
    labels: Path | None,
    flash: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Turn a float model into an integer one of the same format."""
    with progress("Reading the model", logs=not as_json) as stage:
        from snugnet.cli.npy import InputFiles, load_labels
        from snugnet.quantizer.quantizing import quantize_file
        from snugnet.report.terminal.quantizing import show_quantizing
        from snugnet.support.files import refuse_to_overwrite

        refuse_to_overwrite(output, [*inputs, *filter(None, [labels])])
        job, files = job_from(**options), InputFiles.load(inputs)
        classes = None if labels is None else load_labels(labels)

        def read(tensors: Any) -> Any:
            return files.inputs(tensors), files.labels(tensors) if classes is None else classes

        report = quantize_file(job, read, output, flash, stage)

    print_report(report, as_json, show_quantizing)
