"""The quantizer's stages in order, and `snugnet.quantize`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from snugnet.graph.passes.feed_back import feed_back, resolve_pair
from snugnet.graph.tensor import Tensor
from snugnet.importers.model import ImportedModel
from snugnet.importers.sketched import SketchedModel
from snugnet.job import Job
from snugnet.options import Shapes, checked_size
from snugnet.pipeline import Progress
from snugnet.quantizer.budget import Budgeted, FlashSearch
from snugnet.quantizer.costs import Builds, cost_of
from snugnet.quantizer.equalizing import equalize
from snugnet.quantizer.fitting import fit_weights
from snugnet.quantizer.formats import open_network
from snugnet.quantizer.network import QuantizationPlan
from snugnet.quantizer.ranges import find_grids
from snugnet.quantizer.reporting import describe_errors, describe_plan
from snugnet.quantizer.samples import split_samples
from snugnet.quantizer.simulation import Simulation
from snugnet.quantizer.widths import choose_widths
from snugnet.support.arguments import expect
from snugnet.support.errors import DoesNotFitError, InputError
from snugnet.support.files import check_writable, refuse_to_overwrite, write_files
from snugnet.support.locking import compiler_lock
from snugnet.support.model_files import GivenModel
from snugnet.targets.registry import find_target

DEFAULT_TARGET = "cortex-m4"
"""Not `generic`, which has no instructions to count."""

SampleReader = Callable[[Sequence[Tensor]], tuple[Sequence[ArrayLike], ArrayLike | None]]
"""Given the model's inputs, an array for each, and any labels."""


@compiler_lock()
def quantize(
    model: GivenModel,
    inputs: ArrayLike | Sequence[ArrayLike],
    output: str | os.PathLike[str],
    *,
    labels: ArrayLike | None = None,
    target: str | None = None,
    flash: int | str | None = None,
    signature: str | None = None,
    shape: Shapes | None = None,
    state: Iterable[str] | None = None,
) -> dict[str, Any]:
    """Write an integer model in the format of a float one, and return the report of `--json`.

    Args:
        inputs: An array of samples, or for a model with several inputs a list of one for each.
        labels: The class of each sample, for accuracies.
        target: The core whose sizes and instructions count. By default "cortex-m4".
        flash: A limit on code and constants, in bytes or as text such as "72K".
        signature, shape, state: As for `compile`.

    Raises:
        InputError: The model, the samples or an option cannot be used.
        DoesNotFitError: Even int4 weights do not fit in `flash`.
    """

    def read(tensors: Sequence[Tensor]) -> tuple[Sequence[Any], ArrayLike | None]:
        is_one_each = isinstance(inputs, list | tuple) and (len(tensors) > 1 or len(inputs) == 1)
        return (inputs if is_one_each else [inputs]), labels  # type: ignore[return-value]

    job = Job.of(model, target=target, signature=signature, shape=shape, state=state)
    return quantize_file(job, read, expect.path("the output", output), flash)


def quantize_file(
    job: Job,
    read_samples: SampleReader,
    output: Path,
    flash: int | str | None,
    progress: Progress = lambda stage: None,
) -> dict[str, Any]:
    if isinstance(job.model, SketchedModel):
        raise InputError(f"{job.file}: only a model file can be quantized, and not a sketch.")
    job = replace(job, target=job.target or DEFAULT_TARGET)
    limit = checked_size(flash, "flash")
    if find_target(job.target_name, 1).gpu_dialect:
        raise InputError(f"{job.target_name} has no flash to measure. Give a CPU as --target.")
    model = job.imported
    _check_output(model, output)

    graph, network = model.require_graph(), open_network(model)
    if not network.activations:
        raise InputError(
            f"{job.file}: this model has no layer of float weights that has an integer form, "
            "so there is nothing to quantize."
        )
    fed_graph = feed_back(graph, job.options.state)
    calibration, held = split_samples(fed_graph, *read_samples(fed_graph.inputs))
    fed_back = {into: out for out, into in (resolve_pair(graph, x) for x in job.options.state)}
    simulation = Simulation(network, graph, fed_back, calibration, progress)

    exact = equalize(simulation)
    widths = choose_widths(simulation, exact, find_grids(simulation, exact))
    plans = [replace(exact, grids=grids) for grids in widths.choices]
    with tempfile.TemporaryDirectory(prefix="snugnet-") as folder:
        builds = Builds(job, Path(folder, job.file.name))
        if limit is None:
            result = Budgeted(fit_weights(simulation, plans[0]), {})
        else:
            result = _in_flash(simulation, plans, builds, limit)
        content = network.write(result.plan)

        progress("Comparing the models")
        found = builds.outputs(content, held.arrays)
        errors = describe_errors(replace(simulation, samples=held), fed_graph.outputs, found)
        progress("Measuring both builds")
        after = cost_of(builds.of(content, flash=result.build_limit), held.arrays)
    before = cost_of(job.compile(), held.arrays)

    write_files({output: content})
    return {
        "output": str(output),
        "target": job.target_name,
        "calibration_samples": len(calibration),
        "held_samples": len(held),
        **errors,
        **describe_plan(network, result, widths),
        "compile_with_flash": result.build_limit,
        "could_keep_int8": result.could_keep_int8,
        "before": before,
        "after": after,
    }


def _check_output(model: ImportedModel, output: Path) -> None:
    """Before the work, which may take minutes."""
    refuse_to_overwrite(output, model.sources)
    own, other = (".onnx", ".tflite") if model.is_onnx else (".tflite", ".onnx")
    if output.suffix.lower() == other:
        raise InputError(
            f"{output}: the new model keeps the format of the old one. End its name with {own}."
        )
    check_writable(output)


def _in_flash(
    simulation: Simulation, plans: Sequence[QuantizationPlan], builds: Builds, limit: int
) -> Budgeted:
    """The default build comes first, since the smallest may be several times slower."""

    def flash_of(flash: int | None, plan: QuantizationPlan) -> int:
        return builds.of(simulation.network.write(plan), flash=flash).flash_bytes

    usual, tight = (FlashSearch(simulation, plans, partial(flash_of, x)) for x in (None, limit))
    if result := usual.fitted(limit):
        could_keep_int8 = bool(result.losses) and tight.fits_without_int4(limit)
        return replace(result, could_keep_int8=could_keep_int8)
    if result := tight.fitted(limit):
        return replace(result, build_limit=limit)
    raise DoesNotFitError(
        f"with int4 weights wherever they can be, the smallest build needs about "
        f"{tight.least_bytes:,} bytes of flash, and --flash is {limit:,}.\n"
        "Give it more, or train a smaller model."
    )
