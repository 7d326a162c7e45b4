"""A model file and the options to compile it with, as the commands and the API take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from snugnet import limits
from snugnet.errors import InputError
from snugnet.gpu.compilation import GpuCompilation
from snugnet.graph.graph import Graph
from snugnet.importers import import_model
from snugnet.importers.model import ImportedModel
from snugnet.options import Options
from snugnet.pipeline import Compilation, Progress, compile_for_gpu, compile_graph, print_code
from snugnet.report.inspection import inspection
from snugnet.report.profile import describe_profile
from snugnet.runners import start_device, start_runner
from snugnet.runners.arrays import checked_inputs, generated_inputs
from snugnet.runners.profiling import profile
from snugnet.targets.c.identifiers import check_prefix, default_prefix
from snugnet.targets.c.self_test import self_test_file
from snugnet.targets.names import DEFAULT_TARGET, GPU_TARGETS
from snugnet.targets.registry import GENERIC, find_target, target_name


@dataclass(frozen=True)
class Job:
    model: Path
    target: str | None
    name: str | None = None
    options: Options = Options()

    @property
    def target_name(self) -> str:
        board, given = self.options.board, self.target
        if not given and board and board.target:
            try:
                given = target_name(board.target)
            except InputError as error:
                raise board.error_at(board.target, str(error)) from None
        return target_name(given or DEFAULT_TARGET, self.options.threads)

    def compile(self, progress: Progress = lambda stage: None) -> Compilation | GpuCompilation:
        with limits.of_file(self.model):
            return self._compile(self.read().require_graph(), progress)

    def inspect(self, progress: Progress) -> dict[str, Any]:
        model = self.read()
        with limits.of_file(self.model):
            return inspection(model, self._compile(model.graph, progress) if model.graph else None)

    def read(self) -> ImportedModel:
        return import_model(self.model, dict(self.options.shapes))

    def _compile(self, graph: Graph, progress: Progress) -> Compilation | GpuCompilation:
        prefix = default_prefix(self.model.stem) if self.name is None else check_prefix(self.name)
        target = self.target_name
        if target in GPU_TARGETS:
            progress("Writing kernels")
            return compile_for_gpu(graph, target, prefix, self.options)

        cpu = find_target(target, self.options.threads)
        compilation = compile_graph(graph, cpu, prefix, self.options, progress)
        return (
            self._with_self_test(graph, compilation, progress)
            if self.options.self_test
            else compilation
        )

    def _with_self_test(
        self, graph: Graph, compilation: Compilation, progress: Progress
    ) -> Compilation:
        """Its outputs come from the portable kernels, on whole tensors, on this machine."""
        progress("Computing the self-test")
        code, plain = (
            compilation.code,
            Options("speed", state=self.options.state, drops_channels=False),
        )
        inputs = [array[0] for array in generated_inputs(code.program.inputs, 1)]
        outputs = start_runner(compile_graph(graph, GENERIC, code.name, plain).code).run(inputs)
        files = {**code.files, **self_test_file(code.program, code.name, inputs, outputs)}
        return replace(compilation, code=replace(code, files=files))


def profile_build(
    compilation: Compilation | GpuCompilation,
    arrays: Sequence[ArrayLike],
    progress: Progress = lambda stage: None,
) -> dict[str, Any]:
    """On the first sample of the arrays, or without any on a generated one."""
    program = compilation.code.program
    inputs, runs = checked_inputs(program, arrays or generated_inputs(program.inputs, 1))
    if runs == (0,):
        raise InputError("the inputs hold no run. Give at least one.")

    progress("Measuring the layers")
    sample = [array[0] for array in inputs] if runs else inputs
    if isinstance(compilation, GpuCompilation):
        return describe_profile(compilation, start_device(compilation.code).profile(sample))

    code, schedule = compilation.code, compilation.schedule
    plain, hooked = (
        print_code(
            schedule, compilation.memories, code.target, code.name, Options(layer_hooks=hooks)
        )
        for hooks in (False, True)
    )
    return describe_profile(compilation, profile(plain, hooked, sample))
