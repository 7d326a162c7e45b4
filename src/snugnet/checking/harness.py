"""Run a model's builds and its frameworks on the same inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.formats.format import Format, Key, Opinion
from snugnet.checking.frameworks.request import INTERPRETER, Arrays, FrameworkRequest
from snugnet.checking.interpreting.graphs import interpret_graph
from snugnet.checking.reference import Framework, Reference, first_answer
from snugnet.codegen.program import CompiledCode
from snugnet.graph.graph import Graph
from snugnet.graph.passes.feed_back import feed_back, resolve_pair
from snugnet.graph.tensor import Tensor
from snugnet.job import Job
from snugnet.ops.elementwise.quantize import dequantized, quantized
from snugnet.pipeline import Compilation, Progress
from snugnet.runners import start_runner
from snugnet.runners.arrays import run_all
from snugnet.runners.runner import Runner

_LEAST_SECONDS = 5
_SLOWEST_WORK_A_SECOND = 1e7
"""Reference kernels do thirty times as much on an idle PC."""


@dataclass(frozen=True)
class Runs:
    """An array for each input or output. A model may have no input, so `count` is kept too."""

    arrays: Arrays
    count: int

    def picked(self, runs: Sequence[int]) -> "Runs":
        return Runs([array[list(runs)] for array in self.arrays], len(runs))

    def __add__(self, other: "Runs") -> "Runs":
        pairs = zip(self.arrays, other.arrays, strict=True)
        return Runs([np.concatenate(pair) for pair in pairs], self.count + other.count)


@dataclass(frozen=True)
class Windows(Runs):
    """A framework takes these windows whole. A build with a hop takes the signal they lie on."""

    hops: NDArray[Any]
    positions: Sequence[int]
    """The number of the hop with which each window ends, in ascending order."""

    def picked(self, runs: Sequence[int]) -> "Windows":
        positions = [self.positions[run] for run in runs]
        return Windows(super().picked(runs).arrays, len(runs), self.hops, positions)


@dataclass(frozen=True)
class Harness:
    job: Job
    build: Compilation
    format: Format
    folder: Path
    progress: Progress
    chip: Runner | None = None
    """It holds the user's build. Any other runs on this machine."""

    @cached_property
    def graph(self) -> Graph:
        """The model's graph with the build's inputs and outputs, which leave out the state."""
        return feed_back(self.format.model.require_graph(), self.job.options.state)

    @cached_property
    def feedback(self) -> dict[int, int]:
        """The number of the file's output for each of its inputs that `--state` feeds."""
        graph = self.format.model.require_graph()
        pairs = (resolve_pair(graph, pair) for pair in self.job.options.state)
        return {into: out for out, into in pairs}

    @property
    def output_keys(self) -> list[Key]:
        """The file's tensor behind each of the build's outputs."""
        fed_back = self.feedback.values()
        return [key for at, key in enumerate(self.format.outputs) if at not in fed_back]

    @cached_property
    def work(self) -> int:
        """The multiplies of a run, and the values that it writes."""
        tensors = (each for layer in self.format.model.operators for each in layer.outputs)
        return 1 + self.graph.multiplies + sum(math.prod(tensor.shape) for tensor in tensors)

    def ours(self, code: CompiledCode[Any], inputs: Runs) -> Arrays:
        """The inputs and the results have the file's types, even where the build's are integers."""
        self.progress(f"Running on {self.job.target_name}")
        runner = self.chip if self.chip and self.chip.code is code else start_runner(code)
        program = code.program
        if isinstance(inputs, Windows) and program.signal:
            hops = _as_stored([inputs.hops[: inputs.positions[-1] + 1]], program.inputs)[0]
            every = (runner.run([hop]) for hop in hops)
            wanted = set(inputs.positions)
            runs = [outputs for position, outputs in enumerate(every) if position in wanted]
        elif inputs.arrays:
            outputs = run_all(program, _as_stored(inputs.arrays, program.inputs), lambda: runner)
            return _as_in_file(outputs, program.outputs, self.graph.outputs)
        else:
            runs = [runner.run([]) for _ in range(inputs.count)]
        outputs = [np.stack(output) for output in zip(*runs, strict=True)]
        return _as_in_file(outputs, program.outputs, self.graph.outputs)

    def as_file_inputs(self, arrays: Arrays) -> Arrays:
        """Where only the build takes integers: the floats that convert to those exactly."""
        own = self.build.code.program.inputs
        return _as_in_file(_as_stored(arrays, own), own, self.graph.inputs)

    def theirs(self, inputs: Runs, frameworks: Sequence[Framework]) -> Reference:
        """Run the whole model in the first of the frameworks that can."""
        self.progress("Running the reference")
        arrays, model = list(inputs.arrays), self.format.write_for_frameworks(self.folder)
        for into in sorted(self.feedback):
            arrays.insert(into, self.initial_state(into))

        opinions = [Opinion(model, framework) for framework in frameworks]
        return self.ask(opinions, Runs(arrays, inputs.count), list(self.feedback.items()))

    def ask(
        self, opinions: Sequence[Opinion], inputs: Runs, feedback: Sequence[tuple[int, int]] = ()
    ) -> Reference:
        """The answer of the first opinion whose framework runs."""
        seconds, requests = _LEAST_SECONDS + self.work / _SLOWEST_WORK_A_SECOND, []
        for opinion in opinions:
            model, arrays, runs = opinion.model, inputs.arrays, inputs.count
            if isinstance(model, Graph):
                outputs = interpret_graph(model, arrays, runs, feedback)
                return Reference(INTERPRETER, outputs, [[INTERPRETER] for _ in outputs])
            requests.append(
                FrameworkRequest(model, opinion.framework, arrays, runs, seconds, feedback)
            )
        return first_answer(requests)

    def initial_state(self, file_input: int) -> NDArray[Any]:
        """The value, as one run, with which an input that `--state` feeds starts."""
        state = self.format.model.require_graph().inputs[file_input]
        return np.full((1, *state.shape), state.zero_point, state.dtype)


def _as_stored(arrays: Arrays, ends: Sequence[Tensor]) -> Arrays:
    return [
        quantized(array, end) if array.dtype.kind == "f" and not end.is_float else array
        for array, end in zip(arrays, ends, strict=True)
    ]


def _as_in_file(arrays: Arrays, ends: Sequence[Tensor], declared: Sequence[Tensor]) -> Arrays:
    """A build that shows its layers has more outputs than the file."""
    converted = [
        dequantized(array, end) if own.is_float and not end.is_float else array
        for array, end, own in zip(arrays, ends, declared, strict=False)
    ]
    return [*converted, *arrays[len(converted) :]]
