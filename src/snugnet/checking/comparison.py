"""Run a build and its framework on the same inputs, and find the first layer where they part."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from snugnet.checking.formats import Format, format_of
from snugnet.checking.labels import checked_labels, count_right
from snugnet.checking.reference import Framework, reference_outputs
from snugnet.errors import InputError, SnugnetError
from snugnet.graph.passes.feed_back import resolve_pair
from snugnet.job import Job
from snugnet.pipeline import Progress
from snugnet.runners import start_runner
from snugnet.runners.arrays import checked_inputs, generated_inputs, run_all
from snugnet.targets.gpu.program import GpuCode
from snugnet.targets.program import CompiledCode

Arrays = list[NDArray[Any]]

_GENERATED_RUNS = 8


def check(
    job: Job,
    code: CompiledCode | GpuCode,
    arrays: Sequence[ArrayLike],
    labels: ArrayLike | None,
    progress: Progress = lambda stage: None,
) -> dict[str, Any]:
    """Without arrays, the inputs are generated."""
    program = code.program
    if labels is not None and not arrays:
        raise InputError("labels need the inputs that they belong to. Give those too.")
    inputs, runs = checked_inputs(
        program, arrays or generated_inputs(program.inputs, _GENERATED_RUNS)
    )
    if runs == (0,):
        raise InputError("the inputs hold no run. Give at least one.")

    inputs = inputs if runs else [array[None] for array in inputs]
    trial = _Trial(job, format_of(job.read()), inputs, runs[0] if runs else 1, progress)
    scores = program.outputs[0]
    wanted = None if labels is None else checked_labels(labels, trial.runs, scores)
    framework, expected = trial.theirs(trial.format.frameworks)
    actual = trial.ours(code)

    agreement = trial.format.agreement(framework)
    outputs = [
        {"name": tensor.name, **agreement.compare(*pair)}
        for tensor, *pair in zip(program.outputs, actual, expected, strict=True)
    ]
    wrong = [output["first_run"] for output in outputs if not output["agrees"]]
    return {
        "target": job.target_name,
        "reference": framework.title,
        "runs": trial.runs,
        "is_generated": not arrays,
        "agrees": not wrong,
        "outputs": outputs,
        "first_layer": trial.until(min(wrong)).first_layer(framework) if wrong else None,
        "right": None if wanted is None else count_right(actual[0], scores, wanted),
        "reference_right": None if wanted is None else count_right(expected[0], scores, wanted),
    }


@dataclass(frozen=True)
class _Trial:
    job: Job
    format: Format
    inputs: Arrays
    runs: int
    progress: Progress

    def until(self, run: int) -> "_Trial":
        """State needs the runs before it too."""
        graph = self.format.model.require_graph()
        first = 0 if graph.state or self.job.options.state else run
        return replace(self, inputs=[a[first : run + 1] for a in self.inputs], runs=run + 1 - first)

    def ours(self, code: CompiledCode | GpuCode) -> Arrays:
        self.progress(f"Running on {self.job.target_name}")
        runner = start_runner(code)
        outputs = run_all(code.program, self.inputs, lambda: runner)
        return outputs if self.inputs else [output[None] for output in outputs]

    def theirs(
        self, frameworks: Sequence[Framework], path: Path | None = None
    ) -> tuple[Framework, Arrays]:
        self.progress("Running the reference")
        graph, inputs = self.format.model.require_graph(), list(self.inputs)
        feedback = {
            into: out for out, into in (resolve_pair(graph, p) for p in self.job.options.state)
        }
        for into in sorted(feedback):
            state = graph.inputs[into]
            inputs.insert(into, np.full((1, *state.shape), state.zero_point, state.dtype))

        with tempfile.TemporaryDirectory(prefix="snugnet-") as folder:
            model = path or self.format.write(Path(folder), [])
            return reference_outputs(frameworks, model, inputs, self.runs, feedback)

    def first_layer(self, framework: Framework) -> dict[str, Any] | None:
        """None if every layer agrees once all are kept whole, or if they cannot be shown."""
        layers, agreement = self.format.layers(), self.format.agreement(framework)
        options = replace(self.job.options, optimize="speed", ram=None, board=None, self_test=False)
        with tempfile.TemporaryDirectory(prefix="snugnet-") as folder:
            try:
                path = self.format.write(Path(folder), layers)
                job = Job(path, self.job.target_name, "net", options)
                actual, (_, expected) = (
                    self.ours(job.compile(self.progress).code),
                    self.theirs([framework], path),
                )
            except SnugnetError:
                return None

        own = len(actual) - len(layers)
        for layer, *pair in zip(layers, actual[own:], expected[own:], strict=True):
            if not (result := agreement.compare(*pair))["agrees"]:
                origin, name = layer.origin, layer.outputs[0].name
                return {"index": origin.index, "operator": origin.name, "name": name, **result}
        return None
