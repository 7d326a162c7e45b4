"""The report of `snugnet inspect`: a model's operators, whether or not it compiles."""

from typing import Any

from snugnet.codegen.c.code_bound import code_bound
from snugnet.codegen.driver import build_program
from snugnet.importers.model import ImportedModel, ListedTensor
from snugnet.job import Job
from snugnet.pipeline import Compilation, Progress
from snugnet.report.summary import summarize
from snugnet.schedule.placed import PlacedSchedule
from snugnet.support import limits


def inspect_model(job: Job, progress: Progress) -> dict[str, Any]:
    model = job.imported
    with limits.of_file(job.file):
        return _inspection(model, job.compile(progress) if model.graph else None)


def _inspection(model: ImportedModel, compilation: Compilation | None) -> dict[str, Any]:
    build = summarize(compilation) if compilation else None

    # Where an operator became several layers, the one with most multiplies names its kernel.
    by_work = sorted(build["layers"], key=lambda layer: layer["multiplies"]) if build else []
    layers = {layer["index"]: layer for layer in by_work}
    multiplies = dict.fromkeys(layers, 0)
    for layer in by_work:
        multiplies[layer["index"]] += layer["multiplies"]
    return {
        "model": model.path.name,
        "inputs": [_tensor(tensor) for tensor in model.inputs],
        "outputs": [_tensor(tensor) for tensor in model.outputs],
        "operators": [
            {
                "index": operator.origin.index,
                "operator": operator.origin.name,
                "inputs": [_tensor(tensor) for tensor in operator.inputs if not tensor.is_constant],
                "outputs": [_tensor(tensor) for tensor in operator.outputs],
                "kernel": layers.get(operator.origin.index, {}).get("kernel"),
                "multiplies": multiplies.get(operator.origin.index),
                "unsupported": operator.unsupported,
            }
            for operator in model.operators
        ],
        "unsupported": list(model.unsupported),
        "build": build,
        "integer_io_ram_bytes": compilation and compilation.ram_with_integer_ends(),
        "schedules": _schedules(compilation) if compilation else [],
    }


def _schedules(compilation: Compilation) -> list[dict[str, Any]]:
    chooser, chosen = compilation.chooser, compilation.schedule
    if chooser is None or not isinstance(chosen, PlacedSchedule):
        return []
    samples = chooser.samples()
    if all(schedule.steps is not chosen.steps for _, schedule in samples):
        samples.append(("", chosen))

    fastest, has_slow_flash = samples[0][1], compilation.code.target.flash_cache is not None
    return [
        {
            "optimize": goal or None,
            "ram_bytes": schedule.ram_bytes,
            **_flash(schedule, compilation),
            "relative_cycles": round(schedule.cycles / fastest.cycles, 3) if fastest.cycles else 1,
            "multiplies": schedule.multiplies,
            "extra_multiplies": schedule.multiplies - fastest.multiplies,
            **({"fetched_bytes": schedule.fetched_bytes} if has_slow_flash else {}),
            "saves_flash": any(layer.kernel.saves_flash for layer in schedule.layers),
            "is_chosen": schedule.steps is chosen.steps,
        }
        for goal, schedule in sorted(samples, key=lambda sample: -sample[1].ram_bytes)
    ]


def _flash(schedule: PlacedSchedule, compilation: Compilation) -> dict[str, int]:
    """The code is estimated. Only the build itself counts a self-test and hooks."""
    if schedule is compilation.schedule:
        program = compilation.code.program
    else:
        program = build_program(schedule, target=compilation.code.target)
    constants, code = program.constant_bytes, code_bound(program, compilation.code.target)
    return {"constant_bytes": constants, "flash_bytes": constants + code}


def _tensor(tensor: ListedTensor) -> dict[str, Any]:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.shape)}
